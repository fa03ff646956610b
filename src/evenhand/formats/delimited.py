"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.grid import HEAD_ROWS, Grid, Header, Line, find_header
from evenhand.formats.headers import Wanted
from evenhand.formats.spreadsheet import unguard
from evenhand.formats.text import TextFile

_SEPARATORS = ",\t;|"
_SEPARATOR_HINT = re.compile(r'"?sep=."?\s*', re.IGNORECASE)
_QUOTING = "Put a cell in double quotes if it holds a separator, a line break or a quote"


def read_delimited(file: TextFile, wanted: Wanted) -> Grid:
    """Read with the separator under which the header makes most sense."""
    # The csv module has one limit for the whole process, of 131,072 characters a cell.
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    headers = {separator: _header(file, separator, wanted) for separator in _SEPARATORS}
    separator = max(headers, key=lambda separator: headers[separator].fit)
    header = headers[separator]
    if not header.cells:
        next(_records(file, separator), None)  # Raises if a fault hid the header.
    return Grid(
        str(file.path),
        header.cells,
        lambda: _body(file, separator, header),
        decimal_comma=separator == ";",
    )


def _header(file: TextFile, separator: str, wanted: Wanted) -> Header:
    head: list[Line] = []
    with suppress(InputError):  # A fault under the right separator is reported by `_body`.
        head.extend(islice(_records(file, separator), HEAD_ROWS))
    return find_header(head, wanted)


def _body(file: TextFile, separator: str, header: Header) -> Iterator[Line]:
    width = len(header.cells)
    for line in islice(_records(file, separator), header.position + 1, None):
        if len(line.cells) != width:
            raise InputError(
                f"{file.path}, {line.place} has {len(line.cells)} cells, but the header has "
                f"{width}. {_QUOTING}, and give every row a cell for each column."
            )
        yield line


def _records(file: TextFile, separator: str) -> Iterator[Line]:
    """The rows that hold something."""
    source: list[str] = []

    def remembered() -> Iterator[str]:
        for line in file.lines():
            source.append(line)
            yield line

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True, strict=True)
    row = line = 1
    try:
        for cells in reader:
            limits.check_rows(file.path, row)
            if any(map(str.strip, cells)) and not _SEPARATOR_HINT.fullmatch(source[0]):
                yield Line(_place(row, line), _tidy(cells, source))
            row, line = row + 1, reader.line_num + 1
            source.clear()
    except csv.Error as error:
        raise InputError(
            f"{file.path}, {_place(row, line)} has a quote that is not closed at the end of its "
            f'cell. {_QUOTING}, and write each quote inside it twice ("").'
        ) from error


def _place(row: int, line: int) -> str:
    """A spreadsheet and a text editor count differently once a cell has held a line break."""
    return f"row {row}" if row == line else f"row {row} (line {line})"


def _tidy(cells: list[str], source: Sequence[str]) -> list[str]:
    """Drop padding outside quotes, and the file's own style of line end inside them."""
    tidied = []
    for cell in cells:
        if cell != cell.strip() and '"' + cell.replace('"', '""') + '"' not in "".join(source):
            cell = cell.strip()
        if len(source) > 1 and not re.search(r"(?<!\r)\n\Z", source[-1]):
            cell = re.sub(r"\r\n?", "\n", cell)
        tidied.append(unguard(cell))
    return tidied
