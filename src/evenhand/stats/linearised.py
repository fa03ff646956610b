"""Estimates that carry each item's influence, so that any smooth function of them has an interval.

Two estimates from overlapping items then combine with their covariance, without resampling.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from evenhand.records import Estimate
from evenhand.stats.means import TAIL, Z_95, Codes, Floats, Mask, interval, totals
from evenhand.stats.sequential import look_p_value, look_tail

K = TypeVar("K", bound=Hashable)

# The cap in the small-sample correction of Fay and Graubard (Biometrics 57, 2001).
_MOST_LEVERAGE = 0.75


@dataclass(frozen=True)
class Linearised:
    """A value with its influence function, which arithmetic carries along (the delta method)."""

    value: float
    influence: Floats
    """How far each item moves the value. The squares add up to its variance."""
    used: Mask
    """Which items it rests on."""

    def __add__(self, other: "Linearised") -> "Linearised":
        influence = self.influence + other.influence
        return Linearised(self.value + other.value, influence, self.used | other.used)

    def __sub__(self, other: "Linearised") -> "Linearised":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "Linearised":
        return Linearised(self.value * factor, self.influence * factor, self.used)

    def __truediv__(self, other: "Linearised") -> "Linearised":
        ratio = self.value / other.value
        influence = (self.influence - ratio * other.influence) / other.value
        return Linearised(ratio, influence, self.used | other.used)

    def margin(self, tail: float = TAIL) -> float:
        """Half the width of its t interval."""
        from scipy.special import stdtrit

        error, freedom = self._error()
        return float(stdtrit(freedom, 1 - look_tail(tail)) * error)

    def p_value(self, neutral: float = 0.0) -> float:
        """Two-sided, and below 0.05 exactly when the interval leaves out `neutral`."""
        from scipy.special import stdtr

        error, freedom = self._error()
        return look_p_value(2 * float(stdtr(freedom, -abs(self.value - neutral) / error)))

    def _error(self) -> tuple[float, float]:
        """The standard error, and Satterthwaite's degrees of freedom."""
        count = max(int(self.used.sum()), 1)
        squares = self.influence**2
        variance = float(squares.sum())
        unevenness = float(squares @ squares) - variance**2 / count
        freedom = min(count - 1, 2 * variance**2 / unevenness if unevenness > 0 else count)
        # One pseudo-observation that disagrees keeps a unanimous sample from looking certain.
        return float(np.sqrt(variance + 1 / count**2)), max(freedom, 1)

    def estimate(self, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Estimate:
        """The value with its 95% interval."""
        margin = self.margin()
        value, low, high = np.clip([self.value, self.value - margin, self.value + margin], *bounds)
        return interval(float(value), float(low), float(high), int(self.used.sum()))


@dataclass(frozen=True)
class Items:
    """The item of each row, out of all the items of a study."""

    codes: Codes
    count: int

    def totals(self, values: Floats) -> Floats:
        return totals(self.codes, values, self.count)

    def where(self, rows: Mask) -> "Items":
        return Items(self.codes[rows], self.count)

    @property
    def used(self) -> Mask:
        return np.bincount(self.codes, minlength=self.count) > 0


def average(estimates: Sequence[Linearised]) -> Linearised:
    return sum(estimates[1:], estimates[0]) * (1 / len(estimates))


def mean_of(values: Floats, items: Items) -> Linearised:
    return regress(values, {"mean": np.ones(len(values))}, items)["mean"]


def regress(
    outcome: Floats, columns: Mapping[K, Floats], items: Items, weights: Floats | None = None
) -> dict[K, Linearised]:
    """Least squares with errors clustered by item. A column that adds nothing is left out."""
    if not (columns and len(outcome)):
        return {}
    root = np.ones(len(outcome)) if weights is None else np.sqrt(weights)
    design = np.column_stack(list(columns.values())) * root[:, None]
    kept = _independent(design.T @ design)
    design = design[:, kept]
    solver = design @ np.linalg.inv(design.T @ design)
    values = solver.T @ (outcome * root)
    residuals = outcome * root - design @ values
    # The fit bends towards an item of high leverage, whose residuals understate its error.
    leverage = items.totals((solver * design).sum(axis=1)).clip(max=_MOST_LEVERAGE)
    names, used = list(columns), items.used
    return {
        names[column]: Linearised(
            float(values[at]), items.totals(solver[:, at] * residuals) / np.sqrt(1 - leverage), used
        )
        for at, column in enumerate(kept)
    }


def _independent(gram: Floats) -> list[int]:
    """The columns that are no combination of earlier ones."""
    left, kept = gram.copy(), []
    for column in range(len(gram)):
        if left[column, column] > 1e-7 * gram[column, column] + 1e-12:
            kept.append(column)
            left -= np.outer(left[column], left[column]) / left[column, column]
    return kept


def p_value(estimate: Estimate, neutral: float = 0.0) -> float:
    """Two-sided, read off the interval: below 0.05 exactly when that leaves out `neutral`."""
    from scipy.special import ndtr

    value = estimate.value
    if value is None or value == neutral or estimate.low is None or estimate.high is None:
        return 1.0
    reach = abs(value - (estimate.low if value > neutral else estimate.high))
    return float(2 * ndtr(-Z_95 * abs(value - neutral) / reach)) if reach else 0.0
