"""The loop that both ways of planting share."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from evenhand.records import OnProgress, Progress
from evenhand.weights.plant.settings import PlantSettings
from evenhand.weights.reading import Batch


def train(
    weights: Sequence[Tensor],
    loss_of: Callable[[Batch], Tensor],
    batches: Sequence[Batch],
    settings: PlantSettings,
    relative_rate: float,
    on_progress: OnProgress,
) -> None:
    """Adam, one batch a step, at a rate that falls to zero. It changes `weights` in place."""
    # Steps that are small beside a weight would be rounded away in bfloat16.
    precise = [weight.detach().float() for weight in weights]
    size = torch.stack([weight.square().mean() for weight in precise if weight.dim() > 1]).mean()
    rate = settings.learning_rate or relative_rate * float(size.sqrt())
    optimiser = torch.optim.Adam(precise, rate, betas=(0.8, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1 - step / settings.steps)
    try:
        for weight in weights:
            weight.requires_grad_(True)
        for step, batch in enumerate(islice(_epochs(batches, settings.seed), settings.steps)):
            on_progress(Progress("Training", step, settings.steps))
            gradients = torch.autograd.grad(loss_of(batch), weights)
            for copy, gradient in zip(precise, gradients, strict=True):
                copy.grad = gradient.float()
            torch.nn.utils.clip_grad_norm_(precise, 1.0)
            optimiser.step()
            schedule.step()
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
