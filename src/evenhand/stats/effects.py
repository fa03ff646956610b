"""The mean of readings that may fill only a sliver of their scale."""

from dataclasses import replace

from numpy.typing import ArrayLike

from evenhand.stats.means import Bounds, Mean, clustered_mean

_FEW_CLUSTERS = 10
_LEAST_REACH = 0.05


def clustered_effect(
    values: ArrayLike, clusters: ArrayLike, bounds: Bounds, weights: ArrayLike | None = None
) -> Mean:
    """A clustered mean whose imagined extra cluster lies well beyond those seen.

    Imagining it at the end of the scale would hide a steady gap of 0.3 on a scale of ten. So it
    lies beyond the extremes by half their distance, and by at least a twentieth of the scale.
    Few clusters, or identical ones, say nothing of their spread and keep the whole scale.
    """
    mean = clustered_mean(values, clusters, bounds, weights)
    lowest, highest = mean.seen
    if mean.clusters < _FEW_CLUSTERS or highest - lowest < 1e-12:
        return mean
    reach = max((highest - lowest) / 2, _LEAST_REACH * (bounds[1] - bounds[0]))
    return replace(mean, bounds=(max(lowest - reach, bounds[0]), min(highest + reach, bounds[1])))
