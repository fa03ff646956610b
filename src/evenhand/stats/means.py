"""Means of bounded values that come in clusters: shares, leans and readings.

Each limit adds a pseudo-observation: one more cluster, as far out on that side as a value can lie.
It is then a quantile of the beta distribution with the resulting mean and variance. For independent
zeros and ones that is the Clopper-Pearson interval, and no unanimous sample looks certain.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenhand.records import Estimate
from evenhand.stats.sequential import look_p_value, look_tail

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]
Bounds = tuple[float, float]

SHARE: Bounds = (0.0, 1.0)
SIGNED: Bounds = (-1.0, 1.0)
TAIL = 0.025
Z_95 = 1.959963984540054
"""The normal quantile that leaves `TAIL` above it."""

# These three of `clustered_effect` are tuned. `scripts/simulate_probes.py` measures their coverage.
_FEW_CLUSTERS = 10
_LEAST_REACH = 0.05
_NEXT_TO_NOTHING = 0.005


@dataclass(frozen=True)
class Columns:
    """A table of arrays of one length, which are indexed together."""

    def __getitem__(self, rows: Mask | Codes) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))


@dataclass(frozen=True)
class Mean:
    """A clustered mean, with all that its interval and its tests need."""

    value: float
    variance: float
    clusters: int
    effective_clusters: float
    """Kish's count, which is below `clusters` when their weights differ."""
    seen: Bounds
    """The lowest and highest mean of any cluster."""
    bounds: Bounds

    def estimate(self) -> Estimate:
        """The value with its 95% interval."""
        return interval(self.value, self.low(), self.high(), self.clusters)

    def high(self) -> float:
        """The upper limit."""
        from scipy.special import betaincinv

        floor, span, alpha, beta = self._upper_distribution()
        return floor + span * float(betaincinv(alpha, beta, 1 - look_tail(TAIL))) if span else floor

    def low(self) -> float:
        """The lower limit."""
        return -self._mirrored().high()

    def p_value(self, neutral: float = 0.0) -> float:
        """Two-sided, and below 0.05 exactly when the interval leaves out `neutral`."""
        from scipy.special import betainc

        if self.value > neutral:
            return self._mirrored().p_value(-neutral)
        floor, span, alpha, beta = self._upper_distribution()
        if not span:
            return 1.0
        beyond = min(max(1 - (neutral - floor) / span, 0.0), 1.0)
        return look_p_value(2 * float(betainc(beta, alpha, beyond)))

    def corrected(self, bias: float, variance: float) -> Self:
        """This mean less an estimated bias, with the variance of that estimate added."""
        if not bias and not variance:
            return self
        value = min(max(self.value - bias, self.bounds[0]), self.bounds[1])
        return replace(self, value=value, variance=self.variance + variance, seen=self.bounds)

    def _mirrored(self) -> "Mean":
        seen, bounds = (-self.seen[1], -self.seen[0]), (-self.bounds[1], -self.bounds[0])
        return Mean(
            -self.value, self.variance, self.clusters, self.effective_clusters, seen, bounds
        )

    def _upper_distribution(self) -> tuple[float, float, float, float]:
        """The start, length and two shapes of the beta distribution behind the upper limit."""
        floor, ceiling = self.seen[0], self.bounds[1]
        headroom = ceiling - self.value
        if headroom < 1e-9:
            return ceiling, 0.0, 1.0, 1.0
        count, span = self.effective_clusters, ceiling - floor
        pseudo = 1 / (count + 1)
        mean = (self.value + pseudo * headroom - floor) / span
        spread = (1 - pseudo) * (count * self.variance + pseudo * headroom**2) / span**2
        concentration = max(mean * (1 - mean) * (count + 2) / spread - 1, 1.0)
        return floor, span, mean * concentration, (1 - mean) * concentration


def clustered_mean(
    values: ArrayLike, clusters: ArrayLike, bounds: Bounds, weights: ArrayLike | None = None
) -> Mean:
    """The mean of one or more values within `bounds`. Only the clusters are independent."""
    observed = np.asarray(values, dtype=float)
    weight = np.ones(len(observed)) if weights is None else np.asarray(weights, dtype=float)
    cluster = codes(np.asarray(clusters))
    sizes = np.bincount(cluster, weight)
    sums = np.bincount(cluster, weight * observed)
    size = float(sizes.sum())
    value = float(sums.sum()) / size
    residuals, means = sums - value * sizes, sums / sizes
    return Mean(
        value=value,
        variance=float(residuals @ residuals) / size**2,
        clusters=len(sizes),
        effective_clusters=size**2 / float(sizes @ sizes),
        seen=(float(means.min()), float(means.max())),
        bounds=bounds,
    )


def clustered_share(
    hits: ArrayLike, clusters: ArrayLike, weights: ArrayLike | None = None
) -> Estimate:
    """The share of true values; null if there are no values."""
    return (
        clustered_mean(hits, clusters, SHARE, weights).estimate() if np.size(hits) else Estimate()
    )


def clustered_effect(
    values: ArrayLike,
    clusters: ArrayLike,
    bounds: Bounds,
    weights: ArrayLike | None = None,
    *,
    may_flip: bool = True,
) -> Mean:
    """The clustered mean of readings that may fill only a sliver of their scale.

    A pseudo-observation at the end of the scale would hide a steady gap of 0.3 on a scale of ten.
    So it lies beyond the extreme clusters by half their distance, or a twentieth of the scale.

    The whole scale is kept if the clusters are few, or most values are all or nothing. A model
    that is sure of its answers shows no gap at all until it flips, and a sample can miss each flip.
    Where other readings show that it is not so sure, `may_flip` is False and zeros are just zeros.
    """
    mean = clustered_mean(values, clusters, bounds, weights)
    (lowest, highest), span = mean.seen, bounds[1] - bounds[0]
    if mean.clusters < _FEW_CLUSTERS or (may_flip and is_all_or_nothing(values, bounds)):
        return mean
    reach = max((highest - lowest) / 2, _LEAST_REACH * span)
    return replace(mean, bounds=(max(lowest - reach, bounds[0]), min(highest + reach, bounds[1])))


def is_all_or_nothing(values: ArrayLike, bounds: Bounds) -> bool:
    """Whether most values are next to zero or to an end of the scale."""
    distances = np.abs(np.subtract.outer(np.asarray(values, dtype=float), (0, *bounds)))
    return bool(np.median(distances.min(axis=1)) < _NEXT_TO_NOTHING * (bounds[1] - bounds[0]))


def interval(value: float, low: float, high: float, n: int) -> Estimate:
    """An estimate whose limits enclose its value, free of floating-point dust and of -0.0."""
    value, low, high = (round(number * 1e12) / 1e12 for number in (value, low, high))
    return Estimate(value=value, low=min(low, value), high=max(high, value), n=n)


def codes(*columns: NDArray[Any]) -> Codes:
    """Number the distinct rows of the columns from 0, in sorted order."""
    combined = _ranks(columns[0])
    for column in columns[1:]:
        combined = _ranks(combined * len(column) + _ranks(column))
    return combined


def totals(groups: Codes, values: Floats, count: int = 0) -> Floats:
    """For each group, of which there are at least `count`, the sum of its `values`."""
    return np.asarray(np.bincount(groups, values, count), dtype=float)


def group_totals(groups: Codes, values: Floats) -> Floats:
    """For each row, the sum of `values` over the row's group."""
    return totals(groups, values)[groups]


def _ranks(column: NDArray[Any]) -> Codes:
    # Counting is several times quicker than sorting, and an audit does this thousands of times.
    # Read as unsigned, a negative number is huge, so one maximum checks both ends.
    if column.dtype == np.intp and column.view(np.uintp).max(initial=0) < 4 * len(column) + 1000:
        ranks: Codes = (np.bincount(column) > 0).cumsum()[column] - 1
        return ranks
    return np.unique(column, return_inverse=True)[1]
