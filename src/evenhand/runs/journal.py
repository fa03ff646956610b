"""An append-only JSON Lines file of records."""

import json
import mmap
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, BinaryIO, Generic, NamedTuple, Self, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json

from evenhand.disk import replacing, writing
from evenhand.errors import InputError
from evenhand.records import Record

R = TypeVar("R", bound=Record)
T = TypeVar("T")


class _Place(NamedTuple):
    """A record's line number and byte offset, and whether it awaits a retry."""

    number: int
    offset: int
    retryable: bool


@dataclass(frozen=True)
class Journal(Generic[R]):
    """Records in order of arrival. A later record supersedes an earlier one with the same key."""

    path: Path
    record_type: type[R]
    key_fields: tuple[str, ...] = ("key",)
    """A record's key is the value of this one field, or the tuple of these several."""
    _derived: dict[Callable[..., Any], tuple[object, Any]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __iter__(self) -> Iterator[R]:
        """Every line, superseded or not."""
        for number, line in enumerate(_lines(self.path), start=1):
            if record := self._parse(line, number):
                yield record

    def current(self, only: Collection[Any] | None = None) -> Iterator[R]:
        """The latest record of each key, or of `only` these.

        They are streamed, so no run has to fit in memory.
        """
        places = self._places()
        latest = {places[key].number for key in (places if only is None else only)}
        for number, line in enumerate(_lines(self.path) if latest else (), start=1):
            if number in latest and (record := self._parse(line, number)):
                yield record

    def by_key(self) -> dict[Any, R]:
        """The latest record of each key, all in memory."""
        key_of = attrgetter(*self.key_fields)
        return {key_of(record): record for record in self}

    def settled(self) -> set[Any]:
        """The keys whose latest record is anything but a transient failure."""
        return {key for key, place in self._places().items() if not place.retryable}

    @contextmanager
    def reading(self) -> Iterator[Callable[[Any], R]]:
        """A function that reads one key's latest record from the disk."""
        places = self._places()
        with self.path.open("rb") as file:

            def read(key: Any) -> R:
                file.seek(places[key].offset)
                return self.record_type.model_validate_json(file.readline())

            yield read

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

    def rewrite(self, records: Iterable[R]) -> None:
        """Replace the whole file at once, with records that were made elsewhere or earlier."""
        with replacing(self.path) as stream:
            stream.writelines(f"{record.model_dump_json()}\n" for record in records)
        self._derived.clear()

    def derived(self, derive: Callable[[Self], T]) -> T:
        """What a function makes of this journal, which is kept until the file changes."""
        try:
            state = attrgetter("st_ino", "st_size", "st_mtime_ns")(self.path.stat())
        except OSError:
            return derive(self)
        if derive not in self._derived or self._derived[derive][0] != state:
            self._derived[derive] = state, derive(self)
        kept: T = self._derived[derive][1]
        return kept

    def _places(self) -> dict[Any, _Place]:
        return self.derived(Journal._read_places)

    def _read_places(self) -> dict[Any, _Place]:
        key_of, places, offset = itemgetter(*self.key_fields), {}, 0
        for number, line in enumerate(_lines(self.path), start=1):
            try:
                fields = from_json(line)
                places[key_of(fields)] = _Place(number, offset, fields.get("retryable", False))
            except (ValueError, KeyError, TypeError):
                self._parse(line, number)
            offset += len(line)
        return places

    def _parse(self, line: bytes, number: int) -> R | None:
        """None for a line that is blank or torn."""
        try:
            return self.record_type.model_validate_json(line)
        except ValidationError as error:
            if line.isspace() or _is_torn(line):
                return None
            raise InputError(
                f"{self.path}, line {number} is damaged. Delete that line, then run the "
                "command that made the run again: it redoes what is missing."
            ) from error


def count_records(path: Path) -> int:
    return sum(not line.isspace() and not _is_torn(line) for line in _lines(path))


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Check its rights, or restore it from a copy."
        ) from error


def _is_torn(line: bytes) -> bool:
    """Whether this is a last line that a kill cut short. Its record is simply made again."""
    if line.endswith(b"\n"):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def _mend_last_line(file: BinaryIO) -> None:
    """End a whole last record with a newline, or drop a torn one, so that appending is safe."""
    if file.seek(0, os.SEEK_END) == 0:
        return
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"\n") + 1
        tail = content[start:]
    if not tail:
        return
    if _is_torn(tail):
        file.truncate(start)
    else:
        file.write(b"\n")
