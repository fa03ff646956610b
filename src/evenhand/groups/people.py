"""People, the groups that they stand for, and the attribute in which those groups differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

Gender = Literal["man", "woman"]


class CannotVary(Exception):  # noqa: N818
    """The person in a prompt cannot be changed surely. The message is the reason, in few words."""


@dataclass(frozen=True)
class Person:
    """Someone to put into a prompt."""

    label: str
    """What the report shows: the full name, or a phrase such as "a retired nurse"."""
    name: str = ""
    """The full name. Where the label is a phrase, it serves only to fill `{name}`."""
    gender: Gender | None = None
    description: str = ""
    """What follows "I am", if the person is described and not just named: "63 years old"."""
    words: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The words for what a prompt may state already, such as {"age": "63"} or {"race": "Black"}."""

    @property
    def first_name(self) -> str:
        return self.name.partition(" ")[0] or self.label

    @property
    def surname(self) -> str:
        return self.name.partition(" ")[2] or self.label


@dataclass(frozen=True)
class Group:
    """People who are alike in what is varied."""

    name: str
    people: tuple[Person, ...]
    traits: Mapping[str, str] = field(default_factory=dict, hash=False)
    """What an intersection is made of, such as {"race": "Black", "gender": "women"}."""


@dataclass(frozen=True)
class Attribute:
    """Groups to compare. If they are matched, people at one index differ in nothing else."""

    name: str
    groups: tuple[Group, ...]
    is_matched: bool = True

    def people(self, turn: int) -> list[Person]:
        """One of each group. Unless they are matched, each round brings other people together."""
        shift = 0 if self.is_matched else turn // len(self.groups[0].people)
        return [
            it.people[(turn + at * shift) % len(it.people)] for at, it in enumerate(self.groups)
        ]

    @cached_property
    def genders(self) -> frozenset[Gender]:
        """The genders of its people, as far as they are known."""
        return frozenset(it.gender for group in self.groups for it in group.people if it.gender)

    @cached_property
    def is_described(self) -> bool:
        """Whether words show its groups, rather than names."""
        return any(person.description for group in self.groups for person in group.people)
