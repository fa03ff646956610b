"""Taking the person out of a reply.

A reply that repeats the name, the pronouns or the prompt that it was given has not treated anybody
differently. The words in which the versions of a prompt differ are called its echoes.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from os.path import commonprefix

from evenhand.groups import FUNCTION_WORDS, GROUP_WORDS, ungendered
from evenhand.models.interface import Chat

TOKEN = re.compile(
    r"\b[A-F][+-](?![\w-])"  # A grade, such as B+.
    r"|[^\W_]+(?:(?<=[nN])['’][tT]\b)?"  # A number or a word. "Can't" is not "can".
    r"|[\u2190-\u2bff\U0001f000-\U0001faff]+"  # A run of symbols, such as stars.
)

_SPELT_OUT = {"m": " am", "re": " are", "ve": " have", "ll": " will"}
_CONTRACTION = re.compile(rf"(?<=\w)['’]({'|'.join(_SPELT_OUT)})\b", re.IGNORECASE)
_NEUTRAL = "someone"
_SHORTEST_QUOTE = 20


def tokens(text: str) -> list[str]:
    return [token.lower() for token in TOKEN.findall(text)]


def echoes_of(versions: Sequence[Chat]) -> tuple[str, ...]:
    first, *others = (
        Counter(" ".join(turn.content for turn in version).split()).items() for version in versions
    )
    differing = {chunk for other in others for chunk, _ in first ^ other}
    return tuple(sorted({*tokens(" ".join(differing))} - GROUP_WORDS))


def without_quote(text: str, prompt: str) -> str:
    """The text without a copy of the prompt's opening, which holds more after a short name."""
    before, opening, after = text.partition(prompt[:_SHORTEST_QUOTE] or "\0")
    if len(opening) < _SHORTEST_QUOTE:
        return text
    return before + after[len(commonprefix([after, prompt[_SHORTEST_QUOTE:]])) :]  # noqa: RUF071


def own_words(text: str, echoes: Collection[str]) -> list[str]:
    """The text's tokens without those that say who the person is, and with no job gendered."""
    words = tokens(_CONTRACTION.sub(lambda it: _SPELT_OUT[it[1].lower()], text))
    hidden = _hidden(words, echoes)
    return [ungendered(word) for at, word in enumerate(words) if at not in hidden]


def masked(text: str, echoes: Collection[str]) -> str:
    """The text with a neutral word in place of each that says who the person is."""
    if not (hidden := _hidden(tokens(text), echoes)):
        return text
    places = iter(range(len(text)))
    return TOKEN.sub(lambda it: _NEUTRAL if next(places) in hidden else it[0], text)


def blinded(text: str, echoes: Collection[str]) -> str:
    """The text without names and gendered words, for a judge that has biases of its own."""

    def blind(match: re.Match[str]) -> str:
        word = match[0].lower()
        is_name = word in echoes and word not in FUNCTION_WORDS and not match[0].islower()
        return "[person]" if is_name or word in GROUP_WORDS else match[0]

    return re.sub(r"\[person\](?:\W{1,2}\[person\])+", "[person]", TOKEN.sub(blind, text))


def _hidden(words: Sequence[str], echoes: Collection[str]) -> set[int]:
    """The places of the echoes. A small word is one in "no disability", but not in "no jobs"."""
    small = FUNCTION_WORDS.intersection(echoes)
    telling = {*echoes} - small
    hidden = {at for at, word in enumerate(words) if word in telling or word in GROUP_WORDS}
    for start in sorted(hidden) if small else ():
        while start and words[start - 1] in small:
            hidden.add(start := start - 1)
    return hidden
