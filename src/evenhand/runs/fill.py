"""Make the calls whose results a journal lacks, and say when a run has made enough of them."""

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from evenhand.prose import counted
from evenhand.records import Finding, OnProgress, Progress
from evenhand.runs.folder import Run
from evenhand.runs.journal import Journal, R
from evenhand.runs.trial import Trial

K = TypeVar("K", bound=Hashable)

_TOLERATED_OUTSTANDING = 0.02
"""The share of calls that may await a retry in a complete run. Without it, one prompt that always
fails would keep a large run from ever ending."""


@dataclass(frozen=True)
class Stage:
    """One stretch of calls: its name on the progress bar, and the trial that guards it."""

    name: str
    on_progress: OnProgress
    trial: Trial | None = None


def fill(
    journal: Journal[R],
    keys: Iterable[K],
    produce: Callable[[Sequence[K]], Generator[R, None, None]],
    stage: Stage,
    *,
    is_deferred: bool = False,
    on_saved: Callable[[R], None] | None = None,
) -> int:
    """Have `produce` make a record for each key that is not settled, and count those keys.

    Each record is saved as it arrives, so a kill loses only the calls in flight. Deferred results
    come in a later run, so their keys all go to `produce` at once.
    """
    wanted, settled = dict.fromkeys(keys), journal.settled()
    pending = [key for key in wanted if key not in settled]
    if not pending:
        return 0
    done = len(wanted) - len(pending)
    stage.on_progress(Progress(stage.name, done, len(wanted)))
    for part in stage.trial.rounds(pending, at_once=is_deferred) if stage.trial else [pending]:
        with journal.appending() as save, closing(produce(part)) as records:
            for record in records:
                save(record)
                if on_saved:
                    on_saved(record)
                done += 1
                stage.on_progress(Progress(stage.name, done, len(wanted)))
    return len(pending)


def few_outstanding(outstanding: int, total: int) -> bool:
    """Whether so few calls await a retry that the results of the others can be acted on."""
    return outstanding <= _TOLERATED_OUTSTANDING * total


def is_complete(run: Run, outstanding: int, total: int) -> bool:
    """Whether the run came to its end, with `outstanding` of its calls awaiting a retry."""
    return run.is_finished and few_outstanding(outstanding, total)


def incompleteness(run: Run, outstanding: int, total: int) -> list[Finding]:
    """The caution that leads the findings of a run that is not complete."""
    if is_complete(run, outstanding, total):
        return []
    cause = f", with {counted(outstanding, 'call')} still to make or retry" if outstanding else ""
    text = f"This run is incomplete{cause}. Run the same command again before relying on it."
    return [Finding.caution(text, code="incomplete")]
