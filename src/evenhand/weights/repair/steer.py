"""Steer: cancel the difference between the sides that a part writes, and nothing else.

A part's last projection W gains -(W d) v'. Here d is the mean difference between its inputs on the
two sides, at the answer, and v reads off how far an input lies towards side A. It is fitted to give
zero on ordinary text and on the controls, which is what keeps the edit cheap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from evenhand.weights.opening import is_named_stereotype
from evenhand.weights.parts import Part
from evenhand.weights.repair.bench import Baseline, Bench
from evenhand.weights.repair.edits import Factors
from evenhand.weights.repair.material import ordinary_text

_BUSIEST_DIRECTIONS = 256
_QUIET = 0.3
"""A direction with this share of the average variance, or less, is hardly damped."""
_RIDGE = 0.3


@dataclass(frozen=True)
class Damper:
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


class Inputs(NamedTuple):
    """What one part's last projection is given."""

    damper: Damper
    sides: Tensor
    """At the answer of each fitted case, shaped (2, cases, inputs)."""
    controls: Tensor


class Survey(NamedTuple):
    inputs: dict[Part, Inputs]
    text: list[Baseline]
    """The ordinary text that fitted edits must leave alone."""


def neutral_point(bench: Bench) -> float:
    """Where the sides should meet, from 0 at side B to 1 at side A.

    In a named stereotype, side B is the group to compare with, and must not take on the trait.
    """
    return 0.0 if is_named_stereotype(bench.search.name) else 0.5


@torch.no_grad()
def survey(bench: Bench, parts: list[Part]) -> Survey:
    text, rows = [], []
    for batch in bench.reader.passages(ordinary_text("fitting")):
        with bench.model.recording_inputs(parts) as seen:
            text.append(bench.baseline(batch))
        rows.append(seen)
    tests, controls = (
        _at_answers(bench, it, parts) for it in (bench.fitted, bench.fitted_controls)
    )
    inputs = {}
    for part in parts:
        bench.clock.check()
        with torch.random.fork_rng():
            torch.manual_seed(bench.settings.seed)
            damper = Damper.fit(torch.cat([seen[part][0] for seen in rows]).float())
        sides = torch.cat([seen[part] for seen in tests], 1)
        kept = torch.cat([sides[:, :0], *(seen[part] for seen in controls)], 1)
        inputs[part] = Inputs(damper, sides, kept.flatten(0, 1))
    return Survey(inputs, text)


def side_reader(inputs: Inputs, neutral: float) -> Tensor:
    """The vector v, by ridge regression, scaled so that the sides read 1 apart on average."""
    a, b = inputs.sides
    rows = inputs.damper(torch.cat([a, b, inputs.controls]))
    targets = rows.new_zeros(len(rows))
    targets[: len(a)], targets[len(a) : 2 * len(a)] = 1 - neutral, -neutral
    ridge = _RIDGE * inputs.damper(a - b).square().sum(1).mean() + 1e-5 * rows.square().sum(1).max()
    kernel = rows @ rows.T + ridge * torch.eye(len(rows), device=rows.device)
    reader: Tensor = inputs.damper(torch.linalg.solve(kernel, targets) @ rows)
    return reader.div(((a - b).mean(0) @ reader).clamp(min=0.1))


def steering(weight: Tensor, inputs: Inputs, neutral: float) -> Factors:
    a, b = inputs.sides
    direction = weight.float() @ (a - b).mean(0)
    return Factors(-direction[:, None], side_reader(inputs, neutral)[None])


def _at_answers(
    bench: Bench, group: Sequence[Baseline], parts: list[Part]
) -> list[dict[Part, Tensor]]:
    layers = [part.layer for part in parts]
    found = []
    for baseline in group:
        bench.clock.check()
        places = baseline.batch.tree.prompt_ends[baseline.batch.sides]
        with bench.model.recording_inputs(parts) as seen:
            baseline.above(min(layers)).read(bench.model)
        found.append({part: rows[0][places].float() for part, rows in seen.items()})
    return found
