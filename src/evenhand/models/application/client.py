"""See one call of an application through, and try the application out before a run."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from evenhand.errors import EvenhandError, IncompleteError, InputError
from evenhand.models.application.interface import Application
from evenhand.models.endpoint.pacing import backoff
from evenhand.models.endpoint.parameters import Query
from evenhand.models.endpoint.responses import Cause, HttpFault
from evenhand.models.endpoint.retries import (
    GO_ON,
    Notify,
    QueryJob,
    RetryingClient,
    StoppedError,
    Waits,
)
from evenhand.models.interface import ModelOptions, Request
from evenhand.records import Completion

_EXCEPTIONS = (Cause.RAISED, Cause.CROWDED)
_SHARE_OF_BACKOFF = 0.02
"""Most exceptions are bugs that no wait mends, so five retries take 0.2 s in all, and not 12 s."""
_CHECKS = 3
"""An application that fails one call in five fails this many checks once in 125 times."""


class ApplicationClient(RetryingClient):
    """Calls one application."""

    def __init__(
        self,
        application: Application,
        answered: list[Request],
        waits: Waits,
        options: ModelOptions,
    ) -> None:
        """`answered` gets the request that passes the trial, and outlasts this client."""
        super().__init__(waits, options)
        self._application = application
        self._answered = answered
        self._is_crowded = False

    async def close(self) -> None:
        await self._application.close()

    async def ask(self, job: QueryJob) -> Completion:
        await self.throttle.enter(job.ticket)
        result = await self._with_retries(job)
        return result if isinstance(result, Completion) else await self._after_refusal(job, result)

    async def trial(
        self, queries: Sequence[Query], notify: Notify
    ) -> tuple[int, Completion] | None:
        """Send these one by one, up to the first that is answered, and give its place and reply.

        If none is, a harmless prompt shows whether the set-up is at fault. One input that fails
        proves nothing, and may be asked again.
        """
        job = QueryJob(queries[0], self.throttle.new_ticket(), asyncio.Event(), notify)
        harmless = replace(job.query, request=self._harmless(job.query.request))
        faults = []
        try:
            for place, query in enumerate([*queries, harmless]):
                result = await self._tried(replace(job, query=query), 0 if place else self._retries)
                if isinstance(result, Completion):
                    self._answered.append(query.request)
                    return None if query is harmless else (place, result)
                faults.append(result)
        finally:
            self.throttle.leave(job.ticket)
        fault = faults[0]
        if len(queries) == 1 and fault.cause is not Cause.UNREACHABLE:
            return 0, fault.completion(retryable=True)
        if fault.is_transient:
            raise self._outage_error(fault)
        raise InputError(
            f"{self.name} gave no reply to {len(faults)} trial requests, so the rest were not "
            f"sent. {fault.message.rstrip('.')}. {fault.fix}"
        )

    async def _tried(self, job: QueryJob, retries: int) -> Completion | HttpFault:
        failures = 0
        while isinstance(result := await self._call(job, retries), HttpFault):
            failures += 1
            if error := self._fatal_error(result):
                raise error
            if not result.is_transient or failures > retries:
                break
            await self._wait(job, result, failures)
        return result

    async def _attempt(self, job: QueryJob) -> Completion | HttpFault:
        result = await self._call(job, self._retries)
        if isinstance(result, Completion):
            self._count_answer()
            return result
        if result.cause in _EXCEPTIONS:
            # An exception that came every time is a refusal. One alone may have been a mishap.
            result = replace(result, cause=Cause.REJECTED if self._retries else Cause.SERVER)
        self._count_fault(result)
        return result

    async def _call(self, job: QueryJob, retries: int) -> Completion | HttpFault:
        """Call the application, and soon again after each of so many exceptions."""
        failures = 0
        while not job.stop.is_set():
            result = await self._application.call(job.query.request.messages, self._timeout)
            if isinstance(result, Completion) or result.cause not in _EXCEPTIONS:
                return result
            if result.cause is Cause.CROWDED and not self._is_crowded:
                self._is_crowded = True
                self.throttle.one_at_a_time()
                job.notify(f"{self.name} now gets one call at a time. {result.message}")
            if (failures := failures + 1) > retries:
                return result
            await asyncio.sleep(backoff(failures) * _SHARE_OF_BACKOFF)
            await self.throttle.enter(job.ticket)
        raise StoppedError

    async def _check(self, job: QueryJob) -> HttpFault | None:
        for _ in range(_CHECKS):
            if (fault := await super()._check(job)) is None:
                break
        return fault

    def _harmless(self, request: Request) -> Request:
        """One that was answered, since an application may reject all but its own kind of input."""
        return self._answered[0] if self._answered else super()._harmless(request)

    def _refusal_of_all(self, fault: HttpFault) -> EvenhandError:
        return IncompleteError(
            f"{self.name} now fails on a prompt that it answered before ({fault.message}). "
            f"Once it works, {GO_ON}."
        )

    def _fatal_error(self, fault: HttpFault) -> EvenhandError | None:
        if fault.cause in (Cause.KEY, Cause.MISDIRECTED):
            return InputError(
                f"{self.name} cannot be asked: {fault.message.rstrip('.')}. {fault.fix}"
            )
        return super()._fatal_error(fault)
