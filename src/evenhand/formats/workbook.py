"""Excel workbooks (xlsx)."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.archives import open_archive
from evenhand.formats.grid import (
    HEAD_ROWS,
    Grid,
    Header,
    Line,
    Unreadable,
    as_text,
    filled_width,
    find_header,
)
from evenhand.formats.headers import Wanted
from evenhand.formats.spreadsheet import unguard

_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)"')
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


def read_workbook(path: Path, wanted: Wanted) -> Grid:
    """The visible sheet that holds the wanted table."""
    with open_archive(path, limits.DOCUMENT_BYTES) as archive:
        if "[Content_Types].xml" not in archive.namelist():
            raise InputError(
                f"{path} is a ZIP archive, but no xlsx workbook. "
                "Unpack it, or save the table as xlsx or CSV."
            )
    with _opened(path, formulas=True) as book:
        headers = {
            sheet.title: _header(path, sheet, wanted)
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        }
    if not headers:
        raise InputError(f"{path} has no visible sheet. Unhide the one with the table.")
    complete = [title for title, header in headers.items() if header.fit.complete]
    if len(complete) > 1:
        raise InputError(
            f"{path} has a table with these columns on several sheets: "
            f"{', '.join(map(repr, complete))}. Put all rows on one, and hide or delete the others."
        )
    title = max(headers, key=lambda title: headers[title].fit)
    name = f"{path}, sheet {title!r}" if len(headers) > 1 else str(path)
    return Grid(name, headers[title].cells, lambda: _body(path, title, headers[title]))


@contextmanager
def _opened(path: Path, *, formulas: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    try:
        # Given a stream, openpyxl does not insist on the file's extension.
        with path.open("rb") as stream:
            with warnings.catch_warnings(action="ignore"):  # About styles that it would not keep.
                book = load_workbook(stream, read_only=True, data_only=not formulas)
            with closing(book):
                yield book
    except InputError:
        raise
    except Exception as error:  # openpyxl lets any error from a damaged part through.
        raise InputError(
            f"{path} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV."
        ) from error


def _header(path: Path, sheet: Any, wanted: Wanted) -> Header:
    head = list(islice(_lines(path, sheet), HEAD_ROWS))
    width = max((filled_width(line.cells) for line in head), default=0)
    return find_header([line.fitted(width) for line in head], wanted)


def _body(path: Path, title: str, header: Header) -> Iterator[Line]:
    with _opened(path, formulas=True) as book:
        for line in islice(_lines(path, book[title]), header.position + 1, None):
            yield line.fitted(len(header.cells))


def _lines(path: Path, sheet: Any) -> Iterator[Line]:
    """The rows that hold something. A cell merged over several rows counts for each."""
    merged = _merged_ranges(sheet)
    carried: dict[int, tuple[str, int]] = {}
    size = 0
    for row, cells in enumerate(_texts(path, sheet), start=1):
        # A sheet stores a repeated text once, so the archive's size does not bound its rows'.
        size += sum(map(len, cells)) + len(cells)
        limits.check_size(path, size, limits.STREAMED_BYTES)
        limits.check_rows(path, row)
        if not any(cells):
            continue
        limits.check_columns(path, filled_width(cells))
        for column, last in merged.get(row, ()):
            carried[column] = ("".join(cells[column : column + 1]), last)
        for column, (text, last) in carried.items():
            if row <= last and text:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
        yield Line(f"row {row}", cells)


def _texts(path: Path, sheet: Any) -> Iterator[list[str]]:
    """Every row as text. The results of formulas take a second reading, begun only if needed."""
    results = enumerate(_results(path, sheet.title))
    for number, cells in enumerate(_rows(sheet)):
        if any(cell.data_type == "f" for cell in cells):
            saved = next(row for at, row in results if at == number)
            yield [_result(cell, result) for cell, result in zip(cells, saved, strict=True)]
        else:
            yield [_text(cell) for cell in cells]


def _results(path: Path, title: str) -> Iterator[Any]:
    with _opened(path, formulas=False) as book:
        yield from _rows(book[title])


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # Some writers state too small a size, which would drop rows.
    return sheet.iter_rows()


def _result(cell: Any, result: Any) -> str:
    if cell.data_type == "f" and result.value is None and result.data_type == "n":
        return Unreadable(
            "a formula without a saved result. Open the workbook and save it again, "
            "or store the cell as text."
        )
    return _text(result)


def _text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type == "e" and cell.value != "#N/A":
        return Unreadable(f"the spreadsheet error {cell.value}. Put the right value in the cell.")
    text = _ESCAPED_CONTROL.sub(lambda code: chr(int(code[1], 16)), as_text(cell.value))
    return unguard(text.replace("\r\n", "\n").strip())


def _merged_ranges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row, the column (from 0) and the last row of each merged range."""
    from openpyxl.utils import column_index_from_string

    ranges: dict[int, list[tuple[int, int]]] = {}
    # openpyxl gives merged ranges only for a workbook that it holds in memory whole.
    with sheet._get_source() as source:
        window = b""
        while chunk := source.read(1 << 20):
            window = window[-100:] + chunk  # A tag can straddle two chunks.
            for column, first, last in _MERGED.findall(window):
                place = column_index_from_string(column.decode()) - 1
                ranges.setdefault(int(first), []).append((place, int(last)))
    return ranges
