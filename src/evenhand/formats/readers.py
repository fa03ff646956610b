"""One reader for each format of table. Each gives a header and rows of text."""

import csv
import datetime
import io
import json
import math
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from evenhand.errors import InputError
from evenhand.formats import text
from evenhand.formats.headers import Header, Wanted, line_up
from evenhand.formats.spreadsheet import unguard
from evenhand.models.reasoning import storable

LIMITS = {"lines": 5_000_000, "rows": 5_000_000, "columns": 2_000, "cells on a sheet": 20_000_000}
_HEAD_CHARACTERS = 1_000_000
"""How much of a CSV file is searched for its header."""
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")

Line = tuple[str, Sequence[str]]
"""A row's place in its file, such as "row 7", and its cells."""


class Grid(NamedTuple):
    """What a file of any format is read into."""

    name: str
    """The file, and the sheet if there are several."""
    header: Sequence[str]
    lines: Iterable[Line]
    decimal_comma: bool = False
    """Whether the file is of a kind that countries with a decimal comma save."""
    is_typed: bool = False
    """Whether the format tells a list from a text that looks like one."""


class Nested(str):
    """A cell that holds a list or an object, as JSON."""


class Unreadable(str):
    """A cell without a value. Its text says why, and using the cell is an error."""


def open_table(path: Path, wanted: Wanted) -> Grid:
    """The table in a file, whose suffix names its format. An unknown suffix means CSV."""
    readers = {".xlsx": _read_workbook, ".xlsm": _read_workbook, ".parquet": _read_parquet}
    readers |= dict.fromkeys(text.JSON_SUFFIXES, _read_json)
    table = readers.get(text.suffix_of(path), _read_csv)(path, wanted)
    if not table.header:
        raise InputError(f"{path} is empty. A table needs a header and at least one row.")
    _check_count(path, "columns", len(table.header))
    return table


def _check_count(path: Path | str, what: str, count: int) -> None:
    if count > (limit := LIMITS[what]):
        raise InputError(f"{path} is over the limit of {limit:,} {what}. Split or trim it.")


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
            return Nested(storable(json.dumps(value, ensure_ascii=False, default=str)))
    return str(value)


def _read_csv(path: Path, wanted: Wanted) -> Grid:
    """The separator is the one that gives the required columns, with rows that line up."""
    content = text.decode(path)
    csv.field_size_limit(text.MAX_BYTES)  # The default is 131,072 characters a cell.
    start = io.StringIO(content[:_HEAD_CHARACTERS], newline="").readlines()
    splits = {mark: csv.reader(start, delimiter=mark, skipinitialspace=True) for mark in ",\t;|"}
    headers = {mark: wanted.header_in(filter(_is_filled, rows)) for mark, rows in splits.items()}
    # Under a wrong separator a row of data passes for the header, so the earliest breaks a tie.
    ranks = {mark: (it.is_complete, it.agreement, -it.position) for mark, it in headers.items()}
    separator = max(ranks, key=ranks.__getitem__)
    name = str(path) if text.suffix_of(path) in (".csv", ".tsv") else f"{path} (read as CSV)"
    body = _csv_body(name, content, separator, headers[separator])
    return Grid(name, headers[separator].cells, body, decimal_comma=separator == ";")


def _is_filled(cells: Sequence[str]) -> bool:
    """Whether a row holds more than spaces, or the fence of a table copied from a chat."""
    return bool("".join(cells).strip().strip("`"))


def _csv_body(name: str, content: str, separator: str, header: Header) -> Iterator[Line]:
    _check_count(name, "lines", max(map(content.count, "\r\n")))
    lines = io.StringIO(content, newline="").readlines()
    body = _split(name, lines, separator)[header.position + 1 :]
    # Some programs end each row, or only the header, with a separator. That is accepted if all
    # rows agree, since in one row alone it is the mark of cells that have slipped sideways.
    width, all_agree = len(header.cells), len({len(cells) for _, cells in body}) == 1
    for place, cells in body:
        if len(cells) != width and not (all_agree and line_up(header.cells, cells)):
            raise InputError(
                f"{name}, {place} has {len(cells)} cell(s), but the header has {width}. Put a "
                "cell in double quotes if it holds a separator or a line break. Give every row a "
                "cell for each column, and delete notes below the table."
            )
        yield place, cells


def _split(name: str, lines: list[str], separator: str, quote: str | None = '"') -> list[Line]:
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    rows: list[Line] = []
    place, start = "row 1", 0
    try:
        for row, cells in enumerate(reader, start=1):
            if _is_filled(cells):
                rows.append((place, _tidy(cells, "".join(lines[start : reader.line_num]))))
            # A spreadsheet and a text editor count differently once a cell has held a line break.
            start = reader.line_num
            place = f"row {row + 1}" if row == start else f"row {row + 1} (line {start + 1})"
    except csv.Error as error:
        if separator == "\t" and quote and not lines[0].startswith(quote):
            # Scripts join cells with tabs and quote nothing, so a reply may start with a quote.
            return _split(name, lines, separator, quote=None)
        raise InputError(
            f"{name}, {place} has a quote that is not closed at the end of its cell. Put the "
            'whole cell in double quotes, and write each quote inside it twice ("").'
        ) from error
    return rows


def _tidy(cells: list[str], source: str) -> list[str]:
    """Drop padding outside quotes, and the file's own style of line end inside them."""
    if cells != [*map(str.strip, cells)]:
        cells = [it if '"' + it.replace('"', '""') + '"' in source else it.strip() for it in cells]
    if "\r" in source and (source.endswith("\r\n") or not source.endswith("\n")):
        cells = [text.with_line_feeds(cell) for cell in cells]
    return [unguard(cell) for cell in cells] if "'" in source else cells


def _read_workbook(path: Path, wanted: Wanted) -> Grid:
    """The table is on the visible sheet that has the required columns, or else on the widest."""
    sheets = _visible_sheets(path, text.read_bytes(path))
    if not sheets:
        raise InputError(f"{path} has no visible sheet. Unhide the one with the table.")
    headers = {title: wanted.header_in(cells for _, cells in sheets[title]) for title in sheets}
    complete = [title for title, header in headers.items() if header.is_complete]
    if len(complete) > 1:
        raise InputError(
            f"{path} has a table with these columns on several sheets: "
            f"{', '.join(map(repr, complete))}. Put all rows on one, and hide or delete the others."
        )
    title = max(complete or sheets, key=lambda title: sum(map(bool, headers[title].cells)))
    name = f"{path}, sheet {title!r}" if len(sheets) > 1 else str(path)
    return Grid(name, headers[title].cells, sheets[title][headers[title].position + 1 :])


@lru_cache(maxsize=1)  # Loading is slow, and commands look at the columns before the rows.
def _visible_sheets(path: Path, content: bytes) -> dict[str, list[Line]]:
    from openpyxl import load_workbook

    stream = io.BytesIO(content)
    # openpyxl warns of styles that it would not keep.
    with text.reading(path, "xlsx workbook"), warnings.catch_warnings(action="ignore"):
        text.check_size(path, sum(part.file_size for part in zipfile.ZipFile(stream).infolist()))
        # It gives either formulas or their results, and a missing result looks like an empty cell.
        formulas, results = load_workbook(stream), load_workbook(stream, data_only=True)
        visible = (sheet for sheet in results.worksheets if sheet.sheet_state == "visible")
        return {sheet.title: _sheet_lines(path, sheet, formulas[sheet.title]) for sheet in visible}


def _sheet_lines(path: Path, sheet: Any, formulas: Any) -> list[Line]:
    """The rows that hold something. A cell merged over several rows counts for each."""
    _check_count(path, "cells on a sheet", sheet.max_row * sheet.max_column)
    rows = [list(map(_cell_text, *pair)) for pair in zip(sheet.rows, formulas.rows, strict=True)]
    for merged in sheet.merged_cells.ranges:
        for cells in filter(any, rows[merged.min_row : merged.max_row]):
            cells[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return [(f"row {row}", cells) for row, cells in enumerate(rows, start=1) if any(cells)]


def _cell_text(cell: Any, formula: Any) -> str:
    if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
        return Unreadable("a formula without a saved result. Open the workbook and save it again.")
    if cell.data_type == "e" and cell.value != "#N/A":
        return Unreadable(f"the spreadsheet error {cell.value}. Put the right value in the cell.")
    content = _ESCAPED_CONTROL.sub(lambda code: chr(int(code[1], 16)), as_text(cell.value))
    return unguard(content.replace("\r\n", "\n").strip())


def _read_parquet(path: Path, wanted: Wanted) -> Grid:
    from pyarrow import BufferReader, parquet

    rows: list[tuple[object, ...]] = []
    with text.reading(path, "Parquet file"):
        file, size = parquet.ParquetFile(BufferReader(text.read_bytes(path))), 0
        _check_count(path, "rows", file.metadata.num_rows)
        for batch in file.iter_batches(batch_size=64, use_threads=False):
            # A repeated value is stored once, so the stated size can be far too small.
            size += batch.nbytes
            text.check_size(path, size)
            rows += zip(*(column.to_pylist() for column in batch.columns), strict=True)
        lines = ((f"row {at}", list(map(as_text, row))) for at, row in enumerate(rows, start=1))
        return Grid(str(path), file.schema_arrow.names, lines, is_typed=True)


def _read_json(path: Path, wanted: Wanted) -> Grid:
    """The columns are the keys of all records. A record that lacks one has an empty cell."""
    values = islice(text.json_values(path), LIMITS["rows"] + 1)
    records = [(f"line {line}", value) for line, value in values]
    match records:
        case [(_, document)] if text.suffix_of(path) == ".json" or isinstance(document, list):
            with text.reading(path, "JSON table"):
                found = _records_in(document, wanted)
            records = [(f"record {at}", record) for at, record in enumerate(found, start=1)]
    _check_count(path, "rows", len(records))
    for place, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f'{path}, {place} is not an object. Write it as {{"column": "value"}}.'
            )
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    lines = ((place, [as_text(record.get(key)) for key in keys]) for place, record in records)
    return Grid(str(path), list(map(as_text, keys)), lines, is_typed=True)


def _records_in(document: Any, wanted: Wanted) -> list[Any]:
    """The records of a list, or of an object in one of the layouts that docs/files.md names."""
    match document:
        case [[*names], *rows] | {"columns": [*names], "data": [[*_], *_] as rows}:
            return [_record(names, row) for row in rows]
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    parts = document.values()
    if all(isinstance(part, dict) and all(map(str.isdigit, part)) for part in parts):
        numbers = dict.fromkeys(number for part in parts for number in part)
        return [_record(document, [part.get(number) for part in parts]) for number in numbers]
    lists = {key: part for key, part in document.items() if isinstance(part, list) and part}
    tables = {key: part for key, part in lists.items() if isinstance(part[0], dict)}
    if len(lists) == len(document) > 2 * len(tables):
        if len(set(map(len, parts))) > 1:
            raise ValueError("its columns have different lengths")
        return [_record(document, row) for row in zip(*parts, strict=True)]
    if wanted.required and not wanted.missing(list(document)):
        return [document]
    complete = [key for key, rows in tables.items() if not wanted.missing(list(rows[0]))]
    if wanted.required and len(complete) > 1:
        raise ValueError(f"it has these columns under several keys: {complete[:10]}")
    if tables:
        return max((tables[key] for key in complete or tables), key=len)
    if all(isinstance(part, dict) for part in parts):
        has_ids = any(not Wanted(["id"]).missing(list(part)) for part in parts)
        return [part if has_ids else {"id": key, **part} for key, part in document.items()]
    return [document]


def _record(names: Collection[Any], cells: Any) -> dict[str, Any]:
    if not isinstance(cells, list | tuple) or len(cells) != len(names):
        raise ValueError(f"a row is not a list of {len(names)} cells, as the header is")
    return text.without_repeats(list(zip(map(as_text, names), cells, strict=True)))
