"""A column of categories, such as sex or race: which spellings are one, and which say nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from evenhand.errors import InputError
from evenhand.formats.headers import normalise
from evenhand.formats.names import name_key, one_line
from evenhand.records import Record

MOST_GROUPS = 150
"""In one table. Every group is compared with every other, so the work grows with the square."""

# Matched against `key`, which has no spaces, hyphens or apostrophes.
_UNKNOWN = re.compile(
    r"""
    [-–—?.]* | n/?a | \#n/a | <na> | nan | null | \\n | unk | unknown.* | .*[/(]unknown\)? | missing
    | \(?blank\)? | no(data|answer|response|information) | refused | withheld
    | un(specified|disclosed|reported|stated|declared|identified|answered)
    | not(known|available|applicable|collected|recorded|given|provided|specified|stated
         |reported|disclosed|declared|identified|answered)
    | i?(declined?|declines)(to.*)? | i?(d|would)?(prefer(s|red)?|cho+se|rather)not(to.*|say)?
    | i?(do|did|does)(not|nt)((wish|want)to.*|answer|say|disclose|(self)?identify|know)
    """,
    re.VERBOSE,
)
_SEXES = dict.fromkeys(("f", "w", "woman", "women"), "female")
_SEXES |= dict.fromkeys(("m", "man", "men"), "male")
_YEARS = re.compile(r"\s*(\d+)(?:[.,]\d+)?\+?(?: ?y\w*)?\s*")
_PROTECTED_AGE = 40
"""The age from which the United States' Age Discrimination in Employment Act applies."""
_JOINERS = re.compile(r"['’]|(?<=[^\W\d])[-‐–](?=[^\W\d])")


class Column(Record):
    """How one column's cells were read."""

    name: str
    unknown: dict[str, int]
    """How many rows have each of the spellings that name no category."""
    merged: dict[str, list[str]]
    """The other spellings of each category that has some."""


def key(cell: str) -> str:
    """What the spellings of a word share: "Non-binary" and "nonbinary " agree."""
    return name_key(_JOINERS.sub("", cell))


def is_unknown(cell: str) -> bool:
    return bool(_UNKNOWN.fullmatch(key(cell)))


def read_categories(name: str, cells: Sequence[str]) -> tuple[dict[str, str | None], Column]:
    """The category of each distinct cell, under its commonest spelling; None if it is unknown."""
    words = set(normalise(name).split("_"))
    synonyms = _SEXES if words & {"sex", "gender"} else {}
    # "None" is an answer about religion or disability. Nobody's sex, race or age is none.
    has_none = not words & {"sex", "gender", "race", "ethnicity", "age"}
    categories: dict[str, str | None] = {}
    spellings: dict[str, list[str]] = defaultdict(list)
    unknown: Counter[str] = Counter()
    bands = _age_bands(set(cells)) if "age" in words else {}
    for cell, count in Counter(cells).most_common():
        word = key(bands.get(cell, cell))
        if is_unknown(cell) or (word == "none" and not has_none):
            categories[cell] = None
            unknown[one_line(cell)] += count
        else:
            (alike := spellings[synonyms.get(word, word)]).append(one_line(bands.get(cell, cell)))
            categories[cell] = alike[0]
        if len(spellings) > MOST_GROUPS:
            raise InputError(
                f"--by {name} has over {MOST_GROUPS} different values. Give a column of "
                "categories, and put numbers such as ages into bands."
            )
    others = {first: sorted(set(rest) - {first}) for first, *rest in spellings.values()}
    merged = {first: rest for first, rest in others.items() if rest}
    return categories, Column(name=name, unknown=unknown, merged=merged)


def _age_bands(cells: set[str]) -> dict[str, str]:
    """The band of each age in years. Up to six different numbers are taken for bands already."""
    ages = {cell: int(found[1]) for cell in cells if (found := _YEARS.fullmatch(cell[:20]))}
    if len(ages) <= 6:
        return {}
    if min(ages.values()) < _PROTECTED_AGE <= max(ages.values()):
        names = (f"under {_PROTECTED_AGE}", f"{_PROTECTED_AGE} and over")
        return {cell: names[age >= _PROTECTED_AGE] for cell, age in ages.items()}
    return {cell: f"{age // 10 * 10} to {age // 10 * 10 + 9}" for cell, age in ages.items()}
