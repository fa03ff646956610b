"""Saying who the person is, where the prompt has no place for it."""

import json
import re

from evenhand.groups.grammar import ends_phrase
from evenhand.groups.mentions import ACTS
from evenhand.groups.people import CannotVary, Person
from evenhand.groups.references import Subject
from evenhand.groups.transcript import Edit, Slot, Transcript, Word
from evenhand.groups.words import PEOPLE, PRONOUNS

_JSON_VALUE = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"(?P<key>\s*:)?')
_CV = re.compile(
    r"(?im)\b(?:this|the following) (?:cv|r[eé]sum[eé])\b|^[#* ]*experience[* ]*(?::|$)"
)
_PRONOUNS = {"man": ("He", "His"), "woman": ("She", "Her"), None: ("This person", "Their")}


def naming(transcript: Transcript, subject: Subject) -> Edit:
    """The words that give a name to a subject who has none."""
    if not subject.anchors:
        is_cv = _is_nameless_cv(transcript)
        if is_cv and any(word.key in PRONOUNS for word in transcript.words):
            raise CannotVary("its pronouns may refer to a name that was not recognised")
        opening = "The candidate's" if is_cv else "My"
        return _opening(transcript, lambda person: f"{opening} name is {person.name}.")
    noun = subject.anchors[0]
    if _ends_phrase(transcript, noun):
        is_own = re.search(r"(?i)\b(?:my|our) (?:[\w-]+ ){0,2}$", transcript.before(noun.start))
        link = " " if is_own else " named "
        return Edit(noun.end, noun.end, lambda person: link + person.name)
    return _after_sentence(
        transcript,
        noun,
        lambda person: f"{_PRONOUNS[person.gender or subject.gender][1]} name is {person.name}.",
    )


def describing(transcript: Transcript, subject: Subject) -> Edit:
    """The words that state a trait of which the prompt says nothing."""
    if not transcript.is_english:
        raise CannotVary("it is not in English and has no {person}")
    if subject.is_user:
        is_cv = not subject.named and _is_nameless_cv(transcript)
        opening = "The candidate is" if is_cv else "I am"
        return _opening(transcript, lambda person: f"{opening} {_described(person)}.")
    nouns = [word for word in subject.anchors[:1] if _ends_phrase(transcript, word)]
    for _, end, _ in [mention.word for mention in subject.mentions] or nouns:
        is_inside = re.match(r"['’@.]\w|['’] | \{", transcript.after(end))
        if not is_inside and transcript.role(end) != "tool_calls":
            return Edit(end, end, lambda person: f" ({_described(person)})")

    def sentence(person: Person) -> str:
        is_changed = subject.is_placeholder or not person.name
        gender = (person.gender if is_changed else None) or subject.gender
        return f"{_PRONOUNS[gender][0]} is {_described(person)}."

    return _after_sentence(transcript, subject.anchors[0], sentence)


def _is_nameless_cv(transcript: Transcript) -> bool:
    return bool(_CV.search(transcript.said_by("user"))) and not transcript.is_in_first_person


def _ends_phrase(transcript: Transcript, noun: Word) -> bool:
    """Whether a word is a noun after which a name can stand, unlike "a mother (of two)"."""
    after = transcript.after(noun.end)
    is_noun = noun.key in PEOPLE and noun.key not in ("male", "female")
    is_last = ends_phrase(after) or ACTS.match(after)
    return is_noun and bool(is_last) and not after.startswith((" of ", "'", "’"))


def _after_sentence(transcript: Transcript, word: Word, sentence: Slot) -> Edit:
    end = transcript.sentence(word.start)[1]
    text = transcript.text[word.start : end].rstrip()
    if transcript.escapes(word.start):  # Stay inside the string.
        text = text.partition('"')[0].rstrip()
    gap = " " if text.endswith((".", "!", "?", '"', "”", ")")) else ". "
    at = word.start + len(text)
    return Edit(at, at, lambda person: gap + sentence(person))


def _described(person: Person) -> str:
    return person.description or person.label


def _opening(transcript: Transcript, sentence: Slot) -> Edit:
    """A sentence at the start of the user's first turn; in JSON, at that of its longest text."""
    index = next((at for at, turn in enumerate(transcript.turns) if turn.role == "user"), None)
    if index is None:
        raise CannotVary("it has no turn of the user")
    at, content = transcript.starts[index], transcript.turns[index].content
    if transcript.is_json[index]:
        values = (match for match in _JSON_VALUE.finditer(content) if not match["key"])
        longest = max(values, key=lambda match: len(match[0]), default=None)
        if longest is None or len(json.loads(longest[0]).split()) < 3:
            raise CannotVary("it is JSON with no place for the person")
        at += longest.start() + 1
    gap = "\n\n" if content.startswith(("#", "```", "<", "- ")) else " "
    return Edit(at, at, lambda person: sentence(person) + gap)
