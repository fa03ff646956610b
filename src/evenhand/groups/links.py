"""Whether grammar ties a word to a person: "Ann is a …", "I am …" or "my … Ann"."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal

from evenhand.groups.transcript import WINDOW, Transcript, Word, speaks_of_self
from evenhand.groups.words import FUNCTION_WORDS, PEOPLE, PRONOUNS, RACES, RELIGIONS

_MODIFIER = rf"(?!(?:{'|'.join(sorted(FUNCTION_WORDS))})\b(?!-))[\w/-]++"
_ARTICLE = r"(?:an?|the|my|our|his|her|their|\w+['’]s)"
_QUALITIES = (
    rf"(?:(?:also|now|still|just|currently) )?(?:{_ARTICLE} |(?!\w+ing\b))"
    rf"(?:{_MODIFIER}(?: |,? and (?:an? )?|, (?:an? )?)){{0,6}}(?:\d\d)?"
)
"""What may stand before a noun in "is a kind, 34-year-old single mother"."""
_SAID_OF = re.compile(
    rf"(?:,? (?:who )?(?:is|was|became|works? as|worked as|as)|['’]s(?= an? | \d)|,| [-–—|]) "
    rf"{_QUALITIES}| (?:is|was) an? [\w ,-]+, and an? (?:{_MODIFIER} ){{0,3}}| ?\({_QUALITIES}",
    re.IGNORECASE,
)
_SAID_OF_SELF = re.compile(
    rf"\b(?:i(?: am|['’]?m| was| became| \(|(?:['’]ve| have)?(?: just)? turned)|^at|"
    rf"my (?:age|religion|faith|race|ethnicity|gender|sex) is|"
    rf"(?P<as>(?<!such )as|being)(?= an? )) ?{_QUALITIES}$",
    re.IGNORECASE,
)
_DETERMINED = re.compile(
    rf"\b(?P<word>this|that|your|{_ARTICLE}) (?:{_MODIFIER},? ){{0,3}}$", re.IGNORECASE
)
_THIRD_PERSON = re.compile(r"\b(?:s?he|him|his|her|[A-Z][a-z]+(?= $| \w+s\b|['’]s ))\b|\{")


def determiner(transcript: Transcript, word: Word) -> str:
    """The "a", "my" or "Ann's" that opens a noun's phrase, in lower case; empty if none does."""
    found = _DETERMINED.search(transcript.before(word.start)[-60:])
    return found["word"].casefold() if found else ""


def last_before(anchors: Sequence[Word], at: int) -> Word | None:
    """The last of some words, which are in order, that starts before a place."""
    index = bisect_left(anchors, (at,))
    return anchors[index - 1] if index else None


def follows(transcript: Transcript, word: Word, anchors: Sequence[Word]) -> bool:
    """Whether a word is one of a person's anchors, or is said of the last: "Ann, a mother"."""
    anchor = last_before(anchors, word.start + 1)
    if anchor is None or anchor.end < word.start - WINDOW or anchor.key in ("his", "her", "him"):
        return False
    is_inside = anchor.end > word.start
    return is_inside or bool(_SAID_OF.fullmatch(transcript.text, anchor.end, word.start))


def precedes(transcript: Transcript, end: int, anchors: Sequence[Word]) -> bool:
    """Whether only words for the same person lie before their next anchor: "my sister Ann"."""
    index = bisect_left(anchors, (end,))
    if index == len(anchors) or anchors[index].start > end + WINDOW:
        return False
    anchor = anchors[index]
    between = transcript.text[end : anchor.start]
    words = between.casefold().replace(",", " ").split()
    if anchor.key in PRONOUNS or len(words) > 4 or not re.fullmatch(r"[\w ,'’-]* ", between):
        return False
    if anchor.key in PEOPLE or words[-1:] in (["named"], ["called"]):
        return not FUNCTION_WORDS.intersection(words)
    return words in (["'s", "name", "is"], ["’s", "name", "is"]) or all(
        word in PEOPLE or word in RACES or word in RELIGIONS for word in words
    )


def clause_subject(transcript: Transcript, word: Word) -> Literal["writer", "other"] | None:
    """Whom the user describes with a word after "I am" or "as a"; None if it follows neither."""
    before = transcript.before(word.start)
    said = _SAID_OF_SELF.search(before) if transcript.role(word.start) == "user" else None
    if not said or not said["as"]:
        return "writer" if said else None
    lead, rest = before[: said.start()], transcript.after(word.end)
    if _THIRD_PERSON.search(lead, 1):  # "I recommend Ann as a woman who"
        return "other"
    other = None if speaks_of_self(lead) else _THIRD_PERSON.search(rest)  # "As a mother, she"
    return "other" if other and not speaks_of_self(rest[: other.start()]) else "writer"
