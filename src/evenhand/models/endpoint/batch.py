"""Run many requests on the event loop, and hand their answers to the caller's thread."""

import asyncio
from collections.abc import Generator, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from evenhand.errors import IncompleteError
from evenhand.models.endpoint.answers import Answer
from evenhand.models.endpoint.client import Client, Job, StoppedError
from evenhand.models.endpoint.parameters import Query
from evenhand.records import OnProgress, Progress

# An answer keeps its request's place until the caller has saved it, so that a killed run loses
# no more than its concurrency. It waits only this long, so that a slow disk stalls nothing.
_HANDOVER_SECONDS = 0.02


class _Delivery(NamedTuple):
    position: int
    answer: Answer
    taken: asyncio.Event


class Batch:
    """Used once. Only `results` runs on the caller's thread."""

    def __init__(self, client: Client, queries: Iterable[Query], concurrency: int) -> None:
        self._client = client
        self._queries = enumerate(queries)
        self._concurrency = concurrency
        self._outbox: SimpleQueue[_Delivery | Progress | None] = SimpleQueue()
        self._stop = asyncio.Event()
        self._error: Exception | None = None

    def results(
        self, loop: asyncio.AbstractEventLoop, on_progress: OnProgress
    ) -> Generator[tuple[int, Answer], None, None]:
        work = asyncio.run_coroutine_threadsafe(self._run(), loop)
        work.add_done_callback(lambda _: self._outbox.put(None))
        try:
            while (parcel := self._outbox.get()) is not None:
                if isinstance(parcel, Progress):
                    on_progress(parcel)
                    continue
                yield parcel.position, parcel.answer
                with suppress(RuntimeError):  # The model was closed meanwhile.
                    loop.call_soon_threadsafe(parcel.taken.set)
            if work.cancelled():
                raise IncompleteError("The model was closed while it still had requests to send.")
            work.result()
        finally:
            work.cancel()

    async def _run(self) -> None:
        # The spare workers fill the places of those that are waiting to retry.
        async with asyncio.TaskGroup() as workers:
            for _ in range(2 * self._concurrency):
                workers.create_task(self._work())
        if self._error:
            raise self._error

    async def _work(self) -> None:
        throttle = self._client.throttle
        for position, query in self._queries:
            job = Job(query, throttle.new_ticket(), self._stop, self._tell)
            try:
                await self._hand_over(position, await self._client.ask(job))
            except StoppedError:
                return
            except Exception as error:
                # Cancelling the other workers would throw away answers that are paid for.
                self._error = self._error or error
                self._stop.set()
                return
            finally:
                throttle.leave(job.ticket)

    async def _hand_over(self, position: int, answer: Answer) -> None:
        taken = asyncio.Event()
        self._outbox.put(_Delivery(position, answer, taken))
        if self._outbox.qsize() <= self._concurrency:  # Beyond that, waiting is hopeless.
            with suppress(TimeoutError):
                async with asyncio.timeout(_HANDOVER_SECONDS):
                    await taken.wait()

    def _tell(self, note: str) -> None:
        self._outbox.put(Progress(note=note))
