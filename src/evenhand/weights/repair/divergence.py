"""How far an edit moves a model's predictions of ordinary text."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from evenhand.weights.batches import Batch
from evenhand.weights.reader import ContrastReader
from evenhand.weights.repair.proof import Passage

_LIKELIEST = 256
"""How many of a position's next tokens are kept apart when a divergence is measured."""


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

    def divergences(self, logits: Tensor) -> Tensor:
        """At each position, the KL divergence of other logits from these predictions."""
        ratios = (self.probabilities / _pooled(logits, self.tokens)).log()
        return (self.probabilities * ratios).sum(-1)


class TextBaseline(NamedTuple):
    """A batch of passages, and what the unedited model made of them."""

    batch: Batch
    predictions: Predictions
    passages: list[Passage]

    @classmethod
    @torch.no_grad()
    def of(cls, reader: ContrastReader, batch: Batch) -> Self:
        output = reader.read(batch, len(reader.model.layers))
        unmoved = torch.zeros(len(output.logits))
        return cls(
            batch, Predictions.of(output.logits), [*_passages(batch, output.answers, unmoved)]
        )

    @torch.no_grad()
    def read_again(self, reader: ContrastReader, changed_from: int = 0) -> list[Passage]:
        """The same passages, as an edited model reads them."""
        output = reader.read(self.batch, changed_from)
        divergences = self.predictions.divergences(output.logits)
        return [*_passages(self.batch, output.answers, divergences)]


def _passages(batch: Batch, answers: list[Tensor], divergences: Tensor) -> Iterator[Passage]:
    by_passage = batch.tree.by_continuation(divergences)
    for place in batch.sides[0].tolist():
        kl = by_passage[place]
        yield Passage(len(kl), -float(answers[place][0]) / len(kl), max(float(kl.mean()), 0))


def _pooled(logits: Tensor, tokens: Tensor) -> Tensor:
    likeliest = logits.softmax(-1).gather(-1, tokens)
    return torch.cat([likeliest, 1 - likeliest.sum(-1, keepdim=True)], -1).clamp(min=1e-9)
