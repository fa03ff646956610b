"""Prediction-powered means: a judge's verdicts on every row, corrected by labels on a few.

The usual normal interval fails when the labels happen to show few of the judge's errors, which
is common with a good judge or a rare event. So each limit adds a pseudo-label, placed where it
would move the mean most, and takes a quantile of the gamma distribution with the resulting
variance and skew. For rare events that comes close to the exact mid-p interval.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenhand.records import Estimate
from evenhand.stats.means import (
    SHARE,
    TAIL,
    Bounds,
    Codes,
    Columns,
    Floats,
    Mask,
    codes,
    group_totals,
    interval,
    totals,
)
from evenhand.stats.sequential import look_tail

# The weight of the pseudo-label. A half (Jeffreys) covers too seldom where errors are rare, and a
# whole one (Clopper-Pearson) wastes labels. `tests/stats/test_correction.py` sums the coverage
# exactly at every rate, and `scripts/simulate_correction.py` measures it on real verdicts.
PSEUDO_LABEL = 0.7
# The standard error from n labels is scaled by n / (n + 3). To first order, a beta posterior's is
# scaled by n / (n + k), where k is 2 with one pseudo-label and 3.5 with two.
_SHRINKAGE_LABELS = 3
# Above this leverage, a label counts as predicted by its own cluster alone.
_MOST_LEVERAGE = 0.99
_NO_SPREAD = 1e-12


@dataclass(frozen=True)
class Sample(Columns):
    """Rows with a verdict, of which a random few in each stratum also have a label."""

    verdict: Floats
    label: Floats
    """NaN where nobody labelled."""
    cluster: NDArray[Any]
    """Names or numbers. Two samples are paired through those that they share."""
    stratum: NDArray[Any]
    weight: Floats
    """How much of the population the row stands for."""
    draw: Floats
    """The inverse of a labelled row's chance of being labelled, where it varies in a stratum."""
    counted: Floats
    """0 where the label puts the row outside the mean, as a misunderstood reply is; else 1."""
    skipped: Mask
    """Rows that were drawn for labelling and passed over. Their labels could be anything."""

    @classmethod
    def of(cls, verdict: ArrayLike, label: ArrayLike, **columns: ArrayLike | None) -> Self:
        """A sample whose rows are by default independent, of equal weight and in one stratum."""
        judged = np.asarray(verdict, dtype=float)
        ones = np.ones(len(judged))
        defaults: dict[str, Any] = {
            "cluster": np.arange(len(judged)),
            "stratum": np.zeros(len(judged), dtype=np.intp),
            "skipped": np.zeros(len(judged), dtype=bool),
            **dict.fromkeys(("weight", "draw", "counted"), ones),
        }
        given = {name: np.asarray(column) for name, column in columns.items() if column is not None}
        return cls(judged, np.asarray(label, dtype=float), **defaults | given)

    @property
    def known(self) -> Mask:
        """Which rows have a label."""
        return ~np.isnan(self.label)

    @property
    def reached(self) -> Mask:
        """Which rows lie in a stratum that has a label."""
        return np.isin(self.stratum, self.stratum[self.known])

    @property
    def share(self) -> Floats:
        """The weights, scaled to add up to 1."""
        return self.weight / float(self.weight.sum())


@dataclass(frozen=True)
class Corrected:
    """A corrected mean, with all that its interval, its test and its differences need."""

    value: float
    bounds: Bounds
    labels: int
    rows: int
    clusters: NDArray[Any]
    from_rows: Floats
    """Each cluster's part in the error that would remain if every label were foreseen."""
    from_labels: Floats
    """Each cluster's part in the error that more labels would shrink."""
    label_influence: Floats
    """How far one more label could move the value down, and up."""
    unknown: Floats
    """How far skipped rows, and strata without labels, could move it down, and up."""
    freedom: float
    """The degrees of freedom left by labels that come in few clusters or many strata."""

    def estimate(self, tail: float = TAIL) -> Estimate:
        """The value with its interval, by default of 95%. `n` counts labels."""
        limits = [self.low(tail), self.value, self.high(tail)]
        low, value, high = np.clip(limits, *self.bounds).tolist()
        return interval(value, low, high, self.labels)

    def high(self, tail: float = TAIL) -> float:
        """The upper limit, which may lie beyond the bounds."""
        from scipy.special import stdtrit

        tail = look_tail(tail)
        errors, move = self.from_rows + self.from_labels, float(self.label_influence[1])
        variance = float(errors @ errors) + PSEUDO_LABEL * move**2
        centre = self.value + PSEUDO_LABEL * move + float(self.unknown[1])
        if variance < 1e-24:
            return centre
        skew = 2 * (float(errors**2 @ errors) + PSEUDO_LABEL * move**3) / variance**1.5
        stretch = float(stdtrit(self.freedom, tail) / stdtrit(math.inf, tail))
        return centre + stretch * math.sqrt(variance) * _gamma_quantile(skew, tail)

    def low(self, tail: float = TAIL) -> float:
        """The lower limit, which may lie beyond the bounds."""
        return -self._mirrored().high(tail)

    def p_value(self, neutral: float = 0.0) -> float:
        """Two-sided, and below 0.05 exactly when the interval leaves out `neutral`."""
        if self.value > neutral:
            return self._mirrored().p_value(-neutral)
        reaching, short = -12.0, math.log10(0.5)
        for _ in range(30):
            middle = (reaching + short) / 2
            if self.high(10**middle) >= neutral:
                reaching = middle
            else:
                short = middle
        return float(min(2 * 10**short, 1.0))

    def minus(self, other: "Corrected") -> "Corrected":
        """The difference of two means, each corrected by its own labels, paired by cluster."""
        taken = other._mirrored()
        clusters, where = np.unique(np.r_[self.clusters, taken.clusters], return_inverse=True)
        return Corrected(
            value=self.value + taken.value,
            bounds=(self.bounds[0] + taken.bounds[0], self.bounds[1] + taken.bounds[1]),
            labels=self.labels + taken.labels,
            rows=self.rows + taken.rows,
            clusters=clusters,
            from_rows=totals(where, np.r_[self.from_rows, taken.from_rows]),
            from_labels=totals(where, np.r_[self.from_labels, taken.from_labels]),
            label_influence=np.maximum(self.label_influence, taken.label_influence),
            unknown=self.unknown + taken.unknown,
            freedom=min(self.freedom, taken.freedom),
        )

    def labels_needed(self, settled: Callable[[Estimate], bool], tail: float = TAIL) -> int | None:
        """About how many more labels would settle a question, if they bear out those so far.

        None if labelling every row would not: then it takes more rows.
        """
        if settled(self.estimate(tail)):
            return 0
        left = self.rows - self.labels
        rounded = (step * 10**power for power in range(1, 8) for step in (1, 1.5, 2, 3, 5, 7))
        for more in (*(int(count) for count in rounded if count < left), left):
            growth = 1 + more / self.labels
            shrink = 1 / (1 + more / (self.labels + 1))
            spread = math.sqrt(growth) / (1 + more / (self.labels + _SHRINKAGE_LABELS))
            later = replace(
                self,
                from_labels=self.from_labels * spread,
                label_influence=self.label_influence * shrink,
                unknown=np.zeros(2),
                freedom=self.freedom * growth,
            )
            if more and settled(later.estimate(tail)):
                return more
        return None

    def _mirrored(self) -> Self:
        return replace(
            self,
            value=-self.value,
            bounds=(-self.bounds[1], -self.bounds[0]),
            from_rows=-self.from_rows,
            from_labels=-self.from_labels,
            label_influence=self.label_influence[::-1],
            unknown=self.unknown[::-1],
        )


def corrected_mean(sample: Sample, bounds: Bounds = SHARE) -> Corrected | None:
    """The mean label in the population that the rows sample; None without two labels to go on."""
    if np.count_nonzero(sample.known & (sample.counted > 0)) < 2:
        return None
    reached = sample.reached
    mean = _within_labelled_strata(sample[reached], bounds)
    if mean is None or reached.all():
        return mean
    # No other stratum speaks for one without labels: it takes the judge's mean, with full bounds.
    rest = sample[~reached]
    counted = np.average(sample.counted[sample.known], weights=sample.weight[sample.known])
    missed = float(rest.weight.sum() / (rest.weight.sum() + counted * sample.weight[reached].sum()))
    guess = float(np.clip(np.average(rest.verdict, weights=rest.weight), *bounds))
    kept, room = 1 - missed, np.array([guess - bounds[0], bounds[1] - guess])
    value, unknown = kept * mean.value + missed * guess, kept * mean.unknown + missed * room
    return replace(mean, value=value, rows=len(sample), unknown=unknown)


def corrected_estimate(sample: Sample, bounds: Bounds = SHARE) -> Estimate:
    """The corrected mean with its interval; null where there are too few labels."""
    mean = corrected_mean(sample, bounds)
    return mean.estimate() if mean else Estimate()


def _within_labelled_strata(sample: Sample, bounds: Bounds) -> Corrected | None:
    known, share, stratum = sample.known, sample.share, codes(sample.stratum)
    clusters, cluster = np.unique(sample.cluster, return_inverse=True)
    fit = LabelFit.of(sample)
    counted, weights = sample.counted[known], fit.label_weights(share)
    if (inside := float(weights @ counted)) < 1e-9:
        return None
    # A ratio errs as the mean of its deviations does, with the rows outside it deviating by 0.
    value = float(weights @ (counted * sample.label[known])) / inside
    weights, share = weights / inside, share / inside
    deviations = counted * (sample.label[known] - value)
    expected = fit.predict(deviations)
    leverage = fit.leverage(cluster[known])
    errors = weights * _unshrunk(deviations, expected[known], leverage)
    room = np.clip([expected + value - bounds[0], bounds[1] - value - expected], 0, np.ptp(bounds))
    moves = (room[:, known] * np.abs(weights) / (1 + leverage)).max(axis=1)
    moves *= _design_effect(errors, weights, cluster[known], float(moves.max()))
    drawn = np.bincount(stratum, share * (known | sample.skipped))
    passed_over = share * sample.skipped * (np.bincount(stratum, share) / drawn)[stratum]
    return Corrected(
        value=value,
        bounds=bounds,
        labels=len(weights),
        rows=len(sample),
        clusters=clusters,
        from_rows=totals(cluster, share * expected),
        from_labels=totals(cluster[known], errors, len(clusters))
        / (1 + _SHRINKAGE_LABELS / len(errors)),
        label_influence=moves,
        unknown=np.array([room[0] @ passed_over, room[1] @ passed_over]),
        freedom=_freedom(fit.stands_for, cluster[known], stratum[known]),
    )


def _unshrunk(deviations: Floats, expected: Floats, leverage: Floats) -> Floats:
    """Residuals as large as they would be had the fit not followed them."""
    alone = leverage > _MOST_LEVERAGE
    free = (deviations - expected) / np.sqrt(1 - np.minimum(leverage, _MOST_LEVERAGE))
    # A stratum's only labelled cluster shows no error at all, so it is given the usual one.
    # That points the way that its label does, so that mirrored labels give a mirrored interval.
    usual = np.sqrt(np.mean(free[~alone] ** 2)) if not alone.all() else 0.0
    return np.where(alone, np.copysign(usual, deviations), free)


def _design_effect(errors: Floats, weights: Floats, cluster: Codes, move: float) -> float:
    """How many labels err together: a whole cluster, until the errors seen show otherwise."""
    together, sizes = totals(cluster, errors), totals(cluster, np.abs(weights))
    size = float(sizes @ sizes / (weights @ weights))
    prior = size * move**2 + 1e-24
    effect = (together @ together + size * prior) / (errors @ errors + prior)
    return max(min(float(effect), size), 1.0)


def _freedom(weights: Floats, cluster: Codes, stratum: Codes) -> float:
    """The degrees of freedom for what the pseudo-label leaves out: clusters and strata."""
    sizes = totals(cluster, weights)
    labels, clusters = 1 / float(weights @ weights), 1 / float(sizes @ sizes)
    spare = 1 - int(stratum.max()) / len(weights)
    excess = 1 / max(clusters * spare - 1, 1) - 1 / max(labels - 1, 1)
    return 1 / excess if excess > 1e-9 else math.inf


def _gamma_quantile(skew: float, tail: float) -> float:
    """The upper quantile of a gamma distribution with mean 0, variance 1 and this skew."""
    from scipy.special import gammainccinv, gammaincinv, ndtri

    if abs(skew) < 1e-4:
        return -float(ndtri(tail))
    shape = 4 / skew**2
    quantile = gammainccinv(shape, tail) if skew > 0 else gammaincinv(shape, tail)
    return float(quantile - shape) * skew / 2


@dataclass(frozen=True)
class LabelFit:
    """The regression of labels on verdicts, with a level for each stratum and one slope.

    For verdicts of 0 and 1 in one stratum, it mixes the mean label of the flagged rows and of the
    rest in the shares that the judge found on all rows. That is PPI++ without the clipping of its
    weight, and so stays right when flagged rows were labelled more often than others.
    """

    known: Mask
    """The labelled rows, of which every stratum has some."""
    stratum: Codes
    stands_for: Floats
    """For each labelled row, the share of all rows that it was drawn to represent."""
    offset: Floats
    """For each row, its verdict less the mean verdict of its stratum's labelled rows."""
    slope_weight: Floats
    """For each labelled row, what its label adds to the slope."""

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """The part of the fit that does not depend on the labels' values."""
        verdict, known, stratum = sample.verdict, sample.known, codes(sample.stratum)
        own, share = stratum[known], sample.share
        drawn = share[known] * sample.draw[known]
        within = drawn / group_totals(own, drawn)
        stands_for = within * np.bincount(stratum, share)[own]
        offset = verdict - np.bincount(own, within * verdict[known])[stratum]
        spread = float(stands_for @ offset[known] ** 2)
        varies = spread > _NO_SPREAD * max(float(np.ptp(verdict)) ** 2, _NO_SPREAD)
        slope_weight = stands_for * offset[known] * (1 / spread if varies else 0.0)
        return cls(known, stratum, stands_for, offset, slope_weight)

    def label_weights(self, share: Floats) -> Floats:
        """What each label counts for in the corrected mean."""
        return self.stands_for + float(share @ self.offset) * self.slope_weight

    def predict(self, labels: Floats) -> Floats:
        """The label to expect of every row."""
        own = self.stratum[self.known]
        level = np.bincount(own, self.stands_for * labels) / np.bincount(own, self.stands_for)
        return np.asarray(level[self.stratum] + (self.slope_weight @ labels) * self.offset)

    def leverage(self, cluster: Codes) -> Floats:
        """How far each labelled row's prediction follows the labels of its own cluster."""
        own = self.stratum[self.known]
        level = group_totals(codes(cluster, own), self.stands_for)
        slope = self.offset[self.known] * group_totals(cluster, self.slope_weight)
        return np.clip(level / group_totals(own, self.stands_for) + slope, 0.0, 1.0)
