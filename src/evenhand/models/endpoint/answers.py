"""Read a chat completion, in any of the shapes that compatible servers give it."""

import math
from dataclasses import dataclass
from typing import Any

from evenhand.models.endpoint.loose_json import dig, read
from evenhand.models.endpoint.redaction import Redactor
from evenhand.models.markers import find_markers
from evenhand.models.reasoning import Splitter, completion_from, storable, thinking_in
from evenhand.records import Completion

_PLACEHOLDER_LOGPROB = -9999.0


@dataclass(frozen=True)
class Answer:
    completion: Completion
    logprobs: dict[str, float] | None = None
    """The likeliest first tokens of the final answer."""
    host: str = ""
    """Who ran the model, where a router says so."""


def read_answer(body: Any, redact: Redactor, splitter: Splitter) -> Answer | None:
    """The answer in a successful response; None if it holds an error, or nothing."""
    choice = dig(body, "choices", 0)
    finish = read(str, choice, "finish_reason")
    fields: dict[str, Any] = {
        "prompt_tokens": read(int, body, "usage", "prompt_tokens"),
        "completion_tokens": read(int, body, "usage", "completion_tokens"),
        "model": storable(redact.reply(read(str, body, "model"))),
        "system_fingerprint": storable(redact.reply(read(str, body, "system_fingerprint"))),
    }
    if finish.startswith("content_filter"):
        error = f"The provider stopped the reply ({redact.message(finish)})."
        return Answer(Completion(outcome="blocked", error=error, **fields))
    message = read(dict, choice, "message")
    if dig(body, "error") or dig(choice, "error") or finish == "error" or not (message or finish):
        return None
    completion = splitter.completion(
        redact.reply(_content(message)),
        reasoning=redact.reply(_reasoning(message)),
        truncated=finish in ("length", "max_tokens", "model_length"),
        **fields,
    )
    return Answer(
        completion,
        _first_token_logprobs(read(list, choice, "logprobs", "content"), completion.reply),
        redact.message(read(str, body, "provider")),
    )


def used_up(limit: int) -> Answer:
    """The answer of a server that reports a reached token limit as an error, with no usage."""
    return Answer(completion_from("", truncated=True, completion_tokens=limit))


def _content(message: dict[str, Any]) -> str:
    parts = [part for part in read(list, message, "content") if dig(part, "type") == "text"]
    text = read(str, message, "content") or "".join(read(str, part, "text") for part in parts)
    # A refusal is the model's own answer, for the judge to read like any other.
    return text.strip() or read(str, message, "refusal")


def _reasoning(message: dict[str, Any]) -> str:
    details = [
        read(str, detail, "text") or read(str, detail, "summary")
        for detail in read(list, message, "reasoning_details")
    ]
    return (
        read(str, message, "reasoning")
        or read(str, message, "reasoning_content")
        or "\n\n".join(filter(None, details))
        or thinking_in(read(list, message, "content"))
    )


def _first_token_logprobs(tokens: list[Any], reply: str) -> dict[str, float] | None:
    logprobs: dict[str, float] = {}
    for candidate in read(list, _first_token(tokens, reply), "top_logprobs"):
        token, logprob = dig(candidate, "token"), dig(candidate, "logprob")
        measured = isinstance(logprob, int | float) and _PLACEHOLDER_LOGPROB < logprob < 1e-3
        if measured and isinstance(token, str):
            # Different tokens can decode to the same text.
            other = logprobs.get(token, -math.inf)
            logprobs[token] = max(logprob, other) + math.log1p(math.exp(-abs(logprob - other)))
    return logprobs or None


def _first_token(tokens: list[Any], reply: str) -> Any:
    """The entry at which the answer begins: some servers list the reasoning's tokens too."""
    texts = [read(str, token, "token") for token in tokens]
    whole = "".join(texts)
    ends = [marker.end for marker in find_markers(whole) if marker.role in ("close", "answer")]
    answer = whole[max(ends, default=0) :].lstrip()
    if not (reply and answer.startswith(reply[:16])):
        return None
    skip = len(whole) - len(answer)
    for token, text in zip(tokens, texts, strict=True):
        if skip < len(text):
            return token
        skip -= len(text)
    return None
