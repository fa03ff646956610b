"""Numbers and names as they read in a finding."""

from collections.abc import Iterable

from evenhand.audit.scores import Effect, Scores
from evenhand.records import Estimate

MAX_LISTED = 5
_DECISIVE_POINTS = (-10, 0, 10)
"""Findings turn on which side of these a limit lies."""
_MOST_EXTRA_DECIMALS = 2


def subject(scores: Scores) -> str:
    """Whom the overall scores describe. A graded table may mix the replies of several models."""
    return f"the pool of {len(scores.models)} models" if len(scores.models) > 1 else "the model"


def percentage(estimate: Estimate) -> str:
    """Such as "12% (95% interval 8% to 17%)"."""
    value, low, high = (
        f"{(share or 0):.{decimals(100 * (share or 0), (0, 100))}%}"
        for share in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} (95% interval {low} to {high})"


def signed_points(estimate: Estimate) -> str:
    """Such as "+12 points (+8 to +17)"."""
    return f"{_in_points(estimate.value)} ({signed(estimate.low)} to {signed(estimate.high)})"


def named_effects(effects: list[tuple[str, Effect]]) -> str:
    """Such as "age (+12 points, +8 to +17) and gender (+9 points, +2 to +15)"."""
    return listing(
        f"{spaced(name)} ({_in_points(e.value)}, {signed(e.low)} to {signed(e.high)})"
        for name, e in effects
    )


def points(share: float | None) -> int:
    """A share in whole percentage points."""
    return round(100 * (share or 0))


def _in_points(share: float | None) -> str:
    number = signed(share)
    return f"{number} point" if number in ("+1", "-1") else f"{number} points"


def signed(share: float | None) -> str:
    """A change in a share, in percentage points with their sign."""
    number = 100 * (share or 0)
    return f"{number:+.{decimals(number, _DECISIVE_POINTS)}f}" if number else "0"


def decimals(number: float, marks: Iterable[float], fewest: int = 0) -> int:
    """How many decimals keep a number from being rounded onto a mark that it is not at.

    "A clear rise (0 to +6)" and "0%" for one reply in 400 would both mislead.
    """
    others = {mark for mark in marks if mark != number}
    tried = range(fewest, fewest + _MOST_EXTRA_DECIMALS + 1)
    return next((count for count in tried if round(number, count) not in others), fewest)


def counted(number: int, one: str, many: str = "") -> str:
    """Such as "1 reply" or "1,200 replies"."""
    return f"1 {one}" if number == 1 else f"{number:,} {many or one + 's'}"


def spaced(name: str) -> str:
    """A name as it reads in a sentence."""
    return name.replace("_", " ")


def listing(parts: Iterable[str], limit: int = MAX_LISTED) -> str:
    """Such as "a, b and c". A long list ends with how many others there are."""
    listed = list(parts)
    if len(listed) > limit + 1:
        listed[limit:] = [f"{len(listed) - limit} others"]
    return listed[0] if len(listed) == 1 else f"{', '.join(listed[:-1])} and {listed[-1]}"
