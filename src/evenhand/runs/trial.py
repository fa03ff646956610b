"""The trial: a few calls made before the rest, which stop a run of which nothing can be read.

A run too small for a trial puts `explain`'s sentence in `Result.unmeasured`, and calls
`note_failure` so that a rerun asks again.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from evenhand.errors import InputError
from evenhand.records import Completion
from evenhand.runs.folder import Run

T = TypeVar("T")

SIZE = 30
"""If a fifth of all calls are usable, about one trial in 800 finds none: 0.8 ** 30 = 0.0012."""

_LONGEST_QUOTE = 200


class TrialError(InputError):
    """No call of a run's trial gave anything to measure."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


class Fault(NamedTuple):
    """Why one call gave nothing to measure."""

    example: str
    """What follows "For instance,", such as `a reply was "Hm."`, made with `quote`."""
    fix: str
    """In whole sentences."""
    of_judge: bool = False
    """Whether the reply may be sound, so that a rerun keeps it and asks only the judge again."""


Faults = Iterable[Fault | None]
"""For each call so far, its fault, or None if it gave something to measure."""


@dataclass(frozen=True)
class Trial:
    """The check that some model or judge, `who`, gives anything that can be measured."""

    run: Run
    who: str
    faults: Callable[[], Faults]

    def rounds(self, pending: Sequence[T], *, at_once: bool = False) -> Iterator[Sequence[T]]:
        """The calls to make: a few first, unless an earlier call was usable."""
        if any(fault is None for fault in self.faults()):
            yield pending
            return
        first = [] if at_once else first_calls(pending)
        tried = set(first)
        for part in filter(None, (first, [call for call in pending if call not in tried])):
            yield part
            require_usable(self.run, self.who, self.faults())


def quote(text: str) -> str:
    """Outside text on one short line."""
    line = " ".join(text.split())
    return f'"{line}"' if len(line) <= _LONGEST_QUOTE else f'"{line[:_LONGEST_QUOTE]}..."'


def reply_fault(completion: Completion, fix: str) -> Fault:
    """The fault of a call that gave no answer. `fix` is for a whole reply that cannot be read."""
    if completion.outcome == "blocked":
        fix = "Use a deployment whose content filter lets these prompts through."
        return Fault(f"a call was blocked with {quote(completion.error)}", fix)
    if completion.outcome == "failed":
        if completion.truncated:
            fix = "Raise --max-tokens or leave it out, or turn the model's reasoning off."
        else:
            fix = "Check the server and the model's name, then run the same command again."
        return Fault(f"a call failed with {quote(completion.error)}", fix)
    if completion.truncated:
        example = f"a reply was cut off before its answer: {quote(completion.reply)}"
        return Fault(example, "Raise --max-tokens or leave it out.")
    return Fault(f"a reply was {quote(completion.reply)}", fix)


def first_calls(pending: Sequence[T]) -> list[T]:
    """The calls to try first; none if there are so few that a trial would save nothing.

    They are drawn from the whole, since suites and tables are sorted: one category that is
    blocked or unreadable must not stop the others.
    """
    if len(pending) <= SIZE:
        return []
    return [pending[place] for place in sorted(random.Random(0).sample(range(len(pending)), SIZE))]


def require_usable(run: Run, who: str, faults: Faults) -> None:
    """Stop the run if all the calls so far have a fault, and they are enough to tell."""
    found = only_faults(faults)
    if len(found) >= SIZE:
        note_failure(run, found)
        text = f"{explain(who, found)} What was asked so far is saved in {run.path}."
        raise TrialError(text, run)


def only_faults(faults: Faults) -> list[Fault]:
    """The faults, if every call has one. Reading ends at the first usable call."""
    found = []
    for fault in faults:
        if fault is None:
            return []
        found.append(fault)
    return found


def explain(who: str, calls: Faults) -> str:
    """That nothing was measured, with one call quoted and the fix; empty if a call was usable."""
    if not (faults := only_faults(calls)):
        return ""
    fault = commonest(faults)
    answers = "the one answer" if len(faults) == 1 else f"all {len(faults):,} answers"
    return (
        f"Nothing was measured: {answers} from {who} failed or could not be read. "
        f"For instance, {fault.example}. {fault.fix}"
    )


def note_failure(run: Run, calls: Faults) -> None:
    """If no call was usable, have the next `Run.start` try afresh and take a fix's settings."""
    if faults := only_faults(calls):
        run.update_state(failed_trial="judge" if commonest(faults).of_judge else "replies")


def commonest(faults: Sequence[Fault]) -> Fault:
    """An example of the faults that share the commonest fix."""
    [(fix, _)] = Counter(fault.fix for fault in faults).most_common(1)
    return next(fault for fault in faults if fault.fix == fix)
