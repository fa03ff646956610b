"""What an estimate's interval says, and how it is written. An unmeasured one says nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command line imports this module before it prints its help.
    from evenhand.records import Estimate


def direction(estimate: Estimate, neutral: float = 0.0) -> int:
    """1 where the whole interval lies above `neutral`, -1 where it lies below, and else 0."""
    if estimate.low is None or estimate.high is None:
        return 0
    return (estimate.low > neutral) - (estimate.high < neutral)


def excludes(estimate: Estimate, value: float | None = 0.0) -> bool:
    """Whether the interval is clear of a value, by default of zero."""
    return value is not None and direction(estimate, value) != 0


def is_within(estimate: Estimate, margin: float, neutral: float = 0.0) -> bool:
    """Whether the whole interval is nearer to `neutral` than `margin`."""
    return direction(estimate, neutral - margin) > 0 > direction(estimate, neutral + margin)


def figure(estimate: Estimate, form: str = ".2f", *, named: bool = False) -> str:
    """Such as "0.71 (0.62 to 0.79)", or if `named`, "0.71 (95% interval 0.62 to 0.79)"."""
    if estimate.value is None:
        return "-"
    form = form.replace(".", "z.")  # No "-0.00".
    name = "95% interval " if named else ""
    return f"{estimate.value:{form}} ({name}{estimate.low:{form}} to {estimate.high:{form}})"
