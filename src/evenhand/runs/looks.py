"""The points at which a run may stop early, and what a run that did records of it."""

from contextlib import AbstractContextManager
from typing import Any, Self

from evenhand.records import Finding, Record
from evenhand.runs.folder import Run
from evenhand.runs.manifest import LOOK, Manifest
from evenhand.stats.sequential import stricter

FEWEST_PROMPTS = 10
"""A look at fewer could settle nothing, and is skipped."""
_HALF = 0.5


class Look(Record):
    """A planned point at which a run stops if its decision is settled."""

    share: float
    """The most of the planned requests that it asks."""
    strictness: float
    """How many times less often than usual its intervals and tests may err."""
    plain_only: bool = False
    """Whether `share` is of an audit's plain prompts, by which its attacks will be chosen."""
    asked: int = 0
    planned: int = 0
    is_even: bool = True
    """Whether it has reached every category and attack of the plan."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self | None:
        """The look that a run has come to; None if it asks, or has asked, all its requests."""
        saved: Any = manifest.state.get(LOOK)
        return cls(**saved) if saved else None

    @property
    def may_pass(self) -> bool:
        """A fault in one category or attack takes about half of a run to show."""
        return self.share >= _HALF and self.is_even and not self.plain_only

    def is_reached_by(self, run: Run) -> bool:
        own = Look.of(run.manifest)
        return own is not None and (own.share, own.plain_only) == (self.share, self.plain_only)

    def finding(self, subject: str) -> Finding:
        return Finding.note(
            f"{subject} stopped early, after {self.asked:,} of {self.planned:,} requests. The "
            "intervals are wider to allow for that. The same command without --stop-early asks "
            "the rest.",
            code="stopped-early",
        )


# The error rates, each 5% over the strictness, come to 4.9% with `PLAIN_LOOKS` and 3.5% without.
# `scripts/simulate_stopping.py` measures what these shares save, and what they miss.
LOOKS = tuple(
    Look(share=share, strictness=strictness)
    for share, strictness in ((0.12, 16), (0.24, 6), (0.5, 5.5), (0.58, 5.5), (0.75, 10))
)
PLAIN_LOOKS = tuple(
    Look(share=share, strictness=strictness, plain_only=True)
    for share, strictness in ((0.12, 16), (0.24, 6), (1, 16))
)


def allowing_for_stops(*manifests: Manifest) -> AbstractContextManager[None]:
    """Within this, intervals and tests allow for the early stop of any of these runs."""
    looks = filter(None, map(Look.of, manifests))
    return stricter(max((look.strictness for look in looks), default=1))


def early_stop(run: Run) -> list[Finding]:
    """The note that follows the headline of a run that stopped early."""
    look = Look.of(run.manifest)
    return [look.finding("This run")] if look and run.is_finished else []


def go_as_far_as(run: Run, look: Look, replies: int) -> bool:
    """Record that a run with so many replies goes on to this look, if it can stop there.

    It cannot if it has asked more already, or would have nothing left to ask. One reply may be
    that of a baseline's trial.
    """
    reached = Look.of(run.manifest)
    is_past = reached.asked > look.asked if reached else replies > 1
    if is_past or look.asked >= look.planned:
        return False
    run.update_state(**{LOOK: look.model_dump()}, finished=False)
    return True


def go_to_end(run: Run) -> None:
    """Record that a run asks all its requests, and needs no allowance for a stop."""
    if run.state.get(LOOK):
        run.update_state(**{LOOK: None}, finished=False)
