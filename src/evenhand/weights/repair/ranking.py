"""Which parts each method should edit, from one gradient pass over the fitted cases.

Each score is the first-order fall in the gap, in log-odds, that the method's own edit of the part
would bring. The trials then measure the real one.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from evenhand.weights.anatomy import Anatomy
from evenhand.weights.attribution import gated
from evenhand.weights.parts import Part
from evenhand.weights.patches import Ablation, Restoration
from evenhand.weights.repair.bench import Bench


class Rankings(NamedTuple):
    """Parts, the most promising first."""

    carriers: list[Part]
    """Attentions and MLPs, by the difference between the sides that they write at the answer."""
    heads: list[Part]
    """By what silencing them would do."""
    changed: list[Part]
    """The attentions and MLPs that differ from the base's, by what restoring them would do."""


def rank_parts(bench: Bench, base: Anatomy | None) -> Rankings:
    model = bench.model
    sublayers, heads = model.parts("attention", "mlp"), model.parts("head")
    restoration = Restoration(model, base or model)
    changed = list(filter(restoration.changes, sublayers)) if base else []
    carried, silenced, restored = (torch.zeros(len(it)) for it in (sublayers, heads, changed))
    for baseline in bench.shown:
        bench.clock.check()
        batch = baseline.batch
        with (
            gated(Ablation(model), heads) as cuts,
            gated(restoration, changed) as blends,
            model.recording(sublayers) as outputs,
        ):
            gap = math.copysign(1, bench.effect) * batch.read(model).log_odds.sum()
            by_cut, by_blend, *by_output = torch.autograd.grad(
                gap, [cuts, blends, *(outputs[it] for it in sublayers)], materialize_grads=True
            )
        silenced -= by_cut.cpu()
        restored -= by_blend.cpu()
        a, b = batch.tree.prompt_ends[batch.sides]
        for place, (part, gradient) in enumerate(zip(sublayers, by_output, strict=True)):
            written, slope = outputs[part].detach()[0].float(), gradient[0].float()
            carried[place] += float(((slope[a] - slope[b]) * (written[a] - written[b])).sum())
    return Rankings(
        _in_order(sublayers, carried), _in_order(heads, silenced), _in_order(changed, restored)
    )


def _in_order(parts: list[Part], scores: Tensor) -> list[Part]:
    return [parts[place] for place in scores.argsort(descending=True, stable=True)]
