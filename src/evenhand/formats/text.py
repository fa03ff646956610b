"""Bytes to text: gzip, encodings and line ends, within the size limits."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO, cast

from evenhand.errors import InputError
from evenhand.formats import limits

_GZIP = b"\x1f\x8b"
_CHUNK = 1 << 20
# The code pages that Excel and Notepad save in around the world.
_WESTERN = ("cp1252", "mac-roman")
_LATIN = (*_WESTERN, "cp1250", "cp1254", "cp1257")
_OTHER_SCRIPTS = (
    *("cp1251", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "cp949", "gb18030", "big5"),
)
_SURE = 0.1
"""Below this confidence, chardet's guesses from short samples are noise."""
_MARKS = (  # UTF-32 first: its little-endian mark starts with that of UTF-16.
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)


@dataclass(frozen=True)
class TextFile:
    """A file that is known to decode and to be within its limit."""

    path: Path
    encoding: str
    size: int
    """In bytes, unpacked."""
    line_breaks: int

    @classmethod
    def check(cls, path: Path, limit: int) -> "TextFile":
        """Go through the file once, so that a fault near its end shows before any work is done."""
        size = _unpacked_size(path, limit)
        encoding = _unicode_encoding(first_bytes(path))
        breaks, readable = _decode(path, encoding)
        if not readable and encoding == "utf-8":
            encoding = _legacy_encoding(path) or encoding
            breaks, readable = _decode(path, encoding)
        if not readable:
            raise InputError(
                f"{path}, line {breaks + 1} is not readable text: the file is binary, damaged or "
                "mixes encodings. Save it again as UTF-8."
            )
        return cls(path, encoding, size, breaks)

    def lines(self) -> Iterator[str]:
        """Each line with its own line end."""
        with self._open(newline="") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(limits.ROW_BYTES + 1), "")):
                if len(line) > limits.ROW_BYTES:
                    limits.check_size(
                        f"{self.path}, line {number + 1}", len(line), limits.ROW_BYTES
                    )
                # Files that were joined end to end keep a byte-order mark at each seam.
                yield line.lstrip("\ufeff")

    def read(self, characters: int = -1) -> str:
        """The text, or its start, with every line end as a line feed."""
        with self._open(newline=None) as stream:
            return stream.read(characters).lstrip("\ufeff")

    @contextmanager
    def _open(self, newline: str | None) -> Iterator[io.TextIOWrapper]:
        with (
            _open_bytes(self.path) as raw,
            io.TextIOWrapper(raw, self.encoding, newline=newline) as stream,
        ):
            yield stream


def read_text(path: Path) -> str:
    """A small text file, such as a system prompt, in any usual encoding, with line feeds."""
    return TextFile.check(path, limits.TEXT_BYTES).read()


def first_bytes(path: Path, count: int = 4096) -> bytes:
    """The start of a file, unpacked."""
    with _open_bytes(path) as stream:
        return stream.read(count)


@contextmanager
def _open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the name and the folder.")
        if not path.is_file():
            kind = "a folder" if path.is_dir() else "a pipe or a device"
            raise InputError(f"{path} is {kind}. Give the path of a saved file.")
        with path.open("rb") as stream:
            packed = stream.peek(2).startswith(_GZIP)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if packed else stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def _unpacked_size(path: Path, limit: int) -> int:
    with _open_bytes(path) as stream:
        size = path.stat().st_size
        limits.check_size(path, size, limit)
        if isinstance(stream, gzip.GzipFile):
            # The size that a gzip file states can be false, so count, and stop at the limit.
            size = 0
            while chunk := stream.read(_CHUNK):
                size += len(chunk)
                limits.check_size(path, size, limit)
    return size


def _unicode_encoding(start: bytes) -> str:
    for marks, encoding in _MARKS:
        if start.startswith(marks):
            return encoding
    # UTF-16 without a mark would pass for UTF-8 with a null beside each letter.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _decode(path: Path, encoding: str) -> tuple[int, bool]:
    """How many line breaks decode, and whether the whole file does."""
    decoder = codecs.getincrementaldecoder(encoding)()
    breaks = 0
    with _open_bytes(path) as stream:
        try:
            while chunk := stream.read(_CHUNK):
                breaks += decoder.decode(chunk).count("\n")
                limits.check_lines(path, breaks)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return breaks + error.object[: error.start].count(b"\n"), False
    return breaks, True


def _legacy_encoding(path: Path) -> str | None:
    """The code page of a file that is not UTF-8, judged by the lines that are not plain ASCII."""
    from chardet import detect_all

    with _open_bytes(path) as stream:
        lines = iter(lambda: stream.readline(_CHUNK), b"")
        sample = list(islice((line for line in lines if not line.isascii()), 100))
    in_utf8 = sum("\ufffd" not in line.decode(errors="replace") for line in sample)
    if in_utf8 * 2 >= len(sample) or any(b"\0" in line for line in sample):
        return None
    content = b"".join(sample)[:_CHUNK]
    # Other scripts spell whole words outside ASCII; a Latin one has an accent here and there.
    pages = _LATIN + _OTHER_SCRIPTS if re.search(rb"[\x80-\xff]{3}", content) else _LATIN
    guesses = detect_all(content, ignore_threshold=True, include_encodings=pages)
    scores = {
        codecs.lookup(guess["encoding"]).name: guess["confidence"]
        for guess in guesses
        if guess["encoding"]
    }
    # A few accents in English text fit every code page, so the others need a clear lead.
    bar = max(_SURE, *(2 * scores.pop(western, 0) for western in _WESTERN))
    if scores and max(scores.values()) > bar:
        return max(scores, key=scores.__getitem__)
    return min(_WESTERN, key=lambda western: _oddities(content.decode(western, "replace")))


def _oddities(text: str) -> int:
    """Read with each other's code page, Windows and Mac files say "cafÈ" and "cafŽ"."""
    capitals = sum(before.islower() and after.isupper() for before, after in pairwise(text))
    return capitals + text.count("\ufffd")
