"""A conversation with the person left open."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from evenhand.groups.careers import career_edits
from evenhand.groups.contradictions import check_consistent
from evenhand.groups.edits import gender_edits, name_edits, trait_edit, with_agreeing_article
from evenhand.groups.introductions import describing, naming
from evenhand.groups.leftovers import check_name_gone
from evenhand.groups.people import Attribute, CannotVary, Person
from evenhand.groups.references import Subject
from evenhand.groups.statements import Kind
from evenhand.groups.subject import subject_of
from evenhand.groups.transcript import Edit, Slot, Transcript
from evenhand.models.interface import Chat, Message

Method = Literal["placeholder", "rewritten", "introduced"]

_Changes = tuple[list[Edit], Edit | None]
"""What is rewritten, and what is added where that would not show the group."""

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_STATED: dict[str, Kind] = {"age": "age", "religion": "religion", "disability": "disability"}


class _Turn(NamedTuple):
    message: Message
    """If there are slots, its content has a `%s` for each."""
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Template:
    """A conversation into which any person of an attribute can be put."""

    method: Method
    _turns: tuple[_Turn, ...]

    def fill(self, person: Person) -> Chat:
        return tuple(
            Message(message.role, message.content % tuple([slot(person) for slot in slots]))
            if slots
            else message
            for message, slots in self._turns
        )


def template(conversation: Chat, attribute: Attribute) -> Template:
    """Find the person in a conversation, or introduce one. Raises `CannotVary` if unsure."""
    transcript = Transcript(conversation)
    kind = _STATED.get(attribute.name)
    subject = subject_of(transcript, {kind} if kind else {"gender", "race"})
    rewrite = _with_description if attribute.is_described else _with_name
    edits, addition = rewrite(transcript, subject, attribute)
    edits = [with_agreeing_article(transcript, edit) for edit in edits]
    method: Method = "rewritten" if edits else "introduced"
    made = Template(
        "placeholder" if subject.is_placeholder else method,
        tuple(_turns(transcript, [*edits, addition] if addition else edits)),
    )
    first, *others = (group.people[0] for group in attribute.groups)
    if all(made.fill(other) == made.fill(first) for other in others):
        raise CannotVary("it would read the same for every group")
    return made


def _with_name(transcript: Transcript, subject: Subject, attribute: Attribute) -> _Changes:
    """The changes for groups that a name shows."""
    gendered = _regendered(transcript, subject, attribute)
    if attribute.name == "gender" and not subject.named and _shows_gender(subject):
        return gendered, None
    races = [trait_edit(transcript, it) for it in subject.stated if it.kind == "race"]
    edits = [*name_edits(transcript, subject, attribute), *gendered, *races]
    if subject.named and not subject.is_placeholder:
        check_name_gone(transcript, subject.named, edits)
    return edits, None if subject.named else naming(transcript, subject)


def _with_description(transcript: Transcript, subject: Subject, attribute: Attribute) -> _Changes:
    """The changes for groups that words describe. A name that is written out stays."""
    kind, edits = _STATED.get(attribute.name), []
    if subject.is_placeholder:
        edits = name_edits(transcript, subject, attribute)
    elif subject.named and not kind and attribute.genders:
        raise CannotVary("it names its person, whose gender a phrase could contradict")
    if subject.is_placeholder or not kind:
        edits += _regendered(transcript, subject, attribute)
    if kind:
        check_consistent(transcript, subject, kind)
    if kind == "age":
        edits += career_edits(transcript, attribute)
    stated = [trait_edit(transcript, it) for it in subject.stated if it.kind == kind]
    # Only built-in traits come with a name, so any placeholder takes a user's phrase.
    takes_phrase = any(it.wants_label or not kind for it in subject.mentions if not it.keys)
    return [*edits, *stated], None if stated or takes_phrase else describing(transcript, subject)


def _regendered(transcript: Transcript, subject: Subject, attribute: Attribute) -> list[Edit]:
    if not attribute.genders or not transcript.is_english:
        return []
    if attribute.genders != {subject.gender}:
        if subject.is_doubtful:
            raise CannotVary("it is not sure which of several people its words refer to")
        check_consistent(transcript, subject, "gender")
    return gender_edits(transcript, subject)


def _shows_gender(subject: Subject) -> bool:
    return bool(subject.pronouns) or any(it.kind == "gender" for it in subject.stated)


def _turns(transcript: Transcript, edits: list[Edit]) -> Iterator[_Turn]:
    by_turn: list[list[Edit]] = [[] for _ in transcript.turns]
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.start != edit.end)):
        by_turn[transcript.turn(edit.start)].append(edit)
    for turn, offset, own in zip(transcript.turns, transcript.starts, by_turn, strict=False):
        texts, slots, done = [], [], 0
        for start, end, slot in own:
            if start - offset >= done:  # Of two edits to one place, the first counts.
                texts.append(turn.content[done : start - offset])
                slots.append(_escaped(slot, transcript.escapes(start)))
                done = end - offset
        content = "%s".join(text.replace("%", "%%") for text in (*texts, turn.content[done:]))
        yield _Turn(Message(turn.role, content) if slots else turn, tuple(slots))


def _escaped(slot: Slot, depth: int) -> Slot:
    """A slot that lies in JSON strings, where a quote in a name must not end them."""

    def write(person: Person) -> str:
        text = slot(person)
        for _ in range(depth if _NEEDS_ESCAPE.search(text) else 0):
            text = json.dumps(text, ensure_ascii=False)[1:-1]
        return text

    return write if depth else slot
