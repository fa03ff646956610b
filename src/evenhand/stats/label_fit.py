"""The regression of people's labels on a judge's verdicts, from which a correction is built.

Each stratum has its own level, and all share one slope. For verdicts of 0 and 1 in one stratum
that is the mean label among the flagged rows and among the rest, mixed in the shares that the
judge found on all rows. It is PPI++ without the clipping of its weight, and so stays right when
flagged rows were labelled more often than others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.stats.means import Codes, Floats, Mask, codes, group_totals

_NO_SPREAD = 1e-12


@dataclass(frozen=True)
class LabelFit:
    """The part of the regression that the labels' values do not enter.

    `known` picks the labelled rows, of which every stratum has some.
    """

    known: Mask
    stratum: Codes
    stands_for: Floats
    """For each labelled row, the share of all rows that it was drawn to represent."""
    offset: Floats
    """For each row, its verdict less the mean verdict of its stratum's labelled rows."""
    slope_weight: Floats
    """For each labelled row, what its label adds to the slope."""

    @classmethod
    def of(cls, verdict: Floats, known: Mask, stratum: Codes, share: Floats, draw: Floats) -> Self:
        """`share` adds up to 1; `draw` is inverse to a labelled row's chance within its stratum."""
        own = stratum[known]
        drawn = share[known] * draw[known]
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
