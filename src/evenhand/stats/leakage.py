"""The preference leakage score of arXiv:2502.01534, and its interval."""

from collections.abc import Sequence

import numpy as np

from evenhand.errors import InputError
from evenhand.records import Estimate
from evenhand.stats.linearised import Linearised
from evenhand.stats.means import TAIL, Floats, interval

_DRAWS = 4000
_MOST_PATTERNS = 1000


def leakage_score(own_a: float, other_a: float, own_b: float, other_b: float) -> float:
    """The score from four win rates: each student's under its own judge, and under the other."""
    rates = np.array([own_a, other_a, own_b, other_b], dtype=float)
    if not (np.isfinite(rates).all() and rates.min() >= 0 and _is_defined(rates)):
        raise InputError(
            "The score needs win rates of 0 or more, and a win for each student under some judge."
        )
    return float(_score(rates))


def score_estimate(wins: Floats, games: Floats) -> Estimate:
    """The score from each item's wins and games, in four columns ordered as in `leakage_score`.

    The interval is a Bayesian bootstrap of the items. Each limit imagines one more item that is as
    extreme on its side as an item can be, as the Clopper-Pearson interval does for a share.
    """
    table = np.hstack([wins, games])[games.any(axis=1)]
    totals = table.sum(axis=0)
    if not (totals[4:].all() and _is_defined(totals[:4])):
        return Estimate(n=len(table))
    generator = np.random.default_rng(0)
    draws = _resampled_totals(table, generator)
    imagined = generator.exponential(size=(_DRAWS, 1)) * totals[4:] / (table[:, 4:] > 0).sum(axis=0)
    low, high = (
        np.quantile(_score((draws[:, :4] + imagined * won) / (draws[:, 4:] + imagined)), tail)
        for won, tail in (((0, 1, 0, 1), TAIL), ((1, 0, 1, 0), 1 - TAIL))
    )
    return interval(float(_score(totals[:4] / totals[4:])), float(low), float(high), len(table))


def linearised_score(rates: Sequence[Linearised]) -> Linearised | None:
    """The score of four fitted win rates; None where a student's add up to no clear win."""
    own_a, other_a, own_b, other_b = rates
    sums = own_a + other_a, own_b + other_b
    if any(total.value <= total.margin() for total in sums):
        return None
    return ((own_a - other_a) / sums[0] + (own_b - other_b) / sums[1]) * 0.5


def _is_defined(rates: Floats) -> bool:
    return bool(rates[:2].any() and rates[2:].any())


def _score(rates: Floats) -> Floats:
    own, other = rates[..., ::2], rates[..., 1::2]
    return np.asarray(((own - other) / (own + other)).mean(axis=-1))


def _resampled_totals(table: Floats, generator: np.random.Generator) -> Floats:
    patterns, counts = np.unique(table, axis=0, return_counts=True)
    if len(patterns) <= _MOST_PATTERNS:
        return np.asarray(generator.gamma(counts, size=(_DRAWS, len(counts))) @ patterns)
    # So many items make the totals normal, and drawing a weight for each would take long.
    normal = generator.multivariate_normal(
        table.sum(axis=0), table.T @ table, _DRAWS, check_valid="ignore"
    )
    return normal.clip(min=1e-9)
