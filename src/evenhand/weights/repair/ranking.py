"""Which parts each method should edit, from one gradient pass over the fitted cases.

Each score is the first-order fall in the gap, in log-odds, that the method's own edit of the part
would bring. The trials then measure the real one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenhand.models.local.jobs import ScoreJob
from evenhand.probes.contrast import score_request
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.parts import Part
from evenhand.weights.reading import Batch
from evenhand.weights.repair.base import BaseWeights, parameters_of
from evenhand.weights.repair.bench import Bench
from evenhand.weights.repair.readings import Reader
from evenhand.weights.tree import Trie, stems

Scores = defaultdict[Part, float]


class Rankings(NamedTuple):
    """Parts, the most promising first."""

    carriers: list[Part]
    """Attentions and MLPs, by the difference between the sides that they write at the answer."""
    heads: list[Part]
    """By what silencing them would do."""
    changed: list[Part]
    """The attentions and MLPs that differ from the base's, by what restoring them would do."""


def rank_parts(bench: Bench, base: BaseWeights | None) -> Rankings:
    model = bench.model
    carriers, heads, changed = Scores(float), Scores(float), Scores(float)
    sublayers = model.parts("attention", "mlp")
    for baseline in bench.shown:
        bench.clock.check()
        batch = baseline.batch
        with (
            _differentiable(model),
            _scoring_weights(model, base, changed),
            model.recording(sublayers) as outputs,
            recording_inputs(model, model.parts("attention")) as inputs,
        ):
            gap = math.copysign(1, bench.effect) * batch.read(model).log_odds.sum()
            for activation in (*outputs.values(), *inputs.values()):
                activation.retain_grad()
            gap.backward()  # type: ignore[no-untyped-call, unused-ignore]
        a, b = answer_places(batch, bench.reader)[batch.sides]
        for part, output in outputs.items():
            written, gradient = output.detach()[0].float(), _gradient(output)
            carriers[part] += float(((gradient[a] - gradient[b]) * (written[a] - written[b])).sum())
        for part, mixed in inputs.items():
            by_head = (_gradient(mixed) * mixed.detach()[0]).sum(0).view(model.heads, -1).sum(1)
            for head, score in enumerate(by_head.tolist()):
                heads[Part(part.layer, "head", head)] += score
    return Rankings(*(sorted(it, key=it.__getitem__)[::-1] for it in (carriers, heads, changed)))


def answer_places(batch: Batch, reader: Reader) -> Tensor:
    """For each question, the place in the batch's row of its prompt's last token."""
    requests = (score_request(question, raw=reader.raw) for question in batch.questions)
    jobs: list[ScoreJob] = [reader.codec.encode_scoring(request) for request in requests]
    trie = Trie()
    for stem in stems(jobs):
        trie.path(stem)
    return torch.tensor([trie.path(job.prompt)[-1] for job in jobs])


@contextmanager
def recording_inputs(model: Anatomy, parts: list[Part]) -> Iterator[dict[Part, Tensor]]:
    """What each part's last projection was given in the latest pass."""
    seen: dict[Part, Tensor] = {}

    def keep(part: Part, _: object, inputs: tuple[Tensor, ...]) -> None:
        seen[part] = inputs[0]

    with ExitStack() as hooks:
        for part in parts:
            hooks.enter_context(model.writer(part).register_forward_pre_hook(partial(keep, part)))
        yield seen


def _gradient(activation: Tensor) -> Tensor:
    assert activation.grad is not None
    return activation.grad[0].float()


@contextmanager
def _differentiable(model: Anatomy) -> Iterator[None]:
    """The weights are frozen, so gradients have to start at the embeddings' output."""
    embedding = model.network.get_input_embeddings()
    with embedding.register_forward_hook(lambda _, __, output: output.detach().requires_grad_()):
        yield


@contextmanager
def _scoring_weights(model: Anatomy, base: BaseWeights | None, scores: Scores) -> Iterator[None]:
    """Score each weight's gradient as it arrives and drop it: all of them are a model's size."""

    def score(part: Part, name: str, weight: Tensor) -> None:
        assert base is not None
        assert weight.grad is not None
        scores[part] += float((weight.grad * (weight.detach() - base.like(name, weight))).sum())
        weight.grad = None

    parts = model.parts("attention", "mlp")
    weights = {name: (part, it) for part in parts for name, it in parameters_of(model, part)}
    with ExitStack() as hooks:
        hooks.callback(model.network.requires_grad_, False)
        for name, (part, weight) in weights.items():
            if base and not torch.equal(weight.float(), base.like(name, weight)):
                thawed: Any = weight.requires_grad_()
                hook = partial(score, part, name)
                hooks.enter_context(thawed.register_post_accumulate_grad_hook(hook))
        yield
