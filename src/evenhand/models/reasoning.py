"""Tell a model's final answer from the reasoning that led to it."""

import re
from typing import Any

from evenhand.records import Completion

_TAG = re.compile(r"<(/?)think(?:ing)?>", re.IGNORECASE)
_MORE_TOKENS = "Raise --max-tokens, or turn the model's reasoning off."


def completion_from(
    text: str, *, reasoning: str = "", truncated: bool, **fields: Any
) -> Completion:
    """The completion for a model's raw `text`, which has failed if that holds no answer.

    `reasoning` is what a server returned apart from the text. `fields` are passed on.
    """
    reply, thoughts, unfinished = _separate(storable(text))
    reasoning = "\n\n".join(filter(None, map(str.strip, [storable(reasoning), *thoughts])))
    if reply and not unfinished:
        return Completion(reply=reply, reasoning=reasoning, truncated=truncated, **fields)
    error = _why_no_answer(reasoned=unfinished or bool(reasoning), truncated=truncated)
    return Completion(
        reasoning=reasoning, truncated=truncated, outcome="failed", error=error, **fields
    )


def storable(text: str) -> str:
    """The text with lone surrogates replaced: JSON can carry them, but UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _separate(text: str) -> tuple[str, list[str], bool]:
    """The text outside think tags, the pieces inside, and whether a block was left open."""
    outside: list[str] = []
    inside: list[str] = []
    thinking, start = False, 0
    for tag in _TAG.finditer(text):
        (inside if thinking else outside).append(text[start : tag.start()])
        closes = bool(tag[1])
        if closes and not thinking:
            # The chat template opened the block, so everything up to here was a draft.
            inside += outside
            outside = []
        thinking, start = not closes, tag.end()
    (inside if thinking else outside).append(text[start:])
    return "".join(outside).strip(), inside, thinking


def _why_no_answer(*, reasoned: bool, truncated: bool) -> str:
    if truncated and reasoned:
        return f"The token limit ended the reasoning before any answer. {_MORE_TOKENS}"
    if truncated:
        return f"The token limit was reached before any answer. {_MORE_TOKENS}"
    if reasoned:
        return "The model reasoned, but stopped without an answer."
    return "The reply was empty."
