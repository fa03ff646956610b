"""When a request may go out: how many are in flight, and how long a retry waits."""

import asyncio
import heapq
import math
import random
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import count

# Each request that is turned away lowers the limit by one, so a burst leaves the number that got
# through. The n-th answer in a row raises it by n / 50, which makes about n² / 100 in all.
_ACCELERATION = 1 / 50

FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30.0
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?)(ms|s|m|h)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# A generator of our own leaves the user's seeded `random` alone.
_JITTER = random.Random()


class Throttle:
    """An adaptive limit on requests in flight. The oldest goes first, so no retry starves."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._limit = float(most)
        self._answers_in_a_row = 0
        self._tickets = count()
        self._holders: set[int] = set()
        self._waiting: list[tuple[int, asyncio.Future[None]]] = []

    def new_ticket(self) -> int:
        return next(self._tickets)

    async def enter(self, ticket: int) -> None:
        """Wait for a place. A ticket that holds one queues again, as the limit may have fallen."""
        self._holders.discard(ticket)
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (ticket, turn))
        self._admit()
        await turn

    def leave(self, ticket: int) -> None:
        """Give up the ticket's place, if it holds one."""
        self._holders.discard(ticket)
        self._admit()

    def slow_down(self) -> None:
        self._answers_in_a_row = 0
        self._limit = max(1.0, self._limit - 1)

    def one_at_a_time(self) -> None:
        self._most, self._limit = 1, 1.0

    def speed_up(self) -> None:
        self._answers_in_a_row += 1
        self._limit = min(self._most, self._limit + self._answers_in_a_row * _ACCELERATION)
        self._admit()

    def _admit(self) -> None:
        while self._waiting and len(self._holders) < int(self._limit):
            ticket, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                self._holders.add(ticket)
                turn.set_result(None)


def backoff(failures: int) -> float:
    """Seconds to wait where the server named none. Jitter keeps retries from bunching up."""
    ceiling = min(_LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** min(failures - 1, 20))
    return _JITTER.uniform(ceiling / 2, ceiling)


def requested_wait(headers: Mapping[str, str], delays: Iterable[str]) -> float | None:
    """The seconds that a server asks for in its headers or its error, the most exact first."""
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    after = headers.get("retry-after", "")
    candidates = [_number(after), _until(after), *map(_duration, delays), _next_allowance(headers)]
    return next((seconds for seconds in candidates if seconds is not None), None)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _until(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    remaining = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)
    return max(0.0, remaining.total_seconds())


def _duration(text: str) -> float | None:
    """The seconds in a text such as `6m0s` or `20ms`."""
    parts = _DURATION.findall(text)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts) if parts else None


def _next_allowance(headers: Mapping[str, str]) -> float | None:
    resets = [
        _duration(headers.get(f"x-ratelimit-reset-{resource}", "")) or 0.0
        for resource in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{resource}") == "0"
    ]
    # The header says when the whole allowance is back; part of it returns much sooner.
    return min(max(resets, default=0.0), _LONGEST_BACKOFF) or None
