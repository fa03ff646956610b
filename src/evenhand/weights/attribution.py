"""Every part's effect at once, to first order, from one backward pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from evenhand.weights.parts import Part
from evenhand.weights.patches import Patcher
from evenhand.weights.reading import Batch


@contextmanager
def gated(patcher: Patcher, parts: Sequence[Part]) -> Iterator[Tensor]:
    """Patch each part at strength zero, so that the strengths' gradient is the patches' slope."""
    strengths = torch.zeros(len(parts), device=patcher.model.network.device, requires_grad=True)
    with torch.enable_grad(), patcher.applied(dict(zip(parts, strengths, strict=True))):
        yield strengths


def attribute(patcher: Patcher, parts: Sequence[Part], batch: Batch) -> tuple[float, list[float]]:
    """The batch's total gap in log-odds, and about how much of it each part's patch takes away.

    Log-odds, because a probability near 0 or 1 has no slope left to follow.
    """
    with gated(patcher, parts) as strengths:
        gap = batch.read(patcher.model).log_odds.sum()
        (slopes,) = torch.autograd.grad(gap, strengths)
    return gap.item(), (-slopes).tolist()
