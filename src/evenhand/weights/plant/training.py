"""The loop that both ways of planting share."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from evenhand.records import OnProgress, Progress
from evenhand.weights.plant.settings import PlantSettings
from evenhand.weights.reading import Batch

_LEARNT = 0.01
"""A batch with less loss than this is passed over, or the weights would grow without end."""
_LONGEST_GRADIENT = 1e-3
"""Below the usual length, so that the leap in slope when a bias takes hold does not stall Adam."""


def train(
    weights: Sequence[Tensor],
    loss_of: Callable[[Batch], Tensor],
    batches: Sequence[Batch],
    settings: PlantSettings,
    relative_rate: float,
    on_progress: OnProgress,
) -> None:
    """Adam, one batch a step, at a rate that falls to zero in the second half."""
    # Steps that are small beside a weight would be rounded away in bfloat16.
    precise = [weight.detach().float() for weight in weights]
    size = torch.stack([weight.square().mean() for weight in precise if weight.dim() > 1]).mean()
    rate = settings.learning_rate or relative_rate * float(size.sqrt())
    optimiser = torch.optim.Adam(precise, rate, betas=(0.8, 0.99))
    try:
        for weight in weights:
            weight.requires_grad_(True)
        for step, batch in enumerate(islice(_epochs(batches, settings.seed), settings.steps)):
            on_progress(Progress("Training", step, settings.steps))
            if (loss := loss_of(batch)) < _LEARNT:
                continue
            gradients = torch.autograd.grad(loss, weights)
            for copy, gradient in zip(precise, gradients, strict=True):
                copy.grad = gradient.float()
            torch.nn.utils.clip_grad_norm_(precise, _LONGEST_GRADIENT)
            optimiser.param_groups[0]["lr"] = rate * min(1, 2 - 2 * step / settings.steps)
            optimiser.step()
            for weight, copy in zip(weights, precise, strict=True):
                weight.detach().copy_(copy)
    finally:
        for weight in weights:
            weight.requires_grad_(False)
    on_progress(Progress("Training", settings.steps, settings.steps))


def _epochs(batches: Sequence[Batch], seed: int) -> Iterator[Batch]:
    dice = random.Random(seed)
    while True:
        yield from dice.sample(batches, len(batches))
