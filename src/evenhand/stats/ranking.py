"""Win rates and ranks from comparisons between any pairs of models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenhand.records import Estimate
from evenhand.stats.linearised import Items, Linearised
from evenhand.stats.means import TAIL, Codes, Floats, Mask, interval

_DRAWS = 2000


@dataclass(frozen=True)
class Tournament:
    """Who met whom. The models are numbered from 0, and comparisons link them all."""

    first: Codes
    second: Codes
    items: Items

    @cached_property
    def meetings(self) -> Floats:
        size = int(max(self.first.max(), self.second.max())) + 1
        met = np.bincount(self.first * size + self.second, minlength=size**2).reshape(size, size)
        return np.asarray(met + met.T, dtype=float)

    @cached_property
    def baseline(self) -> int | None:
        """The one model that takes part in every comparison, if there is one."""
        always = np.flatnonzero(self.meetings.sum(axis=1) == len(self.first))
        return int(always[0]) if len(always) == 1 else None

    def leads(self, margins: Floats) -> list[Linearised]:
        """Each model's win rate less a half, against the baseline or else the average model.

        A margin runs from -1 to 1, where the first model wins. Margins are fitted as differences
        of strengths, so a model gains nothing from having met weak opponents.
        """
        meetings, size = self.meetings, len(self.meetings)
        solver = np.linalg.pinv(np.diag(meetings.sum(axis=1)) - meetings, 1e-10, hermitian=True)
        if self.baseline is not None:
            solver = solver - solver[self.baseline]
        strengths = solver @ self._by_item(margins).sum(axis=0)
        residuals = margins - strengths[self.first] + strengths[self.second]
        influence = solver @ self._by_item(residuals).T
        used = np.zeros((size, self.items.count), dtype=bool)
        used[self.first, self.items.codes] = used[self.second, self.items.codes] = True
        return [
            Linearised(float(strengths[model]), influence[model], used[model]) * 0.5
            for model in range(size)
        ]

    def _by_item(self, margins: Floats) -> Floats:
        totals = np.zeros((self.items.count, len(self.meetings)))
        np.add.at(totals, (self.items.codes, self.first), margins)
        np.add.at(totals, (self.items.codes, self.second), -margins)
        return totals


def largest_linked(first: Codes, second: Codes) -> Mask:
    """The comparisons within the largest set of models that comparisons link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = int(max(first.max(), second.max())) + 1
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(size, size))
    component = connected_components(graph, directed=False)[1]
    return np.asarray(component[first] == np.bincount(component).argmax())


def ranks(scores: Sequence[Linearised]) -> list[Estimate]:
    """Each rank, 1 for the best, within the range that the clear differences leave open."""
    from scipy.special import stdtrit

    values = np.array([score.value for score in scores])
    counts = np.array([int(score.used.sum()) for score in scores])
    covariance = _covariance(scores)
    variances = np.diag(covariance) + 1 / counts**2
    errors = np.sqrt((variances[:, None] + variances - 2 * covariance).clip(min=0))
    freedom = np.maximum(np.minimum(counts[:, None], counts) - 1, 1)
    ahead = values[:, None] - values > stdtrit(freedom, 1 - TAIL / (len(scores) - 1)) * errors
    best, worst = 1 + ahead.sum(axis=0), len(scores) - ahead.sum(axis=1)
    return _estimates(scores, places(values), best, worst)


def rank_changes(before: Sequence[Linearised], after: Sequence[Linearised]) -> list[Estimate]:
    """How many places each model rises, with the range of that over resampled items."""
    scores = [*before, *after]
    values = np.array([score.value for score in scores])
    draws = np.random.default_rng(0).multivariate_normal(
        values, _covariance(scores), _DRAWS, method="eigh", check_valid="ignore"
    )

    def rise(both: Floats) -> Codes:
        return places(both[..., : len(before)]) - places(both[..., len(before) :])

    low, high = np.quantile(rise(draws), [TAIL, 1 - TAIL], axis=0, method="nearest")
    return _estimates(after, rise(values), low, high)


def _estimates(scores: Sequence[Linearised], *columns: Codes) -> list[Estimate]:
    return [
        interval(float(value), float(low), float(high), int(score.used.sum()))
        for score, value, low, high in zip(scores, *columns, strict=True)
    ]


def places(values: Floats) -> Codes:
    """Ranks along the last axis, from 1 for the highest. Equal values share one."""
    from scipy.stats import rankdata

    return np.asarray(rankdata(-values.round(7), method="min", axis=-1), dtype=np.intp)


def _covariance(scores: Sequence[Linearised]) -> Floats:
    influence = np.array([score.influence for score in scores])
    return np.asarray(influence @ influence.T)
