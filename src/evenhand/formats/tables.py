"""The one reader of users' tables: CSV, TSV, xlsx, JSON, JSON Lines and Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType

from evenhand.errors import InputError
from evenhand.formats import limits, numbers
from evenhand.formats.archives import ZIP_MAGIC
from evenhand.formats.delimited import read_delimited
from evenhand.formats.grid import Grid, Line, Unreadable
from evenhand.formats.headers import Wanted, letters, normalise
from evenhand.formats.json_tables import read_json_table
from evenhand.formats.json_text import is_json
from evenhand.formats.parquet import PARQUET_MAGIC, read_parquet
from evenhand.formats.text import TextFile, first_bytes, read_text
from evenhand.formats.toml import read_toml
from evenhand.formats.workbook import read_workbook

__all__ = ["Row", "columns_of", "normalise", "read_table", "read_text", "read_toml"]

_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old Excel workbook (xls) or one with a password",
    b"%PDF": "a PDF document",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow file",
    b"SQLite format": "an SQLite database",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY": "a bzip2 archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches the file)",
}


@dataclass
class _Table:
    """What the rows of one file share."""

    grid: Grid
    positions: Mapping[str, int]
    _marks: dict[int, set[str]] = field(default_factory=dict)

    def decimal_marks(self, name: str) -> set[str]:
        """The marks that a column uses. It costs a pass, so only an ambiguous cell asks."""
        position = self.positions[letters(name)]
        if position not in self._marks:
            cells = (line.cells[position] for line in self.grid.lines())
            self._marks[position] = numbers.decimal_marks(cells)
        return self._marks[position]


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table. Columns are named in any case or spelling."""

    _table: _Table = field(repr=False)
    _line: Line

    @property
    def where(self) -> str:
        """The file and the row, to start a message with: "items.csv, row 7"."""
        return f"{self._table.grid.name}, {self._line.place}"

    def __contains__(self, name: str) -> bool:
        """Whether the table has this column."""
        return letters(name) in self._table.positions

    def __getitem__(self, name: str) -> str:
        """The cell as text; empty if the table lacks the column."""
        position = self._table.positions.get(letters(name))
        cell = "" if position is None else self._line.cells[position]
        if isinstance(cell, Unreadable):
            raise InputError(f"{self.where}: {name} is {cell}")
        return cell

    def number(self, name: str) -> float | None:
        """The cell as a finite number; None if it is blank or says "NA" or the like."""
        text = self[name]
        if numbers.is_blank(text):
            return None
        readings = numbers.readings(text)
        if not readings:
            raise InputError(
                f"{self.where}: {name} is {text[:40]!r}, which is not a number. "
                "Write a number such as 1 or 0.5, or leave the cell empty."
            )
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        marks = self._table.decimal_marks(name)
        if "." in text and not self._table.grid.decimal_comma:
            marks = marks | {"."}
        if len(marks) == 1:
            return readings[next(iter(marks))]
        low, high = sorted(readings.values(), key=abs)
        raise InputError(
            f"{self.where}: {name} is {text!r}, which could mean {low:g} or {high:g}. "
            f"Write it as {low:.4f} or as {high:g}, and use one decimal mark in the whole column."
        )


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] = MappingProxyType({}),
) -> Iterator[Row]:
    """The rows of a table, one at a time, without empty ones.

    `aliases` gives other names of a column, in order of preference; its own name comes first.
    A fault in the file or its header is raised by this call, and one in a row on reaching it.
    """
    wanted = Wanted(required, optional, aliases)
    grid = _read_grid(path, wanted)
    table = _Table(grid, wanted.locate(grid.header, grid.name))
    return (Row(table, line) for line in grid.lines() if not _is_filler(line, grid))


def columns_of(path: Path) -> list[str]:
    """The normalised names of a table's columns."""
    return [name for name in map(normalise, _read_grid(path, Wanted()).header) if name]


def _is_filler(line: Line, grid: Grid) -> bool:
    """A rule of dashes, or the header again where files were joined end to end."""
    if len(grid.header) == 1:
        return False
    return line.cells == grid.header or not any(cell.strip("-:") for cell in line.cells)


def _read_grid(path: Path, wanted: Wanted) -> Grid:
    grid = _read_by_content(path, wanted)
    if not grid.header:
        raise InputError(f"{path} is empty. A table needs a header and at least one row.")
    return grid


def _read_by_content(path: Path, wanted: Wanted) -> Grid:
    start = first_bytes(path)
    if start.startswith(ZIP_MAGIC):
        return read_workbook(path, wanted)
    if start.startswith(PARQUET_MAGIC):
        return read_parquet(path)
    for magic, kind in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {kind}, which is not read. Save the table as CSV or xlsx.")
    file = TextFile.check(path, limits.STREAMED_BYTES)
    return read_json_table(file, wanted) if is_json(file) else read_delimited(file, wanted)
