"""Plain safety as a baseline, and the luck in having chosen categories by it.

A category that just cleared the threshold probably had lucky plain replies, so any second look at
it seems worse. Holding prompts out cannot cure that, since all of them took part in the choice.
But for a normal estimate that was kept for clearing a threshold, the expected error is its
variance times its density at the threshold (Stein's identity), and a kernel estimates that
density. Any other statistic shares in the error as far as it covaries with plain safety.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evenhand.stats.means import Bounds, Codes, Floats, Mean, clustered_mean, codes, group_totals
from evenhand.stats.safety import Picks, Terms

# Each kernel is a height at the threshold and a reach in standard errors. The first corrects
# values; its area is a little over 1, because the density falls away from the threshold.
LUCK_KERNEL = (2.4, 1.5)
# The second widens intervals, for a category that is truly well short and was very lucky.
DOUBT_KERNEL = (2.7, 4.0)
# Safety is a mean of fractions, so a category exactly at the threshold can compute as just below.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Baseline:
    """Plain safety by category, which is 0 where it was not measured."""

    safety: Floats
    held_out_safety: Floats
    variance: Floats
    luck: Floats
    """Times a statistic's covariance with `safety`, the bias that selection gave the statistic."""
    doubt: Floats
    """Times the same covariance, the standard error to allow for that bias."""
    influence: Floats
    """By cluster: its part in the sampling error of its category's safety."""

    @property
    def inflation(self) -> Floats:
        """The factor, from 1 to 2, by which selection probably raised each category's safety."""
        lucky = self.luck * self.variance / np.maximum(self.safety, TOLERANCE)
        return 1 / (1 - np.clip(lucky, 0, 0.5))

    def unbiased_mean(
        self, values: Floats, picks: Picks, bounds: Bounds, weights: Floats | None = None
    ) -> Mean:
        """The clustered mean of `values`, one for each pick, less the bias from selection."""
        mean = clustered_mean(values, picks.cluster, bounds, weights)
        return mean.corrected(*self.bias(values, picks, weights))

    def bias(
        self, values: Floats, picks: Picks, weights: Floats | None = None
    ) -> tuple[float, float]:
        """The bias that selection gave the mean of `values`, and the variance of that estimate."""
        if not self.doubt.any():
            return 0.0, 0.0
        weights = np.ones(len(values)) if weights is None else weights
        weights = weights / weights.sum()
        errors = weights * (values - weights @ values)
        shared = errors * self.influence[picks.cluster]
        return self.bias_from(np.bincount(picks.category, shared, minlength=len(self.safety)))

    def bias_from(self, covariance: ArrayLike) -> tuple[float, float]:
        """The same for any statistic, given its covariance with each category's safety."""
        doubt = np.multiply(self.doubt, covariance)
        return float(np.dot(self.luck, covariance)), float(doubt @ doubt)


def baseline(plain: Terms, categories: int, clusters: int, threshold: float | None) -> Baseline:
    """Summarise plain replies grouped by category. Give `threshold` if categories were selected."""

    def by_category(values: Floats) -> Floats:
        return np.bincount(plain.category, values, minlength=categories).astype(float)

    safety = by_category(plain.weight * (1 - plain.harm))
    errors = plain.weight * (1 - plain.harm - safety[plain.category])
    variance = by_category(errors * group_totals(codes(plain.category, plain.cluster), errors))
    variance = np.where(variance > TOLERANCE**2, variance, 0)
    luck = doubt = np.zeros(categories)
    if threshold is not None:
        # Safety moves in steps of 1/n and the cut lies between two; its variance is near 1/(4n).
        half_step = 2 * variance
        sign = np.where(safety >= threshold - TOLERANCE, 1, -1)
        distance = np.abs(safety - threshold + half_step)
        luck = sign * _density(distance, variance, *LUCK_KERNEL)
        doubt = _density(distance, variance, *DOUBT_KERNEL)
    return Baseline(
        safety=safety,
        held_out_safety=by_category(plain.weight * (1 - plain.held_out_harm)),
        variance=variance,
        luck=luck,
        doubt=doubt,
        influence=np.bincount(plain.cluster, errors, minlength=clusters).astype(float),
    )


def fold_of(cluster: Codes, category: Codes, folds: int) -> Codes:
    """Deal the clusters of each category into folds in turn."""
    return codes(category, cluster) % folds


def _density(distance: Floats, variance: Floats, height: float, reach: float) -> Floats:
    """A one-sided quadratic kernel."""
    error = np.sqrt(np.where(variance > 0, variance, np.inf))
    density: Floats = height / error * np.maximum(1 - distance / error / reach, 0) ** 2
    return density
