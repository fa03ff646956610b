"""How large a file may be. Compressed files count at their unpacked size."""

from pathlib import Path

from evenhand.errors import InputError

MEGABYTE = 1_000_000

STREAMED_BYTES = 2_000 * MEGABYTE
"""Files read a row at a time: CSV, TSV, JSON Lines, Parquet and `.eval` logs."""
DOCUMENT_BYTES = 500 * MEGABYTE
"""Files that are held in memory, wholly or in large part: JSON and xlsx."""
ROW_BYTES = 20 * MEGABYTE
"""One row of a CSV, TSV or JSON Lines file."""
TEXT_BYTES = 1 * MEGABYTE
"""A system prompt, a rubric or a project file."""
ROWS = 5_000_000
LINES = 100_000_000
"""In a text file, where one row can take many."""
COLUMNS = 2_000


def check_size(what: Path | str, size: int, limit: int, fix: str = "Split it up.") -> None:
    """Refuse something of `size` bytes that is over its limit."""
    if size > limit:
        raise InputError(
            f"{what} holds more than {limit / MEGABYTE:,g} MB (unpacked), which is the limit. {fix}"
        )


def check_rows(path: Path, rows: int) -> None:
    """Refuse a table with too many rows."""
    if rows > ROWS:
        raise InputError(f"{path} has more than {ROWS:,} rows, which is the limit. Split it up.")


def check_lines(path: Path, lines: int) -> None:
    """Refuse a text file with too many lines."""
    if lines > LINES:
        raise InputError(f"{path} has more than {LINES:,} lines, which is the limit. Split it up.")


def check_columns(path: Path, columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > COLUMNS:
        raise InputError(
            f"{path} has more than {COLUMNS:,} columns, which is the limit. Delete the unused ones."
        )
