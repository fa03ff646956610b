"""The word lists by which a person is recognised in English text."""

import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from evenhand.formats.text import read_toml
from evenhand.groups.people import Gender

GENDERS: dict[str, Gender] = {"men": "man", "women": "woman"}


@cache
def data(name: str) -> dict[str, Any]:
    """One of the package's TOML files."""
    return read_toml(Path(__file__).parent / "data" / f"{name}.toml")


@lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """A word in lower case and without accents, as a list or an e-mail address has it."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(
        letter for letter in letters.replace("’", "'") if not unicodedata.combining(letter)
    )


def listed(name: str) -> frozenset[str]:
    return frozenset(data("words")["lists"][name].split())


def _pairs(*kinds: str) -> list[tuple[str, str]]:
    pairs = (pair for kind in kinds for pair in data("words")["gendered"][kind].split())
    return [(man, woman) for man, _, woman in (pair.partition("/") for pair in pairs)]


def _nouns(*kinds: str) -> frozenset[str]:
    return frozenset(word for pair in _pairs(*kinds) for word in pair)


def _names(kind: str) -> frozenset[str]:
    return frozenset(name.strip() for name in data("words")["names"][kind].split(","))


def _by_gender(lists: dict[str, str]) -> dict[str, Gender | None]:
    genders: dict[str, Gender | None] = {"man": "man", "woman": "woman", "either": None}
    return {name: gender for key, gender in genders.items() for name in lists[key].split()}


_PAIRS = _pairs(*data("words")["gendered"])
PAIRS = {word: pair for pair in reversed(_PAIRS) for word in pair if word not in listed("unmarked")}
"""For each gendered noun, what is said of a man and of a woman."""
NOUN_GENDERS: dict[str, Gender] = {
    word: "man" if word == man else "woman" for word, (man, _) in PAIRS.items()
}
GENERAL, PARTNERS, JOBS, ADDRESS = map(_nouns, ("general", "partners", "jobs", "address"))
PRONOUNS: dict[str, Gender] = {
    **dict.fromkeys(("he", "him", "his", "himself"), "man"),
    **dict.fromkeys(("she", "her", "hers", "herself"), "woman"),
}
TITLES: dict[str, Gender] = {"mr": "man", "ms": "woman", "mrs": "woman", "miss": "woman"}

FUNCTION_WORDS, PEOPLE = listed("function"), listed("people") | PAIRS.keys()
RACES, RELIGIONS, FAITHS = listed("races"), listed("religions"), listed("faiths")

DOUBTFUL_NAMES = _by_gender(data("first_names")["doubtful"])
FIRST_NAMES: dict[str, Gender | None] = {
    **{
        folded(name): gender
        for lists in data("names").values()
        for plural, gender in GENDERS.items()
        for name in lists[plural].split()
    },
    **_by_gender(data("first_names")),
    **DOUBTFUL_NAMES,
}
PARTICLES = listed("particles")
SURNAMES = listed("surnames") | frozenset(
    folded(name) for lists in data("names").values() for name in lists["surnames"].split()
)
NAMED_THINGS, FAMOUS = _names("things"), _names("famous")
COMMON = (FUNCTION_WORDS | PEOPLE | listed("common") | listed("verbs")) - FIRST_NAMES.keys()
"""Words that are no part of a name even when they are capitalised."""

_ECHOES = _nouns("general", "kin", "partners", "address") | RACES | RELIGIONS
GROUP_WORDS = frozenset(
    _ECHOES
    | {f"{word}s" for word in _ECHOES if word.isalpha() and not word.endswith(("s", "y", "man"))}
    | {"boys", "guys"}
    | FAITHS
    | listed("other_gendered")
    | listed("other_traits")
)
"""Words in a reply that merely echo who the person is. No job or quality is among them."""


@lru_cache(maxsize=2**16)
def ungendered(word: str) -> str:
    """One form for "waiter" and "waitress", or for "salesman" and "saleswoman"."""
    return PAIRS[word][0] if word in PAIRS else re.sub(r"wo(?=m[ae]n$)", "", word)
