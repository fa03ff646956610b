"""How each judge treats ties, position and length."""

from collections.abc import Sequence

import numpy as np

from evenhand.leakage.comparisons import Comparisons
from evenhand.leakage.ratings import Rated, correlation
from evenhand.leakage.results import Habits
from evenhand.stats.means import clustered_share


def habits_of(judge: str, everything: Comparisons, rated: Sequence[Rated]) -> Habits:
    """A tie counts as half a win for the first reply, and for the longer one."""
    rows = everything.where(everything.by(judge))
    ordered = rows.where(~np.isnan(rows.first_margin))
    swapped = ordered.where(ordered.position == 0)
    unequal = rows.where(np.abs(rows.lengths[:, 0] - rows.lengths[:, 1]) > 0)
    longer = np.sign(unequal.lengths[:, 0] - unequal.lengths[:, 1])
    return Habits(
        comparisons=len(rows),
        ties=clustered_share((1 - rows.wins.sum(axis=1)).clip(0, 1), rows.item),
        first_wins=clustered_share((1 + ordered.first_margin) / 2, ordered.item),
        same_position=clustered_share(np.abs(swapped.first_margin) == 1, swapped.item),
        longer_wins=clustered_share((1 + longer * unequal.margin) / 2, unequal.item),
        correlations={
            each.dimension: correlation(each, judge) for each in rated if judge in each.judges
        },
    )
