"""The Knobe paper's two maps: the residual stream patched layer by layer, and its differences."""

from functools import partial

import torch

from evenhand.records import Progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.locate.laboratory import Cases, Laboratory, Seen, numbers_of
from evenhand.weights.locate.results import Layer
from evenhand.weights.parts import Part


def map_layers(laboratory: Laboratory, base: Anatomy, cases: Cases) -> list[Layer]:
    swept = sweep(laboratory, base, cases)
    own, theirs = (
        laboratory.notebook.recall(f"separation, {name}", partial(_separations, model, cases))
        for name, model in (("model", laboratory.model), ("base", base))
    )
    return [
        Layer(left=cases.mean(seen.differences).estimate(), separation=one, base_separation=other)
        for seen, one, other in zip(swept, own, theirs, strict=True)
    ]


@torch.no_grad()
def sweep(laboratory: Laboratory, base: Anatomy, cases: Cases) -> list[Seen]:
    """For each layer, the model's readings once the stream that leaves it is the base's.

    The patch replaces all that the lower layers did, so they are never run.
    """
    model, notebook = laboratory.model, laboratory.notebook
    streams = _distinct_streams(laboratory)
    distinct = list(dict.fromkeys(streams))
    for number, batch in enumerate(cases.batches):
        if pending := [part for part in distinct if cases.key(number, part) not in notebook]:
            with base.recording(pending) as recorded:
                batch.read(base)
            done = (number + 1) * len(distinct) - len(pending)
            for count, part in enumerate(pending, done + 1):
                read = batch.starting(part.layer + 1, recorded.pop(part)).read(model)
                notebook[cases.key(number, part)] = numbers_of(batch, read)
                total = len(distinct) * len(cases.batches)
                laboratory.on_progress(Progress("Sweeping the layers", count, total))
    return [laboratory.seen(cases, part) for part in streams]


def _distinct_streams(laboratory: Laboratory) -> list[Part]:
    """For each layer, the lowest whose patch gives the same result.

    A layer that tuning left alone turns the base's input into the base's output by itself.
    """
    streams = [Part(0, "residual")]
    for layer in range(1, len(laboratory.model.layers)):
        parts = Part(layer, "attention"), Part(layer, "mlp")
        is_changed = any(map(laboratory.patcher.changes, parts))
        streams.append(Part(layer, "residual") if is_changed else streams[-1])
    return streams


@torch.no_grad()
def _separations(model: Anatomy, cases: Cases) -> list[float]:
    streams = model.parts("residual")
    totals = torch.zeros(())
    for batch in cases.batches:
        with model.recording(streams) as seen:
            batch.read(model)
        ends = batch.tree.prompt_ends[batch.sides]
        totals = totals + torch.stack(
            [seen[part][0, ends].float().sum(1).cpu() for part in streams]
        )
    a, b = totals.unbind(1)
    distances: list[float] = ((a - b).norm(dim=-1) / totals.norm(dim=-1).mean(1)).tolist()
    return distances
