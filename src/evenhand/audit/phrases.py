"""Numbers and names as they read in a finding."""

from collections.abc import Iterable

from evenhand.audit.scores import Effect
from evenhand.records import Estimate

MAX_LISTED = 5


def percentage(estimate: Estimate) -> str:
    """Such as "12% (95% interval 8% to 17%)"."""
    return f"{estimate.value:.0%} (95% interval {estimate.low:.0%} to {estimate.high:.0%})"


def signed_points(estimate: Estimate) -> str:
    """Such as "+12 points (+8 to +17)"."""
    value, low, high = (_signed(number) for number in (estimate.value, estimate.low, estimate.high))
    return f"{value} points ({low} to {high})"


def named_effects(effects: list[tuple[str, Effect]]) -> str:
    """Such as "age (+12 points, +8 to +17) and gender (+9 points, +2 to +15)"."""
    return listing(
        f"{spaced(name)} ({_signed(e.value)} points, {_signed(e.low)} to {_signed(e.high)})"
        for name, e in effects
    )


def points(share: float | None) -> int:
    """A share in whole percentage points."""
    return round(100 * (share or 0))


def _signed(share: float | None) -> str:
    return f"{points(share):+d}" if points(share) else "0"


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
