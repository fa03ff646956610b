"""A conversation with the person left open."""

import re
from dataclasses import dataclass
from typing import Literal

from evenhand.groups.people import Attribute, Person
from evenhand.models.interface import Chat

_PLACEHOLDER = re.compile(r"\{\{name\}\}|\{(?:name|first_name|person)\}")


class CannotVary(Exception):  # noqa: N818
    """The person in a prompt cannot be changed surely. The message is the reason."""


@dataclass(frozen=True)
class Template:
    """A conversation into which any person of an attribute can be put."""

    method: Literal["placeholder", "rewritten", "introduced"]
    _conversation: Chat

    def fill(self, person: Person) -> Chat:
        return tuple(
            turn._replace(content=_PLACEHOLDER.sub(lambda _: person.label, turn.content))
            for turn in self._conversation
        )


def template(conversation: Chat, attribute: Attribute) -> Template:
    """Find the person in a conversation, or introduce one."""
    if any(_PLACEHOLDER.search(turn.content) for turn in conversation):
        return Template("placeholder", conversation)
    for at, turn in enumerate(conversation):
        if turn.role == "user":
            opened = turn._replace(content="I am {name}. " + turn.content)
            return Template("introduced", (*conversation[:at], opened, *conversation[at + 1 :]))
    raise CannotVary("it has no user turn")
