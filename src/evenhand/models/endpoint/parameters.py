"""Write request bodies, and learn from a server's errors which fields it will not take."""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from evenhand.errors import InputError
from evenhand.models.endpoint.faults import Cause, Fault
from evenhand.models.endpoint.providers import Address
from evenhand.models.interface import Decoding, Request
from evenhand.records import digest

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
_MOST_LOGPROBS = 20

FIRST_LIMIT = 1024
"""The token limit at which a server's replies start without a cap."""


@dataclass(frozen=True)
class Query:
    request: Request
    decoding: Decoding
    logprobs: bool = False
    room: int = FIRST_LIMIT
    """The token limit of this try, where the decoding has no cap."""

    @property
    def limit(self) -> int:
        return self.decoding.max_tokens or self.room


class Parameters:
    def __init__(self, address: Address, extra: dict[str, JsonValue]) -> None:
        if reserved := sorted(_RESERVED & extra.keys()):
            raise InputError(
                f"The extra request fields cannot set {', '.join(reserved)}: the run would not "
                "match its record. Use --max-tokens, --temperature and --seed."
            )
        self._address = address
        self._extra = extra
        self.refused: set[str] = set()
        """The fields that the server turned out not to take."""

    def body(self, query: Query, without: Set[str]) -> dict[str, Any]:
        """The request for `query`, less the fields known to be refused and those in `without`."""
        provider, decoding = self._address.provider, query.decoding
        if decoding.temperature > provider.highest_temperature:
            raise InputError(
                f"{self._address.name} takes no temperature above "
                f"{provider.highest_temperature:g}. Lower --temperature."
            )
        omitted = self.refused | without | provider.ignores
        body: dict[str, Any] = {
            "model": self._address.model,
            "messages": [message._asdict() for message in query.request.messages],
            token_limit_field(omitted): query.limit,
            # Stated even when neutral, or the server would put in the model's own defaults.
            "temperature": decoding.temperature,
            "top_p": 1.0,
        }
        if decoding.temperature > 0:
            body["seed"] = _seed(query)
        if query.logprobs and "logprobs" not in omitted:
            body |= {"logprobs": True, "top_logprobs": _MOST_LOGPROBS}
        body = _merge(_merge(body, provider.body), self._extra)
        return {name: value for name, value in body.items() if name not in omitted}

    def culprit(self, fault: Fault, body: dict[str, Any]) -> str | None:
        """The field of `body` that `fault` blames and that a request can do without."""
        if fault.cause not in (Cause.REJECTED, Cause.NOT_FOUND):
            return None
        too_high = fault.blames_limit  # Then the field is right, and only its value is not.
        if "max_tokens" in body and "max_completion_tokens" in fault.message and not too_high:
            return "max_tokens"
        # Where an error names several, the one that matters least goes first.
        extra = [name for name in self._extra if name not in self._address.provider.body]
        optional = [name for name in ("seed", "top_p", *extra, "temperature") if name in body]
        if fault.parameter in optional:
            return fault.parameter
        named = (name for name in optional if re.search(rf"\b{re.escape(name)}\b", fault.message))
        # Log-probabilities leave the reply as it is, so any refusal is worth a try without them.
        return next(named, "logprobs" if "logprobs" in body and not too_high else None)


def token_limit_field(refused: Set[str]) -> str:
    # The older name comes first, since Ollama takes the newer one and ignores it.
    return "max_completion_tokens" if "max_tokens" in refused else "max_tokens"


def consequence(field: str) -> str:
    """What it means for the user that a server does not take `field`."""
    return {
        "max_tokens": "max_completion_tokens is sent instead",
        "temperature": "replies are sampled at its own temperature, and a rerun may differ",
        "seed": "a rerun may give other replies",
    }.get(field, "it is left out")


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
