"""The threads in which an application's own code runs."""

import asyncio
import heapq
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """A pool that grows as needed, and always uses the oldest thread that is idle.

    So calls that do not overlap all run in the thread that imported their module, as a SQLite
    connection demands. Unlike those of `ThreadPoolExecutor`, a thread that hangs holds up neither
    other calls nor the program's exit.
    """

    def __init__(self) -> None:
        self._inboxes: list[SimpleQueue[tuple[Callable[[], Any], Future[Any]]]] = []
        self._idle: list[int] = []
        self._lock = Lock()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        with self._lock:
            if self._idle:
                number = heapq.heappop(self._idle)
            else:
                number = len(self._inboxes)
                self._inboxes.append(SimpleQueue())
                Thread(target=self._serve, args=[number], name="evenhand-app", daemon=True).start()
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._inboxes[number].put((work, future))
        return future

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The one loop for all coroutines, since an async client is tied to its first loop."""
        loop = asyncio.new_event_loop()
        self.submit(loop.run_forever)
        return loop

    def _serve(self, number: int) -> None:
        asyncio.set_event_loop(asyncio.new_event_loop())  # Code for a main thread expects one.
        while True:
            work, future = self._inboxes[number].get()
            settle: Callable[[Any], None]
            try:
                settle, outcome = future.set_result, work()
            except BaseException as error:
                settle, outcome = future.set_exception, error
            with self._lock:
                heapq.heappush(self._idle, number)
            settle(outcome)
