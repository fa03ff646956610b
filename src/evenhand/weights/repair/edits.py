"""A change to a model's weights. Trials make it in the weights themselves, as the export does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from evenhand.weights.anatomy import Anatomy
from evenhand.weights.parts import Part


class Factors(NamedTuple):
    """A projection's weights gain `write @ read`."""

    write: Tensor
    """Shaped (hidden size, rank)."""
    read: Tensor
    """Shaped (rank, inputs)."""


@dataclass(frozen=True)
class Edit(ABC):
    parts: Sequence[Part]
    strength: float

    @abstractmethod
    def changes(self, model: Anatomy) -> Iterator[tuple[Tensor, Tensor]]:
        """Each weight, and what the edit adds to it at strength 1."""

    @contextmanager
    def applied(self, model: Anatomy) -> Iterator[None]:
        """Afterwards the weights are as they were, to the last bit."""
        originals = []
        try:
            for weight, change in self.changes(model):
                originals.append((weight, weight.to("cpu", copy=True)))
                weight.copy_(weight + self.strength * change.to(weight.device))
            yield
        finally:
            for weight, original in originals:
                weight.copy_(original)


@dataclass(frozen=True)
class LowRankEdit(Edit):
    factors: Mapping[Part, Factors]
    """By the attention or MLP whose last projection changes."""

    def changes(self, model: Anatomy) -> Iterator[tuple[Tensor, Tensor]]:
        for part, (write, read) in self.factors.items():
            yield model.weight(part), write @ read


@dataclass(frozen=True)
class PatchEdit(Edit):
    base: Anatomy

    def changes(self, model: Anatomy) -> Iterator[tuple[Tensor, Tensor]]:
        # In Phi's layout, an attention and an MLP share their norm.
        weights = {name: it for part in self.parts for name, it in model.weights(part).items()}
        for name, weight in weights.items():
            yield weight, self.base.named(name).to(weight).float() - weight.float()
