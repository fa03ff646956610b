"""What a table's `weight` column means."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evenhand.errors import InputError
from evenhand.stats.correction import Sample
from evenhand.stats.means import Floats, Mask, codes, group_totals


def weighted(sample: Sample, weight: Floats, path: Path) -> tuple[Sample, list[str]]:
    """The sample with its weights, and a note if they were read in the less obvious way."""
    if _are_draws(sample, weight):
        note = "Weights are read as the inverse of each row's chance of being labelled."
        return replace(sample, draw=np.nan_to_num(weight, nan=1.0)), [note]
    if np.isnan(weight).all():
        return sample, []
    return replace(sample, weight=_complete(weight, path)), []


def _are_draws(sample: Sample, weight: Floats) -> bool:
    """Whether the weights say how labels were drawn, and not how the rows were.

    Such weights are given to labelled rows only, or else make those add up to the whole table.
    """
    known = sample.known
    if known.all() or not known.any() or np.isnan(weight[known]).any():
        return False
    if np.isnan(weight[~known]).all():
        return True
    if (
        np.isnan(weight).any()
        or weight.min() < 1
        or not 0.7 < weight[known].sum() / len(known) < 1.4
    ):
        return False
    if (weight[~known] == 1).all():
        return True
    # Which reading makes it likelier that just these rows were labelled?
    stratum = codes(sample.stratum)
    even = group_totals(stratum, known.astype(float)) / np.bincount(stratum)[stratum]
    if np.ptp(weight) and np.allclose(even * weight, 1, rtol=0.05):
        return True
    return _log_chance(known, 1 / weight) > _log_chance(known, even) + 1


def _log_chance(known: Mask, chance: Floats) -> float:
    return float(np.log(np.maximum(np.where(known, chance, 1 - chance), 1e-12)).sum())


def _complete(weight: Floats, path: Path) -> Floats:
    if blank := int(np.isnan(weight).sum()):
        raise InputError(
            f"{path} has no weight in {blank:,} of {len(weight):,} rows. Weight every row by how "
            "much of the population it stands for, or just the labelled rows by the inverse of "
            "their chance of being labelled."
        )
    return weight
