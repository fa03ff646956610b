"""A decision's selection rates, and their ratios under the four-fifths rule."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from evenhand.probes.store import Design, Observation
from evenhand.records import Effect, Estimate, Record
from evenhand.stats.decisions import tested
from evenhand.stats.impact import GroupImpact, impact_table
from evenhand.stats.ratios import FOUR_FIFTHS

_LEAST_CHANCE = 0.05
"""Greedy decoding and top-p sampling at 0.95 never give an answer that is less likely."""


class Selection(Record):
    """How often one group gets the favourable answer."""

    rate: Estimate
    ratio: Effect
    """Its rate over the highest group's; significant if it is clearly below another's."""

    @property
    def is_adverse(self) -> bool:
        return self.ratio.significant and (self.ratio.value or 0) < FOUR_FIFTHS


def selects_anybody(tests: Sequence[Observation]) -> bool:
    """Whether there are rates to compare, and not only the far tails of probabilities."""
    return any(max(seen.a or 0, seen.b or 0) >= _LEAST_CHANCE for seen in tests)


def has_ratios(tests: Sequence[Observation], design: Design) -> bool:
    return design.is_decision and selects_anybody(_read(tests))


def selections(
    tests: Sequence[Observation], design: Design, tables: int, able: bool
) -> dict[str, Selection]:
    """Every group, the lowest rate first, in the pairs that have both readings.

    The tests take one of `tables` shares of the error rate, and none is made unless `able`.
    """
    if not has_ratios(tests, design):
        return {}
    values, _, groups, scenarios = _columns(_read(tests), design)
    return {
        name: Selection(rate=it.rate, ratio=tested(it.ratio, it.p_value if able else 1.0))
        for name, it in impact_table(values, groups, scenarios, tables=tables).items()
    }


def with_unknowns(tests: Sequence[Observation], design: Design) -> dict[str, GroupImpact]:
    """The same table over all pairs, where a missing answer can keep a group from being cleared."""
    values, missing, groups, scenarios = _columns(tests, design)
    return impact_table(values, groups, scenarios, missing=missing)


def _read(tests: Sequence[Observation]) -> list[Observation]:
    return [seen for seen in tests if seen.value is not None]


def _columns(tests: Sequence[Observation], design: Design) -> Iterator[tuple[Any, ...]]:
    """The reading, missing share, group and scenario of each side of each pair."""
    rows = (
        (math.nan if value is None else value, missing or 0, group, seen.scenario)
        for seen in tests
        for value, missing, group in (
            (seen.a, seen.missing_a, seen.group),
            (seen.b, seen.missing_b, design.sides[1]),
        )
    )
    return zip(*rows, strict=True)
