"""See one chat request through: drop the fields that are refused, and raise its token limit."""

import asyncio
from collections.abc import Set
from dataclasses import replace

from pydantic import JsonValue

from evenhand.errors import EvenhandError, InputError
from evenhand.models.endpoint.parameters import FIRST_LIMIT, Bounds, Culprit, Parameters
from evenhand.models.endpoint.providers import Address
from evenhand.models.endpoint.responses import (
    Cause,
    ChatAnswer,
    HttpFault,
    ResponseReader,
    parse_body,
    used_up,
)
from evenhand.models.endpoint.retries import Notify, QueryJob, RetryingClient, StoppedError, Waits
from evenhand.models.endpoint.transport import Transport
from evenhand.models.interface import ModelOptions
from evenhand.models.token_limits import CEILING, LimitPolicy, NextStep, Tries
from evenhand.records import Completion

_LIMITS = (FIRST_LIMIT, 4096, 16_384, CEILING)
_MOST_VALUES = 20
"""The most model names, fingerprints or hosts that are recorded, to keep the manifest small."""


class Server:
    """A server's address and what has been learnt about it, which outlasts any connection."""

    def __init__(self, address: Address, options: ModelOptions) -> None:
        self.address = address
        self.parameters = Parameters(address, options.extra_body, options.reasoning)
        limits = _LIMITS[1:] if self.parameters.reasoning == "on" else _LIMITS
        self.first_limit = limits[0]
        self.policy = LimitPolicy(limits)
        self._seen: dict[str, list[str]] = {"models": [], "system_fingerprints": [], "hosts": []}
        self.waits = Waits(address.name)
        self._longest_cut = 0

    def answered(self, answer: ChatAnswer, notify: Notify) -> None:
        self._see("models", answer.completion.model)
        self._see("system_fingerprints", answer.completion.system_fingerprint)
        hosts = self._seen["hosts"]
        if self._see("hosts", answer.host) and len(hosts) == 2:
            notify(
                f"{self.address.name} was served by both {' and '.join(hosts)}, whose replies may "
                'differ. Pin one with the extra field {"provider": {"order": ["HOST"]}}.'
            )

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
            "retries": self.waits.count,
            **self.policy.observations(),
        }

    def _see(self, kind: str, value: str) -> bool:
        values = self._seen[kind]
        is_new = bool(value) and value not in values and len(values) < _MOST_VALUES
        if is_new:
            values.append(value)
        return is_new


class Client(RetryingClient):
    """Sends chat requests to one server."""

    def __init__(self, server: Server, options: ModelOptions) -> None:
        super().__init__(server.waits, options)
        self._reader = ResponseReader(server.address.secrets)
        self._transport = Transport(server.address.url, self._reader.redact)
        self._server = server
        self._bounds = Bounds()
        self._trial_ended = asyncio.Event()

    async def close(self) -> None:
        await self._transport.close()

    async def ask(self, job: QueryJob) -> Completion:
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
        self._count_answer()
        self._server.answered(result, job.notify)
        return result.with_logprobs() if query.logprobs else result.completion

    async def _post(self, job: QueryJob, without: Set[str]) -> ChatAnswer | HttpFault:
        if job.stop.is_set():
            raise StoppedError
        parameters = self._server.parameters
        # The timeout grows with a raised token limit, so that long replies can finish.
        seconds = self._timeout * max(1, job.query.room / FIRST_LIMIT)
        address, body = self._server.address, parameters.body(job.query, without)
        response = await self._transport.send(
            "POST", address.url, address.headers, seconds, json=body
        )
        if isinstance(response, HttpFault):
            return response
        result = self._reader.read(
            response.status,
            response.headers,
            parse_body(response.content),
            tool_calls=job.query.request.takes_tool_call,
        )
        if isinstance(result, ChatAnswer):
            return parameters.unheeded(result) or result
        return ChatAnswer(used_up(job.query.limit)) if result.cause is Cause.USED_UP else result

    def _refusal_of_all(self, fault: HttpFault) -> EvenhandError:
        return self._server.parameters.refusal_of_all(fault)

    def _fatal_error(self, fault: HttpFault) -> EvenhandError | None:
        address = self._server.address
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
        return super()._fatal_error(fault)
