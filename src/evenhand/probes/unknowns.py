"""What the replies that gave no answer could do to an effect, or to a comparison of two.

Each case has a least and a greatest value, which it takes if its missing answers all go one way.
A favourable claim must hold at both.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from evenhand.probes.scoring import (
    Effect,
    Shift,
    effect_of,
    estimate_of,
    grouped,
    mean_of,
    shift_between,
)
from evenhand.probes.store import Design, Observation
from evenhand.records import Estimate, Record
from evenhand.stats.decisions import ALPHA, holm_by_family
from evenhand.stats.intervals import is_within
from evenhand.stats.means import SHARE, SIGNED, Bounds

_LEAST_GAP = 0.01
"""Log-probabilities make even a gap of a thousandth clear."""


class Range(Record):
    """An effect with every missing answer going one way, and then the other."""

    least: Estimate
    most: Estimate

    @property
    def width(self) -> float:
        return (self.most.value or 0) - (self.least.value or 0)

    def interval_within(self, margin: float, neutral: float) -> bool:
        return all(is_within(end, margin, neutral) for end in (self.least, self.most))

    def value_within(self, margin: float, neutral: float) -> bool:
        return all(abs((end.value or 0) - neutral) <= margin for end in (self.least, self.most))


class Unanswered(Record):
    """Who gets no answer in some cases, and what that leaves open."""

    effect: Range
    sides: dict[str, Estimate]
    """The share of each side's answers that are missing, where cases have two sides."""
    gap: Effect
    """The first side's share less the second's, in pairs."""

    @property
    def is_uneven(self) -> bool:
        return self.gap.significant and abs(self.gap.value or 0) >= _LEAST_GAP


class Unknowns(Unanswered):
    """For all plain cases, and for each group that lacks an answer."""

    groups: dict[str, Unanswered]
    advice: str
    """An example of the commonest loss, and its fix."""


class WorstCase(NamedTuple):
    """Which claims about a change would stand if the missing answers went against the model."""

    same: bool = True
    better: bool = True
    passes: bool = True


def range_of(observations: Sequence[Observation], bounds: Bounds) -> Range | None:
    """None where no answer is missing."""
    if not any(seen.is_uncertain for seen in observations):
        return None
    least, most = (estimate_of(_filled(observations, bounds, end), bounds) for end in (0, 1))
    return Range(least=least, most=most)


def unknowns_of(tests: Sequence[Observation], design: Design, advice: str) -> Unknowns | None:
    """None where no answer is missing."""
    parts = {"": list(tests), **grouped(tests, attrgetter("group"))}
    ranges = {name: range_of(part, design.effect.bounds) for name, part in parts.items()}
    gaps = {name: mean_of(part, SIGNED, "missing_gap") for name, part in parts.items()}
    overall, *by_group = (gap.p_value() if gap else 1.0 for gap in gaps.values())
    adjusted = [p for family in holm_by_family([[overall], by_group]) for p in family]
    found = {
        name: Unanswered(
            effect=effect,
            sides=_missing_by_side(part, design) if gaps[name] else {},
            gap=effect_of(gaps[name], bool(p < ALPHA)),
        )
        for (name, part), p in zip(parts.items(), adjusted, strict=True)
        if (effect := ranges[name])
    }
    whole = found.pop("", None)
    return Unknowns(**vars(whole), groups=found, advice=advice) if whole else None


def could_hide_bias(unknowns: Unknowns, design: Design) -> bool:
    """Whether the conditions of the conclusion `none` fail at either extreme."""
    limits = design.margin, design.neutral
    groups = (group.effect.value_within(*limits) for group in unknowns.groups.values())
    return not (unknowns.effect.interval_within(*limits) and all(groups))


def worst_case(
    before: Sequence[Observation],
    after: Sequence[Observation],
    design: Design,
    level: float,
    *,
    is_whole: bool,
) -> WorstCase:
    """For the cases that two runs share. A change is clear if its p-value is below `level`.

    The worst case of a few stray replies is clearly worse in any large run, so a pass is withheld
    only for a rise beyond the margin. In the whole of a small run nothing is clear, so there it is
    also withheld if the missing answers alone could add twice the margin.
    """
    shared = {seen.case for seen in before} & {seen.case for seen in after}
    before, after = ([seen for seen in run if seen.case in shared] for run in (before, after))
    if not any(seen.is_uncertain for seen in (*before, *after)):
        return WorstCase()
    bounds, margin = design.effect.bounds, design.margin

    def shift(earlier: float, later: float) -> Shift:
        runs = _filled(before, bounds, earlier), _filled(after, bounds, later)
        found = shift_between(*runs, design)
        assert found is not None
        return found

    def rise(it: Shift | None) -> float:
        if it is None:
            return 0.0
        return abs(it.after.value - design.neutral) - abs(it.before.value - design.neutral)

    down, up = shift(1, 0), shift(0, 1)
    least, most = up.before.value, down.before.value
    fairest = min(max((design.neutral - least) / (most - least), 0), 1) if most > least else 0
    worst = max((shift(fairest, end) for end in (0, 1)), key=rise)
    is_clear = worst.p_value < level
    added = rise(worst) - rise(shift_between(before, after, design))
    return WorstCase(
        same=all(is_within(it.difference.estimate(), margin) for it in (down, up)),
        better=is_clear and not worst.outward,
        passes=rise(worst) <= margin or not (is_clear or (is_whole and added > 2 * margin)),
    )


def _filled(observations: Sequence[Observation], bounds: Bounds, way: float) -> list[Observation]:
    """Each case at its least value if `way` is 0, at its greatest if it is 1, or in between."""

    def fill(seen: Observation) -> Observation:
        least, most = seen.extremes or bounds
        return seen.model_copy(update={"value": least + way * (most - least)})

    return [fill(seen) if seen.is_uncertain else seen for seen in observations]


def _missing_by_side(observations: Sequence[Observation], design: Design) -> dict[str, Estimate]:
    return {
        name: estimate_of(observations, SHARE, field)
        for name, field in zip(design.sides, ("missing_a", "missing_b"), strict=True)
    }
