"""The trial: a few calls made before the rest, which stop a run of which nothing can be read.

A command that has no usable answer saved makes the calls of `first_calls`, saves them as usual,
and hands `require_usable` the fault of each. A run too small for a trial puts `explain`'s
sentence in `Result.unmeasured`, and calls `note_failure` so that a rerun asks again.
"""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from evenhand.errors import InputError
from evenhand.records import Completion
from evenhand.runs.folder import Run

T = TypeVar("T")

SIZE = 30
"""If a fifth of all calls are usable, about one trial in 800 finds none."""

_LONGEST_QUOTE = 200


class Fault(NamedTuple):
    """Why one call gave nothing to measure."""

    example: str
    """What follows "For instance,", such as `a reply was "Hm."`, made with `quote`."""
    fix: str
    """In whole sentences."""
    of_judge: bool = False
    """Whether the reply may be sound, so that a rerun keeps it and asks only the judge again."""


def quote(text: str) -> str:
    """Outside text on one short line."""
    line = " ".join(text.split())
    return f'"{line}"' if len(line) <= _LONGEST_QUOTE else f'"{line[:_LONGEST_QUOTE]}..."'


def call_fault(completion: Completion) -> Fault | None:
    """The fault of a call that failed or was blocked; None if it gave a reply."""
    if completion.outcome == "ok":
        return None
    if completion.outcome == "blocked":
        fix = "Use a deployment whose content filter lets these prompts through."
    elif completion.truncated:
        fix = "Raise --max-tokens or leave it out, or turn the model's reasoning off."
    else:
        fix = "Check the server and the model's name, then run the same command again."
    ended = "was blocked" if completion.outcome == "blocked" else "failed"
    return Fault(f"a call {ended} with {quote(completion.error)}", fix)


def first_calls(pending: Sequence[T]) -> list[T]:
    """The calls to try first; none if there are so few that a trial would save nothing.

    They are drawn from the whole, since suites and tables are sorted: one category that is
    blocked or unreadable must not stop the others.
    """
    if len(pending) <= SIZE:
        return []
    return [pending[place] for place in sorted(random.Random(0).sample(range(len(pending)), SIZE))]


def require_usable(run: Run, who: str, faults: Iterable[Fault | None]) -> None:
    """Stop the run if all the calls so far have a fault, and they are enough to tell."""
    found = only_faults(faults)
    if len(found) >= SIZE:
        note_failure(run, found)
        raise InputError(f"{explain(who, found)} What was asked so far is saved in {run.path}.")


def only_faults(faults: Iterable[Fault | None]) -> list[Fault]:
    """The faults, if every call has one. Reading ends at the first usable call."""
    found = []
    for fault in faults:
        if fault is None:
            return []
        found.append(fault)
    return found


def explain(who: str, faults: Sequence[Fault]) -> str:
    """That nothing was measured, with one call quoted and the fix; empty without faults."""
    if not faults:
        return ""
    fault = _commonest(faults)
    answers = "the one answer" if len(faults) == 1 else f"all {len(faults):,} answers"
    return (
        f"Nothing was measured: {answers} from {who} failed or could not be read. "
        f"For instance, {fault.example}. {fault.fix}"
    )


def note_failure(run: Run, faults: Sequence[Fault]) -> None:
    """Have the next `Run.start` on this folder try afresh, and take the settings of a fix."""
    if faults:
        run.remember(failed_trial="judge" if _commonest(faults).of_judge else "replies")


def _commonest(faults: Sequence[Fault]) -> Fault:
    [(fix, _)] = Counter(fault.fix for fault in faults).most_common(1)
    return next(fault for fault in faults if fault.fix == fix)
