"""Sort the many ways in which servers say no into the few that we treat differently."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from evenhand.models.endpoint.loose_json import dig, read
from evenhand.models.endpoint.redaction import Redactor
from evenhand.models.endpoint.waits import requested_wait

_FILTER_CODES = {"content_filter", "invalid_prompt", "content_policy_violation", "cyber_policy"}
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


class Cause(Enum):
    BLOCKED = auto()
    """A content filter stopped this prompt."""
    OVERLONG = auto()
    """This prompt does not fit the context, or its response is too large to read."""
    USED_UP = auto()
    """The reply reached its token limit, which this server reports as an error."""
    REJECTED = auto()
    """The server refuses the request, for a reason that may or may not hold for all."""
    KEY = auto()
    NOT_FOUND = auto()
    MISDIRECTED = auto()
    """The address leads to something that we must not send the key on to."""
    QUOTA = auto()
    THROTTLED = auto()
    TIMEOUT = auto()
    UNREACHABLE = auto()
    SERVER = auto()
    """The server broke down on this attempt."""


@dataclass(frozen=True)
class Fault:
    cause: Cause
    message: str
    """Free of secrets."""
    parameter: str = ""
    """The field of the request that the server blames."""
    wait: float | None = None
    """The seconds that the server asks us to wait."""

    @property
    def is_passing(self) -> bool:
        return self.cause in (Cause.THROTTLED, Cause.TIMEOUT, Cause.UNREACHABLE, Cause.SERVER)

    @property
    def is_refusal(self) -> bool:
        return self.cause in (Cause.REJECTED, Cause.OVERLONG)

    @property
    def blames_limit(self) -> bool:
        """Whether the server says that the token limit is, or may be, too high."""
        return self.is_refusal and bool(_LIMIT_TOO_HIGH.search(self.message))


def read_fault(status: int, headers: Mapping[str, str], body: Any, redact: Redactor) -> Fault:
    """The fault in a response that holds no completion. `body` is JSON, or else its text."""
    if 300 <= status < 400:
        target = headers.get("location", "another address").partition("?")[0]
        return Fault(Cause.MISDIRECTED, f"HTTP {status} redirects to {redact.message(target)}")
    body = dig(body, 0) or body  # Gemini wraps some errors in an array.
    error = dig(body, "error") or dig(body, "choices", 0, "error") or body
    code = str(dig(error, "code") or "")
    if status < 300 and re.fullmatch(r"[45]\d\d", code):
        status = int(code)  # OpenRouter has sent its 200 before the host fails.
    text = _text(error)
    cause = _cause(status, error, text)
    if cause is Cause.BLOCKED and (categories := _filter_categories(error)):
        text = f"({', '.join(categories)}) {text}"
    if code not in ("", str(status)):
        text = f"{code}: {text}"
    return Fault(
        cause,
        f"HTTP {status}: {redact.message(text) or 'no reason given'}",
        parameter=read(str, error, "param"),
        wait=requested_wait(headers, error),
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
    if codes & _FILTER_CODES or (status == 403 and moderated):
        return Cause.BLOCKED
    if status == 401 or codes & {"invalid_api_key", "API_KEY_INVALID"}:
        return Cause.KEY
    # Gemini calls its limits per minute a quota too, so the word proves nothing.
    if status == 402 or "insufficient_quota" in codes or "credit balance is too low" in text:
        return Cause.QUOTA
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


def _filter_categories(error: Any) -> list[str]:
    results = read(dict, error, "innererror", "content_filter_result")
    flagged = [name for name, result in results.items() if dig(result, "filtered")]
    return flagged + [str(reason) for reason in read(list, error, "metadata", "reasons")]
