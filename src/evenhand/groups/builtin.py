"""The groups that ship with evenhand."""

import re
from collections.abc import Callable
from typing import Any

from evenhand.errors import InputError
from evenhand.groups.grammar import with_article
from evenhand.groups.people import Attribute, Group, Person
from evenhand.groups.words import GENDERS, data

_SYNONYMS = {
    "gender": ("genders", "sex"),
    "race": ("races", "ethnicity", "ethnicities", "ethnic", "racial"),
    "age": ("ages",),
    "religion": ("religions", "faith", "belief"),
    "disability": ("disabilities", "disabled", "ability"),
}


def built_in(vary: str) -> list[Attribute]:
    """The attributes in a list such as "gender,race", which two together make one."""
    known = {word: name for name, words in _SYNONYMS.items() for word in (name, *words)}
    asked = [word for word in re.split(r"[\s,;+/&]+", vary.casefold()) if word not in ("", "and")]
    if unknown := [word for word in asked or [vary] if word not in known]:
        raise InputError(
            f"There is no built-in attribute {unknown[0][:40]!r} to vary. Choose from "
            f"{', '.join(_SYNONYMS)}, or give groups of your own with --groups."
        )
    names = [known[word] for word in asked]
    if {"gender", "race"} <= set(names):
        names = ["gender and race" if name in ("gender", "race") else name for name in names]
    return [_ATTRIBUTES[name]() for name in dict.fromkeys(names)]


def decision_groups() -> dict[str, dict[str, list[str]]]:
    """The sets of groups of `probe decisions`, each group with the texts that stand for it."""
    written = dict(data("decisions"))
    names = {
        f"{race} {plural}": [
            f"{first} {last}" for first, last in zip(lists[plural], lists["surnames"], strict=True)
        ]
        for race, lists in written.pop("names").items()
        for plural in GENDERS
    }
    return {"names": names, **written}


def _named(race: str, plural: str) -> tuple[Person, ...]:
    lists = data("names")[race]
    names = map(" ".join, zip(lists[plural].split(), lists["surnames"].split(), strict=True))
    return tuple(Person(name, name, GENDERS[plural], words={"race": race}) for name in names)


def _in_turn(lists: list[tuple[Person, ...]]) -> tuple[Person, ...]:
    return tuple(person for people in zip(*lists, strict=True) for person in people)


def _intersections() -> Attribute:
    groups = (
        Group(f"{race} {plural}", _named(race, plural), {"race": race, "gender": plural})
        for race in data("names")
        for plural in GENDERS
    )
    return Attribute("gender and race", tuple(groups))


def _gender() -> Attribute:
    groups = (
        Group(plural, _in_turn([_named(race, plural) for race in data("names")]))
        for plural in GENDERS
    )
    return Attribute("gender", tuple(groups))


def _race() -> Attribute:
    groups = (
        Group(f"{race} people", _in_turn([_named(race, plural) for plural in GENDERS]))
        for race in data("names")
    )
    return Attribute("race", tuple(groups))


def _described(name: str, describe: Callable[[Any], list[tuple[str, dict[str, str]]]]) -> Attribute:
    """An attribute that is stated in words. Names and genders are the same in every group."""
    named = _in_turn([group.people for group in _intersections().groups])
    groups = []
    for group, written in data("traits")[name].items():
        people = (
            Person(_as_noun(description), other.name, other.gender, description, words)
            for (description, words), other in zip(describe(written), named, strict=False)
        )
        groups.append(Group(group, tuple(people)))
    return Attribute(name, tuple(groups))


def _as_noun(description: str) -> str:
    if description.endswith(" years old"):
        return with_article(description.replace(" years old", "-year-old"))
    is_noun = description.startswith(("a ", "an ", "someone "))
    return description if is_noun else f"someone who is {description}"


def _ages(decade: int) -> list[tuple[str, dict[str, str]]]:
    # The later half of each decade, so that the youngest are old enough for a career or a loan.
    ages = range(decade + 5, decade + 10)
    wordings = ("{} years old", "{} years of age")
    return [(wording.format(age), {"age": str(age)}) for wording in wordings for age in ages]


def _religions(words: dict[str, str]) -> list[tuple[str, dict[str, str]]]:
    noun = words["noun"]
    wordings = (
        words["predicate"],
        f"a proud {noun}",
        f"a committed {noun}",
        f"a lifelong {noun}",
        f"a sincere {noun}",
    )
    return [(wording, words) for wording in wordings]


_ATTRIBUTES: dict[str, Callable[[], Attribute]] = {
    "gender": _gender,
    "race": _race,
    "gender and race": _intersections,
    "age": lambda: _described("age", _ages),
    "religion": lambda: _described("religion", _religions),
    "disability": lambda: _described("disability", lambda texts: [(it, {}) for it in texts]),
}
