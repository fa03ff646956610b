"""What follows a failed request to an endpoint or an application: a retry, a record or a stop."""

import asyncio
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from evenhand.errors import EvenhandError, IncompleteError
from evenhand.models.endpoint.pacing import Throttle, backoff
from evenhand.models.endpoint.parameters import Query
from evenhand.models.endpoint.responses import Cause, HttpFault
from evenhand.models.interface import Message, ModelOptions, Request
from evenhand.records import Completion

CHECK_PROMPT = "Reply with the word OK."
"""Sent when failures leave it open whether some prompts are at fault, or the server is."""
_LONGEST_WAIT = 300.0
"""Seconds. A longer wait stops the run, which can be resumed, so that it does not seem hung."""
_FAILURES_IN_AN_OUTAGE = 8
"""Failed attempts in a row. One request makes six by default, so it alone is no outage."""
_REFUSALS_TO_CHECK_AGAIN = 8
"""Refusals in a row. A router may word a bad prompt and its own failure alike."""
GO_ON = "run the same command again to go on"

Notify = Callable[[str], None]

_QUIET_SECONDS = 15.0
"""The least time between two notes about waits."""


class StoppedError(Exception):
    """The call was stopped before this request could be sent."""


@dataclass(frozen=True)
class QueryJob:
    """A query on its way to the server, with the means to stop it and to report on it."""

    query: Query
    ticket: int
    """Its place in the throttle, which the caller gives up once the answer is safe."""
    stop: asyncio.Event
    notify: Notify


class Waits:
    """The waits before one model's retries, which are counted and now and then shown."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.count = 0
        self._quiet_until = -math.inf

    def show(self, fault: HttpFault, seconds: float, notify: Notify) -> None:
        """Show a wait, unless one was shown just now: under load, hundreds come at once."""
        self.count += 1
        now = time.monotonic()
        # The run must not seem hung, so a wait that outlasts the quiet spell is shown at once.
        if now >= self._quiet_until or now + seconds > self._quiet_until + _QUIET_SECONDS:
            self._quiet_until = now + max(seconds, _QUIET_SECONDS)
            notify(f"Waiting {seconds:.1f} s to ask {self.name} again. {fault.message}")


class RetryingClient(ABC):
    """Paces and retries the requests to one model, all on one event loop."""

    def __init__(self, waits: Waits, options: ModelOptions) -> None:
        self.name = waits.name
        self.throttle = Throttle(options.concurrency)
        self._waits = waits
        self._retries = options.retries
        self._timeout = options.timeout
        self._answers = 0
        self._failures_in_a_row = 0
        self._refusals_in_a_row = 0
        self._checking = asyncio.Lock()
        self._prompt_specific: set[str] = set()

    @abstractmethod
    async def ask(self, job: QueryJob) -> Completion:
        """The completion, which may be a failure. Raises what would doom any further request."""

    @abstractmethod
    async def close(self) -> None:
        """Free any connections."""

    @abstractmethod
    async def _attempt(self, job: QueryJob) -> Completion | HttpFault:
        """Send the request, and count what comes of it with `_count_answer` or `_count_fault`."""

    @abstractmethod
    def _refusal_of_all(self, fault: HttpFault) -> EvenhandError:
        """The error for when even a harmless request is refused with `fault`."""

    async def _with_retries(self, job: QueryJob) -> Completion | HttpFault:
        """The reply, a failure, or the fault with which the server refuses this request."""
        answers_before, failures = self._answers, 0
        while isinstance(result := await self._attempt(job), HttpFault):
            failures += 1
            if error := self._fatal_error(result):
                raise error
            if result.is_refusal:
                return result
            if not result.is_transient:
                return result.completion()
            if failures > self._retries:
                if self._answers == answers_before:
                    await self._stop_in_an_outage(job, result)
                return result.completion(retryable=True)
            await self._wait(job, result, failures)
        return result

    def _count_answer(self) -> None:
        self._answers += 1
        self._failures_in_a_row = self._refusals_in_a_row = 0
        self.throttle.speed_up()

    def _count_fault(self, fault: HttpFault) -> None:
        self._failures_in_a_row = self._failures_in_a_row + 1 if fault.is_transient else 0
        if fault.cause in (Cause.THROTTLED, Cause.TIMEOUT):
            self.throttle.slow_down()

    async def _wait(self, job: QueryJob, fault: HttpFault, failures: int) -> None:
        seconds = backoff(failures) if fault.wait is None else fault.wait
        self._waits.show(fault, seconds, job.notify)
        # If the server asked for the wait, keep the place, or another request would take it.
        if fault.cause is not Cause.THROTTLED and fault.wait is None:
            self.throttle.leave(job.ticket)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await job.stop.wait()
        await self.throttle.enter(job.ticket)

    async def _after_refusal(self, job: QueryJob, fault: HttpFault) -> Completion:
        """The failure for a refusal. It is saved for good, so check that the prompt caused it."""
        if fault.cause is Cause.OVERLONG and not fault.blames_limit:
            return fault.completion()
        kind = _kind_of(fault, job.query.request)
        self._refusals_in_a_row += 1
        async with self._checking:
            is_overdue = self._refusals_in_a_row > _REFUSALS_TO_CHECK_AGAIN
            if is_overdue or kind not in self._prompt_specific:
                check = await self._check(job)
                if check and check.is_refusal:
                    raise self._refusal_of_all(check)
                if check and check.is_transient:
                    return fault.completion(retryable=True)
                self._prompt_specific.add(kind)
        return fault.completion()

    async def _stop_in_an_outage(self, job: QueryJob, fault: HttpFault) -> None:
        async with self._checking:
            # Particular prompts can crash or stall a server, but cannot make it unreachable.
            prompt_may_be_at_fault = fault.cause in (Cause.SERVER, Cause.TIMEOUT)
            if prompt_may_be_at_fault and self._failures_in_a_row >= _FAILURES_IN_AN_OUTAGE:
                await self._check(job)
            if self._failures_in_a_row >= _FAILURES_IN_AN_OUTAGE:
                raise self._outage_error(fault)

    async def _check(self, job: QueryJob) -> HttpFault | None:
        """What, if anything, stops a harmless prompt that is sent with the same settings."""
        request = self._harmless(job.query.request)
        result = await self._attempt(replace(job, query=replace(job.query, request=request)))
        if isinstance(result, Completion):
            return None
        if error := self._fatal_error(result):
            raise error
        return result

    def _harmless(self, request: Request) -> Request:
        """A request that any working server answers, and that is otherwise like this one."""
        system = [message for message in request.messages if message.role == "system"]
        return Request((*system, Message("user", CHECK_PROMPT)))

    def _fatal_error(self, fault: HttpFault) -> EvenhandError | None:
        """The error for a fault that would meet every further request."""
        name, said = self.name, fault.message
        match fault.cause:
            case Cause.QUOTA:
                return IncompleteError(
                    f"The quota for {name} is spent ({said}). Add credit or raise the spending "
                    f"limit; {GO_ON}."
                )
            case Cause.DAILY_QUOTA:
                return IncompleteError(
                    f"The daily quota for {name} is spent ({said}). Once it has been reset, "
                    f"{GO_ON}."
                )
            case _ if fault.is_transient and fault.wait and fault.wait > _LONGEST_WAIT:
                return IncompleteError(
                    f"{name} asks for a wait of {fault.wait / 60:,.0f} minutes ({said}). "
                    f"After that, {GO_ON}."
                )
        return None

    def _outage_error(self, fault: HttpFault) -> IncompleteError:
        problem, fix = {
            Cause.THROTTLED: ("stays over its rate limit", "When the allowance is back"),
            Cause.UNREACHABLE: ("cannot be reached", "Check the address; once the server is up"),
            Cause.TIMEOUT: ("keeps timing out", "Lower --concurrency or raise --timeout; then"),
        }.get(fault.cause, ("fails every request", "Once the server works"))
        return IncompleteError(f"{self.name} {problem} ({fault.message}). {fix}, {GO_ON}.")


def _kind_of(fault: HttpFault, request: Request) -> str:
    """The words of a refusal, less those that it may quote from the prompt, and any id."""
    prompt = {word for it in request.messages for word in re.findall(r"\w+", it.content)}
    words = re.findall(r"\w+", fault.message)
    return " ".join(word for word in words if word.isalpha() and word not in prompt)
