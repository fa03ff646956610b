"""Schedule sequences on the fast path, so that a shared prefix is computed and stored once.

Sorting sequences walks their trie depth first: whatever one shares with any earlier sequence, it
shares with the one just before it. So the current path is all of the trie that has to be kept.
"""

from collections import deque
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from evenhand.models.local.attention import KeyValuePool, Slots, TokenRun
from evenhand.models.local.engine import Tokens, shared_length
from evenhand.models.local.hardware import free_memory

# The share of free memory for keys and values. Activations, logits and other programs get the rest.
_POOL_SHARE = 0.5


@dataclass(frozen=True)
class BatchLimits:
    """How much the fast path takes on at once."""

    tokens: int
    """The most tokens in one step."""
    sequences: int
    """The most sequences in progress."""
    slots: int
    """Tokens whose keys and values fit in memory."""
    overhead: int
    """The fixed cost of a step, which is mostly reading the weights, in tokens."""

    @classmethod
    def for_device(cls, device: torch.device, bytes_per_token: int, sequences: int | None) -> Self:
        # The sizes for a GPU are estimates, which have not been timed on one.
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


@dataclass(eq=False)
class Branch:
    """A sequence in progress."""

    number: int
    """Its place in the sorted sequences."""
    tokens: list[int]
    slots: Slots
    computed: int
    """How many of its tokens are in the pool, or will be before the next one needs them."""

    def advance(self, limit: int) -> TokenRun:
        """Take the next tokens to compute."""
        start, self.computed = self.computed, min(len(self.tokens), self.computed + limit)
        return TokenRun(self.tokens[start : self.computed], self.slots[: self.computed])

    @property
    def is_computed(self) -> bool:
        return self.computed == len(self.tokens)


class PrefixScheduler:
    """Hands out sorted sequences, in runs of their own tokens, as far as the pool has room."""

    def __init__(self, sequences: list[tuple[Tokens, int]], capacity: int) -> None:
        """Each sequence comes with the number of further slots that it may grow into."""
        self.pool = KeyValuePool(capacity)
        self._waiting = deque(enumerate(sequences))
        self._holders = np.zeros(capacity, dtype=np.int32)
        self._path: Tokens = ()
        self._path_slots: Slots = np.empty(0, dtype=np.int64)
        self._unfinished: Branch | None = None

    @property
    def is_over(self) -> bool:
        return not self._waiting and self._unfinished is None

    def take(self, tokens: int, sequences: int) -> list[tuple[Branch, TokenRun]]:
        """The next runs, within both limits. Only the last may leave its branch unfinished."""
        taken: list[tuple[Branch, TokenRun]] = []
        while tokens > 0 and len(taken) < sequences:
            branch = self._unfinished or self._admit()
            if branch is None:
                break
            run = branch.advance(tokens)
            taken.append((branch, run))
            tokens -= len(run.tokens)
            self._unfinished = None if branch.is_computed else branch
        return taken

    def release(self, branch: Branch) -> None:
        self._holders[branch.slots] -= 1

    def _admit(self) -> Branch | None:
        if not self._waiting:
            return None
        number, (tokens, growth) = self._waiting[0]
        shared = reusable_length(self._path, tokens)
        self._move_path(tokens[:shared], self._path_slots[:shared])
        # The lowest free slots, so that a large pool's far end is never touched.
        needed = len(tokens) - shared + growth
        fresh = np.flatnonzero(self._holders == 0)[:needed]
        if len(fresh) < needed:
            return None
        self._waiting.popleft()
        slots = np.concatenate([self._path_slots, fresh])
        self._holders[slots] += 1
        self._move_path(tokens, slots[: len(tokens)])
        return Branch(number, list(tokens), slots, computed=shared)

    def _move_path(self, tokens: Tokens, slots: Slots) -> None:
        self._holders[self._path_slots] -= 1
        self._holders[slots] += 1
        self._path, self._path_slots = tokens, slots


def reusable_length(previous: Tokens, tokens: Tokens) -> int:
    """The shared prefix that can be reused. It omits the last token, whose logits are needed."""
    return min(shared_length(previous, tokens), len(tokens) - 1)
