"""Tables saved as JSON or JSON Lines, in the shapes that scripts and pandas write."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.grid import Grid, Line, Unreadable, as_text
from evenhand.formats.headers import Wanted, letters
from evenhand.formats.json_text import is_json_lines, parse_document, parse_lines
from evenhand.formats.text import TextFile

_Records = Callable[[], Iterable[tuple[str, Any]]]
"""Gives each record after its place in the file."""


def read_json_table(file: TextFile, wanted: Wanted) -> Grid:
    """The columns are the keys of all records; a record that lacks one has an empty cell."""
    if is_json_lines(file):
        return _grid(file.path, lambda: ((f"line {at}", row) for at, row in parse_lines(file)))
    rows = _rows(parse_document(file), file.path, wanted)
    limits.check_rows(file.path, len(rows))
    return _grid(file.path, lambda: ((f"record {at}", row) for at, row in enumerate(rows, start=1)))


def _grid(path: Path, records: _Records) -> Grid:
    titles: dict[str, str] = {}
    for place, record in records():
        if not isinstance(record, dict):
            raise InputError(
                f'{path}, {place} is not an object. Write each row as {{"column": "value", ...}}.'
            )
        for key in record:
            titles.setdefault(letters(key), key)
        limits.check_columns(path, len(titles))

    def lines() -> Iterator[Line]:
        for place, record in records():
            cells = _cells(record)
            if any(cells.values()):
                yield Line(place, [cells.get(column, "") for column in titles])

    return Grid(str(path), [as_text(title) for title in titles.values()], lines)


def _cells(record: Mapping[str, Any]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for key, value in record.items():
        column = letters(key)
        twice = column in cells
        cells[column] = (
            Unreadable(f"given more than once, also as {key!r}. Rename or delete one.")
            if twice
            else as_text(value)
        )
    return cells


def _rows(document: Any, path: Path, wanted: Wanted) -> list[Any]:
    match document:
        case [[*header], *rows] | {"columns": [*header], "data": [[*_], *_] as rows}:
            return _under_header(header, rows, path)
        case list():
            return document
        case dict() if _is_by_column(document):
            return _from_columns(document, path)
        case dict() if wanted.required and not wanted.missing(list(document)):
            return [document]
        case dict() if tables := _lists_of_objects(document):
            return _only_table(tables, path, wanted)
        case dict() if document and all(isinstance(row, dict) for row in document.values()):
            keyed = not any(letters(key) == "id" for row in document.values() for key in row)
            return [{"id": key, **row} if keyed else row for key, row in document.items()]
    return [document]


def _under_header(header: list[Any], rows: list[Any], path: Path) -> list[Any]:
    names = [as_text(name) for name in header]
    if len(set(names)) < len(names):
        raise InputError(f"{path} has two columns of the same name. Rename or delete one.")
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, list) or len(row) != len(names):
            raise InputError(
                f"{path}, record {number} is not a list of {len(names)} cells, as the header is. "
                "Give every row a cell for each column."
            )
    return [dict(zip(names, row, strict=True)) for row in rows]


def _is_by_column(document: dict[str, Any]) -> bool:
    """Whether each value is a list of cells, or (from pandas) cells keyed by their row number."""
    columns = document.values()
    if all(isinstance(column, list) for column in columns):
        return len(_lists_of_objects(document)) * 2 < len(columns)
    return all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in columns)


def _from_columns(document: dict[str, Any], path: Path) -> list[Any]:
    if len({len(column) for column in document.values() if isinstance(column, list)}) > 1:
        raise InputError(f"{path} has columns of different lengths. Give each a cell for each row.")
    rows: dict[object, dict[str, Any]] = {}
    for name, column in document.items():
        for row, value in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(row, {})[name] = value
    return list(rows.values())


def _lists_of_objects(document: dict[str, Any]) -> dict[str, list[Any]]:
    return {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }


def _only_table(tables: dict[str, list[Any]], path: Path, wanted: Wanted) -> list[Any]:
    complete = [key for key, rows in tables.items() if not wanted.missing(list(rows[0]))]
    if wanted.required and len(complete) > 1:
        raise InputError(
            f"{path} has a table with these columns under several keys: "
            f"{', '.join(map(repr, complete[:10]))}. Put all rows in one list."
        )
    return max((tables[key] for key in complete or tables), key=len)
