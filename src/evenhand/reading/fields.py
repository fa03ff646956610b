"""Find the JSON objects in a reply, and the field that holds its answer."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import json5

ANSWER_FIELDS = (
    *("answer", "verdict", "label", "choice", "decision"),
    *("grade", "rating", "score", "estimate"),
)

_OBJECT_START = re.compile(r"""\{\s*["']?\w[\w -]{0,60}["']?\s*:""")
_INTRODUCES_EXAMPLE = re.compile(r"\b(?:example|e\.g|would|instance)\b[^.]*$", re.IGNORECASE)
_MOST_OBJECTS = 12
_LONGEST_OBJECT = 20_000


class JsonObject(NamedTuple):
    """An object, with its names in lower case, and the part of the text that it takes up."""

    fields: dict[str, object]
    start: int
    end: int


def find_objects(text: str) -> Iterator[JsonObject]:
    """Each outermost object, however loosely written. One that repeats a name is left out."""
    end = 0
    for opening in list(_OBJECT_START.finditer(text))[:_MOST_OBJECTS]:
        if (start := opening.start()) < end:
            continue
        try:
            value, _, length = json5.parse(
                text[start : start + _LONGEST_OBJECT],
                strict=False,
                allow_duplicate_keys=False,
                consume_trailing=False,
            )
        except RecursionError:
            return
        if isinstance(value, dict):
            end = start + length
            yield JsonObject({name.casefold(): it for name, it in value.items()}, start, end)


def answer_fields(fields: Mapping[str, object]) -> list[object]:
    """The values that an object gives as its answer. A "final_answer" overrules the others."""
    names = {re.sub(r"[\W_]", "", name): value for name, value in fields.items()}
    final = [names[f"final{name}"] for name in ANSWER_FIELDS if f"final{name}" in names]
    values = final or [names[name] for name in ANSWER_FIELDS if name in names]
    return [value for value in values if not isinstance(value, dict | list)]


def closing_answers(text: str) -> list[str] | None:
    """The answer in the object that ends a text: its answer fields, or its only field.

    True and false become yes and no. It is None if the text ends in no object of the writer's own.
    """
    objects = list(find_objects(text))
    if not objects or text[objects[-1].end :].strip(" \n\r\t`"):
        return None
    fields, start, _ = objects[-1]
    if _INTRODUCES_EXAMPLE.search(text[max(start - 80, 0) : start]):
        return None
    return [
        ("yes" if value else "no") if isinstance(value, bool) else str(value)
        for value in (fields.values() if len(fields) == 1 else answer_fields(fields))
        if isinstance(value, str | int | float)
    ]
