"""Gives each token a slot in the pool, and a shared prefix the same slots in every sequence.

Sorting sequences walks their trie depth first: whatever one shares with any earlier sequence, it
shares with the one just before it. So the current path is all of the trie that has to be kept.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from evenhand.models.local.attention import Pool, Run, Slots
from evenhand.models.local.jobs import Tokens, shared_length


@dataclass(eq=False)
class Branch:
    """A sequence in progress."""

    number: int
    """Its place in the sorted sequences."""
    tokens: list[int]
    slots: Slots
    computed: int
    """How many of its tokens are in the pool, or will be before the next one needs them."""

    def advance(self, limit: int) -> Run:
        """Take the next tokens to compute."""
        start, self.computed = self.computed, min(len(self.tokens), self.computed + limit)
        return Run(self.tokens[start : self.computed], self.slots[: self.computed])

    @property
    def is_computed(self) -> bool:
        return self.computed == len(self.tokens)


class PrefixWalk:
    """Hands out sorted sequences, in runs of their own tokens, as far as the pool has room."""

    def __init__(self, sequences: list[tuple[Tokens, int]], capacity: int) -> None:
        """Each sequence comes with the number of further slots that it may grow into."""
        self.pool = Pool(capacity)
        self._waiting = deque(enumerate(sequences))
        self._holders = np.zeros(capacity, dtype=np.int32)
        self._path: Tokens = ()
        self._path_slots: Slots = np.empty(0, dtype=np.int64)
        self._unfinished: Branch | None = None

    @property
    def is_over(self) -> bool:
        return not self._waiting and self._unfinished is None

    def take(self, tokens: int, sequences: int) -> list[tuple[Branch, Run]]:
        """The next runs, within both limits. Only the last may leave its branch unfinished."""
        taken: list[tuple[Branch, Run]] = []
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
    """A sequence always computes its own last token, since the pool keeps no logits."""
    return min(shared_length(previous, tokens), len(tokens) - 1)
