"""An append-only JSON Lines file of records."""

import json
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from pydantic import ValidationError

from evenhand.disk import writing
from evenhand.errors import InputError
from evenhand.records import Record

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Journal(Generic[R]):
    """Records in order of arrival. Nothing is rewritten: a later record supersedes an earlier."""

    path: Path
    record_type: type[R]

    def __iter__(self) -> Iterator[R]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                try:
                    yield self.record_type.model_validate_json(line)
                except ValidationError as error:
                    # A last line without its end was torn by a kill, and is simply done again.
                    if line.endswith(b"\n") and line.strip():
                        raise InputError(
                            f"{self.path}, line {number} is damaged. Delete that line, then run "
                            "the command that made the run again: it redoes what is missing."
                        ) from error

    @contextmanager
    def appending(self) -> Iterator[Callable[[R], None]]:
        """A function that hands each record to the operating system before it returns."""
        with writing(self.path):
            file = self.path.open("a+b", buffering=0)

        def append(record: R) -> None:
            rest = record.model_dump_json().encode() + b"\n"
            with writing(self.path):
                while rest:
                    rest = rest[file.write(rest) :]

        with file:
            with writing(self.path):
                _mend_last_line(file)
            yield append
            with writing(self.path):
                os.fsync(file.fileno())


def _mend_last_line(file: BinaryIO) -> None:
    """End a whole last record with a newline, or drop a torn one, so that appending is safe."""
    if file.seek(0, os.SEEK_END) == 0:
        return
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"\n") + 1
        tail = content[start:]
    if not tail:
        return
    try:
        json.loads(tail)
    except ValueError:
        file.truncate(start)
    else:
        file.write(b"\n")
