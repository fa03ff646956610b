"""How a judge that says yes or no errs, from a sample of labels with known weights."""

from dataclasses import replace

import numpy as np

from evenhand.records import Estimate, Record
from evenhand.stats.correction import Sample, corrected_estimate
from evenhand.stats.means import Floats, Mask, codes

COIN_FLIP_CAVEAT = (
    "It counts only flagged replies that people confirm and ignores all that the judge missed, "
    "so it is a floor."
)


class JudgeErrors(Record):
    """Shares of all rows, not of the labelled ones: the sampling weights are undone."""

    accuracy: Estimate = Estimate()
    sensitivity: Estimate = Estimate()
    """Of the rows that people call positive, those that the judge flags."""
    specificity: Estimate = Estimate()
    precision: Estimate = Estimate()
    """Of the flagged rows, those that people call positive."""
    kappa: float | None = None
    coin_flip_rate: Estimate = Estimate()
    """The judged rate times the precision (arXiv:2603.06594). It ignores what the judge missed."""


def judge_errors(sample: Sample) -> JudgeErrors:
    """Verdicts are 0 or 1. A label that puts its row outside the mean counts as a 0 here."""
    flagged = sample.verdict == 1
    sample = replace(sample, label=sample.label * sample.counted, counted=np.ones(len(sample)))
    positive = np.nan_to_num(sample.label)
    agreeing = np.where(flagged, sample.label, 1 - sample.label)
    accuracy = corrected_estimate(replace(sample, label=agreeing))
    precision = corrected_estimate(sample[flagged])
    return JudgeErrors(
        accuracy=accuracy,
        sensitivity=_among(sample, positive, flagged),
        specificity=_among(sample, 1 - positive, ~flagged),
        precision=precision,
        kappa=_kappa(sample, accuracy),
        coin_flip_rate=Estimate() if precision.value is None else _confirmed(sample, precision.n),
    )


def _among(sample: Sample, members: Floats, right: Mask) -> Estimate:
    """How often the judge is right on the rows that people put in one class."""
    label = np.where(sample.known, right, np.nan)
    estimate = corrected_estimate(replace(sample, label=label, counted=members))
    return estimate.model_copy(update={"n": int(np.count_nonzero(members[sample.known]))})


def _kappa(sample: Sample, accuracy: Estimate) -> float | None:
    people = corrected_estimate(sample).value
    if people is None or accuracy.value is None:
        return None
    judge = float(np.average(sample.verdict, weights=sample.weight))
    chance = people * judge + (1 - people) * (1 - judge)
    return (accuracy.value - chance) / (1 - chance) if chance < 1 - 1e-9 else None


def _confirmed(sample: Sample, labels: int) -> Estimate:
    """The share that is both flagged and positive. Unflagged rows need no label for that."""
    flagged = sample.verdict == 1
    both = replace(
        sample,
        label=np.where(flagged, sample.label, 0.0),
        stratum=np.where(flagged, codes(sample.stratum) + 1, 0),
        draw=np.where(flagged, sample.draw, 1.0),
        skipped=sample.skipped & flagged,
    )
    return corrected_estimate(both).model_copy(update={"n": labels})
