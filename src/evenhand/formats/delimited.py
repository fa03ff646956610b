"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.grid import HEAD_ROWS, Grid, Header, Line, filled_width, find_header
from evenhand.formats.headers import Wanted
from evenhand.formats.spreadsheet import unguard
from evenhand.formats.text import TextFile

_SEPARATORS = ",\t;|"
_HEAD_LINES = 20_000
_DECORATION = re.compile(r'(?:"?sep=."?|```\w*)\s*', re.IGNORECASE)
"""Excel's hint at the separator, and the fence around a table copied from a chat."""
_QUOTING = "Put a cell in double quotes if it holds a separator, a line break or a quote"


@dataclass(frozen=True)
class _Reading:
    """One way to split a file into cells."""

    file: TextFile
    separator: str
    quoted: bool = True


def read_delimited(file: TextFile, wanted: Wanted) -> Grid:
    """Read with the separator under which the header makes most sense."""
    # The csv module has one limit for the whole process, of 131,072 characters a cell.
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    readings = [_Reading(file, separator) for separator in _SEPARATORS]
    headers = {reading: _header(reading, wanted) for reading in readings}
    reading = max(readings, key=lambda reading: headers[reading].fit)
    header = headers[reading]
    if file.line_breaks > limits.ROWS:
        _check_row_count(reading)
    if not header.cells:
        next(_records(reading), None)  # Raises if a fault hid the header.
    if reading.separator == "\t" and not _is_sound(reading, header):
        # Scripts join cells with tabs and quote nothing, so a reply may start with a quote.
        unquoted = replace(reading, quoted=False)
        if _header(unquoted, wanted).cells == header.cells and _is_sound(unquoted, header):
            reading = unquoted
    return Grid(
        str(file.path),
        header.cells,
        lambda: _body(reading, header),
        decimal_comma=reading.separator == ";",
    )


def _header(reading: _Reading, wanted: Wanted) -> Header:
    head: list[Line] = []
    with suppress(InputError):  # A fault under the right separator is reported by `_body`.
        head.extend(islice(_records(reading, _HEAD_LINES), HEAD_ROWS))
    return find_header(head, wanted)


def _check_row_count(reading: _Reading) -> None:
    """Refuse too many rows before the caller has worked through millions of them."""
    rows = csv.reader(reading.file.lines(), delimiter=reading.separator)
    with suppress(csv.Error):
        limits.check_rows(reading.file.path, sum(1 for _ in islice(rows, limits.ROWS + 1)))


def _is_sound(reading: _Reading, header: Header) -> bool:
    try:
        for _ in _body(reading, header):
            pass
    except InputError:
        return False
    return True


def _body(reading: _Reading, header: Header) -> Iterator[Line]:
    """The rows below the header.

    Some programs end each row, or only the header, with a separator. That is accepted if all
    rows agree, since in one row alone it is the mark of cells that have slipped sideways.
    """
    width = len(header.cells)
    first = None
    for line in islice(_records(reading), header.position + 1, None):
        first = first or line
        if len(line.cells) != len(first.cells):
            raise _ragged(reading, line if len(line.cells) != width else first, width)
        if len(line.cells) == width:
            yield line
        elif filled_width(line.cells) <= width and filled_width(header.cells) <= len(line.cells):
            yield line.fitted(width)
        else:
            raise _ragged(reading, line, width)


def _ragged(reading: _Reading, line: Line, width: int) -> InputError:
    cells = "1 cell" if len(line.cells) == 1 else f"{len(line.cells)} cells"
    return InputError(
        f"{reading.file.path}, {line.place} has {cells}, but the header has {width}. "
        f"{_QUOTING}. Give every row a cell for each column, and delete notes below the table."
    )


def _records(reading: _Reading, lines: int | None = None) -> Iterator[Line]:
    """The rows that hold something, in the whole file or in its first `lines`."""
    path = reading.file.path
    source: list[str] = []
    row = line = 1

    def remembered() -> Iterator[str]:
        size = 0
        for text in islice(reading.file.lines(), lines):
            size = size + len(text) if source else len(text)
            if size > limits.ROW_BYTES:
                fix = "Shorten it, or close its quote."
                limits.check_size(f"{path}, {_place(row, line)}", size, limits.ROW_BYTES, fix)
            source.append(text)
            yield text

    reader = csv.reader(
        remembered(),
        delimiter=reading.separator,
        quoting=csv.QUOTE_MINIMAL if reading.quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
            limits.check_rows(path, row)
            limits.check_columns(path, len(cells))
            if any(map(str.strip, cells)) and not _DECORATION.fullmatch(source[0]):
                yield Line(_place(row, line), _tidy(cells, source))
            row, line = row + 1, reader.line_num + 1
            source.clear()
    except csv.Error as error:
        raise InputError(
            f"{path}, {_place(row, line)} has a quote that is not closed at the end of its "
            f'cell. {_QUOTING}, and write each quote inside it twice ("").'
        ) from error


def _place(row: int, line: int) -> str:
    """A spreadsheet and a text editor count differently once a cell has held a line break."""
    return f"row {row}" if row == line else f"row {row} (line {line})"


def _tidy(cells: Sequence[str], source: Sequence[str]) -> list[str]:
    """Drop padding outside quotes, and the file's own style of line end inside them."""
    raw = "".join(source)
    cells = [
        cell if cell == cell.strip() or '"' + cell.replace('"', '""') + '"' in raw else cell.strip()
        for cell in cells
    ]
    if "\r" in raw and (raw.endswith("\r\n") or not raw.endswith("\n")):
        cells = [cell.replace("\r\n", "\n").replace("\r", "\n") for cell in cells]
    return [unguard(cell) for cell in cells]
