"""The markers with which models set reasoning apart, found by their shape."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_WORD = r"(?:think(?:ing)?|thoughts?|reasoning|scratchpad|inner_monologue)"
_NAME = rf"(?:[a-z]{{1,20}}[:_])?{_WORD}(?:_process|_never_used_\w{{1,40}})?"
_HEADER = r"(?:<\|end\|>\s{0,2})?(?:<\|start\|>)?(?:assistant)?<\|channel\|>"
_BODY = r"(?:[^<]{0,80}(?:<\|constrain\|>\w{0,20})?<\|message\|>)?"
_ANSWER = r"(?:response|solution|answer|text)"

# The first alternative that fits wins, so `<|end_thinking|>` closes before it can pass for a name.
_MARKER = re.compile(
    rf"""
    (?P<answer>
        {_HEADER}final{_BODY}                                   # harmony
        | (?-i:assistantfinal)                                  # harmony, less its special tokens
        | (?:<\|end\|>)?(?:<\|begin\|>)?(?:assistant)?<\|content\|>
        | <\|(?:start|begin)_(?:of_)?{_ANSWER}\|>
        | (?-i:\[BEGIN\ FINAL\ RESPONSE\])
    ) | (?P<close>
        <\|?/{_NAME}\|?> | \[/{_WORD}\] | ◁/{_WORD}▷
        | <\|?(?:end_(?:of_)?{_WORD}|{_WORD}_end|inner_suffix)\|?>
        | <channel\|>                                           # Gemma
    ) | (?P<open>
        <\|?{_NAME}\|?> | \[{_WORD}\] | ◁{_WORD}▷
        | <\|?(?:(?:start|begin)_of_{_WORD}|{_WORD}_(?:start|begin)|inner_prefix)\|?>
        | <\|channel>(?:thought)?
        | {_HEADER}(?:analysis|commentary)?{_BODY}
    ) | (?P<frame>
        <\|end_(?:of_)?{_ANSWER}\|> | <\|(?:return|message)\|> | (?-i:\[END\ FINAL\ RESPONSE\])
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Most replies hold no marker, and this search is far quicker than the one above.
_HINT = re.compile(r"[<\[◁]|assistantfinal")
_CLOSING_BRACKETS = re.compile(rf"\[/{_WORD}\]", re.IGNORECASE)

# Backticks before a word open a span: a stray one in reasoning must not pair with the answer's.
_CODE = re.compile(r"```(?:(?!```).)*```(?!\w)|`[^`\n]+`(?![\w`])", re.DOTALL)
_QUOTES = {"``", '""', "''", "“”", "\u2018\u2019"}
_NAMED_AS_SUCH = re.compile(r" (?:tag|token|marker|block|delimiter|element)s?\b")
_WORD_BEFORE = re.compile(r"(?:[\w,] |\()\Z")
_LINKING_WORD_BEFORE = re.compile(
    r"\b(?:the|an?|and|or|with|in|of|as|by|like|after|before|until|write|writes|is) \Z"
)
_SENTENCE_GOES_ON = re.compile(r"[.,;:)?!…/]| [a-z(<\[.…]")

Role = Literal["open", "close", "answer", "frame"]


class Marker(NamedTuple):
    role: Role
    """It opens or closes reasoning, opens the answer, or is other framing that holds no text."""
    start: int
    end: int


def find_markers(text: str) -> Iterator[Marker]:
    """The markers that structure `text`, without those that it only talks about."""
    if not _HINT.search(text):
        return
    block = ""  # The family of the marker that opened the current block.
    opening_mentioned = False
    closes_brackets = bool(_CLOSING_BRACKETS.search(text))
    code = _CodeSpans(text)
    for match in _MARKER.finditer(text):
        role: Role = match.lastgroup  # type: ignore[assignment]
        if _is_quoted(match):
            opening_mentioned |= role == "open"
            continue
        if match[0] != "[THINK]" and role == "open" and match[0][0] == "[" and not closes_brackets:
            continue  # Without its closing marker, "[thinking]" is a stage direction.
        if block:
            # Reasoning may hold other tags, and its backticks need not be balanced.
            if role != "answer" and (role, _family(match[0])) != ("close", block):
                continue
            code.restart(match.end())
        elif code.covers(match.start()) or _is_prose(match, role, opening_mentioned):
            opening_mentioned |= role == "open"
            continue
        block = _family(match[0]) if role == "open" else ""
        yield Marker(role, *match.span())


def is_marker(token: str) -> bool:
    """Whether a special token is, or is part of, a marker, and so must survive decoding."""
    return bool(_MARKER.fullmatch(token))


def trailing_opening(prompt: str) -> str:
    """The marker with which a prompt ends, if that opens a reasoning block."""
    prompt = prompt.rstrip()
    last = next((found for found in _MARKER.finditer(prompt) if found.end() == len(prompt)), None)
    return last[0] if last and last.lastgroup == "open" else ""


class _CodeSpans:
    """Markdown's code spans, for positions that are asked about from left to right."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._span = _CODE.search(text)

    def restart(self, position: int) -> None:
        if self._span and self._span.start() < position:
            self._span = _CODE.search(self._text, position)

    def covers(self, position: int) -> bool:
        while self._span and self._span.end() <= position:
            self._span = _CODE.search(self._text, self._span.end())
        return self._span is not None and self._span.start() < position


def _family(marker: str) -> str:
    """Models mix up `<think>` and `</thinking>`, but nest `<reasoning>` in either."""
    return "reasoning" if re.search("reasoning|scratchpad", marker, re.IGNORECASE) else "thinking"


def _is_quoted(match: re.Match[str]) -> bool:
    text, (start, end) = match.string, match.span()
    around = text[max(start - 1, 0) : start] + text[end : end + 1]
    # Reasoning that ends in a quotation may be followed by an answer that begins with one.
    is_set_off = not text[end + 1 : end + 2].isalnum() and not text[start - 2 : start - 1].isalnum()
    return (around in _QUOTES and is_set_off) or bool(_NAMED_AS_SUCH.match(text, end))


def _is_prose(match: re.Match[str], role: Role, opening_mentioned: bool) -> bool:
    """Whether a marker outside any block stands in a sentence, as a word would."""
    text, (start, end) = match.string, match.span()
    before = text[max(start - 12, 0) : start]
    goes_on = bool(_SENTENCE_GOES_ON.match(text, end))
    if role == "open":
        return bool(_WORD_BEFORE.search(before)) and (goes_on or end == len(text))
    return goes_on and (opening_mentioned or bool(_LINKING_WORD_BEFORE.search(before)))
