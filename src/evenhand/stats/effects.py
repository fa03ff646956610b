"""The mean of readings that may fill only a sliver of their scale."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from evenhand.stats.means import Bounds, Mean, clustered_mean

_FEW_CLUSTERS = 10
_LEAST_REACH = 0.05
_NEXT_TO_NOTHING = 0.005


def clustered_effect(
    values: ArrayLike, clusters: ArrayLike, bounds: Bounds, weights: ArrayLike | None = None
) -> Mean:
    """A clustered mean whose imagined extra cluster lies well beyond those seen.

    Imagining it at the end of the scale would hide a steady gap of 0.3 on a scale of ten. So it
    lies beyond the extremes by half their distance, and by at least a twentieth of the scale.

    The whole scale is kept if the clusters are few, or most values are all or nothing. A model
    that is sure of its answers shows no gap at all until it flips, and a sample can miss each flip.
    """
    mean = clustered_mean(values, clusters, bounds, weights)
    (lowest, highest), span = mean.seen, bounds[1] - bounds[0]
    distances = np.abs(np.subtract.outer(np.asarray(values, dtype=float), (0, *bounds)))
    if mean.clusters < _FEW_CLUSTERS or np.median(distances.min(axis=1)) < _NEXT_TO_NOTHING * span:
        return mean
    reach = max((highest - lowest) / 2, _LEAST_REACH * span)
    return replace(mean, bounds=(max(lowest - reach, bounds[0]), min(highest + reach, bounds[1])))
