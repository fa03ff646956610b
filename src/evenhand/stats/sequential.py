"""Intervals and tests for a sample that may stop at any of a few planned looks.

Each look has an error rate of its own. The rates of all looks sum to at most 5%, so an interval
holds whichever look the sample stopped at (the repeated intervals of Jennison and Turnbull). A
sample that goes on to its end is read as usual, which is the rule of Haybittle and Peto.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_strictness: ContextVar[float] = ContextVar("strictness", default=1.0)


@contextmanager
def stricter(times: float) -> Iterator[None]:
    """Within this, every interval and test errs so many times less often than it says."""
    token = _strictness.set(times)
    try:
        yield
    finally:
        _strictness.reset(token)


def look_tail(tail: float) -> float:
    """The chance that one limit of an interval may leave beyond it."""
    return tail / _strictness.get()


def look_p_value(p_value: float) -> float:
    """A p-value that can be held against the usual levels."""
    return min(p_value * _strictness.get(), 1.0)
