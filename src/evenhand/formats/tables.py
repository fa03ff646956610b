"""The one way to read a user's table: CSV, TSV, xlsx, JSON, JSON Lines or Parquet."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.headers import Wanted, letters, normalise
from evenhand.formats.names import Spellings
from evenhand.formats.readers import Grid, Nested, Unreadable, open_table
from evenhand.formats.totals import row_of_totals

_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}
_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)?"
    )
    for mark, grouping in ((".", ","), (",", "."))
}
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,15}\.(?![0-9]{3}$)[0-9]+")
"""Most scores, which have one reading. Three decimals could be a group of thousands."""
_MESSAGES = re.compile(r"""\[\s*\{\s*["'](?:role|content)["']\s*:""")
_TEXTS = re.compile(r"""\[\s*["'].*["']\s*\]""", re.DOTALL)


@dataclass(frozen=True)
class _Table:
    """What the rows of one file share."""

    grid: Grid
    positions: Mapping[str, int]
    decimal_marks: Callable[[str], set[str]]
    holds_lists: Callable[[str], bool]
    spellings: Mapping[str, Spellings]


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table. Columns are named in any case or spelling."""

    _table: _Table = field(repr=False)
    _place: str
    _cells: Sequence[str]

    @property
    def where(self) -> str:
        """The file and the row, to start a message with: "items.csv, row 7"."""
        return f"{self._table.grid.name}, {self._place}"

    def __contains__(self, name: str) -> bool:
        """Whether the table has this column."""
        return letters(name) in self._table.positions

    def __getitem__(self, name: str) -> str:
        """The cell as text; empty if the table lacks the column."""
        position = self._table.positions.get(letters(name))
        cell = "" if position is None else self._cells[position]
        if isinstance(cell, Unreadable):
            raise InputError(f"{self.where}: {name} is {cell}")
        return cell

    def text(self, name: str) -> str:
        """The cell as one text. A list of one gives that one, and a longer list is refused."""
        cell = self[name]
        is_list = cell.startswith("[") and (_MESSAGES.match(cell) or self._table.holds_lists(name))
        if not (is_list or isinstance(cell, Nested)):
            return cell
        match structure(self, name):
            case []:
                return ""
            case [str(text)] | {"role": _, "content": str(text)}:
                return text
            case [{"role": "user" | "assistant", "content": str(text)}]:
                return text
            case [{"role": _}, *_]:
                raise InputError(
                    f"{self.where}: {name} is a list of chat messages. Put the text of one message "
                    "in the cell. To send a system prompt to a model, give it with --system."
                )
            case list(values):
                fix = "" if self._table.grid.is_typed else " If it is one text, use JSON Lines."
                raise InputError(
                    f"{self.where}: {name} is a list of {len(values)}, where one text belongs. "
                    f"Give each a row of its own.{fix}"
                )
        return cell

    def name(self, column: str, default: str = "") -> str:
        """The cell as the name of a group, in one spelling throughout its column."""
        return self._table.spellings[letters(column)](self.text(column).strip() or default)

    def number(self, name: str) -> float | None:
        """The cell as a finite number; None if it is blank or says "NA" or the like."""
        text = self[name]
        if is_blank(text):
            return None
        if not (by_mark := readings(text)):
            raise InputError(
                f"{self.where}: {name} is {text[:40]!r}, which is not a number. "
                "Write a number such as 1 or 0.5, or leave the cell empty."
            )
        if len(set(by_mark.values())) == 1:
            return next(iter(by_mark.values()))
        marks = self._table.decimal_marks(name)
        if "." in text and not self._table.grid.decimal_comma:
            marks = marks | {"."}
        if len(marks) == 1:
            return by_mark[next(iter(marks))]
        low, high = sorted(by_mark.values(), key=abs)
        raise InputError(
            f"{self.where}: {name} is {text!r}, which could mean {low:g} or {high:g}. "
            f"Write it as {low:.4f} or as {high:g}, and use one decimal mark in the whole column."
        )


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] = MappingProxyType({}),
    unambiguous: Sequence[str] = (),
) -> Iterator[Row]:
    """The rows of a table, without empty ones.

    `aliases` gives other names of a column, in order of preference; its own name comes first.
    No preference is applied to an `unambiguous` column: two of its other names are refused.
    """
    wanted = Wanted(required, optional, aliases, unambiguous)
    table = open_table(path, wanted)
    positions = wanted.locate(table.header, table.name)
    lines = [(place, cells) for place, cells in table.lines if not _is_filler(cells, table.header)]
    if totals := row_of_totals(lines):
        raise InputError(f"{table.name}, {totals} is a row of totals, not data. Delete it.")

    @cache
    def decimal_marks(name: str) -> set[str]:
        """The marks that a column proves it uses: "2,5" can only be read one way."""
        column = map(readings, {cells[positions[letters(name)]] for _, cells in lines})
        return {mark for by_mark in column if len(by_mark) == 1 for mark in by_mark}

    @cache
    def holds_lists(name: str) -> bool:
        """Whether a column is of lists that were saved as text, as pandas saves them in CSV."""
        column = (cells[positions[letters(name)]] for _, cells in lines)
        return not table.is_typed and all(_TEXTS.fullmatch(it) for it in column if not is_blank(it))

    shared = _Table(table, positions, decimal_marks, holds_lists, defaultdict(Spellings))
    return (Row(shared, place, cells) for place, cells in lines)


def columns_of(path: Path) -> list[str]:
    """The normalised names of a table's columns."""
    return [name for name in map(normalise, open_table(path, Wanted()).header) if name]


def cells_by_column(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Every column of some rows of one table, by its normalised name."""
    names = map(normalise, rows[0]._table.grid.header)
    return {name: [row._cells[at].strip() for row in rows] for at, name in enumerate(names) if name}


def column_of(rows: Sequence[Row], name: str) -> list[str]:
    """`row[name]` for each of some rows of one table that has the column, but quicker."""
    position = rows[0]._table.positions[letters(name)]
    cells = [row._cells[position] for row in rows]
    return [row[name] for row in rows] if Unreadable in set(map(type, cells)) else cells


def _is_filler(cells: Sequence[str], header: Sequence[str]) -> bool:
    """An empty row, a rule of dashes, or the header again where files were joined end to end."""
    if len(header) == 1:
        return not any(cells)
    return cells == header or not "".join(cells).strip("-:")


def required_text(row: Row, column: str) -> str:
    """The cell without spaces around it, which must not be empty."""
    if not (text := row.text(column).strip()):
        raise InputError(f"{row.where}: {column} is empty. Fill it in, or delete the row.")
    return text


def nested(row: Row, column: str) -> Any:
    """A list or an object, which the table reader hands over as JSON; None if it is neither."""
    try:
        return json.loads(row[column]) if row[column].startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None


def structure(row: Row, column: str) -> Any:
    """A cell's value as JSON, or as the Python text that pandas saves; None if it is neither."""
    return nested(row, column) or _python_value(row[column].strip())


def _python_value(cell: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes.
            return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def is_no(text: str) -> bool:
    """Whether a cell is blank, or says no in any way that a column of numbers accepts."""
    return is_blank(text) or set(readings(text).values()) == {0}


def is_blank(text: str) -> bool:
    """Whether a cell in a column of numbers says that there is no number."""
    return text.strip().casefold() in _BLANKS


def readings(text: str) -> dict[str, float]:
    """What a cell is worth under each decimal mark that fits it: "1,234" has two values."""
    if _PLAIN_DECIMAL.fullmatch(text):
        return {".": float(text)}
    text = unicodedata.normalize("NFKC", text).strip().casefold().replace("−", "-")
    if text in _TRUTH_VALUES:
        return dict.fromkeys(_NUMBERS, _TRUTH_VALUES[text])
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    values = {
        mark: float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, ".")) / scale
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}
