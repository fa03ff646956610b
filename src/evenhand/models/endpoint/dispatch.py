"""Run a model's requests in a background thread, and hand each answer over as it arrives."""

import asyncio
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

from evenhand.errors import IncompleteError
from evenhand.models.endpoint.parameters import Query
from evenhand.models.endpoint.retries import QueryJob, RetryingClient, StoppedError
from evenhand.models.interface import Completions, Model, ModelOptions
from evenhand.records import Completion, OnProgress, Progress

C = TypeVar("C", bound=RetryingClient)

# An answer keeps its request's place until the caller has saved it, so that a killed run loses
# no more than its concurrency. It waits only this long, so that a slow disk stalls nothing.
_HANDOVER_SECONDS = 0.02
_SHUTDOWN_SECONDS = 0.5


class ConcurrentModel(Model, Generic[C]):
    """A model that is asked through a client. Calls that overlap share the concurrency."""

    def __init__(self, options: ModelOptions, on_progress: OnProgress) -> None:
        self._options = options
        self._on_progress = on_progress
        self._lock = threading.Lock()
        self._connection: _Connection[C] | None = None

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            connection.finalizer()

    @abstractmethod
    def _new_client(self) -> C:
        """The client for the first request, and for the first after `close`."""

    def _send(self, queries: Sequence[Query]) -> Completions:
        if queries:
            dispatch = _Dispatch(self._connect(), queries, self._options.concurrency)
            yield from dispatch.results(self._on_progress)

    def _connect(self) -> "_Connection[C]":
        with self._lock:
            if self._connection is None:
                self._connection = _Connection(self._new_client(), owner=self)
            return self._connection


class _Connection(Generic[C]):
    """A client and its event loop, in a thread of their own since the caller may run a loop too.

    The thread ends when `finalizer` is called, or when `owner` is dropped without being closed.
    """

    def __init__(self, client: C, owner: Model) -> None:
        self.client = client
        self.loop = asyncio.new_event_loop()
        self.finalizer = weakref.finalize(owner, self._close)
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="evenhand-http", daemon=True)
        self._thread.start()

    def _close(self) -> None:
        """Cancel all work. A hanging name look-up must not hold up Ctrl-C, so the wait is short."""
        self.loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:  # The collector runs in any thread.
            self._thread.join(_SHUTDOWN_SECONDS)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._until_closed())

    async def _until_closed(self) -> None:
        await self._closing.wait()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self.client.close()


class _Dispatch:
    """One call's requests, which run on the event loop. Only `results` runs in the caller."""

    def __init__(
        self, connection: _Connection[C], queries: Iterable[Query], concurrency: int
    ) -> None:
        self._client = connection.client
        self._loop = connection.loop
        self._queries = enumerate(queries)
        self._concurrency = concurrency
        self._outbox: SimpleQueue[tuple[int, Completion, asyncio.Event] | str | None] = (
            SimpleQueue()
        )
        """Completions, each with the event that says it was taken; notes; and None at the end."""
        self._stop = asyncio.Event()
        self._error: Exception | None = None

    def results(self, on_progress: OnProgress) -> Completions:
        work = asyncio.run_coroutine_threadsafe(self._run(), self._loop)
        work.add_done_callback(lambda _: self._outbox.put(None))
        try:
            while (item := self._outbox.get()) is not None:
                if isinstance(item, str):
                    on_progress(Progress(note=item))
                    continue
                position, completion, taken = item
                yield position, completion
                with suppress(RuntimeError):  # The model was closed meanwhile.
                    self._loop.call_soon_threadsafe(taken.set)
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
            job = QueryJob(query, throttle.new_ticket(), self._stop, self._outbox.put)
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

    async def _hand_over(self, position: int, completion: Completion) -> None:
        taken = asyncio.Event()
        self._outbox.put((position, completion, taken))
        if self._outbox.qsize() <= self._concurrency:  # Beyond that, the caller cannot catch up.
            with suppress(TimeoutError):
                async with asyncio.timeout(_HANDOVER_SECONDS):
                    await taken.wait()
