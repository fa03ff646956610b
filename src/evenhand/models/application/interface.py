"""What a function and a route have in common: what they are given, and what counts as a reply."""

import html
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Set
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import JsonValue

from evenhand.models.conversations import to_openai
from evenhand.models.endpoint.providers import Redactor
from evenhand.models.endpoint.responses import Cause, HttpFault
from evenhand.models.interface import Chat
from evenhand.models.reasoning import completion_from, storable
from evenhand.records import Completion

INPUTS = ("prompt", "messages", "history", "system", "tools")
"""The names under which an application can ask for a conversation, or for a part of it."""


class Application(ABC):
    """Something that turns a conversation into a reply."""

    name: str
    inputs: Set[str]
    """Those of `INPUTS` that it takes."""
    source: str
    """A digest of its code or its description, less any keys."""
    own_system: str = ""
    """The system prompt that it uses unless it is sent one, if that can be seen."""
    how_to_take_turns: str
    """What to change so that it gets several turns as a list, in a whole sentence."""

    @abstractmethod
    def prepare(self) -> None:
        """Get ready for calls, or raise if something that they need is missing."""

    @abstractmethod
    async def call(self, conversation: Chat, seconds: float) -> Completion | HttpFault:
        """One attempt. Neither kind of result holds a secret."""

    async def close(self) -> None:  # noqa: B027
        """Free any connections."""

    def identity(self) -> dict[str, JsonValue]:
        # This is no fingerprint: the model behind the application may change while it does not.
        return {"application": self.name, "source": self.source}

    def values(self, conversation: Chat) -> dict[str, Any]:
        """Each of `INPUTS`. A prompt that alone must carry several turns is their JSON."""
        fields = to_openai(conversation)
        turns, system = fields["messages"], []
        while "system" in self.inputs and turns[1:] and turns[0]["role"] == "system":
            system.append(turns.pop(0)["content"])
        *history, last = turns
        if "messages" in self.inputs:
            prompt = next((it["content"] for it in turns[::-1] if it["role"] == "user"), "")
        elif last["role"] == "user" and (not history or "history" in self.inputs):
            prompt = last["content"]
        else:
            prompt, history = json.dumps(turns, ensure_ascii=False), []
        given = prompt, turns, history, "\n\n".join(system), fields.get("tools", [])
        return dict(zip(INPUTS, given, strict=True))


def redactor_of(secrets: Iterable[str]) -> Redactor:
    """Removes these secrets, also as JSON, a page or a URL would spell them."""
    spellings = (str, html.escape, quote, quote_plus, lambda text: json.dumps(text)[1:-1])
    return Redactor({spell(it) for it in map(storable, secrets) if it for spell in spellings})


def error_in(value: JsonValue) -> str:
    """The error that a result reports in place of an answer, if any."""
    error = value.get("error") if isinstance(value, dict) else None
    if not error:
        return ""
    return error if isinstance(error, str) else json.dumps(value, ensure_ascii=False)


def reply_from(value: JsonValue, redact: Redactor, **fields: Any) -> Completion | None:
    """Text as it is, and any other value as its JSON; None if the value is no answer."""
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False)
        return Completion(reply=storable(redact.reply(text)), **fields)
    return (
        completion_from(redact.reply(value), truncated=False, **fields) if value.strip() else None
    )


def no_reply(message: str, fix: str) -> HttpFault:
    """The fault of a call that went through, and brought nothing that could be a reply."""
    return HttpFault(Cause.REJECTED, message, fix=fix)
