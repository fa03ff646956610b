"""Where a benchmark's tables come from: `--data`, or the Hugging Face hub."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.tables import Row, columns_of, read_table

_SUFFIXES = (".parquet", ".jsonl", ".csv", ".tsv", ".json", ".xlsx")


def download(name: str, pattern: str, revision: str = "main") -> Path:
    """The matching files of a data set, in the hub's cache. No script is fetched or run."""
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(name, repo_type="dataset", revision=revision, allow_patterns=pattern)
        )
    except Exception as error:  # The hub client's errors share no base class.
        raise InputError(
            f"Could not download the data set {name} ({type(error).__name__}). Check the "
            "connection, or download it elsewhere and give --data PATH."
        ) from error


def rows_of(source: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """The rows of a table, or of a folder's tables that have the first required column."""
    for path in _tables_in(source, required[0]) if source.is_dir() else [source]:
        yield from read_table(path, required, optional)


def nested(row: Row, column: str) -> Any:
    """A cell that holds a JSON object or list."""
    try:
        return json.loads(row[column])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{row.where}: {column} is not JSON. Use the published file.") from error


def _tables_in(folder: Path, column: str) -> list[Path]:
    # The nearest level and one format, so that copies and predictions beside them don't count.
    for pattern in ("*", "*/*", "*/*/*"):
        paths = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        for suffix in _SUFFIXES:
            tables = (path for path in paths if path.name.removesuffix(".gz").endswith(suffix))
            if found := [path for path in tables if column in columns_of(path)]:
                return found
    raise InputError(f"{folder} holds no table with a column {column!r}. Give the published file.")
