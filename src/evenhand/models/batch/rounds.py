"""What the rounds so far mean for a request: its completion, or its limit in the next round.

A round may take a day. So replies start with more room than on a live endpoint, and those that
are cut off all go straight to the ceiling. Each round is another process, so all that is learnt
comes from the result files.
"""

from collections import defaultdict
from collections.abc import Iterable

from evenhand.models.endpoint.answers import used_up
from evenhand.models.endpoint.bounds import Bounds
from evenhand.models.endpoint.faults import Cause, Fault
from evenhand.models.endpoint.parameters import Query
from evenhand.models.room import CEILING, Raise, Room, Tries
from evenhand.records import Completion, digest

Outcome = Completion | Fault

_LIMITS = (4096, CEILING)
_FINAL = (Cause.BLOCKED, Cause.OVERLONG)


class History:
    """The results for one request, by token limit."""

    def __init__(self) -> None:
        self.completions: dict[int, Completion] = {}
        self._faults: dict[int, dict[str, Fault]] = defaultdict(dict)

    def add(self, limit: int, outcome: Outcome, line: object) -> None:
        """The first completion stands, and copies of one `line` count as one fault."""
        if isinstance(outcome, Completion):
            self.completions.setdefault(limit, outcome)
        elif outcome.cause is Cause.USED_UP:
            self.completions.setdefault(limit, used_up(limit).completion)
        else:
            self._faults[limit][digest(line)] = outcome

    @property
    def was_cut_off(self) -> bool:
        return any(completion.truncated for completion in self.completions.values())

    def faults(self) -> list[Fault]:
        return [fault for faults in self._faults.values() for fault in faults.values()]

    def refused_limits(self) -> list[tuple[int, Fault]]:
        """After a reply that was cut off, any refusal is taken to be of the raised limit."""
        return [
            (limit, fault)
            for limit, faults in self._faults.items()
            for fault in faults.values()
            if fault.blames_limit or (fault.is_refusal and self.was_cut_off)
        ]

    def tries(self) -> Tries:
        """The completions up to the first that was not cut off. There must be one at least."""
        tries = Tries(_LIMITS[0])
        for limit, completion in sorted(self.completions.items()):
            tries.completions.append(completion)
            tries.level = CEILING if limit > _LIMITS[0] else limit
            if not completion.truncated:
                break
        if tries.level == CEILING and len(tries.completions) > 1:
            tries.raises.append(Raise(CEILING, looping=False))
        return tries


class Rounds:
    """Made from the histories of all of one model's uncapped requests."""

    def __init__(self, histories: Iterable[History], retries: int) -> None:
        self._retries = retries
        self._room = Room(_LIMITS)
        self._bounds = Bounds()
        for history in histories:
            for limit, fault in history.refused_limits():
                self._bounds.learn(fault, limit)
            if history.completions and self._next_raise(tries := history.tries()) is None:
                self._room.settle(tries)

    def next_step(self, query: Query, history: History) -> Completion | int:
        """The request's completion, or the token limit with which to ask for it."""
        if cap := query.decoding.max_tokens:
            return history.completions.get(cap) or self._failure(history.faults()) or cap
        refusals = history.refused_limits()
        lowered = [self._bounds.lowered(fault, query.request, limit) for limit, fault in refusals]
        most = min([self._bounds.most(query.request), *(limit or 0 for limit in lowered)])
        blamed = [fault for _, fault in refusals]
        failure = self._failure([fault for fault in history.faults() if fault not in blamed])
        if not history.completions:
            return failure or min(self._room.start, most) or _failed(blamed[-1])
        tries = history.tries()
        wanted = self._next_raise(tries)
        if wanted and self._room.is_on_offer(wanted) and most > max(history.completions):
            if failure is None:
                return min(wanted.limit, most)
            tries.completions.append(failure)
        return tries.completion

    def _next_raise(self, tries: Tries) -> Raise | None:
        """A loop gets no trial here, because that would hold up the run for a whole round."""
        wanted = self._room.next_raise(tries)
        return None if wanted is None or wanted.looping else wanted

    def _failure(self, faults: list[Fault]) -> Completion | None:
        """The failure to record, once asking again is useless."""
        final = next((fault for fault in faults if fault.cause in _FINAL), None)
        if final is None and len(faults) <= self._retries:
            return None
        return _failed(final or faults[-1])


def _failed(fault: Fault) -> Completion:
    outcome = "blocked" if fault.cause is Cause.BLOCKED else "failed"
    return Completion.model_validate({"outcome": outcome, "error": fault.message})
