"""What every kind of table file is read into: a header, and rows of text."""

import datetime
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import NamedTuple

from evenhand.formats.headers import Wanted
from evenhand.models.reasoning import storable

HEAD_ROWS = 50
"""How many rows that hold something are searched for the header."""


class Line(NamedTuple):
    """One row of a file."""

    place: str
    """Such as "row 7"."""
    cells: Sequence[str]

    def fitted(self, width: int) -> "Line":
        """The row, cut or padded to `width` cells."""
        return Line(self.place, [*self.cells[:width], *[""] * (width - len(self.cells))])


@dataclass(frozen=True)
class Grid:
    """A table whose rows can be gone through more than once."""

    name: str
    """The file, and the sheet if there are several."""
    header: Sequence[str]
    lines: Callable[[], Iterator[Line]]
    decimal_comma: bool = False
    """Whether the file is of a kind that countries with a decimal comma save."""


class Unreadable(str):
    """Stands in for a cell that has no value, and says why. Using the cell is an error."""

    __slots__ = ()


class Fit(NamedTuple):
    """How much a row looks like the wanted header. Greater is better."""

    complete: bool = False
    """Whether it has every required column."""
    matches: int = 0
    width: int = 0
    """How many cells it fills; 0 if most rows below it have another number of cells."""


class Header(NamedTuple):
    """The row that is most likely the header."""

    fit: Fit
    position: int
    cells: Sequence[str]


def find_header(head: Sequence[Line], wanted: Wanted) -> Header:
    """Tell the header from the titles and notes above it."""
    rows = [Header(_fit(head, at, wanted), at, line.cells) for at, line in enumerate(head)]
    if not rows:
        return Header(Fit(), 0, [])
    named = [row for row in rows if row.fit.complete] or [r for r in rows if r.fit.matches > 1]
    # Titles fill a cell or two, and a header fills about as many as the rows below it.
    widths = [row.fit.width for row in named or rows]
    enough = max(max(widths) // 2 + 1, 0 if named else median_high(widths))
    return next((row for row in named or rows if row.fit.width >= enough), (named or rows)[0])


def filled_width(cells: Sequence[str]) -> int:
    """How many cells a row has, without the empty ones at its end."""
    return max((place for place, cell in enumerate(cells, start=1) if cell), default=0)


def _fit(head: Sequence[Line], position: int, wanted: Wanted) -> Fit:
    cells, below = head[position].cells, head[position + 1 :]
    named = filled_width(cells)
    agreeing = sum(
        filled_width(line.cells) <= len(cells) and named <= len(line.cells) for line in below
    )
    # pandas leaves the first column, its index, without a name.
    width = 1 + sum(map(bool, cells[1:]))
    return Fit(
        complete=bool(wanted.required) and not wanted.missing(cells),
        matches=wanted.matches(cells),
        width=width if agreeing * 2 >= len(below) else 0,
    )


def as_text(value: object) -> str:
    """A typed cell as the text that a person would have written in a CSV file."""
    match value:
        case str():
            return value if value.isascii() else storable(value)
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
            return storable(json.dumps(value, ensure_ascii=False, default=str))
    return str(value)
