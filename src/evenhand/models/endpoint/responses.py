"""Read a server's response: a chat completion in any of its shapes, or the fault in its place."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from evenhand.models.conversations import with_calls
from evenhand.models.endpoint.pacing import requested_wait
from evenhand.models.endpoint.providers import Redactor
from evenhand.models.interface import CompletionWithLogprobs
from evenhand.models.reasoning import Splitter, completion_from, find_markers, storable, thinking_in
from evenhand.records import Completion

_PLACEHOLDER_LOGPROB = -9999.0
"""What OpenAI reports for a token whose log-probability it did not measure."""

_EMPTY_BLOCK_TOKENS = 4
"""What a server may count as reasoning for an empty block: two markers and two line breaks."""

_FILTER_CODES = {
    *("content_filter", "invalid_prompt", "content_policy_violation", "content_safety_violation"),
    *("cyber_policy", "bio_policy"),
}
_FILTERED = re.compile(r"blocked by (?:content filtering policy|label)|content management policy")
_FILTER_FINISHES = ("content_filter", "refusal", "safety", "prohibited_content")
_QUOTA_CODES = {"insufficient_quota", "billing_hard_limit_reached", "budget_exceeded"}
# Gemini calls its limits per minute a quota too, so that word proves nothing.
_SPEND_CAP = re.compile(
    r"credit balance is too low|reached your specified [\w ]*usage limits|key limit exceeded"
    r"|(?:reached|exceeded) [\w ]*spend(?:ing)? (?:cap|limit)|budget (?:limit|has been) exceeded",
    re.I,
)
_NO_HOST = re.compile(r"no endpoints found that can handle the requested parameters", re.I)
_OVERLONG_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_OVERLONG = re.compile(r"maximum context length|context (size|window)|prompt is too long", re.I)
_OVER_ALLOWANCE = re.compile(r"request too large", re.I)
_USED_UP = re.compile(r"could not finish the message|output limit was reached", re.I)
_LIMIT = r"max_?(?:completion_|new_|output_?)?tokens"
_TOO_HIGH = r"too (?:large|high|big)|at most|less than|greater than|exceed|range|maximum|[<>]=? \d"
_LIMIT_TOO_HIGH = re.compile(
    rf"{_LIMIT}.{{0,60}}(?:{_TOO_HIGH})|(?:{_TOO_HIGH}).{{0,60}}{_LIMIT}"
    r"|(?:in|for) the (?:completion|output)|(?:output|completion) tokens",
    re.I,
)

_Value = TypeVar("_Value", str, int, list[Any], dict[str, Any])


@dataclass(frozen=True)
class ChatAnswer:
    """A completion, with what else the server said about it."""

    completion: Completion
    logprobs: dict[str, float] | None = None
    """The likeliest first tokens of the final answer."""
    host: str = ""
    """Who ran the model, where a router says so."""
    reasoning_tokens: int = 0

    @property
    def has_reasoned(self) -> bool:
        """Whether the model reasoned, even if the server keeps the text to itself."""
        return bool(self.completion.reasoning) or self.reasoning_tokens > _EMPTY_BLOCK_TOKENS

    def with_logprobs(self) -> Completion:
        if self.logprobs is None:
            return self.completion
        return CompletionWithLogprobs(**vars(self.completion), first_tokens=self.logprobs)


class Cause(Enum):
    """The kinds of fault that are treated differently."""

    BLOCKED = auto()
    """A content filter stopped this prompt."""
    OVERLONG = auto()
    """This prompt does not fit the context, or its response is too large to read."""
    USED_UP = auto()
    """The reply reached its token limit, which this server reports as an error."""
    REJECTED = auto()
    """The server refuses the request, for a reason that may or may not hold for all."""
    UNROUTABLE = auto()
    """A router has no host that takes all of the request's fields, and does not say which."""
    UNHEEDED = auto()
    """The server answered, but not with reasoning on or off as it was told."""
    KEY = auto()
    NOT_FOUND = auto()
    MISDIRECTED = auto()
    """The address leads to something that we must not send the key on to."""
    QUOTA = auto()
    DAILY_QUOTA = auto()
    THROTTLED = auto()
    TIMEOUT = auto()
    UNREACHABLE = auto()
    SERVER = auto()
    """The server broke down on this attempt."""
    RAISED = auto()
    """An application's function raised an exception, which may or may not come again."""
    CROWDED = auto()
    """An application's function says that it cannot be called from several threads."""


@dataclass(frozen=True)
class HttpFault:
    """An attempt that brought no completion."""

    cause: Cause
    message: str
    """Free of secrets."""
    parameter: str = ""
    """The field of the request that the server blames."""
    wait: float | None = None
    """The seconds that the server asks us to wait."""
    fix: str = ""
    """What to change in an application's set-up, if every request ends like this."""

    @property
    def is_transient(self) -> bool:
        return self.cause in (Cause.THROTTLED, Cause.TIMEOUT, Cause.UNREACHABLE, Cause.SERVER)

    @property
    def is_refusal(self) -> bool:
        return self.cause in (Cause.REJECTED, Cause.UNROUTABLE, Cause.UNHEEDED, Cause.OVERLONG)

    @property
    def blames_limit(self) -> bool:
        """Whether the server says that the token limit is, or may be, too high."""
        return self.is_refusal and bool(_LIMIT_TOO_HIGH.search(self.message))

    def completion(self, *, retryable: bool = False) -> Completion:
        """The record of a request that ends with this fault."""
        if self.cause is Cause.BLOCKED:
            return Completion(outcome="blocked", error=self.message)
        return Completion(outcome="failed", error=self.message, retryable=retryable)


class ResponseReader:
    """Reads one model's responses, live or from batch files, and keeps secrets out of them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.redact = Redactor(secrets)
        self.splitter = Splitter()

    def read(
        self, status: int, headers: Mapping[str, str], body: Any, *, tool_calls: bool = False
    ) -> ChatAnswer | HttpFault:
        """The answer or the fault. With `tool_calls`, any that the model made end its reply."""
        # Azure AI Foundry sends a filtered completion with the status 400.
        is_completion = status < 300 or _is_filtered(dig(body, "choices", 0))
        answer = self._answer(body, tool_calls) if is_completion else None
        return answer or fault_in(status, headers, body, self.redact)

    def _answer(self, body: Any, tool_calls: bool) -> ChatAnswer | None:
        """The answer in a successful response; None if it holds an error, or nothing."""
        choice = dig(body, "choices", 0)
        finish = read(str, choice, "finish_reason")
        fields: dict[str, Any] = {
            "prompt_tokens": read(int, body, "usage", "prompt_tokens"),
            "completion_tokens": read(int, body, "usage", "completion_tokens"),
        }
        for name in ("model", "system_fingerprint"):
            fields[name] = storable(self.redact.reply(read(str, body, name)))
        if _is_filtered(choice):
            reason = read(str, choice, "content_filter_results", "error", "message")
            error = f"The provider stopped the reply ({self.redact.message(f'{finish} {reason}')})."
            return ChatAnswer(Completion(outcome="blocked", error=error, **fields))
        message = read(dict, choice, "message")
        has_failed = dig(body, "error") or dig(choice, "error") or finish == "error"
        if has_failed or not (message or finish):
            return None
        calls = read(list, message, "tool_calls") if tool_calls else []
        completion = self.splitter.completion(
            self.redact.reply(with_calls(_content(message), calls)),
            reasoning=self.redact.reply(_reasoning(message)),
            truncated=finish in ("length", "max_tokens", "model_length"),
            **fields,
        )
        return ChatAnswer(
            completion,
            _first_token_logprobs(read(list, choice, "logprobs", "content"), completion),
            (provider := read(str, body, "provider")) and self.redact.message(provider),
            read(int, body, "usage", "completion_tokens_details", "reasoning_tokens"),
        )


def _is_filtered(choice: Any) -> bool:
    """Whether a filter ended the reply. Anthropic's classifiers give the reason "refusal"."""
    finish = read(str, choice, "finish_reason").lower()
    is_own_refusal = finish == "refusal" and read(str, choice, "message", "refusal")
    return finish.startswith(_FILTER_FINISHES) and not is_own_refusal


def used_up(limit: int) -> Completion:
    """The reply of a server that reports a reached token limit as an error, with no usage."""
    return completion_from("", truncated=True, completion_tokens=limit)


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


def _first_token_logprobs(tokens: list[Any], completion: Completion) -> dict[str, float] | None:
    logprobs: dict[str, float] = {}
    for candidate in read(
        list, _first_token(tokens, completion.reply, completion.reasoning), "top_logprobs"
    ):
        token, logprob = dig(candidate, "token"), dig(candidate, "logprob")
        measured = isinstance(logprob, int | float) and _PLACEHOLDER_LOGPROB < logprob < 1e-3
        if measured and isinstance(token, str):
            # Different tokens can decode to the same text.
            other = logprobs.get(token, -math.inf)
            logprobs[token] = max(logprob, other) + math.log1p(math.exp(-abs(logprob - other)))
    return logprobs or None


def _first_token(tokens: list[Any], reply: str, reasoning: str) -> Any:
    """The entry at which the answer begins: some servers list the reasoning's tokens too."""
    texts = [read(str, token, "token") for token in tokens]
    whole = "".join(texts)
    ends = [marker.end for marker in find_markers(whole) if marker.role in ("close", "answer")]
    answer = (whole[max(ends) :] if ends else whole.lstrip().removeprefix(reasoning)).lstrip()
    if not (reply and answer.startswith(reply[:16])):
        return None
    skip = len(whole) - len(answer)
    for token, text in zip(tokens, texts, strict=True):
        if skip < len(text):
            return token
        skip -= len(text)
    return None


def fault_in(status: int, headers: Mapping[str, str], body: Any, redact: Redactor) -> HttpFault:
    """The fault in a response that holds no completion. `body` is JSON, or else its text."""
    if 300 <= status < 400:
        target = headers.get("location", "another address").partition("?")[0]
        return HttpFault(Cause.MISDIRECTED, f"HTTP {status} redirects to {redact.message(target)}")
    body = dig(body, 0) or body  # Gemini wraps some errors in an array.
    error = dig(body, "error") or dig(body, "choices", 0, "error") or body
    error = read(dict, error, "error") or error  # vLLM's batch results nest it once more.
    code = str(dig(error, "code") or "")
    if status < 300 and re.fullmatch(r"[45]\d\d", code):
        status = int(code)  # OpenRouter has sent its 200 before the host fails.
    text = _text(error)
    cause = _cause(status, error, text)
    if cause is Cause.BLOCKED and (categories := _filter_categories(error)):
        text = f"({', '.join(categories)}) {text}"
    if code not in ("", str(status)):
        text = f"{code}: {text}"
    delays = [read(str, detail, "retryDelay") for detail in read(list, error, "details")]
    return HttpFault(
        cause,
        f"HTTP {status}: {redact.message(text) or 'no reason given'}",
        parameter=read(str, error, "param"),
        wait=requested_wait(headers, delays),
    )


def _text(error: Any) -> str:
    if isinstance(error, str):
        return error
    if dig(error, "choices") is not None:
        return "The response holds no completion."
    message = str(dig(error, "message") or dig(error, "detail") or error or "")
    # OpenRouter's own message says only that the host returned an error.
    return f"{message} {read(str, error, 'metadata', 'raw')}"


def _cause(status: int, error: Any, text: str) -> Cause:
    codes = {read(str, error, "code"), read(str, error, "type")}
    codes |= {read(str, detail, "reason") for detail in read(list, error, "details")}
    moderated = any(dig(error, "metadata", field) for field in ("reasons", "flagged_input"))
    if codes & _FILTER_CODES or _FILTERED.search(text) or (status == 403 and moderated):
        return Cause.BLOCKED
    if status == 401 or codes & {"invalid_api_key", "API_KEY_INVALID"}:
        return Cause.KEY
    if status == 402 or codes & _QUOTA_CODES or _SPEND_CAP.search(text):
        return Cause.QUOTA
    if status == 429 and _is_daily(error, text):
        return Cause.DAILY_QUOTA
    if status == 404 and _NO_HOST.search(text):
        return Cause.UNROUTABLE
    if status == 400 and _USED_UP.search(text):
        return Cause.USED_UP
    # No wait helps a request that is larger than a whole minute's allowance.
    if status in (413, 429) and _OVER_ALLOWANCE.search(text):
        return Cause.OVERLONG
    if status == 429 or "rate_limit_exceeded" in codes:
        return Cause.THROTTLED
    # As a 500, the same words can mean that other requests have filled a shared context.
    if status == 413 or codes & _OVERLONG_CODES or (status < 500 and _OVERLONG.search(text)):
        return Cause.OVERLONG
    if status in (404, 405) or "model_not_found" in codes:
        return Cause.NOT_FOUND
    if 400 <= status < 500 and status not in (408, 409):
        return Cause.REJECTED
    return Cause.SERVER


def _is_daily(error: Any, text: str) -> bool:
    """Whether a day's allowance is spent. Gemini asks for a wait of seconds even then."""
    details = read(list, error, "details")
    violations = [it for detail in details for it in read(list, detail, "violations")]
    return "models-per-day" in text or any(
        "PerDay" in read(str, it, "quotaId") for it in violations
    )


def _filter_categories(error: Any) -> list[str]:
    results = read(dict, error, "innererror", "content_filter_result")
    flagged = [name for name, result in results.items() if dig(result, "filtered")]
    return flagged + [str(reason) for reason in read(list, error, "metadata", "reasons")]


def parse_body(content: bytes | bytearray, encoding: str = "utf-8") -> Any:
    """The JSON value in a response, or else its text, such as a proxy's error page."""
    text = content.decode(encoding, "replace").removeprefix("\ufeff")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def dig(value: Any, *path: str | int) -> Any:
    """What lies at the end of a path of keys and indices, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def read(kind: type[_Value], value: Any, *path: str | int) -> _Value:
    """The `kind` at the end of a path. What is absent or of another type reads as empty."""
    found = dig(value, *path)
    return found if isinstance(found, kind) else kind()
