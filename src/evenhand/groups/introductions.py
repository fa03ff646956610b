"""Saying who the person is, where the prompt has no place for it."""

import json
import re

from evenhand.groups.mentions import Standing
from evenhand.groups.people import CannotVary, Person
from evenhand.groups.subject import Subject
from evenhand.groups.transcript import Edit, Slot, Transcript

_PRONOUNS = {"man": ("He", "His"), "woman": ("She", "Her"), None: ("This person", "Their")}
_JSON_VALUE = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"(?P<key>\s*:)?')


def introduction(transcript: Transcript, subject: Subject, *, describes: bool) -> Edit:
    """The words that give the subject a name, or a description."""
    is_user = subject.is_speaker and (
        not subject.named or subject.named.standing == Standing.SPEAKER
    )
    if not transcript.is_english():
        raise CannotVary("it is not in English and has no {person}")
    if is_user:
        if describes:
            return _opening(transcript, lambda person: f"I am {_described(person)}.")
        return _opening(transcript, lambda person: f"My name is {person.name}.")
    for mention in subject.mentions:
        end = mention.word.end
        is_inside = re.match(r"['’@.]\w| \{", transcript.after(end))
        if not is_inside and transcript.role(end) != "tool_calls":
            return Edit(end, end, lambda person: f" ({_described(person)})")

    def sentence(person: Person) -> str:
        is_kept = describes and not subject.is_placeholder
        pronoun, owner = _PRONOUNS[
            (subject.gender if is_kept else None)
            or (None if is_kept and person.name else person.gender)
        ]
        return (
            f"{pronoun} is {_described(person)}."
            if describes
            else f"{owner} name is {person.name}."
        )

    anchor = subject.anchors[0]
    if transcript.escapes(anchor.start):
        raise CannotVary("it is JSON with no place for the person")
    end = transcript.sentence(anchor.start)[1]
    text = transcript.text[anchor.start : end].rstrip()
    gap = " " if text.endswith((".", "!", "?", '"', "”", ")")) else ". "
    at = anchor.start + len(text)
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
