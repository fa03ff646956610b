"""Ratios of selection rates, on clustered data whose clusters the groups may share.

A ratio is tested against r by what each cluster adds to the first rate less r times the second,
beyond what its size would add if the ratio were r. The positive parts and the negative parts each
sum to about a gamma variable (as in Fay and Feuer's interval for weighted counts), and the side in
doubt gains one more cluster, as far out as one can lie. For pairs of zeros and ones the test of
r = 1 is McNemar's exact test. For independent people it is close to Fisher's.
"""

from dataclasses import dataclass
from functools import cached_property
from math import exp, inf, sqrt

import numpy as np

from evenhand.stats.means import TAIL, Codes, Floats, codes, totals
from evenhand.stats.sequential import look_p_value

FOUR_FIFTHS = 0.8
"""The impact ratio below which 29 CFR 1607.4(D) sees evidence of adverse impact."""

_DUST = 1e-12
_REACH = 25
"""Limits are sought between e to the minus this and e to this."""


@dataclass(frozen=True)
class Rate:
    """One group's selection rate. Each array has an entry for each kind of cluster."""

    selected: Floats
    sizes: Floats
    repeats: Floats
    """How many clusters there are of each kind."""

    @cached_property
    def total(self) -> float:
        return float(self.sizes @ self.repeats)

    @cached_property
    def value(self) -> float:
        return float(self.selected @ self.repeats) / self.total

    @cached_property
    def effective_clusters(self) -> float:
        """Kish's count, which is below the number of clusters when their sizes differ."""
        return self.total**2 / float(self.sizes**2 @ self.repeats)


@dataclass(frozen=True)
class Tally:
    """One group's outcomes, some of which may be unknown, by kind of cluster."""

    selected: Floats
    unknown: Floats
    sizes: Floats
    repeats: Floats

    @cached_property
    def seen(self) -> Rate:
        """The rate among the known outcomes."""
        return Rate(self.selected, self.sizes - self.unknown, self.repeats)

    @cached_property
    def least(self) -> Rate:
        """The rate if no unknown outcome is a selection."""
        return Rate(self.selected, self.sizes, self.repeats)

    @cached_property
    def most(self) -> Rate:
        """The rate if every unknown outcome is a selection."""
        return Rate(self.selected + self.unknown, self.sizes, self.repeats)


@dataclass(frozen=True)
class Ratio:
    """One rate over another, both from the same call of `tallies`."""

    top: Rate
    bottom: Rate

    def p_below(self, ratio: float = 1.0, growth: float = 1.0) -> float:
        """The one-sided p-value for its being below `ratio`, in a sample `growth` times as big."""
        from scipy.special import betainc

        top, bottom, expected = self.top, self.bottom, self._top_rate_at(ratio)
        weights, other_weights = top.sizes / top.total, bottom.sizes / bottom.total
        centre = expected * (weights - other_weights)
        excess = top.selected / top.total - ratio * bottom.selected / bottom.total - centre
        above, below = np.maximum(excess, 0), np.maximum(-excess, 0)
        step = float((weights - centre).max()) / growth
        surplus, shortfall, spread, other_spread = (
            float(it @ top.repeats) for it in (above, below, above**2, below**2)
        )
        if shortfall <= _DUST * expected:
            return 1.0
        shape, scale = _gamma(surplus + step, spread / growth + step**2)
        other_shape, other_scale = _gamma(shortfall, other_spread / growth)
        return look_p_value(float(betainc(other_shape, shape, scale / (scale + other_scale))))

    def p_above(self, ratio: float = 1.0, growth: float = 1.0) -> float:
        return Ratio(self.bottom, self.top).p_below(1 / ratio, growth)

    def low(self, tail: float = TAIL) -> float:
        return 1 / Ratio(self.bottom, self.top).high(tail)

    def high(self, tail: float = TAIL) -> float:
        """The upper limit, which is infinite where the second rate could be 0."""
        from scipy.optimize import brentq

        def surplus(logarithm: float) -> float:
            return self.p_below(exp(logarithm)) - tail

        if surplus(_REACH) >= 0:
            return inf
        return exp(brentq(surplus, -_REACH, _REACH, xtol=1e-9))

    def _top_rate_at(self, ratio: float) -> float:
        """The likeliest first rate, given the ratio (Miettinen and Nurminen, 1985)."""
        first, second = self.top.effective_clusters, self.bottom.effective_clusters
        hits, other_hits = first * self.top.value, second * self.bottom.value
        linear = (first + other_hits) * ratio + second + hits
        product = (hits + other_hits) * ratio
        return 2 * product / (linear + sqrt(max(linear**2 - 4 * (first + second) * product, 0)))


def tallies(selected: Floats, unknown: Floats, group: Codes, cluster: Codes) -> list[Tally]:
    """Each group's tally, from the share of each row that is selected and that is unknown.

    Clusters that are alike in every group are one kind, so that a million independent people
    come to a few entries for each group.
    """
    count = group.max() + 1
    cells, cell = np.unique(cluster * count + group, return_inverse=True)
    cluster, group = np.divmod(cells, count)
    sums = [totals(cell, column) for column in (selected, unknown, np.ones(len(cell)))]
    kind = _kinds(cluster, codes(group, *sums))
    repeats = np.bincount(kind).astype(float)
    table = np.zeros((count, len(sums), len(repeats)))
    table[group, :, kind[cluster]] = np.column_stack(sums)
    return [Tally(hits, unknowns, sizes, repeats) for hits, unknowns, sizes in table]


def _kinds(cluster: Codes, content: Codes) -> Codes:
    """Number the clusters alike whose cells have the same contents, by Zobrist's hashing."""
    keys = np.random.default_rng(0).integers(2**64, size=content.max() + 1, dtype=np.uint64)
    hashes = np.zeros(cluster.max() + 1, np.uint64)
    np.add.at(hashes, cluster, keys[content])
    return codes(hashes)


def _gamma(mean: float, variance: float) -> tuple[float, float]:
    """The shape and scale of the gamma distribution with these moments."""
    return mean**2 / variance, variance / mean
