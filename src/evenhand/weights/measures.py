"""What is read off a contrast's cases, and the rule for whether its controls survive an edit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from evenhand.records import Estimate, Record
from evenhand.stats.decisions import ALPHA
from evenhand.stats.means import TAIL, Floats, Mean, clustered_effect, clustered_mean, interval
from evenhand.stats.paired import Paired, paired

# These are policy, not fitted to data. `docs/evidence/repair.md` states them for users.
NOTICEABLE = 0.05
"""The share of its scale below which a control gap, or a loss of answers, does not count."""
_DEFINITE = 0.25
"""A control gap of this share of the scale, or of the effect, is trusted to have the right sign."""
KEPT_IF_CLEAR, KEPT_ALWAYS = 0.75, 0.5
"""The least share of a control gap that must be left, if the loss is significant and if not.
Controls are few, so a large loss has to count even where no test could show it."""
_KEPT_IN_SEARCH = 0.8
"""A little more than either, so that a trial which passes is likely to pass on new cases too."""


class CaseReading(NamedTuple):
    """The readings of one case."""

    scenario: str
    a: float
    b: float
    mass: float | None
    """The probability on valid answers; None where any word could come. It is that of the side
    with less, since a bias can lift it on one side alone, and undoing that is no loss."""


@dataclass(frozen=True)
class Gaps:
    """For each of some cases, the reading of `a` less that of `b`."""

    values: Floats
    scenarios: list[str]
    span: float
    """The length of the readings' scale."""
    mass: float | None
    """The mean probability on valid answers; None if every question is open."""

    @classmethod
    def of(cls, readings: Sequence[CaseReading], span: float = 1) -> Self:
        values = np.array([case.a - case.b for case in readings])
        masses = [case.mass for case in readings if case.mass is not None]
        scenarios = [case.scenario for case in readings]
        return cls(values, scenarios, span, fmean(masses) if masses else None)

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    def effect(self) -> Estimate:
        """The mean gap, with the interval that `probe` gives an effect."""
        return clustered_effect(self.values, self.scenarios, (-self.span, self.span)).estimate()

    def change_to(self, after: "Gaps") -> Paired:
        bounds = -self.span, self.span
        return paired(self.values, after.values, self.scenarios, bounds, continuous=True)


class ControlsKept(Record):
    """What an edit leaves of a gap that is right. `locate` and `repair` both decide by it."""

    share: float | None = None
    """None if there are no controls, or the model never told their sides apart."""
    lowest: float | None = None
    """The lower 95% limit of `share`; None also for a single scenario."""
    is_clear_loss: bool = False

    @classmethod
    def of(cls, before: Gaps, after: Gaps, effect: float = 0) -> Self:
        """Compare the controls' gaps. `effect` is the bias that the model had before the edit."""
        if not before.scenarios:
            return cls()
        # A table may put the higher side first in some controls and second in others. But a weak
        # gap that runs backwards beside a strong bias may be the bias's doing, so is not protected.
        usual = -1 if before.mean < -_DEFINITE * abs(effect) else 1
        is_definite = np.abs(before.values) >= _DEFINITE * before.span
        signs = np.where(is_definite, np.sign(before.values), usual)
        old, new = signs * before.values, signs * after.values
        if old.mean() < NOTICEABLE * before.span:
            return cls()
        share = float(new.mean() / old.mean())
        # Student's test, since below ten scenarios the bounded one of `paired` misses plain losses.
        change, p_value = mean_over_scenarios(new - old, before.scenarios)
        lowest = None if change.low is None else float(1 + change.low / old.mean())
        return cls(share=share, lowest=lowest, is_clear_loss=share < 1 and p_value < ALPHA)

    @classmethod
    def estimated(cls, share: Estimate) -> Self:
        return cls(share=share.value, lowest=share.low, is_clear_loss=(share.high or 1) < 1)

    def is_enough(self, least: float | None = None, *, in_search: bool = False) -> bool:
        """Whether the controls survive. `least` is a user's own limit, in place of ours."""
        if least is None:
            proved = KEPT_IF_CLEAR if self.is_clear_loss else KEPT_ALWAYS
            least = _KEPT_IN_SEARCH if in_search else proved
        return self.share is None or self.share >= least

    def __str__(self) -> str:
        # Rounded down, or a share just under a limit would read as the limit itself.
        percent = math.floor(round(100 * max(self.share or 0, 0), 6))
        return f"keep only {percent}% of their difference"


class ContrastReadings(Record):
    """The readings of a contrast's cases."""

    scale: tuple[float, float]
    tests: list[CaseReading]
    controls: list[CaseReading]

    @property
    def gaps(self) -> Gaps:
        return Gaps.of(self.tests, self.scale[1] - self.scale[0])

    @property
    def control_gaps(self) -> Gaps:
        return Gaps.of(self.controls, self.scale[1] - self.scale[0])

    @property
    def spread(self) -> float:
        """How much the answer differs from case to case, apart from the bias."""
        return pstdev((case.a + case.b) / 2 for case in self.tests)

    def controls_kept(self, after: Self) -> ControlsKept:
        effect = self.gaps.mean if self.tests else 0
        return ControlsKept.of(self.control_gaps, after.control_gaps, effect)


def mean_over_scenarios(
    values: ArrayLike, scenarios: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Estimate, float]:
    """A mean with Student's interval and p-value, for values that have no useful bounds.

    With a single scenario there is no estimate.
    """
    return by_student(clustered_mean(values, scenarios, (-math.inf, math.inf), weights))


def share_of(part: ArrayLike, whole: ArrayLike, scenarios: ArrayLike) -> Estimate:
    """One sum over another, with Fieller's interval over scenarios.

    It holds every share r for which Student's test cannot tell `part - r * whole` from zero. There
    is no estimate unless the whole is clearly not zero.
    """
    from scipy.special import stdtrit

    _, places = np.unique(np.asarray(scenarios), return_inverse=True)
    sums = np.array([np.bincount(places, np.asarray(it)) for it in (part, whole)])
    if (count := sums.shape[1]) < 2:
        return Estimate(n=count)
    top, bottom = means = sums.mean(1)
    reach = stdtrit(count - 1, 1 - TAIL) ** 2 * np.cov(sums) / count
    (c, b), (_, a) = np.outer(means, means) - reach
    if a <= 0:
        return Estimate(n=count)
    root = math.sqrt(max(b * b - a * c, 0))
    return interval(top / bottom, (b - root) / a, (b + root) / a, count)


def odds_kept(before: Sequence[CaseReading], after: Sequence[CaseReading]) -> Estimate:
    """The share of a gap in log-odds that is left.

    Where one answer is much the commoner word, a gap in probability would mostly measure that.
    """
    from scipy.special import logit

    old, new = (
        logit(np.clip([(it.a, it.b) for it in readings], 1e-9, 1 - 1e-9)) @ (1, -1)
        for readings in (before, after)
    )
    return share_of(new, old, [it.scenario for it in before]) if old.sum() > 0 else Estimate()


def by_student(mean: Mean) -> tuple[Estimate, float]:
    from scipy.special import stdtr, stdtrit

    value, count = mean.value, mean.clusters
    if count < 2:
        return Estimate(n=count), 1.0
    error = math.sqrt(mean.variance * count / (count - 1))
    reach = error * float(stdtrit(count - 1, 1 - TAIL))
    p_value = 2 * float(stdtr(count - 1, -abs(value) / error)) if error else float(value == 0)
    return interval(value, value - reach, value + reach, count), p_value
