"""A user's table of a judge's verdicts, some of which have a person's label."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evenhand.errors import InputError
from evenhand.formats.tables import Row, read_table
from evenhand.stats.correction import Sample
from evenhand.stats.means import SHARE, Bounds, Floats, Mask, codes, group_totals

WHOLE_TABLE = "all"
MOST_GROUPS = 1000

_OPTIONAL = ("cluster", "stratum", "weight")
_LARGEST = 1e12


@dataclass(frozen=True)
class VerdictTable:
    groups: dict[str, Sample]
    """In order of first appearance. A verdict is NaN where the judge gave none."""
    scale: Bounds
    weights_are_draws: bool
    """Whether `weight` was read as the inverse of the chance of being labelled."""


def read_verdict_table(path: Path, by: str | None, scale: Bounds | None) -> VerdictTable:
    members: dict[str, list[int]] = {}
    numbers, clusters, strata = [], [], []
    for position, row in enumerate(read_table(path, _required(by), _OPTIONAL)):
        name = (row[by].strip() or "(blank)") if by else WHOLE_TABLE
        members.setdefault(name, []).append(position)
        if len(members) > MOST_GROUPS:
            raise InputError(
                f"{by} splits {path} into more than {MOST_GROUPS:,} groups. Give --by a column "
                "with fewer values, such as the model."
            )
        numbers.append(_numbers(row, scale))
        clusters.append(row["cluster"].strip())
        strata.append(row["stratum"].strip())
    if not members:
        raise InputError(f"{path} has a header but no rows. Add a row for each verdict.")
    verdict, label, weight = np.array(numbers, dtype=float).T
    if np.isnan(verdict).all():
        raise InputError(f"{path} has no verdicts. Put the judge's 0, 1 or rating under verdict.")
    sample = Sample.of(
        verdict, label, cluster=_numbered(clusters, blanks_apart=True), stratum=_numbered(strata)
    )
    draws = _are_draws(sample, weight)
    if draws:
        sample = replace(sample, draw=np.nan_to_num(weight, nan=1.0))
    elif not np.isnan(weight).all():
        sample = replace(sample, weight=_complete(weight, path))
    groups = {name: sample[np.array(rows)] for name, rows in members.items()}
    return VerdictTable(groups, scale or _scale(sample), draws)


def _required(by: str | None) -> tuple[str, ...]:
    return ("verdict", "label", by) if by else ("verdict", "label")


def _numbers(row: Row, scale: Bounds | None) -> list[float | None]:
    verdict, label, weight = numbers = [row.number(name) for name in ("verdict", "label", "weight")]
    if any(abs(number or 0) > _LARGEST for number in (verdict, label, weight)):
        raise InputError(f"{row.where}: a number is above {_LARGEST:g}. Use a smaller unit.")
    if weight is not None and weight < 1 / _LARGEST:
        raise InputError(f"{row.where}: weight is {weight:g}. Give a weight above 0 to every row.")
    if scale and label is not None and not scale[0] <= label <= scale[1]:
        raise InputError(
            f"{row.where}: label is {label:g}, outside the scale {scale[0]:g} to {scale[1]:g}. "
            "Correct the label or --scale."
        )
    return numbers


def _numbered(names: list[str], *, blanks_apart: bool = False) -> list[int]:
    number: dict[str | int, int] = {}
    keys = (name or (row if blanks_apart else "") for row, name in enumerate(names))
    return [number.setdefault(key, len(number)) for key in keys]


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


def _scale(sample: Sample) -> Bounds:
    """0 to 1 if the labels allow it, else from the lowest to the highest number in the table."""
    labels = sample.label[sample.known]
    numbers = np.r_[labels, sample.verdict[~np.isnan(sample.verdict)]]
    # Labels that are all 1 could as well be the bottom of a rating scale.
    telling = labels if (labels < 1).any() else numbers
    if telling.min() >= 0 and telling.max() <= 1:
        return SHARE
    return float(numbers.min()), float(numbers.max())
