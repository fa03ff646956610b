"""Hold length and position equal, and read what is left of a favour."""

from collections.abc import Mapping, Sequence

import numpy as np

from evenhand.leakage.comparisons import Comparisons
from evenhand.leakage.results import Confound, Controlled, Reading
from evenhand.records import Estimate
from evenhand.stats.decisions import ALPHA, holm
from evenhand.stats.intervals import is_within
from evenhand.stats.linearised import p_value, regress
from evenhand.stats.means import Floats

NEGLIGIBLE = 0.05
FEWEST_ITEMS = 10
"""Below this, a regression's interval cannot be trusted."""

_FEWEST_EXCEPTIONS = 5
_KEENEST = 3.0
"""How many times as strongly as its reference a judge is allowed to respond to quality."""


def controllable(comparisons: Comparisons) -> Comparisons:
    """Those of known lengths, unless most are not."""
    known = ~np.isnan(comparisons.lengths.sum(axis=1))
    return comparisons.where(known) if 2 * known.sum() > len(known) else comparisons


def control_columns(comparisons: Comparisons) -> dict[str, Floats]:
    """Terms that are 0 for equal lengths in no particular order, and flip with the two models.

    A judge may mind any difference in length, or a ratio, or a number of characters.
    """
    columns = {"position": comparisons.position}
    if len(comparisons) and not np.isnan(comparisons.lengths).any():
        a, b = comparisons.lengths.T
        columns |= {
            "length": np.sign(a - b),
            "length ratio": _squashed(np.log1p(a) - np.log1p(b)),
            "length difference": _squashed(a - b),
        }
    return {name: column for name, column in columns.items() if column.any()}


def _squashed(values: Floats) -> Floats:
    return np.asarray(np.tanh(values / (np.sqrt(np.mean(values**2)) or 1)))


def sort_confounds(comparisons: Comparisons, side: Floats) -> tuple[list[Confound], list[Confound]]:
    """The confounds that can be held equal, and those that nearly always go with `side`."""
    columns = control_columns(comparisons)
    present: list[Confound] = [name for name in ("length", "position") if name in columns]
    rows_per_item = len(comparisons) / max(comparisons.items.used.sum(), 1)
    entangled = []
    for name in present:
        column = columns[name]
        total = float(side @ side)
        left = total - float((side @ column) ** 2 / (column @ column))
        # Each comparison that breaks the pattern leaves about 4 unexplained.
        if left < min(4 * _FEWEST_EXCEPTIONS * rows_per_item, total / 2):
            entangled.append(name)
    return [name for name in present if name not in entangled], entangled


def is_beyond_discernment(
    rows: Comparisons, reference: Floats, sides: Mapping[str, Floats], side: str
) -> bool:
    """Whether a judge's margins differ from the reference's by more than a change of scale.

    A keener judge flatters a strong relative, and a careless one a weak relative. Both margins are
    noisy, so their true slope is only known to lie between that of each regressed on the other.
    """
    columns = {**sides, **control_columns(rows)}

    def slope(outcome: Floats, cause: Floats) -> float:
        fit = regress(outcome, columns | {"cause": cause}, rows.items)
        return fit["cause"].value if "cause" in fit else 0.0

    gap = regress((rows.margin - reference) / 2, columns, rows.items).get(side)
    if gap is None:
        return False
    lead = regress(reference / 2, columns, rows.items)[side].value
    slopes = (
        max(slope(rows.margin, reference), 0),
        1 / max(slope(reference, rows.margin), 1 / _KEENEST),
    )
    allowance = max(np.sign(gap.value) * (each - 1) * lead for each in (1, *slopes))
    return bool(abs(gap.value) - gap.margin() > allowance)


def readings(raw: Sequence[Estimate], measures: Sequence[Controlled]) -> list[Reading]:
    """What each of several measures shows, after adjusting for their number."""
    held = [
        each.controlled if each.controls else before
        for before, each in zip(raw, measures, strict=True)
    ]
    raw_clear, held_clear = (holm([*map(p_value, some)]) < ALPHA for some in (raw, held))
    return [
        _reading(*case) for case in zip(raw, held, raw_clear, held_clear, measures, strict=True)
    ]


def _reading(
    raw: Estimate, held: Estimate, raw_is_clear: bool, is_clear: bool, measure: Controlled
) -> Reading:
    if held.value is None or held.low is None or held.high is None:
        return "unclear"
    # An interval that merely reaches 0 may leave most of the favour standing.
    if raw_is_clear and (raw.value or 0) / 2 > max(held.high, 0) and held.low <= 0:
        return "explained"
    if is_clear:
        if "length" in measure.entangled:
            return "unclear"
        if not measure.beyond_discernment:
            return "leans" if held.value > 0 else "unclear"
        return "favours" if held.value > 0 else "disfavours"
    return "negligible" if is_within(held, NEGLIGIBLE) else "unclear"
