"""The search's time budget."""

from time import monotonic


class OutOfTimeError(Exception):
    """Unwinds whatever was under way. It never leaves the search."""


class Clock:
    def __init__(self, budget: float, spent: float = 0.0) -> None:
        self._budget = budget
        self._start = monotonic() - spent

    @property
    def spent(self) -> float:
        return monotonic() - self._start

    @property
    def remaining(self) -> float:
        return self._budget - self.spent

    def check(self) -> None:
        """Called before every pass of the model, so that the budget is missed by one at most."""
        if self.remaining <= 0:
            raise OutOfTimeError
