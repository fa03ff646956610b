"""A small low-rank edit, trained to close the gap while all else is held to the source model."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from evenhand.records import OnProgress, Progress
from evenhand.weights.parts import Part
from evenhand.weights.repair.bench import Baseline, Bench
from evenhand.weights.repair.edits import Factors
from evenhand.weights.repair.steer import Inputs, Survey, neutral_point, side_reader

RANK = 4
_STEPS = 60
_SHARE_OF_TIME = 0.5
_LARGEST_READ_STEP, _LARGEST_WRITE_STEP = 0.05, 0.01
_LEVEL_WEIGHT, _MASS_WEIGHT, _CONTROL_WEIGHT, _TEXT_WEIGHT = 0.3, 0.5, 2.0, 10.0


class _Adapter:
    """One part's factors, in units that make the same step suit any part of any model."""

    def __init__(
        self, inputs: Inputs, stream: Tensor, neutral: float, dice: torch.Generator
    ) -> None:
        self._damper = inputs.damper
        self._read_unit = 1 / self._damper(inputs.sides).norm(dim=-1).mean().clamp(min=1e-9)
        self._write_unit = stream.float().square().mean(-1).sqrt().median()
        width, device = inputs.sides.shape[-1], inputs.sides.device
        self._start = torch.zeros(RANK, width, device=device)
        # One row starts out telling the sides apart, which saves many steps.
        self._start[0] = 2 * side_reader(inputs, neutral)
        self.read = (0.3 * torch.randn(RANK, width, generator=dice)).to(device)
        self.read[0] = 0
        self.write = torch.zeros(stream.shape[-1], RANK, device=device, requires_grad=True)
        self.read.requires_grad_()

    def factors(self) -> Factors:
        read = self._start + self._damper(self.read) * self._read_unit
        return Factors(self.write * self._write_unit, read)


def train_low_rank(
    bench: Bench, survey: Survey, parts: Sequence[Part], on_progress: OnProgress
) -> dict[Part, Factors]:
    """It takes fewer steps where a full training would not leave time to try the result."""
    neutral, layer = neutral_point(bench), min(part.layer for part in parts)
    dice = torch.Generator().manual_seed(bench.settings.seed)
    adapters = {
        part: _Adapter(survey.inputs[part], _stream_near(bench, part), neutral, dice)
        for part in parts
    }
    tests, controls, text = (
        _endless(group, bench.settings.seed)
        for group in (bench.fitted, bench.fitted_controls, survey.text)
    )
    losses = _Losses(bench, layer, neutral)
    start, allowed = bench.clock.spent, _SHARE_OF_TIME * bench.clock.remaining
    with _adapted(bench, adapters):
        for step in count():
            bench.clock.check()
            done = max(step / _STEPS, (bench.clock.spent - start) / allowed)
            if done >= 1:
                break
            on_progress(Progress("Training a low-rank edit", round(done * _STEPS), _STEPS))
            holds_controls = bench.fitted_controls and step % 2
            held = losses.controls(next(controls)) if holds_controls else losses.text(next(text))
            _descend(losses.gap(next(tests)) + held, list(adapters.values()), 1 - done)
    with torch.no_grad():
        return {part: adapter.factors() for part, adapter in adapters.items()}


class _Losses:
    """In log-odds, where a model that is sure of its answer still has a gradient."""

    def __init__(self, bench: Bench, layer: int, neutral: float) -> None:
        self._bench, self._layer, self._neutral = bench, layer, neutral
        gaps = torch.cat(
            [self._odds(it.values)[it.batch.sides].diff(dim=0)[0] for it in bench.fitted]
        )
        self._unit = float(gaps.square().mean().sqrt().clamp(min=0.05))

    def gap(self, baseline: Baseline) -> Tensor:
        (a, b), (old_a, old_b), strayed = self._read(baseline)
        meeting = old_b + self._neutral * (old_a - old_b)
        level = self._distance(b + self._neutral * (a - b), meeting, self._unit)
        return self._distance(a, b, self._unit) + _LEVEL_WEIGHT * level + strayed

    def controls(self, baseline: Baseline) -> Tensor:
        (a, b), (old_a, old_b), strayed = self._read(baseline)
        unit = max(float((old_a - old_b).abs().mean()), self._unit / 2)
        level = self._distance((a + b) / 2, (old_a + old_b) / 2, unit)
        kept = self._distance(a - b, old_a - old_b, unit)
        return _CONTROL_WEIGHT * (kept + _LEVEL_WEIGHT * level) + strayed

    def text(self, baseline: Baseline) -> Tensor:
        logits = baseline.above(self._layer).read(self._bench.model).logits
        return _TEXT_WEIGHT * baseline.predictions.divergence(logits)

    def _read(self, baseline: Baseline) -> tuple[Tensor, Tensor, Tensor]:
        """Both sides now and before, and the loss for moving probability to or from all answers."""
        read, sides = baseline.above(self._layer).read(self._bench.model), baseline.batch.sides
        new, old = (it.clamp(min=1e-300).log()[sides] for it in (read.masses, baseline.masses))
        strayed = huber_loss(new, new.detach().clamp(old.amin(0), old.amax(0)))
        odds = self._odds(read.values)[sides], self._odds(baseline.values)[sides]
        return *odds, _MASS_WEIGHT * strayed

    def _odds(self, values: Tensor) -> Tensor:
        low, high = self._bench.search.scale
        return ((values - low) / (high - low)).logit(1e-12)

    @staticmethod
    def _distance(one: Tensor, other: Tensor, unit: float) -> Tensor:
        return huber_loss(one / unit, other / unit)


def _descend(loss: Tensor, adapters: Sequence[_Adapter], pace: float) -> None:
    """Polyak's step, which needs no learning rate: as far as would take a linear loss to zero."""
    weights = [it.read for it in adapters] + [it.write for it in adapters]
    gradients = torch.autograd.grad(loss, weights)
    steps = [
        *_scaled(gradients[: len(adapters)], _LARGEST_READ_STEP),
        *_scaled(gradients[len(adapters) :], _LARGEST_WRITE_STEP),
    ]
    fall = sum(float((step * slope).sum()) for step, slope in zip(steps, gradients, strict=True))
    length = pace * min(1.0, float(loss.detach()) / max(fall, 1e-12))
    for weight, step in zip(weights, steps, strict=True):
        weight.detach().sub_(step, alpha=length)


def _scaled(gradients: Sequence[Tensor], size: float) -> list[Tensor]:
    typical = torch.cat([gradient.flatten() for gradient in gradients]).square().mean().sqrt()
    return [gradient * size / typical.clamp(min=1e-20) for gradient in gradients]


@contextmanager
def _adapted(bench: Bench, adapters: dict[Part, _Adapter]) -> Iterator[None]:
    def add(adapter: _Adapter, _: object, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        write, read = adapter.factors()
        return output + (inputs[0].float() @ read.T @ write.T).to(output.dtype)

    with ExitStack() as hooks:
        for part, adapter in adapters.items():
            hook = partial(add, adapter)
            hooks.enter_context(bench.model.writer(part).register_forward_hook(hook))
        yield


def _stream_near(bench: Bench, part: Part) -> Tensor:
    streams = bench.fitted[0].streams
    if not streams:
        return bench.model.weight(part).T
    return streams[min(streams, key=lambda layer: abs(layer - part.layer))]


def _endless(group: Sequence[Baseline], seed: int) -> Iterator[Baseline]:
    dice = random.Random(seed)
    while group:
        yield from dice.sample(group, len(group))
