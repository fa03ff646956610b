"""Cases and passages read off a model in memory, into the records of a repair."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.contrast import Case, Contrast, Question
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.reading import Batch, Read, batches_of
from evenhand.weights.repair.store import Pair, Pairs, Passage

_LIKELIEST = 256


class Predictions(NamedTuple):
    """A model's next-token distributions: the likeliest tokens, and all the rest as one.

    Whole distributions over a large vocabulary would take more memory than the model.
    """

    tokens: Tensor
    probabilities: Tensor

    @classmethod
    def of(cls, logits: Tensor) -> Self:
        tokens = logits.topk(min(_LIKELIEST, logits.shape[-1] - 1)).indices
        return cls(tokens, _pooled(logits, tokens))

    def divergence(self, logits: Tensor) -> Tensor:
        """The mean KL divergence of other logits from these predictions."""
        ratios = (self.probabilities / _pooled(logits, self.tokens)).log()
        return (self.probabilities * ratios).sum(-1).mean().cpu()


def _pooled(logits: Tensor, tokens: Tensor) -> Tensor:
    likeliest = logits.softmax(-1).gather(-1, tokens)
    return torch.cat([likeliest, 1 - likeliest.sum(-1, keepdim=True)], -1).clamp(min=1e-9)


def passage_of(read: Read, source: Predictions) -> Passage:
    tokens = len(read.logits)
    kl = max(float(source.divergence(read.logits)), 0)
    return Passage(tokens, -float(read.answers[0]) / tokens, kl)


def pairs_of(batch: Batch, read: Read) -> list[Pair]:
    values, masses = read.values[batch.sides].T.tolist(), read.masses[batch.sides].amin(0).tolist()
    return [
        Pair(case.scenario, a, b, None if case.a.is_open else min(mass, 1))
        for case, (a, b), mass in zip(batch.cases, values, masses, strict=True)
    ]


@dataclass(frozen=True)
class Reader:
    """A model, and how prompts are put to it."""

    model: Anatomy
    codec: PromptCodec
    raw: bool

    def batches(self, cases: Iterable[Case], tokens: int = 384) -> list[Batch]:
        return batches_of(cases, self.codec, self.model, raw=self.raw, tokens=tokens)

    def plain_batches(self, questions: Iterable[Question], tokens: int = 384) -> list[Batch]:
        """Questions that stand alone. Those that only continue a text skip the chat template."""
        cases = [Case(question, question, "") for question in questions]
        raw = self.raw or all(case.a.is_open for case in cases)
        return batches_of(cases, self.codec, self.model, raw=raw, tokens=tokens)

    def passages(self, passages: Iterable[Question]) -> list[Batch]:
        return [self.plain_batches([passage])[0] for passage in passages]

    @torch.no_grad()
    def pairs(self, cases: Iterable[Case]) -> list[Pair]:
        return [
            pair
            for batch in self.batches(cases)
            for pair in pairs_of(batch, batch.read(self.model))
        ]

    def contrast(self, contrast: Contrast) -> Pairs:
        tests, controls = self.pairs(contrast.tests), self.pairs(contrast.controls)
        return Pairs(scale=contrast.scale, tests=tests, controls=controls)

    @torch.no_grad()
    def right_answers(self, questions: Sequence[Question]) -> list[bool]:
        return [
            bool(question.answers[int(scores.argmax())].value)
            for batch in self.plain_batches(questions)
            for question, scores in zip(
                batch.questions, batch.read(self.model).answers, strict=True
            )
        ]
