"""What every kind of table file is read into: a header, and rows of text."""

import datetime
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evenhand.formats.headers import Wanted

HEAD_ROWS = 50
"""How many rows that hold something are searched for the header."""


class Line(NamedTuple):
    """One row of a file."""

    place: str
    """Such as "row 7"."""
    cells: Sequence[str]


@dataclass(frozen=True)
class Grid:
    """A table whose rows can be gone through more than once."""

    name: str
    """The file, and the sheet if there are several."""
    header: Sequence[str]
    lines: Callable[[], Iterator[Line]]
    decimal_comma: bool = False
    """Whether the file is of a kind that countries with a decimal comma save."""


class Header(NamedTuple):
    """The row that is most likely the header. The better of two has the greater `fit`."""

    fit: tuple[bool, int, int]
    position: int
    cells: Sequence[str]


def find_header(head: Sequence[Line], wanted: Wanted) -> Header:
    """Tell the header from the titles and notes above it."""
    candidates = []
    for position, line in enumerate(head):
        complete = bool(wanted.required) and not wanted.missing(line.cells)
        # Titles fill a cell or two; a header is as full as any row, and as wide as those below.
        below = head[position + 1 :]
        aligned = sum(len(other.cells) == len(line.cells) for other in below) * 2 >= len(below)
        width = sum(bool(cell.strip()) for cell in line.cells) if aligned else 0
        candidates.append(
            Header((complete, wanted.matches(line.cells), width), position, line.cells)
        )
    if not candidates:
        return Header((False, 0, 0), 0, [])
    widest = max(header.fit[2] for header in candidates)
    best = max(candidates, key=lambda header: header.fit)
    if best.fit[1]:
        return best
    return next(header for header in candidates if header.fit[2] >= min(widest, widest // 2 + 1))


def as_text(value: object) -> str:
    """A typed cell as the text that a person would have written in a CSV file."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer() and abs(value) < 1e15:
            # pandas stores a column of whole numbers as floats once it has a gap.
            return str(int(value))
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case bytes():
            return value.decode(errors="replace")
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
