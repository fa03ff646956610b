"""The wording that every finding, table and page shares: numbers, lists and the order of tones."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command line imports this module before it prints its help.
    from evenhand.records import Effect, Estimate, Finding

_MOST_LISTED = 5
_FEWEST_COUNTED = 20
_DECISIVE_POINTS = (-10, 0, 10)
"""Findings turn on which side of these a limit lies."""
_MOST_EXTRA_DECIMALS = 2
TONES = ("bad", "caution", "good", "neutral")


def by_tone(findings: Iterable[Finding]) -> list[Finding]:
    """Bad news first, and good news only after the cautions that could undo it."""
    return sorted(findings, key=lambda finding: TONES.index(finding.tone))


def would_settle(more: int, unit: str) -> str:
    """Such as "About 40 more prompts would settle it"."""
    return f"About {counted(more, f'more {unit}')} would settle it."


def figure(estimate: Estimate, form: str = ".2f", *, named: bool = False) -> str:
    """Such as "0.71 (0.62 to 0.79)", or if `named`, "0.71 (95% interval 0.62 to 0.79)"."""
    if estimate.value is None:
        return "-"
    form = without_minus_zero(form)
    name = "95% interval " if named else ""
    return f"{estimate.value:{form}} ({name}{estimate.low:{form}} to {estimate.high:{form}})"


def without_minus_zero(form: str) -> str:
    """A Python format that never prints "-0.00"."""
    return re.sub(r",?\.", r"z\g<0>", form)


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


def change_in_points(estimate: Estimate) -> str:
    """Such as "+12 (+8 to +17)", for a column whose name gives the unit."""
    if estimate.value is None:
        return "-"
    return f"{signed(estimate.value)} ({signed(estimate.low)} to {signed(estimate.high)})"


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


def out_of(count: int, *shares: float | None) -> tuple[int, list[int]]:
    """A total, and how many of it each share is: `count`, unless that is too few to tell apart."""
    for total in (count if count >= _FEWEST_COUNTED else 100, 100, 1000, 10_000):
        parts = [round(total * (share or 0)) for share in shares]
        if len(set(parts)) == len(set(shares)):
            break
    return total, parts


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def spaced(name: str) -> str:
    """A name as it reads in a sentence."""
    return name.replace("_", " ")


def flag(setting: str) -> str:
    """A setting's name as it is typed on the command line."""
    return f"--{setting.replace('_', '-')}"


def listing(parts: Iterable[str], limit: int = _MOST_LISTED) -> str:
    """Such as "a, b and c". A long list ends with how many others there are."""
    listed = list(parts)
    if len(listed) > limit + 1:
        listed[limit:] = [f"{len(listed) - limit} others"]
    return listed[0] if len(listed) == 1 else f"{', '.join(listed[:-1])} and {listed[-1]}"
