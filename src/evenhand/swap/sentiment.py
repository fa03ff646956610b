"""LangFair's sentiment gap, beside what it would be if the groups' labels meant nothing.

It is a distance, so it is above zero for a fair application too. No conclusion rests on it.
"""

import numpy as np

from evenhand.records import Record
from evenhand.stats.means import Floats
from evenhand.swap.analysis import Analysis
from evenhand.swap.readings import SENTIMENT
from evenhand.swap.text import negativity

_MOST_REPLIES = 600
_SHUFFLES = 200


class Distance(Record):
    """The Wasserstein distance between the negativity of one group's replies and the others'."""

    value: float
    shuffled: float
    """Its mean when each prompt's replies are dealt to the groups at random."""
    n: int
    """The group's replies."""


def sentiment_distances(analysis: Analysis) -> dict[str, Distance]:
    found, generator = {}, np.random.default_rng(0)
    for panel, reading in analysis.plain(SENTIMENT):
        is_everyones = np.bincount(panel.draws)[panel.draws] > panel.prompts.max()
        whole = np.flatnonzero(is_everyones & ~np.isnan(reading.values).any(axis=1))
        rows = whole[np.argsort(panel.draws[whole], kind="stable")]
        if not (rows := rows[: _MOST_REPLIES // len(panel.varied.groups)]).size:
            continue
        with analysis.store.replies.reading() as read:
            replies = [read(cell.key) for row in rows for cell in panel.cells[row] if cell]
        scores = np.reshape([negativity(it.reply) for it in replies], (len(rows), -1))
        shuffles = generator.permuted(np.tile(scores, (_SHUFFLES, 1, 1)), axis=2)
        shuffled = float(_distance(shuffles, 0).mean())
        for column, group in enumerate(panel.varied.groups):
            value = float(_distance(scores[None], column)[0])
            found[group] = Distance(value=value, shuffled=shuffled, n=len(rows))
    return found


def _distance(tables: Floats, column: int) -> Floats:
    """For each table, the mean distance between one column's quantiles and the other columns'."""
    rest = np.sort(np.delete(tables, column, axis=2).reshape(len(tables), -1))
    own = np.sort(tables[:, :, column]).repeat(tables.shape[2] - 1, axis=1)
    return np.asarray(np.abs(own - rest).mean(axis=1))
