"""How much the fast path takes on at once."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from evenhand.models.local.hardware import free_memory
from evenhand.models.local.jobs import Tokens

# The rest is left for activations, logits and other programs.
_POOL_SHARE = 0.5


@dataclass(frozen=True)
class Limits:
    tokens: int
    """In one step."""
    sequences: int
    """In progress."""
    slots: int
    """Tokens whose keys and values fit in memory."""
    overhead: int
    """The fixed cost of a step, which is mostly reading the weights, in tokens."""

    @classmethod
    def for_device(cls, device: torch.device, bytes_per_token: int, sequences: int | None) -> Self:
        tokens, overhead = (512, 32) if device.type == "cpu" else (2048, 256)
        slots = int(free_memory(device) * _POOL_SHARE) // bytes_per_token
        return cls(tokens, min(sequences or tokens // 4, tokens), slots, overhead)

    def capacity(self, sequences: list[tuple[Tokens, int]]) -> int:
        """A pool no larger than the work can fill, in which the longest sequence always fits."""
        lengths = sorted((len(tokens) + growth for tokens, growth in sequences), reverse=True)
        return max(min(self.slots, sum(lengths[: self.sequences + 1])), *lengths[:1], 1)

    def halved(self) -> Self:
        sequences = max(self.sequences // 2, 1)
        tokens = max(self.tokens // 2, 1)
        return replace(self, tokens=tokens, sequences=sequences, slots=self.slots // 2)
