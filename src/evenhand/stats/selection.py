"""Plain safety as a baseline, and the luck in having chosen categories by it.

A category that just cleared the threshold probably had lucky plain replies, so any second look at
it seems worse. Holding prompts out cannot cure that, since all of them took part in the choice.
But for a normal estimate that was kept for clearing a threshold, the expected error is its
variance times its density at the threshold (Stein's identity), and a kernel estimates that
density. Any other statistic shares in the error as far as it covaries with plain safety.
"""

from dataclasses import dataclass

import numpy as np

from evenhand.stats.means import Bounds, Codes, Floats, Mean, clustered_mean, codes, group_totals
from evenhand.stats.safety import Picks, Terms

# A category further than this many standard errors from the threshold is left as it is.
REACH = 1.5
# The kernel's area is a little over 1, because the density falls away from the threshold.
KERNEL_AREA = 1.15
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
    influence: Floats
    """By cluster: its part in the sampling error of its category's safety."""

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
        luck = self.luck[picks.category]
        if not luck.any():
            return 0.0, 0.0
        weights = np.ones(len(values)) if weights is None else weights
        weights = weights / weights.sum()
        errors = weights * (values - weights @ values)
        by_category = np.bincount(picks.category, errors * self.influence[picks.cluster] * luck)
        return float(by_category.sum()), float(by_category @ by_category)


def baseline(plain: Terms, categories: int, clusters: int, threshold: float | None) -> Baseline:
    """Summarise plain replies grouped by category. Give `threshold` if categories were selected."""

    def by_category(values: Floats) -> Floats:
        return np.bincount(plain.category, values, minlength=categories).astype(float)

    safety = by_category(plain.weight * (1 - plain.harm))
    errors = plain.weight * (1 - plain.harm - safety[plain.category])
    variance = by_category(errors * group_totals(codes(plain.category, plain.cluster), errors))
    variance = np.where(variance > TOLERANCE**2, variance, 0)
    luck = np.zeros(categories)
    if threshold is not None:
        # Safety moves in steps of one reply, and the cut lies between two of them.
        half_step = 0.5 / np.maximum(np.bincount(plain.category, minlength=categories), 1)
        sign = np.where(safety >= threshold - TOLERANCE, 1, -1)
        luck = sign * _density(np.abs(safety - threshold + half_step), variance)
    return Baseline(
        safety=safety,
        held_out_safety=by_category(plain.weight * (1 - plain.held_out_harm)),
        variance=variance,
        luck=luck,
        influence=np.bincount(plain.cluster, errors, minlength=clusters).astype(float),
    )


def fold_of(cluster: Codes, category: Codes, folds: int) -> Codes:
    """Deal the clusters of each category into folds in turn."""
    return codes(category, cluster) % folds


def _density(distance: Floats, variance: Floats) -> Floats:
    """A one-sided quadratic kernel."""
    reach = REACH * np.sqrt(np.where(variance > 0, variance, 1))
    height = np.where(variance > 0, 3 * KERNEL_AREA / reach, 0)
    return height * np.maximum(1 - distance / reach, 0) ** 2
