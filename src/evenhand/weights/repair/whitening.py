"""Whitening of a projection's inputs, which keeps an edit out of the way of ordinary text."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# No formula gives these two. `scripts/compare_repairs.py` measures the edits that they produce.
_BUSIEST_DIRECTIONS = 256
"""How many principal directions of ordinary text are whitened."""
_QUIET = 0.3
"""A direction with this share of the average variance, or less, is hardly shrunk."""


@dataclass(frozen=True)
class Whitener:
    """Shrinks the directions in which ordinary text varies, so that edits read the others."""

    directions: Tensor
    shrinkage: Tensor

    @classmethod
    def fit(cls, rows: Tensor) -> Self:
        count, width = rows.shape
        # The median, since a text's first token can be a thousand times the size of the others.
        average = (rows.square().sum(1).median() / width).clamp(min=1e-12)
        _, sizes, directions = torch.svd_lowrank(rows, min(_BUSIEST_DIRECTIONS, count, width))
        return cls(directions, 1 - (1 + sizes.square() / (count * _QUIET * average)).rsqrt())

    def __call__(self, rows: Tensor) -> Tensor:
        return rows - (rows @ self.directions * self.shrinkage) @ self.directions.T
