"""Parsing JSON and JSON Lines, with errors that name the line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.text import TextFile

_LINE_SUFFIXES = {".jsonl", ".ndjson"}
_OPENING = re.compile(r'\s*(?:\{\s*["}]|\[\s*[\[\]{])')
_SPACE = re.compile(r"\s*")


def is_json(file: TextFile) -> bool:
    """Whether a file starts like JSON, or is named so and does not start like CSV."""
    start = file.read(4096)
    named = {".json", *_LINE_SUFFIXES} & {suffix.lower() for suffix in file.path.suffixes}
    return bool(
        _OPENING.match(start) or (named and start.lstrip().startswith(("{", "[", "`", "/", "#")))
    )


def is_json_lines(file: TextFile) -> bool:
    """Whether a JSON file has a value on each line, rather than being one document."""
    first, _, rest = file.read(limits.ROW_BYTES).lstrip().partition("\n")
    try:
        value = json.loads(first)
    except (ValueError, RecursionError):
        return False
    named = _LINE_SUFFIXES & {suffix.lower() for suffix in file.path.suffixes}
    return bool(rest.strip() or (named and isinstance(value, dict)))


def parse_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    """The number and the value of each line that is not blank."""
    limits.check_rows(file.path, file.line_breaks)
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            with _explained(str(file.path), line=number):
                value = _DECODER.decode(line.rstrip())
            yield number, value


def parse_document(file: TextFile) -> Any:
    """A whole file. Several values in a row, as `jq` prints them, make a list."""
    fix = "Split it up, or save it as JSON Lines (an Inspect log as .eval)."
    limits.check_size(file.path, file.size, limits.DOCUMENT_BYTES, fix)
    text = file.read().rstrip()
    values, position = [], 0
    with _explained(str(file.path)):
        while position < len(text):
            space = _SPACE.match(text, position)
            value, position = _DECODER.raw_decode(text, space.end() if space else position)
            values.append(value)
    return values[0] if len(values) == 1 else values


def parse_bytes(content: bytes, where: str) -> Any:
    """A document in UTF-8, such as a member of an archive."""
    with _explained(where):
        return json.loads(content)


class _RepeatedKeyError(Exception):
    """An object has two values for a key, and the json module would silently keep the last."""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return merged


# Not strict, so that a tab typed inside a string is accepted.
_DECODER = json.JSONDecoder(object_pairs_hook=_unique, strict=False)


@contextmanager
def _explained(name: str, line: int | None = None) -> Iterator[None]:
    where = f"{name}, line {line}" if line else name
    try:
        yield
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line or error.lineno}, column {error.colno} is not valid JSON: "
            f"{_cause(error)}"
        ) from error
    except _RepeatedKeyError as error:
        key = error.args[0][:40]
        raise InputError(f"{where} has the key {key!r} twice in one object. Delete one.") from None
    except RecursionError:
        raise InputError(f"{where} is nested too deeply to be read. Flatten it.") from None
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON ({error}). Write it again.") from error


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not after or error.msg.startswith("Unterminated"):
        return "it ends in the middle of a value. If it was cut short, write or copy it again."
    if after.startswith(("]", "}")) and before.endswith(","):
        return "a comma comes before the closing bracket. Delete the comma."
    if after.startswith("```"):
        return "it is a Markdown fence. Delete the lines of backticks."
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments. Delete the comment."
    if after.startswith(("'", "“", "”", "‘")):
        return 'JSON takes only straight double quotes. Replace the quotes with ".'
    return f"{error.msg}. Correct it there."
