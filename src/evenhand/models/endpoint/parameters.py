"""Write request bodies, and learn from a server's errors which fields and limits it takes."""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import JsonValue

from evenhand.errors import InputError
from evenhand.models.conversations import to_openai
from evenhand.models.endpoint.providers import Address
from evenhand.models.endpoint.responses import Cause, ChatAnswer, HttpFault
from evenhand.models.endpoint.switch import Fields, positions_in
from evenhand.models.interface import Decoding, Reasoning, Request
from evenhand.models.token_limits import CEILING
from evenhand.records import digest
from evenhand.redaction import public_fields

_RESERVED = {
    "model",
    "messages",
    "stream",
    "n",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "seed",
}
_OPTIONAL = {"max_tokens", "temperature", "seed"}
"""The reserved fields that a null among the extra ones leaves out, as a server's refusal would."""
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_WHEN_SAMPLING = {"top_k", "min_p"}
"""The neutral fields that cannot change a greedy reply."""

# Beside single fields, a request can do without these parts.
NEUTRAL = "neutral sampling fields"
_MANY_LOGPROBS = "many top_logprobs"
_FIRST_SWITCH = "first form of the reasoning switch"

_MOST_LOGPROBS = 20
"""The most that OpenAI's `top_logprobs` takes."""
_FEW_LOGPROBS = 5
"""The most that Azure and some of OpenAI's models take."""

_CONSEQUENCES = {
    "max_tokens": "max_completion_tokens is sent instead",
    "max_completion_tokens": "max_tokens is sent instead",
    "temperature": "replies are sampled at its own temperature, and a rerun may differ",
    "seed": "a rerun may give other replies",
    _MANY_LOGPROBS: f"{_FEW_LOGPROBS} are asked for",
    _FIRST_SWITCH: "",
    NEUTRAL: "",
}
"""What it means for the user that a server does not take a part; empty if nothing."""

FIRST_LIMIT = 1024
"""The token limit at which a server's replies start without a cap."""

_LEAST_GUESS = 128
"""A refused limit is halved no further, and a smaller number in an error is not taken for one."""
_LEAST_LIMIT = 16
"""A prompt that leaves fewer tokens of the context counts as too long."""
# These two overestimate most prompts' tokens. Where they do not, the server's error corrects it.
_BYTES_PER_TOKEN = 3
_TEMPLATE_TOKENS = 32

_CONTEXT = re.compile(
    r"(?:context (?:length|size|window|limit)|max_model_len|max_new_tokens` must be <=|\): Limit)"
    r"\D{0,24}(\d{3,9})",
    re.IGNORECASE,
)
_PROMPT = re.compile(
    r"(?<!at least )\b(\d{1,9}) "
    r"(?:`?inputs?`? tokens|in (?:the messages|your prompt)|tokens from the input|of text input)"
)
_NUMBER = re.compile(r"(?<![\w.-])(?<!HTTP )(\d{3,9})(?![\w-])( \(exclusive\))?")


@dataclass(frozen=True)
class Query:
    """A request with all the settings that go into its body."""

    request: Request
    decoding: Decoding
    logprobs: bool = False
    room: int = FIRST_LIMIT
    """The token limit of this try, where the decoding has no cap."""

    @property
    def limit(self) -> int:
        return self.decoding.max_tokens or self.room


class Culprit(NamedTuple):
    """A part of a request that the server may have refused it for."""

    part: str
    is_named: bool = True
    """False for a guess, since the error does not say what it objects to."""


class Parameters:
    """Writes one model's request bodies, without the parts that its server refuses."""

    def __init__(
        self,
        address: Address,
        extra: Fields,
        reasoning: Reasoning | None = None,
        *,
        for_batch: bool = False,
    ) -> None:
        unwanted = {name for name in _OPTIONAL & extra.keys() if extra[name] is None}
        if reserved := sorted(_RESERVED & extra.keys() - unwanted):
            raise InputError(
                f"The extra request fields cannot set {', '.join(reserved)}: the run would not "
                "match its record. Use --max-tokens, --temperature and --seed."
            )
        if reasoning and (clash := [k for k, it in positions_in(extra).items() if it != reasoning]):
            raise InputError(
                f"--reasoning {reasoning} contradicts {clash[0]} in --extra-body. Leave one out."
            )
        provider = address.provider
        self._address = address
        self._extra = extra
        self._option = reasoning
        self.reasoning = reasoning or _ignored_switch(extra, provider.ignores)
        self._switches = provider.reasoning[self.reasoning] if self.reasoning else ()
        # Live, the older name comes first, since Ollama takes the newer one and ignores it. In a
        # batch, its refusal would cost a round.
        is_new_first = for_batch and provider.prefers_new_limit
        self._limit_fields = _LIMIT_FIELDS[::-1] if is_new_first else _LIMIT_FIELDS
        self.refused = unwanted
        """The parts that the server turned out not to take."""
        self._taken: Fields = {}
        """The fields of the requests that it has answered, which no later guess suspects."""
        self._has_seen_reasoning = False

    def identity(self) -> dict[str, JsonValue]:
        """What affects the model's replies. It is the same live and in batch files."""
        address = self._address
        identity: dict[str, JsonValue] = {"model": address.model, "url": address.public_url}
        if address.route:
            identity["route"] = address.route
        if self._extra:
            identity["extra_body"] = public_fields(self._extra)
        if self._option:
            identity["reasoning"] = self._option
        return identity

    def observations(self) -> dict[str, JsonValue]:
        replaced = {*_LIMIT_FIELDS, NEUTRAL, _MANY_LOGPROBS, _FIRST_SWITCH}
        seen: dict[str, JsonValue] = {"dropped_fields": [*sorted(self.refused - replaced)]}
        if self._address.provider.neutral:
            seen["neutral_sampling"] = NEUTRAL not in self.refused
        return seen

    def limit_field(self, without: Set[str] = frozenset()) -> str:
        left = (name for name in self._limit_fields if name not in self.refused | without)
        return next(left, "max_completion_tokens")

    def drop(self, part: str) -> str:
        """Leave the part out of all further requests, and return any note for the user."""
        self.refused = self.refused | {part}  # Not in place, since another thread reads it.
        consequence = _CONSEQUENCES.get(part, "it is left out")
        return consequence and f"{self._address.name} does not take {part}, so {consequence}."

    def answered(self, body: Fields) -> None:
        self._taken |= body

    def body(self, query: Query, without: Set[str] = frozenset()) -> dict[str, Any]:
        """The request for `query`, less the parts known to be refused and those in `without`."""
        provider, decoding = self._address.provider, query.decoding
        if decoding.temperature > provider.highest_temperature:
            raise InputError(
                f"{self._address.name} takes no temperature above "
                f"{provider.highest_temperature:g}. Lower --temperature."
            )
        omitted = self.refused | without | provider.ignores
        body: dict[str, Any] = {
            "model": self._address.model,
            **to_openai(query.request.messages),
            self.limit_field(without): query.limit,
            # Stated even when neutral, or the server would put in the model's own defaults.
            "temperature": decoding.temperature,
            "top_p": 1.0,
        }
        if NEUTRAL not in omitted:
            idle = () if decoding.temperature else _WHEN_SAMPLING
            body |= {name: value for name, value in provider.neutral.items() if name not in idle}
        if decoding.temperature > 0:
            body["seed"] = _seed(query)
        if query.logprobs and "logprobs" not in omitted:
            count = _FEW_LOGPROBS if _MANY_LOGPROBS in omitted else _MOST_LOGPROBS
            body |= {"logprobs": True, "top_logprobs": count}
        if self._switches:
            body |= self._switches[-1 if _FIRST_SWITCH in omitted else 0]
        body = _merge(_merge(body, provider.body), self._extra)
        omitted -= {self.limit_field(without)}
        return {name: value for name, value in body.items() if name not in omitted}

    def unheeded(self, answer: ChatAnswer) -> HttpFault | None:
        """The fault of an answer which shows that the server ignored the reasoning switch."""
        self._has_seen_reasoning |= answer.has_reasoned
        if self.reasoning == "off" and answer.has_reasoned:
            return HttpFault(Cause.UNHEEDED, "The model reasoned, though reasoning is off")
        # A model may skip its reasoning for one prompt, so one reply that has any settles it.
        is_in_doubt = self._address.provider.may_ignore_switch and not self._has_seen_reasoning
        is_whole = answer.completion.outcome == "ok" and not answer.completion.truncated
        if self.reasoning == "on" and is_in_doubt and is_whole:
            return HttpFault(Cause.UNHEEDED, "The model did not reason, though reasoning is on")
        return None

    def refusal_of_all(self, fault: HttpFault) -> InputError:
        """The error for a server that meets every request with `fault`."""
        name, said = self._address.name, fault.message
        if self.reasoning and not fault.blames_limit:
            return InputError(
                f"{name} takes no request with reasoning {self.reasoning} ({said}). If it has no "
                "such switch, leave out --reasoning, or --judge-reasoning for a judge."
            )
        return InputError(
            f"{name} rejects every request ({said}). Check the model's name, the key's "
            "permissions, --max-tokens, --system and --extra-body."
        )

    def culprit(
        self, fault: HttpFault, query: Query, without: Set[str] = frozenset()
    ) -> Culprit | None:
        """The part to leave out next, after `body(query, without)` met with `fault`."""
        if fault.cause not in (Cause.REJECTED, Cause.UNROUTABLE, Cause.UNHEEDED, Cause.NOT_FOUND):
            return None
        body = self.body(query, without)
        if limit := _refused_limit_field(fault, body):
            return None if limit in self.refused | without else Culprit(limit)
        parts = {
            part: [name for name in names if name in body]
            for part, names in self._parts().items()
            if part not in self.refused | without
        }
        for blamed in ({fault.parameter}, set(re.findall(r"\w+", fault.message))):
            for part, names in parts.items():
                if blamed.intersection(names):
                    return Culprit(part)
        if fault.blames_limit or fault.cause is Cause.NOT_FOUND:
            return None
        # These leave the reply as it is, or nearly so, and so any refusal is worth a try without.
        guesses = [_MANY_LOGPROBS, "logprobs", NEUTRAL, _FIRST_SWITCH]
        if fault.cause is Cause.UNROUTABLE:
            guesses = ["logprobs", "seed", "top_p", "temperature"]
        elif fault.cause is Cause.UNHEEDED:
            guesses = [_FIRST_SWITCH]
        untried = (part for part in guesses if parts.get(part, ()) - self._taken.keys())
        return next((Culprit(part, is_named=False) for part in untried), None)

    def _parts(self) -> dict[str, list[str]]:
        """What a request can do without, and its fields. What matters least comes first."""
        provider = self._address.provider
        kept = {*provider.body, *_RESERVED, *(name for form in self._switches for name in form)}
        fields = ("seed", "top_p", *(it for it in self._extra if it not in kept), "temperature")
        return {
            NEUTRAL: [name for name in provider.neutral if name not in self._extra],
            **{name: [name] for name in fields},
            _MANY_LOGPROBS: ["top_logprobs", "logprobs"],
            "logprobs": ["logprobs"],
            _FIRST_SWITCH: [*self._switches[0]] if len(self._switches) > 1 else [],
        }


def _refused_limit_field(fault: HttpFault, body: Fields) -> str | None:
    """The name of the token limit in `body`, if the server wants the other name."""
    if fault.blames_limit or "max_completion_tokens" not in fault.message:
        return None
    if "max_tokens" in body:
        return "max_tokens"
    is_unknown = re.search(r"unrecogni[sz]ed|unknown", fault.message, re.IGNORECASE)
    return "max_completion_tokens" if is_unknown else None


def _ignored_switch(extra: Fields, ignored: Set[str]) -> Reasoning | None:
    """What the extra fields say of reasoning in a form that the provider would pass over."""
    unread = {name: value for name, value in extra.items() if name in ignored}
    return next(iter(positions_in(unread).values()), None)


def _seed(query: Query) -> int:
    request = query.request
    return int(digest(query.decoding.seed, request.repeat, request.messages), 16) % 2**31


def _merge(body: dict[str, Any], more: dict[str, JsonValue]) -> dict[str, Any]:
    """`body` updated by `more`. An object in both keeps the fields of both."""
    merged = dict(body)
    for name, value in more.items():
        both_objects = isinstance(value, dict) and isinstance(body.get(name), dict)
        merged[name] = body[name] | value if both_objects else value
    return merged


class Bounds:
    """The context length and the longest reply that a server has stated in its errors."""

    def __init__(self) -> None:
        self._context: int | None = None
        self._output = CEILING

    def most(self, request: Request) -> int:
        """The highest limit that is likely to be taken for `request`."""
        if self._context is None:
            return self._output
        left = self._context - _prompt_tokens(request)
        # For a long prompt the estimate could cost most of the room, so the server is left to say.
        return min(self._output, left) if 2 * left > self._context else self._output

    def learn(self, fault: HttpFault, limit: int) -> None:
        """Take in what an error states, after a request with `limit`."""
        if context := _CONTEXT.search(fault.message):
            self._context = int(context[1])
        elif fault.blames_limit and fault.cause is Cause.REJECTED:
            stated = [int(number) - bool(less) for number, less in _NUMBER.findall(fault.message)]
            lower = (number for number in stated if _LEAST_GUESS <= number < limit)
            self._output = min(self._output, max(lower, default=CEILING))

    def lowered(self, fault: HttpFault, request: Request, limit: int) -> int | None:
        """The limit to try after `limit` was refused; None if there is no room for a reply."""
        self.learn(fault, limit)
        context, prompt = _CONTEXT.search(fault.message), _PROMPT.search(fault.message)
        if context and prompt and (left := int(context[1]) - int(prompt[1])) < limit:
            return left if left >= _LEAST_LIMIT else None
        if (most := self.most(request)) < limit:
            return most
        return limit // 2 if limit // 2 >= _LEAST_GUESS else None


def _prompt_tokens(request: Request) -> int:
    size = sum(len(message.content.encode(errors="replace")) for message in request.messages)
    return size // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS
