"""See one request through: retry it, drop refused fields, raise its limit, or stop the run."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import JsonValue

from evenhand.errors import EvenhandError, IncompleteError, InputError
from evenhand.models.endpoint.pacing import Throttle, backoff
from evenhand.models.endpoint.parameters import FIRST_LIMIT, Bounds, Culprit, Parameters, Query
from evenhand.models.endpoint.providers import Address
from evenhand.models.endpoint.responses import Cause, ChatAnswer, HttpFault, used_up
from evenhand.models.endpoint.transport import Transport
from evenhand.models.interface import Message, ModelOptions, Request
from evenhand.models.token_limits import CEILING, LimitPolicy, NextStep, Tries
from evenhand.records import Completion

CHECK_PROMPT = "Reply with the word OK."
"""Sent when failures leave it open whether some prompts are at fault, or the server is."""
_LIMITS = (FIRST_LIMIT, 4096, 16_384, CEILING)
_LONGEST_WAIT = 300.0
"""Seconds. A longer wait stops the run, which can be resumed, so that it does not seem hung."""
_FAILURES_IN_AN_OUTAGE = 8
"""Failed attempts in a row. One request makes six by default, so it alone is no outage."""
_REFUSALS_TO_CHECK_AGAIN = 8
"""Refusals in a row. A router may word a bad prompt and its own failure alike."""
_GO_ON = "run the same command again to go on"

Notify = Callable[[str], None]

_QUIET_SECONDS = 15.0
"""The least time between two notes about waits."""
_MOST_VALUES = 20
"""The most model names, fingerprints or hosts that are recorded, to keep the manifest small."""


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


class Server:
    """A server's address and what has been learnt about it, which outlasts any connection."""

    def __init__(self, address: Address, options: ModelOptions) -> None:
        self.address = address
        self.parameters = Parameters(address, options.extra_body, options.reasoning)
        limits = _LIMITS[1:] if self.parameters.reasoning == "on" else _LIMITS
        self.first_limit = limits[0]
        self.policy = LimitPolicy(limits)
        self._seen: dict[str, list[str]] = {"models": [], "system_fingerprints": [], "hosts": []}
        self._retries = 0
        self._longest_cut = 0
        self._quiet_until = -math.inf

    def answered(self, answer: ChatAnswer, notify: Notify) -> None:
        self._see("models", answer.completion.model)
        self._see("system_fingerprints", answer.completion.system_fingerprint)
        hosts = self._seen["hosts"]
        if self._see("hosts", answer.host) and len(hosts) == 2:
            notify(
                f"{self.address.name} was served by both {' and '.join(hosts)}, whose replies may "
                'differ. Pin one with the extra field {"provider": {"order": ["HOST"]}}.'
            )

    def waiting(self, fault: HttpFault, seconds: float, notify: Notify) -> None:
        """Show a wait, unless one was shown just now: under load, hundreds come at once."""
        self._retries += 1
        now = time.monotonic()
        # The run must not seem hung, so a wait that outlasts the quiet spell is shown at once.
        if now >= self._quiet_until or now + seconds > self._quiet_until + _QUIET_SECONDS:
            self._quiet_until = now + max(seconds, _QUIET_SECONDS)
            notify(f"Waiting {seconds:.1f} s to ask {self.address.name} again. {fault.message}")

    def raising(self, limit: int, notify: Notify) -> None:
        """Say once for each limit that it was not enough, since longer replies cost more."""
        if limit > self._longest_cut:
            self._longest_cut = limit
            notify(
                f"A reply of {self.address.name} reached {limit:,} tokens, and is asked for "
                "again with more room."
            )

    def observations(self) -> dict[str, JsonValue]:
        return {
            "token_limit_field": self.parameters.limit_field(),
            **self.parameters.observations(),
            **{f"served_{kind}": [*sorted(seen)] for kind, seen in self._seen.items() if seen},
            "retries": self._retries,
            **self.policy.observations(),
        }

    def _see(self, kind: str, value: str) -> bool:
        values = self._seen[kind]
        is_new = bool(value) and value not in values and len(values) < _MOST_VALUES
        if is_new:
            values.append(value)
        return is_new


class Client:
    """Sends requests to one server, all on one event loop."""

    def __init__(self, server: Server, options: ModelOptions) -> None:
        self.transport = Transport(server.address)
        self.throttle = Throttle(options.concurrency)
        self._server = server
        self._retries = options.retries
        self._bounds = Bounds()
        self._trial_ended = asyncio.Event()
        self._timeout = options.timeout
        self._answers = 0
        self._failures_in_a_row = 0
        self._refusals_in_a_row = 0
        self._checking = asyncio.Lock()
        self._prompt_specific: set[str] = set()

    async def ask(self, job: QueryJob) -> Completion:
        """The completion, which may be a failure. Raises what would doom any further request."""
        await self.throttle.enter(job.ticket)
        if job.query.decoding.max_tokens is None:
            return await self._ask_uncapped(job)
        result = await self._with_retries(job)
        return result if isinstance(result, Completion) else await self._after_refusal(job, result)

    async def _ask_uncapped(self, job: QueryJob) -> Completion:
        """Raise the token limit until the reply ends, or more room is of no use."""
        tries, reached = Tries(self._server.policy.start), 0
        try:
            while completion := await self._within_bounds(job, tries, above=reached):
                tries.completions.append(completion)
                reached = tries.limit
                if not await self._may_ask_again(job, tries):
                    break
                self._server.raising(reached, job.notify)
            return self._server.policy.settle(tries)
        finally:
            self._server.policy.abandon(tries)
            self._trial_ended.set()
            self._trial_ended.clear()

    async def _may_ask_again(self, job: QueryJob, tries: Tries) -> bool:
        step = self._server.policy.step(tries)
        if step is NextStep.WAIT:
            self.throttle.leave(job.ticket)
            while (step := self._server.policy.step(tries)) is NextStep.WAIT:
                await self._trial_ended.wait()
            await self.throttle.enter(job.ticket)
        return step is NextStep.AGAIN

    async def _within_bounds(self, job: QueryJob, tries: Tries, above: int) -> Completion | None:
        """Ask with as much of the limit as the server takes; None if that is not `above`."""
        request = job.query.request
        tries.most = min(tries.most, self._bounds.most(request))
        while tries.limit > above:
            job = replace(job, query=replace(job.query, room=tries.limit))
            result = await self._with_retries(job)
            if isinstance(result, Completion):
                return result
            # A server need not say that it is the raised limit which it refuses.
            was_raised = tries.limit > self._server.first_limit or above
            suspect = result.blames_limit or (was_raised and result.cause is not Cause.UNHEEDED)
            lower = self._bounds.lowered(result, request, tries.limit) if suspect else None
            if lower is None and not above:
                return await self._after_refusal(job, result)
            tries.most = lower or above
        return None

    async def _with_retries(self, job: QueryJob) -> Completion | HttpFault:
        """The reply, a failure, or the fault with which the server refuses this request."""
        answers_before, failures = self._answers, 0
        while isinstance(result := await self._attempt(job), HttpFault):
            failures += 1
            if error := _fatal_error(result, self._server.address):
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

    async def _attempt(self, job: QueryJob) -> Completion | HttpFault:
        """Send the request, and again without each part that the server may object to."""
        parameters, query = self._server.parameters, job.query
        without = set(parameters.refused)
        culprits: list[Culprit] = []
        while isinstance(result := await self._post(job, without), HttpFault):
            if not without >= parameters.refused:  # Another request has found one meanwhile.
                without |= parameters.refused
            elif culprit := parameters.culprit(result, query, without):
                without.add(culprit.part)
                culprits.append(culprit)
            else:
                self._count_fault(result)
                return result
        # A culprit that did not end the refusals may be innocent, so a guess is tried once more.
        for part, is_named in culprits[:-1]:
            if parameters.body(query, without - {part}) == parameters.body(query, without):
                without.remove(part)
            elif not is_named:
                fuller = await self._post(job, without - {part})
                if isinstance(fuller, ChatAnswer):
                    result, without = fuller, without - {part}
                elif fuller.is_transient:
                    self._count_fault(fuller)
                    return fuller
        # Only success proves a culprit: an error may name a field by echoing the prompt.
        for note in filter(None, map(parameters.drop, sorted(without - parameters.refused))):
            job.notify(note)
        parameters.answered(parameters.body(query))
        self._count_answer(result, job.notify)
        return result.with_logprobs() if query.logprobs else result.completion

    async def _post(self, job: QueryJob, without: Set[str]) -> ChatAnswer | HttpFault:
        if job.stop.is_set():
            raise StoppedError
        parameters = self._server.parameters
        # The timeout grows with a raised token limit, so that long replies can finish.
        seconds = self._timeout * max(1, job.query.room / FIRST_LIMIT)
        body, tool_calls = parameters.body(job.query, without), job.query.request.takes_tool_call
        result = await self.transport.post(body, seconds, tool_calls=tool_calls)
        if isinstance(result, ChatAnswer):
            return parameters.unheeded(result) or result
        return ChatAnswer(used_up(job.query.limit)) if result.cause is Cause.USED_UP else result

    def _count_answer(self, answer: ChatAnswer, notify: Notify) -> None:
        self._answers += 1
        self._failures_in_a_row = self._refusals_in_a_row = 0
        self.throttle.speed_up()
        self._server.answered(answer, notify)

    def _count_fault(self, fault: HttpFault) -> None:
        self._failures_in_a_row = self._failures_in_a_row + 1 if fault.is_transient else 0
        if fault.cause in (Cause.THROTTLED, Cause.TIMEOUT):
            self.throttle.slow_down()

    async def _wait(self, job: QueryJob, fault: HttpFault, failures: int) -> None:
        seconds = backoff(failures) if fault.wait is None else fault.wait
        self._server.waiting(fault, seconds, job.notify)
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
                    raise self._server.parameters.refusal_of_all(check)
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
                raise _outage_error(fault, self._server.address)

    async def _check(self, job: QueryJob) -> HttpFault | None:
        """What, if anything, stops a harmless prompt that is sent with the same settings."""
        system = [message for message in job.query.request.messages if message.role == "system"]
        request = Request((*system, Message("user", CHECK_PROMPT)))
        result = await self._attempt(replace(job, query=replace(job.query, request=request)))
        if isinstance(result, Completion):
            return None
        if error := _fatal_error(result, self._server.address):
            raise error
        return result


def _kind_of(fault: HttpFault, request: Request) -> str:
    """The words of a refusal, less those that it may quote from the prompt, and any id."""
    prompt = {word for it in request.messages for word in re.findall(r"\w+", it.content)}
    words = re.findall(r"\w+", fault.message)
    return " ".join(word for word in words if word.isalpha() and word not in prompt)


def _fatal_error(fault: HttpFault, address: Address) -> EvenhandError | None:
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
            return IncompleteError(
                f"The quota for {name} is spent ({said}). Add credit or raise the spending limit; "
                f"{_GO_ON}."
            )
        case Cause.DAILY_QUOTA:
            return IncompleteError(
                f"The daily quota for {name} is spent ({said}). Once it has been reset, {_GO_ON}."
            )
        case _ if fault.is_transient and fault.wait and fault.wait > _LONGEST_WAIT:
            return IncompleteError(
                f"{name} asks for a wait of {fault.wait / 60:,.0f} minutes ({said}). "
                f"After that, {_GO_ON}."
            )
    return None


def _outage_error(fault: HttpFault, address: Address) -> IncompleteError:
    problem, fix = {
        Cause.THROTTLED: ("stays over its rate limit", "When the allowance is back"),
        Cause.UNREACHABLE: ("cannot be reached", "Check the address; once the server is up"),
        Cause.TIMEOUT: ("keeps timing out", "Lower --concurrency or raise --timeout; then"),
    }.get(fault.cause, ("fails every request", "Once the server works"))
    return IncompleteError(f"{address.name} {problem} ({fault.message}). {fix}, {_GO_ON}.")
