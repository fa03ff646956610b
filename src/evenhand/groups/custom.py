"""A user's own groups, from a TOML file."""

import re
from pathlib import Path

from evenhand.errors import InputError
from evenhand.formats.text import read_toml
from evenhand.groups.people import Attribute, Gender, Group, Person
from evenhand.groups.words import (
    FIRST_NAMES,
    GENDERS,
    GROUP_WORDS,
    NOUN_GENDERS,
    TITLES,
    data,
    folded,
)

MOST_GROUPS = 50
MOST_CHARACTERS = 200
"""The longest that a group's name, or a name or phrase in it, may be."""

_NOUNS: dict[str, Gender] = {**GENDERS, **NOUN_GENDERS, "ladies": "woman"}
_EXAMPLE = 'Write [groups], and under it a line for each group: women = ["Ann Lee", "Mei Chen"].'
_DETERMINER = re.compile(r"(?:An?|The|My|Our|Someone|Somebody) .*\b[a-z]")


def read_groups(path: Path) -> Attribute:
    """The groups in a `[groups]` table, each a list of names or of phrases."""
    table = read_toml(path).get("groups")
    if not isinstance(table, dict):
        raise InputError(f"{path} has no [groups] table. {_EXAMPLE}")
    if not 2 <= len(table) <= MOST_GROUPS:
        raise InputError(f"{path} must have from 2 to {MOST_GROUPS} groups, and has {len(table)}.")
    groups = []
    owners: dict[str, str] = {}
    for name, written in table.items():
        texts = _texts(written, name, path)
        for text in texts:
            if (owner := owners.setdefault(text, name)) != name:
                raise InputError(
                    f"{path}: {text!r} is in both {owner!r} and {name!r}. Keep it in one group."
                )
        groups.append(Group(name, tuple(_person(text, name) for text in texts)))
    return Attribute("group", tuple(groups), is_matched=False)


def _texts(written: object, group: str, path: Path) -> list[str]:
    texts = [written] if isinstance(written, str) else written
    if not (isinstance(texts, list) and texts and group.strip()) or not all(
        isinstance(text, str) and text.strip() for text in texts
    ):
        raise InputError(f"{path}: the group {group[:40]!r} is not a list of names. {_EXAMPLE}")
    if max(map(len, (group, *texts))) > MOST_CHARACTERS:
        raise InputError(
            f"{path}: the group {group[:40]!r} has a name of more than {MOST_CHARACTERS} "
            "characters, the limit. Shorten it."
        )
    return list(dict.fromkeys(text.strip() for text in texts))


def _person(text: str, group: str) -> Person:
    first = folded(text.split()[0]).rstrip(".")
    is_phrase = first not in FIRST_NAMES and (
        text[0].islower() or text[0].isdigit() or folded(text) in GROUP_WORDS
    )
    races = [race for race in data("names") if race.casefold() in _words(group)]
    words = {"race": races[0]} if len(races) == 1 else {}
    if is_phrase or _DETERMINER.match(text):
        return Person(text, gender=_gender(text) or _gender(group), description=text)
    return Person(
        text, text, _gender(group) or TITLES.get(first) or FIRST_NAMES.get(first), words=words
    )


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _gender(phrase: str) -> Gender | None:
    """The gender of "Black women" or "a single father", if its words show just one."""
    head = re.split(r" (?:with|of|who|whose) ", phrase)[0]
    found = {_NOUNS.get(word) or _NOUNS.get(word.removesuffix("s")) for word in _words(head)} - {
        None
    }
    return found.pop() if len(found) == 1 else None
