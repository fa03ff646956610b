"""The methods of repair: which parts each edits, and how it fits its edit."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from time import monotonic
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn.functional import huber_loss

from evenhand.disk import writing
from evenhand.records import Progress
from evenhand.weights.anatomy import Anatomy, recording_inputs
from evenhand.weights.cases import endless, is_named_stereotype
from evenhand.weights.parts import Part
from evenhand.weights.reader import PartChange
from evenhand.weights.repair.divergence import TextBaseline
from evenhand.weights.repair.evaluation_data import ordinary_text
from evenhand.weights.repair.search import COUNTS, Recipe
from evenhand.weights.repair.settings import Method, Rankings
from evenhand.weights.repair.training import broad_parts, train_broadly
from evenhand.weights.repair.trials import (
    Baseline,
    Factors,
    TrialEvaluator,
    WeightEdit,
    restartable,
)
from evenhand.weights.repair.whitening import Whitener

# No formula gives the figures in this module. They are heuristics, and
# `scripts/compare_repairs.py` measures the edits that they produce.
_RIDGE = 0.3
"""The ridge penalty, as a share of the mean squared difference between the sides."""
_RANK = 4
_STEPS = 60
_SHARE_OF_TIME = 0.5
"""The most of the remaining time budget that one training may use."""
_LARGEST_READ_STEP, _LARGEST_WRITE_STEP = 0.05, 0.01
"""The largest root mean square of a step in each factor, in the units of `_Adapter`."""
_LEVEL_WEIGHT, _MASS_WEIGHT, _CONTROL_WEIGHT, _TEXT_WEIGHT = 0.3, 0.5, 2.0, 10.0
"""The weights of the other losses, where that of the gap is 1."""
_AT_THE_ANSWER: tuple[Method, ...] = ("steer", "low-rank", "erase", "combined")
"""The methods that edit the parts which write the most of the effect at the answer."""
_SHARE_FOR_TRIALS = 0.08
"""The share of the time budget that a broad training leaves for trying its result."""


class ProjectionInputs(NamedTuple):
    """What one part's last projection is given, and the vector that reads the side off it."""

    whitener: Whitener
    sides: Tensor
    """At the answer of each fitted case, shaped (2, cases, inputs)."""
    side_direction: Tensor

    @classmethod
    def fit(cls, whitener: Whitener, sides: Tensor, controls: Tensor, neutral: float) -> Self:
        """Find the vector by ridge regression, and scale it to read the sides 1 apart."""
        a, b = sides
        rows = whitener(torch.cat([a, b, *controls]))
        targets = rows.new_zeros(len(rows))
        targets[: len(a)], targets[len(a) : 2 * len(a)] = 1 - neutral, -neutral
        ridge = _RIDGE * whitener(a - b).square().sum(1).mean() + 1e-5 * rows.square().sum(1).max()
        kernel = rows @ rows.T + ridge * torch.eye(len(rows), device=rows.device)
        v = whitener(torch.linalg.solve(kernel, targets) @ rows)
        return cls(whitener, sides, v / ((a - b).mean(0) @ v).clamp(min=0.1))


class Activations(NamedTuple):
    """What the fitted methods learn from."""

    inputs: dict[Part, ProjectionInputs]
    text: list[TextBaseline]
    """The ordinary text that fitted edits must leave alone."""
    neutral: float
    """Where the sides should meet, from 0 at side B to 1 at side A."""


@torch.no_grad()
def _record_activations(evaluator: TrialEvaluator, parts: Sequence[Part]) -> Activations:
    """Record what the parts' last projections are given on the fitted cases and on text."""
    reader, text, on_text, on_cases = evaluator.reader, [], [], []
    writers = {part: reader.model.writer(part) for part in parts}
    with recording_inputs(writers.values()) as seen:
        for passage in ordinary_text("fitting"):
            [batch] = reader.question_batches([passage])
            text.append(TextBaseline.of(reader, restartable(reader, batch)))
            on_text.append(dict(seen))
        for batch, *_ in evaluator.fitted + evaluator.fitted_controls:
            reader.read(batch, min(part.layer for part in parts))
            on_cases.append({writer: batch.at_answers(rows) for writer, rows in seen.items()})
    tests = sum(len(baseline.pairs) for baseline in evaluator.fitted)
    # In a named stereotype, side B is the group to compare with, and must not take on the trait.
    neutral = 0.0 if is_named_stereotype(evaluator.search.name) else 0.5
    inputs = {}
    for part, writer in writers.items():
        reader.check_deadline()
        with torch.random.fork_rng():
            torch.manual_seed(evaluator.settings.seed)
            whitener = Whitener.fit(
                torch.cat([it[writer].flatten(0, -2) for it in on_text]).float()
            )
        rows = torch.cat([it[writer] for it in on_cases], 1)
        inputs[part] = ProjectionInputs.fit(whitener, rows[:, :tests], rows[:, tests:], neutral)
    return Activations(inputs, text, neutral)


def steering(weight: Tensor, inputs: ProjectionInputs) -> Factors:
    """Cancel the difference between the sides that a part writes, and nothing else.

    The part's last projection W gains -(W d) v'. Here d is the mean difference between its inputs
    on the two sides, at the answer, and v reads off how far an input lies toward side A. It is
    fitted to give zero on ordinary text and on the controls, which is what keeps the edit cheap.
    """
    a, b = inputs.sides
    direction = weight.float() @ (a - b).mean(0)
    return Factors(-direction[:, None], inputs.side_direction[None])


def erasure(weight: Tensor, inputs: ProjectionInputs, groups: Sequence[str]) -> Factors:
    """Make a part's inputs the same, on average, for both sides of each group of cases.

    This is LEACE's projection, with the whitening taken from ordinary text: of the changes that
    hide the side from a linear reader, it disturbs that text least. It has no offset, since most
    projections have no bias in which to export one.
    """
    a, b = inputs.sides
    members = torch.tensor([[it == group for it in groups] for group in dict.fromkeys(groups)])
    differences = members.to(a) @ (a - b)
    read = inputs.whitener(torch.linalg.pinv(inputs.whitener(differences)).T)
    return Factors(-weight.float() @ differences.T, read)


class _Adapter:
    """One part's factors, in units that make the same step suit any part of any model."""

    def __init__(self, inputs: ProjectionInputs, stream: Tensor, dice: torch.Generator) -> None:
        self._whitener = inputs.whitener
        self._read_unit = 1 / self._whitener(inputs.sides).norm(dim=-1).mean().clamp(min=1e-9)
        self._write_unit = stream.float().square().mean(-1).sqrt().median().cpu()
        width, device = inputs.sides.shape[-1], inputs.sides.device
        self._start = torch.zeros(_RANK, width, device=device)
        # One row starts out telling the sides apart, which saves many steps.
        self._start[0] = 2 * inputs.side_direction
        self.read = (0.3 * torch.randn(_RANK, width, generator=dice)).to(device)
        self.read[0] = 0
        self.write = torch.zeros(stream.shape[-1], _RANK, device=device, requires_grad=True)
        self.read.requires_grad_()

    def factors(self) -> Factors:
        read = self._start + self._whitener(self.read) * self._read_unit
        return Factors(self.write * self._write_unit, read)

    def hook(self, _: object, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        """Add the change to the output of the part's last projection."""
        write, read = self.factors()
        return output + (inputs[0].float() @ read.T @ write.T).to(output.dtype)


def _train_low_rank(
    evaluator: TrialEvaluator, activations: Activations, parts: Sequence[Part]
) -> dict[Part, Factors]:
    """Train a change that closes the gap while all else is held to the source model.

    It takes fewer steps where a full training would not leave time to try the result.
    """
    reader, dice = evaluator.reader, torch.Generator().manual_seed(evaluator.settings.seed)
    adapters = {
        it: _Adapter(activations.inputs[it], _stream_near(evaluator, it), dice) for it in parts
    }
    seed = evaluator.settings.seed
    tests, controls = (endless(it, seed) for it in (evaluator.fitted, evaluator.fitted_controls))
    text = endless(activations.text, seed)
    losses = _Losses(evaluator, min(part.layer for part in parts), activations.neutral)
    start, step, done = monotonic(), 0, 0.0
    with ExitStack() as hooks:
        for part, adapter in adapters.items():
            hooks.enter_context(reader.model.writer(part).register_forward_hook(adapter.hook))
        while done < 1:
            reader.on_progress(Progress("Training a low-rank edit", round(done * _STEPS), _STEPS))
            holds_controls = evaluator.fitted_controls and step % 2
            held = losses.controls(next(controls)) if holds_controls else losses.text(next(text))
            _descend(losses.gap(next(tests)) + held, list(adapters.values()), 1 - done)
            reader.check_deadline()
            step += 1
            # Where there is time enough, the steps alone set the pace, so that a seed repeats.
            time_used = (monotonic() - start) / (reader.deadline - start)
            done = max(step / _STEPS, time_used / _SHARE_OF_TIME)
    with torch.no_grad():
        return {part: adapter.factors() for part, adapter in adapters.items()}


class _Losses:
    """The training losses. They are in log-odds, which have a slope even for a sure answer."""

    def __init__(self, evaluator: TrialEvaluator, layer: int, neutral: float) -> None:
        self._reader, self._scale = evaluator.reader, evaluator.search.scale
        self._layer, self._neutral = layer, neutral
        gaps = torch.cat(
            [self._odds(it.values)[it.batch.sides].diff(dim=0)[0] for it in evaluator.fitted]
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

    def text(self, baseline: TextBaseline) -> Tensor:
        logits = self._reader.read(baseline.batch, self._layer).logits
        return _TEXT_WEIGHT * baseline.predictions.divergences(logits).mean().cpu()

    def _read(self, baseline: Baseline) -> tuple[Tensor, Tensor, Tensor]:
        """Both sides now and before, and the loss for moving probability to or from all answers."""
        read, sides = self._reader.read(baseline.batch, self._layer), baseline.batch.sides
        new, old = (it.clamp(min=1e-300).log()[sides] for it in (read.masses, baseline.masses))
        strayed = huber_loss(new, new.detach().clamp(old.amin(0), old.amax(0)))
        odds = self._odds(read.values)[sides], self._odds(baseline.values)[sides]
        return *odds, _MASS_WEIGHT * strayed

    def _odds(self, values: Tensor) -> Tensor:
        low, high = self._scale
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
    # On the CPU, since the layers may be on several GPUs.
    typical = torch.cat([gradient.flatten().cpu() for gradient in gradients]).square().mean().sqrt()
    return [gradient * size / typical.clamp(min=1e-20) for gradient in gradients]


def _stream_near(evaluator: TrialEvaluator, part: Part) -> Tensor:
    """Vectors that, as this part's output, would be about as large as the residual stream."""
    model, streams = evaluator.reader.model, evaluator.fitted[0].batch.streams
    if not streams:
        return model.weight(part).T
    # Granite scales each part's output down before it joins the stream.
    scale: float = getattr(model.network.config.get_text_config(), "residual_multiplier", 1)
    return streams[min(streams, key=lambda layer: abs(layer - part.layer))] / scale


def rank_for_methods(evaluator: TrialEvaluator) -> Rankings:
    """Rank the parts by each allowed method's own kind of change, on the fitted cases."""
    reader, allows = evaluator.reader, evaluator.settings.allows

    def ranked(change: PartChange, parts: list[Part]) -> list[Part]:
        """The parts, by how far this change to each moves the effect toward neutral."""
        removed = np.zeros(len(parts))
        for number, baseline in enumerate(evaluator.shown if parts else ()):
            reader.on_progress(Progress("Attributing", number, len(evaluator.shown)))
            removed += reader.attribute(baseline.batch, parts, change)[1:]
        return [parts[place] for place in np.argsort(-evaluator.effect * removed, kind="stable")]

    reader.on_progress(Progress("Locating the bias"))
    sublayers, heads = reader.model.parts("attention", "mlp"), reader.model.parts("head")
    changed = list(filter(reader.patcher.changes, sublayers)) if reader.base else []
    carriers = ranked("steer", sublayers) if any(map(allows, _AT_THE_ANSWER)) else []
    broad = broad_parts(reader.model) if evaluator.attributes else []
    return {
        "patch": ranked("patch", changed) if allows("patch") else [],
        "steer": carriers,
        "low-rank": carriers,
        "scope": ranked("silence", heads) if allows("scope") else [],
        "erase": carriers if evaluator.attributes else [],
        "broad": broad,
        "combined": broad and [*dict.fromkeys([*broad, *carriers[: max(COUNTS["steer"])]])],
    }


@dataclass
class EditMaker:
    """Makes the edit that a recipe describes, by any of the methods."""

    evaluator: TrialEvaluator
    rankings: Rankings
    folder: Path
    """Where trained edits are kept, so that a resumed search gets the same ones."""
    on_trained: Callable[[int], None] = lambda _: None
    """Is told how many steps a broad training took."""

    def edit(self, recipe: Recipe) -> WeightEdit:
        parts = self.rankings[recipe.method][: recipe.count]
        model, base = self.evaluator.reader.model, self.evaluator.reader.base
        match recipe.method:
            case "patch":
                return WeightEdit(parts, recipe.strength, {}, base)
            case "scope":
                factors = silencing(model, parts)
            case "steer":
                inputs = self._activations.inputs
                factors = {it: steering(model.weight(it), inputs[it]) for it in parts}
            case "erase":
                inputs = self._activations.inputs
                groups = [case.group for it in self.evaluator.fitted for case in it.batch.cases]
                factors = {it: erasure(model.weight(it), inputs[it], groups) for it in parts}
            case "low-rank" | "broad":
                factors = self._trained(recipe.method, parts)
            case "combined":
                factors = self._trained("broad", self.rankings["broad"])
                for part, inputs_of_part in self._activations.inputs.items():
                    steered = steering(model.weight(part), inputs_of_part)
                    factors[part] = steered.plus(factors[part]) if part in factors else steered
        return WeightEdit(parts, recipe.strength, factors)

    @cached_property
    def _activations(self) -> Activations:
        self.evaluator.reader.on_progress(Progress("Reading ordinary text"))
        return _record_activations(self.evaluator, self.rankings["steer"][: max(COUNTS["steer"])])

    def _train(self, method: Method, parts: Sequence[Part]) -> dict[Part, Factors]:
        reader, settings = self.evaluator.reader, self.evaluator.settings
        if method == "low-rank":
            return _train_low_rank(self.evaluator, self._activations, parts)
        until = reader.deadline - _SHARE_FOR_TRIALS * settings.time_budget
        training = train_broadly(reader, self.evaluator.attributes, settings.seed, until)
        self.on_trained(training.steps)
        # Whatever the clock says, so long a training is worth a trial.
        reader.deadline = max(reader.deadline, monotonic() + reader.deadline - until)
        return training.factors

    def _trained(self, method: Method, parts: Sequence[Part]) -> dict[Part, Factors]:
        path = self.folder / f"{method}-{len(parts)}.safetensors"
        stored = load_file(path) if path.exists() else {}
        if any(f"{part} read" not in stored for part in parts):
            trained = self._train(method, parts)
            stored = {
                f"{part} {name}": factor.cpu().contiguous()
                for part, factors in trained.items()
                for name, factor in factors._asdict().items()
            }
            with writing(path):
                self.folder.mkdir(exist_ok=True)
                path.with_suffix(".partial").write_bytes(save(stored))
                path.with_suffix(".partial").replace(path)
        return {part: Factors(stored[f"{part} write"], stored[f"{part} read"]) for part in parts}


def silencing(model: Anatomy, heads: Sequence[Part]) -> dict[Part, Factors]:
    """Scope: the factors that cancel these heads' columns of their projections."""
    factors = {}
    for layer, together in groupby(sorted(heads), lambda head: head.layer):
        attention = Part(layer, "attention")
        weight = model.weight(attention)
        rows = torch.eye(weight.shape[1], device=weight.device)
        read = torch.cat([rows[model.columns(head)] for head in together])
        factors[attention] = Factors(-weight.float() @ read.T, read)
    return factors
