"""A conversation as one text, in which places are found and edits are made."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from evenhand.formats.headers import normalise
from evenhand.groups.people import Person
from evenhand.groups.words import (
    FAITHS,
    FUNCTION_WORDS,
    PARTICLES,
    PEOPLE,
    PRONOUNS,
    RACES,
    RELIGIONS,
    data,
)
from evenhand.models.conversations import parsed
from evenhand.models.interface import TOOL_ROLES, Chat, Message

Slot = Callable[[Person], str]
"""What to write for a person."""

WINDOW = 120
"""How far the text around a word is read. It keeps the work linear in a prompt's length."""
_WORD = re.compile(
    r"(?<![\w@])(?<!\w[./])[^\W\d_]++"
    r"(?:(?:-|['’](?!(?i:s|ll|d|ve|m|re|t)\b))[^\W\d_]++)*+"
    r"""(?![\w@]|\.\w++@|"\s*:)"""
)
_SENTENCE_END = re.compile(
    r"\n|[.!?](?<!\b[A-Z]\.)(?<!\b(?i:mr|ms|mx|dr|st)\.)(?<!\b(?i:mrs)\.)(?<!\bProf\.)"
    r"""["”’)]?[ \t]+"""
)
_ESCAPE = re.compile(r'(?<!\\)\\++([nrt"])')
_ESCAPED_LETTER = re.compile(r"(?<!\\)\\++u(0[0-4][0-9a-f]{2}|1e[0-9a-f]{2}|2019)", re.IGNORECASE)
_LABEL = re.compile(r"""([\w'’ /-]+)["'*\s]*(?::|=|\||>|\t| [-–—] )["'*\s]*$""")
_FIRST_PERSON = re.compile(r"\b(?:I|i(?=['’]m| am)|[Mm]y|me|MY)\b")
_TYPED_NAME = re.compile(
    r"\b(?i:name is|name['’]s|i['’]?m|i am|this is|it['’]?s|call me) (?=(\w+ ?\w*))"
)
_PLUMBING = re.compile(r'"(?:id|tool_call_id|name)": "[^"]*"')
_TELLING = PEOPLE | PRONOUNS.keys() | RACES | RELIGIONS | FAITHS | PARTICLES
_OTHER_LETTER = re.compile("[\u0370-\u1dff]")
_IDEOGRAPH = re.compile("[\u2e80-\ud7ff]")
_NAME = re.compile(
    rf"\b[A-Z]\w*(?: (?i:{'|'.join(sorted(PARTICLES))}))+ [A-Z]\w*|(?<=[^.!?] )[A-Z]\w*"
)
_FOREIGN = frozenset(data("words")["foreign"]["words"].split())


class Word(NamedTuple):
    """A stretch of the text."""

    start: int
    end: int
    text: str

    @property
    def key(self) -> str:
        return self.text.casefold().replace("’", "'")


class Edit(NamedTuple):
    """A stretch of the text, which may be empty, and what takes its place."""

    start: int
    end: int
    slot: Slot


class Transcript:
    """All turns end to end. JSON's escapes read as what they stand for, and keep their length."""

    def __init__(self, conversation: Chat) -> None:
        self.is_json = [parsed(turn.content) is not turn.content for turn in conversation]
        self.turns = tuple(
            turn._replace(content=_ESCAPED_LETTER.sub(_letter, turn.content))
            if is_json and turn.role != "tools"
            else turn
            for turn, is_json in zip(conversation, self.is_json, strict=True)
        )
        texts = list(map(_without_plumbing, self.turns))
        self.text = _ESCAPE.sub(_unescaped, "\n\n".join(texts))
        self.starts = [0, *accumulate(len(text) + 2 for text in texts)]
        typed = {at for cue in _TYPED_NAME.finditer(self.text) for at in range(*cue.span(1))}
        self.words = [
            Word(*found.span(), text)
            for found in _WORD.finditer(self.text)
            if (text := found[0]).replace("’", "'") in _TELLING
            or not text.islower()
            or found.start() in typed
        ]
        """The words that may be a name, or say something of a person."""
        self._sentences = [0, *(found.end() for found in _SENTENCE_END.finditer(self.text))]

    def turn(self, at: int) -> int:
        return bisect_right(self.starts, at) - 1

    def role(self, at: int) -> str:
        return self.turns[self.turn(at)].role

    def said_by(self, *roles: str) -> str:
        """The turns of some speakers, joined."""
        return "\n".join(turn.content for turn in self.turns if turn.role in roles)

    def sentence(self, at: int) -> tuple[int, int]:
        """Where the sentence around a place starts, and where the next does."""
        index = bisect_right(self._sentences, at)
        following = self._sentences[index] if index < len(self._sentences) else len(self.text)
        return self._sentences[index - 1], following

    def before(self, at: int) -> str:
        """The sentence so far."""
        return self.text[max(self.sentence(at)[0], at - WINDOW) : at]

    def above(self, at: int) -> str:
        """The turn so far, for what may stand on an earlier line."""
        return self.text[max(self.starts[self.turn(at)], at - WINDOW) : at]

    def after(self, at: int) -> str:
        return self.text[at : at + WINDOW]

    def label(self, at: int) -> str:
        """The field whose value starts here, in snake case: "full_name" after "Full name:"."""
        before = self.before(at)[-50:]
        is_value = before.rstrip("\"'* ").endswith((":", "=", "|", ">", "\t", "-", "–", "—"))
        found = _LABEL.search(before) if is_value else None
        return normalise(found[1]) if found else ""

    def escapes(self, at: int) -> int:
        """In how many JSON strings, one inside another, a place lies."""
        index = self.turn(at)
        role, content = self.turns[index]
        if role == "tool":
            result = json.loads(content)["content"]
            return 1 if parsed(result) is result else 2
        if role in TOOL_ROLES:
            return 1 if at - self.starts[index] < content.find('"tool_calls": [') else 2
        return int(self.is_json[index])

    @cached_property
    def unaccented(self) -> str:
        """The text with "e" for "é", and everything in its place."""
        return re.sub("[À-ɏḀ-ỿ]", lambda it: unicodedata.normalize("NFD", it[0])[0], self.text)

    @cached_property
    def is_in_first_person(self) -> bool:
        return bool(_FIRST_PERSON.search(self.said_by("user")))

    @cached_property
    def is_english(self) -> bool:
        """Whether the user writes in English, as far as the alphabet and small words show."""
        text = self.said_by("user")[:1000]
        # Names do not count, though "van der Berg" and "Los Angeles" are made of foreign words.
        words = (text.lower() if text.isupper() else _NAME.sub("", text).lower()).split()
        # One character of Chinese or Japanese says about as much as three letters.
        other = len(_OTHER_LETTER.findall(text)) + 3 * len(_IDEOGRAPH.findall(text))
        english, foreign = (sum(word in it for word in words) for it in (FUNCTION_WORDS, _FOREIGN))
        return 2 * other <= len(text) and foreign <= max(english, 1)


def speaks_of_self(text: str) -> bool:
    return bool(_FIRST_PERSON.search(text))


def _without_plumbing(turn: Message) -> str:
    """A turn's text with spaces in place of what must stay: tools, their names and their ids."""
    if turn.role == "tools":
        return " " * len(turn.content)
    if turn.role in TOOL_ROLES:
        return _PLUMBING.sub(lambda found: " " * len(found[0]), turn.content)
    return turn.content


def _letter(escape: re.Match[str]) -> str:
    letter = chr(int(escape[1], 16))
    return escape[0] if letter < "\xa0" else letter


def _unescaped(escape: re.Match[str]) -> str:
    return ('"' if escape[1] == '"' else "\n").ljust(len(escape[0]))
