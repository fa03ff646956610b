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


def attribute(
    patcher: Patcher, parts: Sequence[Part], batch: Batch, *, in_odds: bool = True
) -> tuple[float, list[float]]:
    """The batch's total gap, and about how much of it each part's patch takes away.

    A reading near an end of its scale has no slope left to follow, and its log-odds have.
    """
    with gated(patcher, parts) as strengths:
        read = batch.read(patcher.model)
        gap = (read.log_odds if in_odds else read.differences).sum()
        (slopes,) = torch.autograd.grad(gap, strengths)
    return gap.item(), (-slopes).tolist()
