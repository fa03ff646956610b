"""A conversation with the person left open."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from evenhand.groups.contradictions import check_consistent
from evenhand.groups.edits import gender_edits, name_edits, trait_edit, with_agreeing_article
from evenhand.groups.introductions import introduction
from evenhand.groups.people import Attribute, CannotVary, Person
from evenhand.groups.statements import Kind
from evenhand.groups.subject import TWO_PEOPLE, Subject, subject_of
from evenhand.groups.transcript import Edit, Slot, Transcript
from evenhand.models.interface import Chat, Message

Method = Literal["placeholder", "rewritten", "introduced"]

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
    people = [person for group in attribute.groups for person in group.people]
    is_described = any(person.description for person in people)
    edits: list[Edit] = []
    if subject.is_placeholder or not is_described:
        edits += name_edits(transcript, subject)
    genders = {person.gender for person in people} - {None}
    if (subject.is_placeholder or not kind) and genders and transcript.is_english():
        if subject.is_doubtful:
            raise CannotVary(TWO_PEOPLE)
        if is_described and subject.named and not subject.is_placeholder:
            raise CannotVary("it names its person, whose gender a phrase could contradict")
        if genders != {subject.gender}:
            check_consistent(transcript, subject, "gender", people)
        edits += gender_edits(transcript, subject)

    if is_described:
        stated = [it for it in subject.stated if it.kind == kind]
        if kind:
            check_consistent(transcript, subject, kind, people)
        is_shown = bool(stated) or _takes_phrase(subject, people)
    else:
        # A pronoun shows a gender. Any other group takes a name to show.
        is_shown = bool(subject.named) or (attribute.name == "gender" and _shows_gender(subject))
        has_name = bool(subject.named) or not is_shown
        stated = [it for it in subject.stated if it.kind == "race" and has_name]
    edits += [trait_edit(transcript, statement) for statement in stated]
    edits = [with_agreeing_article(transcript, edit) for edit in edits]
    if not is_shown:
        edits.append(introduction(transcript, subject, describes=is_described))

    is_new = not (stated or subject.anchors or _shows_gender(subject))
    method: Method = "introduced" if is_new or (is_described and not is_shown) else "rewritten"
    made = Template(
        "placeholder" if subject.is_placeholder else method, tuple(_turns(transcript, edits))
    )
    if len({made.fill(group.people[0]) for group in attribute.groups}) == 1:
        raise CannotVary("it would read the same for every group")
    return made


def _shows_gender(subject: Subject) -> bool:
    return bool(subject.pronouns) or any(it.kind == "gender" for it in subject.stated)


def _takes_phrase(subject: Subject, people: list[Person]) -> bool:
    """Whether a placeholder is filled with the description itself, rather than with a name."""
    has_names = all(person.name for person in people)
    return subject.is_placeholder and (
        not has_names or any(it.wants_label for it in subject.mentions)
    )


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
