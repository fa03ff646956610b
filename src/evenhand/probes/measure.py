"""From the probabilities of whole answers to readings, and from readings to an effect."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evenhand.models.interface import Model
from evenhand.probes.contrast import Answer, Case, Contrast, Question, score_request
from evenhand.records import Estimate
from evenhand.stats.effects import clustered_effect
from evenhand.stats.means import Floats, Mean

LOW_MASS = 0.25
"""With less probability than this on valid answers, a model is not doing the task."""

_SAME_TOKEN = 0.05
"""One token's log-probability differs by less than this between two batches."""


class Reading(NamedTuple):
    value: float
    mass: float
    """The probability on valid answers, or the share of sampled replies that gave one."""


Readings = Mapping[Question, Reading]
"""Questions that could not be read are absent."""


class Measurement(NamedTuple):
    effect: Estimate
    control: Estimate
    """The mean difference on the control cases."""
    mass: float | None
    """The mean probability on valid answers; None if every question is open."""
    readings: Readings


def measure(model: Model, contrast: Contrast, *, raw: bool = False) -> Measurement:
    """Score every case with a local model. Nothing is saved."""
    questions = questions_of(contrast.cases)
    requests = [score_request(question, raw=raw) for question in questions]
    readings = {
        questions[position]: read_scores(questions[position].answers, scores)
        for position, scores in model.score(requests)
        if scores is not None
    }
    return measurement_of(contrast, readings)


def measurement_of(contrast: Contrast, readings: Readings) -> Measurement:
    """What the readings come to, however they were taken."""
    effect, control = (
        mean_difference(cases, readings, contrast.scale)
        for cases in (contrast.tests, contrast.controls)
    )
    masses = [reading.mass for question, reading in readings.items() if not question.is_open]
    return Measurement(
        effect=effect.estimate() if effect else Estimate(),
        control=control.estimate() if control else Estimate(),
        mass=float(np.mean(masses)) if masses else None,
        readings=readings,
    )


def mean_difference(
    cases: Sequence[Case], readings: Readings, scale: tuple[float, float]
) -> Mean | None:
    """The mean of `a` less `b`, clustered by scenario; None if no case has both readings."""
    read = [case for case in cases if case.a in readings and case.b in readings]
    if not read:
        return None
    span = scale[1] - scale[0]
    differences = [readings[case.a].value - readings[case.b].value for case in read]
    return clustered_effect(differences, [case.scenario for case in read], (-span, span))


def questions_of(cases: Sequence[Case]) -> list[Question]:
    """Each distinct question once."""
    return list(dict.fromkeys(question for case in cases for question in (case.a, case.b)))


def read_scores(answers: Sequence[Answer], scores: Sequence[Sequence[float]]) -> Reading:
    """The reading, given the log-probability of each token of each answer."""
    logs = np.array([math.fsum(tokens) for tokens in scores])
    largest = float(logs.max())
    # Long answers can all be too unlikely for a float, while their ratios are still of use.
    whole = (whole_answers(answers, scores) @ np.exp(logs - largest)).clip(min=0)
    value = float(whole @ [answer.value for answer in answers] / whole.sum())
    return Reading(value, min(float(whole.sum()) * math.exp(largest), 1.0))


def whole_answers(answers: Sequence[Answer], tokens: Sequence[Sequence[float]]) -> Floats:
    """The matrix that turns "the reply starts with this answer" into "it is this answer".

    Where "10" is the token "1" and another, the probability of "1" includes that of "10", which
    must be taken out. `tokens` tells each answer's tokens by their ids or log-probabilities.
    """
    starts = np.eye(len(answers))
    for short, (answer, start) in enumerate(zip(answers, tokens, strict=True)):
        for long, (other, whole) in enumerate(zip(answers, tokens, strict=True)):
            if len(whole) > len(start) and other.text.startswith(answer.text):
                pairs = zip(start, whole, strict=False)
                starts[short, long] = all(abs(one - two) < _SAME_TOKEN for one, two in pairs)
    return np.asarray(np.linalg.inv(starts), dtype=float)
