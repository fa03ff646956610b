"""Keep as many requests in flight as the server will take."""

import asyncio
import heapq
from itertools import count

# The limit falls by one with each request that is turned away, which after a burst leaves just
# the number that got through. It climbs back ever faster while none is: by one after 10 answers,
# by 16 after 40, by 64 after 80.
_ACCELERATION = 1 / 50


class Throttle:
    """Lends places to requests, the oldest first, so that a retry never starves."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._limit = float(most)
        self._calm = 0
        self._tickets = count()
        self._holders: set[int] = set()
        self._waiting: list[tuple[int, asyncio.Future[None]]] = []

    @property
    def limit(self) -> int:
        return int(self._limit)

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
        self._calm = 0
        self._limit = max(1.0, self._limit - 1)

    def speed_up(self) -> None:
        self._calm += 1
        self._limit = min(self._most, self._limit + self._calm * _ACCELERATION)
        self._admit()

    def _admit(self) -> None:
        while self._waiting and len(self._holders) < self.limit:
            ticket, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                self._holders.add(ticket)
                turn.set_result(None)
