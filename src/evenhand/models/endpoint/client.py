"""See one request through: retry it, reword it, give it more room, give up, or stop the run."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from evenhand.errors import EvenhandError, IncompleteError, InputError
from evenhand.models.endpoint import waits
from evenhand.models.endpoint.answers import Answer, used_up
from evenhand.models.endpoint.bounds import Bounds
from evenhand.models.endpoint.faults import Cause, Fault
from evenhand.models.endpoint.log import ServerLog, Tell
from evenhand.models.endpoint.parameters import FIRST_LIMIT, Parameters, Query, consequence
from evenhand.models.endpoint.providers import Address
from evenhand.models.endpoint.throttle import Throttle
from evenhand.models.endpoint.transport import Transport
from evenhand.models.interface import Message, ModelOptions, Request
from evenhand.models.room import Room, Step, Tries
from evenhand.records import Completion

CHECK_PROMPT = "Reply with the word OK."
"""Sent when failures leave it open whether some prompts are at fault, or the server is."""
_LONGEST_WAIT = 300.0
_FAILURES_IN_AN_OUTAGE = 8
_GO_ON = "run the same command again to go on"


class StoppedError(Exception):
    """The batch was stopped before this request could be sent."""


@dataclass(frozen=True)
class Job:
    query: Query
    ticket: int
    """Its place in the throttle, which the caller gives up once the answer is safe."""
    stop: asyncio.Event
    tell: Tell


class Client:
    """Lives on one event loop. `parameters`, `log` and `room` hold what outlasts it."""

    def __init__(
        self,
        address: Address,
        options: ModelOptions,
        parameters: Parameters,
        log: ServerLog,
        room: Room,
    ) -> None:
        self.transport = Transport(address)
        self.throttle = Throttle(options.concurrency)
        self._address = address
        self._retries = options.retries
        self._parameters = parameters
        self._log = log
        self._room = room
        self._bounds = Bounds()
        self._trial_ended = asyncio.Event()
        self._timeout = options.timeout
        self._answers = 0
        self._failures_in_a_row = 0
        self._checking = asyncio.Lock()
        self._prompt_specific: set[str] = set()

    async def ask(self, job: Job) -> Answer:
        """The answer, which may be a failure. Raises what would doom any further request."""
        await self.throttle.enter(job.ticket)
        if job.query.decoding.max_tokens is None:
            return await self._ask_uncapped(job)
        result = await self._with_retries(job)
        return result if isinstance(result, Answer) else await self._after_refusal(job, result)

    async def _ask_uncapped(self, job: Job) -> Answer:
        """Raise the token limit until the reply ends, or more room is of no use."""
        tries = Tries(self._room.start)
        try:
            answer = await self._within_bounds(job, tries, above=0)
            while answer:
                last, reached = answer, tries.limit
                tries.completions.append(answer.completion)
                if not await self._may_ask_again(job, tries):
                    break
                self._log.raising(reached, job.tell)
                answer = await self._within_bounds(job, tries, above=reached)
            return replace(last, completion=self._room.settle(tries))
        finally:
            self._room.abandon(tries)
            self._trial_ended.set()
            self._trial_ended.clear()

    async def _may_ask_again(self, job: Job, tries: Tries) -> bool:
        step = self._room.step(tries)
        if step is Step.WAIT:
            self.throttle.leave(job.ticket)
            while (step := self._room.step(tries)) is Step.WAIT:
                await self._trial_ended.wait()
            await self.throttle.enter(job.ticket)
        return step is Step.AGAIN

    async def _within_bounds(self, job: Job, tries: Tries, above: int) -> Answer | None:
        """Ask with as much of the limit as the server takes; None if that is not `above`."""
        request = job.query.request
        tries.most = min(tries.most, self._bounds.most(request))
        while tries.limit > above:
            job = replace(job, query=replace(job.query, room=tries.limit))
            result = await self._with_retries(job)
            if isinstance(result, Answer):
                return result
            # A server need not say that it is the raised limit which it refuses.
            suspect = result.blames_limit or tries.limit > FIRST_LIMIT or above
            lower = self._bounds.lowered(result, request, tries.limit) if suspect else None
            if lower is None and not above:
                return await self._after_refusal(job, result)
            tries.most = lower or above
        return None

    async def _with_retries(self, job: Job) -> Answer | Fault:
        """The answer, a failure, or the fault with which the server refuses this request."""
        answers_before, failures = self._answers, 0
        while isinstance(result := await self._attempt(job), Fault):
            failures += 1
            if error := _fatal_error(result, self._address):
                raise error
            if result.is_refusal:
                return result
            if not result.is_passing:
                return _failure(result)
            if failures > self._retries:
                if self._answers == answers_before:
                    await self._stop_in_an_outage(job, result)
                return _failure(result)
            await self._wait(job, result, failures)
        return result

    async def _attempt(self, job: Job) -> Answer | Fault:
        """Send the request, and again without each field that the server objects to."""
        without: set[str] = set()
        while not job.stop.is_set():
            body = self._parameters.body(job.query, without)
            result = await self.transport.post(body, self._seconds(job.query))
            if isinstance(result, Fault) and result.cause is Cause.USED_UP:
                result = used_up(job.query.limit)
            if isinstance(result, Answer):
                # Only success proves the guess: an error may name a field by echoing the prompt.
                self._learn(without, job.tell)
                self._count_answer(result, job.tell)
                return result
            culprit = self._parameters.culprit(result, body)
            if culprit is None:
                self._count_fault(result)
                return result
            without.add(culprit)
        raise StoppedError

    def _seconds(self, query: Query) -> float:
        """The timeout grows with a limit that we raised, or it would end every long reply."""
        return self._timeout * max(1, query.room / FIRST_LIMIT)

    def _learn(self, refused: set[str], tell: Tell) -> None:
        for field in sorted(refused - self._parameters.refused):
            tell(f"{self._address.name} does not take {field}, so {consequence(field)}.")
        self._parameters.refused = self._parameters.refused | refused

    def _count_answer(self, answer: Answer, tell: Tell) -> None:
        self._answers += 1
        self._failures_in_a_row = 0
        self.throttle.speed_up()
        self._log.answered(answer, tell)

    def _count_fault(self, fault: Fault) -> None:
        self._failures_in_a_row = self._failures_in_a_row + 1 if fault.is_passing else 0
        if fault.cause in (Cause.THROTTLED, Cause.TIMEOUT):
            self.throttle.slow_down()

    async def _wait(self, job: Job, fault: Fault, failures: int) -> None:
        seconds = waits.backoff(failures) if fault.wait is None else fault.wait
        self._log.waiting(fault, seconds, job.tell)
        # Told to hold off, a request keeps its place, or another would go out in its stead.
        if fault.cause is not Cause.THROTTLED and fault.wait is None:
            self.throttle.leave(job.ticket)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await job.stop.wait()
        await self.throttle.enter(job.ticket)

    async def _after_refusal(self, job: Job, fault: Fault) -> Answer:
        """A refusal is saved for good, so first make sure that it is about this prompt."""
        if fault.cause is Cause.OVERLONG and not fault.blames_limit:
            return _failure(fault)
        kind = fault.message[:48]  # The rest may quote the prompt, or a request id.
        async with self._checking:
            if kind not in self._prompt_specific:
                check = await self._check(job)
                if check and check.is_refusal:
                    raise InputError(
                        f"{self._address.name} rejects every request ({check.message}). Check the "
                        "model's name, the key's permissions, --max-tokens and --system."
                    )
                if check and check.is_passing:
                    return _failure(replace(fault, cause=check.cause))
                self._prompt_specific.add(kind)
        return _failure(fault)

    async def _stop_in_an_outage(self, job: Job, fault: Fault) -> None:
        async with self._checking:
            # Particular prompts can crash or stall a server, but cannot make it unreachable.
            prompt_may_be_at_fault = fault.cause in (Cause.SERVER, Cause.TIMEOUT)
            if prompt_may_be_at_fault and self._failures_in_a_row >= _FAILURES_IN_AN_OUTAGE:
                await self._check(job)
            if self._failures_in_a_row >= _FAILURES_IN_AN_OUTAGE:
                raise _outage_error(fault, self._address)

    async def _check(self, job: Job) -> Fault | None:
        """What, if anything, stops a harmless prompt that is sent with the same settings."""
        system = [message for message in job.query.request.messages if message.role == "system"]
        request = Request((*system, Message("user", CHECK_PROMPT)))
        result = await self._attempt(replace(job, query=replace(job.query, request=request)))
        if isinstance(result, Answer):
            return None
        if error := _fatal_error(result, self._address):
            raise error
        return result


def _failure(fault: Fault) -> Answer:
    if fault.cause is Cause.BLOCKED:
        return Answer(Completion(outcome="blocked", error=fault.message))
    return Answer(Completion(outcome="failed", error=fault.message, retryable=fault.is_passing))


def _fatal_error(fault: Fault, address: Address) -> EvenhandError | None:
    name, said = address.name, fault.message
    match fault.cause:
        case Cause.KEY if address.key_variable:
            return InputError(f"{name} wants a valid key ({said}). Set {address.key_variable}.")
        case Cause.KEY:
            return InputError(
                f"{name} wants a key ({said}). Name it as NAME@URL and set EVENHAND_API_KEY."
            )
        case Cause.NOT_FOUND:
            return InputError(
                f"{address.public_url} does not serve {address.model!r} ({said}). Check the "
                "model's name, and the URL, which usually ends in /v1."
            )
        case Cause.MISDIRECTED:
            return InputError(
                f"{address.public_url} is not safe to use: {said}. Give the server's final "
                "address, and any private certificate authority in SSL_CERT_FILE."
            )
        case Cause.QUOTA:
            return IncompleteError(f"The quota for {name} is spent ({said}). Add credit; {_GO_ON}.")
        case _ if fault.is_passing and fault.wait and fault.wait > _LONGEST_WAIT:
            return IncompleteError(
                f"{name} asks for a wait of {fault.wait / 60:,.0f} minutes ({said}). "
                f"After that, {_GO_ON}."
            )
    return None


def _outage_error(fault: Fault, address: Address) -> IncompleteError:
    problem, fix = {
        Cause.THROTTLED: ("stays over its rate limit", "When the allowance is back"),
        Cause.UNREACHABLE: ("cannot be reached", "Check the address; once the server is up"),
        Cause.TIMEOUT: ("keeps timing out", "Lower --concurrency or raise --timeout; then"),
    }.get(fault.cause, ("fails every request", "Once the server works"))
    return IncompleteError(f"{address.name} {problem} ({fault.message}). {fix}, {_GO_ON}.")
