"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.grid import Grid, Line, as_text

PARQUET_MAGIC = b"PAR1\x15"
_BATCH_ROWS = 64


def read_parquet(path: Path) -> Grid:
    """A Parquet file, a few rows at a time."""
    with _opened(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        limits.check_size(path, size, limits.STREAMED_BYTES)
        limits.check_rows(path, file.metadata.num_rows)
        limits.check_columns(path, file.metadata.num_columns)
        return Grid(str(path), file.schema_arrow.names, lambda: _lines(path))


def _lines(path: Path) -> Iterator[Line]:
    row = size = 0
    with _opened(path) as file:
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            # A repeated value is stored once, so the stated size can be far too small.
            size += batch.nbytes
            limits.check_size(path, size, limits.STREAMED_BYTES)
            for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                row += 1
                cells = [as_text(value) for value in values]
                if any(cells):
                    yield Line(f"row {row}", cells)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({error}). Copy or write it again."
        ) from error
