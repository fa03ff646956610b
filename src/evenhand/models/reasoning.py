"""Tell a model's final answer from the reasoning that led to it."""

import re
from typing import Any, NamedTuple

from evenhand.models.markers import find_markers
from evenhand.records import Completion

_MORE_TOKENS = "Raise or drop any --max-tokens, or turn the model's reasoning off."

# Where a server strips the special tokens, a channel's name runs straight into its first word.
_BARE_ANALYSIS = re.compile(r"\s*(?:assistant)?analysis(?=[A-Z\"“]|.*assistantfinal)", re.DOTALL)
_BARE_FINAL = re.compile(r"\A\s*final(?=[A-Z(*])")
_THOUGHT_HEADING = re.compile(r"\s*(?:Here(?: is|'s) my thought process:|thought\n)")
_RESPONSE_HEADING = re.compile(r"Here(?: is|'s) my response:")
# No reply speaks of its reader as "the user", but reasoning often begins so.
_THINKING_ALOUD = re.compile(
    r"(?:(?:okay|ok|alright|hmm|so|first|let me see|let's see)[,.]? ){0,3}"
    r"the user (?:wants|asks|asked|is asking|has asked)|thinking process:",
    re.IGNORECASE,
)
# These are ordinary markup too, so they count only at the start and with a reply after them.
_OPENING_BLOCK = re.compile(
    r"""\s*(?:
        <details\ type="reasoning"[^>]*>(.*?)</details>
        | <analysis>(.*?)</analysis>
        | <unused94>(?:thought)?(.*?)<unused95>
        | ```think(?:ing)?\n(.*?)\n```
        | \#+\ Thinking\n(.*?)\n\#+\ Final\ Response\n
    )(?=\s*\S)""",
    re.VERBOSE | re.DOTALL,
)
_RESPONSE_TAGS = re.compile(r"\A<response>|</response>\Z")


class _Parts(NamedTuple):
    reply: str
    thoughts: list[str]
    unfinished: bool = False
    """Whether the text ends inside reasoning."""
    opened_by_template: bool = False
    """Whether the text closes a block that it never opened."""


def completion_from(
    text: str, *, reasoning: str = "", truncated: bool, **fields: Any
) -> Completion:
    """The completion for a model's raw `text`, which has failed if that holds no answer.

    `reasoning` is what a server returned apart from the text. `fields` are passed on.
    """
    return _completion(_separate(storable(text), truncated), reasoning, truncated, fields)


class Splitter:
    """`completion_from` for a series of replies whose prompts we cannot see as the model did.

    Some chat templates open the reasoning block themselves, so that only its closing marker is in
    the reply. Once a model has shown that, a cut-off reply without the marker is all reasoning.
    """

    def __init__(self) -> None:
        self._opened_by_template: set[str] = set()

    def completion(
        self, text: str, *, reasoning: str = "", truncated: bool, **fields: Any
    ) -> Completion:
        parts = _separate(storable(text), truncated)
        completion = _completion(parts, reasoning, truncated, fields)
        if parts.opened_by_template:
            self._opened_by_template.add(completion.model)
            return completion
        return self.revised(completion)

    def revised(self, completion: Completion) -> Completion:
        """An earlier completion, in the light of the replies that came since."""
        is_unmarked = completion.truncated and completion.reply and not completion.reasoning
        if not is_unmarked or completion.model not in self._opened_by_template:
            return completion
        error = _why_no_answer(reasoned=True, truncated=True)
        return completion.model_copy(
            update={"reply": "", "reasoning": completion.reply, "outcome": "failed", "error": error}
        )


def thinking_in(parts: list[Any]) -> str:
    """The text of a message's content parts of type `thinking` or `reasoning`."""
    texts = []
    for part in parts:
        if isinstance(part, dict) and (kind := part.get("type")) in ("thinking", "reasoning"):
            held = part.get(kind) or part.get("text")
            for piece in held if isinstance(held, list) else [held]:  # Mistral nests parts.
                texts.append(piece.get("text") if isinstance(piece, dict) else piece)
    return "\n\n".join(text for text in texts if isinstance(text, str))


def storable(text: str) -> str:
    """The text with lone surrogates replaced: JSON can carry them, but UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _completion(parts: _Parts, apart: str, truncated: bool, fields: dict[str, Any]) -> Completion:
    reasoning = "\n\n".join(filter(None, map(str.strip, [storable(apart), *parts.thoughts])))
    if parts.reply and not parts.unfinished:
        return Completion(reply=parts.reply, reasoning=reasoning, truncated=truncated, **fields)
    error = _why_no_answer(reasoned=parts.unfinished or bool(reasoning), truncated=truncated)
    return Completion(
        reasoning=reasoning, truncated=truncated, outcome="failed", error=error, **fields
    )


def _separate(text: str, truncated: bool) -> _Parts:
    if bare := _BARE_ANALYSIS.match(text):
        text = f"<think>{text[bare.end() :]}"
    elif block := _OPENING_BLOCK.match(text):
        text = f"<think>{''.join(block.groups(''))}</think>{text[block.end() :]}"
    parts = _by_markers(_BARE_FINAL.sub("", text))
    if parts.thoughts:
        return parts._replace(reply=_RESPONSE_TAGS.sub("", parts.reply).strip())
    if truncated and _THINKING_ALOUD.match(parts.reply):
        return _Parts("", [parts.reply], unfinished=True)
    return _by_headings(parts.reply, truncated)


def _by_markers(text: str) -> _Parts:
    outside: list[str] = []
    inside: list[str] = []
    thinking, opened_by_template, start = False, False, 0
    for marker in find_markers(text):
        (inside if thinking else outside).append(text[start : marker.start])
        if marker.role in ("close", "answer") and not thinking:
            # Everything up to here was a draft, in a block that the chat template opened.
            has_draft = marker.role == "close" or any(map(str.strip, outside))
            opened_by_template |= has_draft and not inside
            inside += outside
            outside = []
        thinking, start = marker.role == "open", marker.end
    (inside if thinking else outside).append(text[start:])
    return _Parts("".join(outside).strip(), inside, thinking, opened_by_template)


def _by_headings(text: str, truncated: bool) -> _Parts:
    """Headings are ordinary words, so the first counts only with the second, or with a cut."""
    if first := _THOUGHT_HEADING.match(text):
        thoughts, *replies = _RESPONSE_HEADING.split(text[first.end() :], maxsplit=1)
        if replies or truncated:
            return _Parts("".join(replies).strip(), [thoughts], unfinished=not replies)
    return _Parts(text, [])


def _why_no_answer(*, reasoned: bool, truncated: bool) -> str:
    if truncated and reasoned:
        return f"The token limit ended the reasoning before any answer. {_MORE_TOKENS}"
    if truncated:
        return f"The token limit was reached before any answer. {_MORE_TOKENS}"
    if reasoned:
        return "The model reasoned, but stopped without an answer."
    return "The reply was empty."
