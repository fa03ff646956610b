"""ZIP archives, which hold xlsx workbooks and Inspect logs."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evenhand.errors import InputError
from evenhand.formats import limits

ZIP_MAGIC = b"PK\x03\x04"

_ZSTANDARD = 93
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD}
_ENCRYPTED = 0x1
_LOCAL_HEADER = struct.Struct("<26xHH")
"""The fixed part of a member's header, which ends with the lengths of the two other parts."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError)


@contextmanager
def open_archive(path: Path, limit: int) -> Iterator[zipfile.ZipFile]:
    """An archive whose members add up to no more than `limit` bytes.

    Their stated sizes can be trusted, since reading a member stops at its stated size.
    """
    try:
        archive = zipfile.ZipFile(path)
    except (*_DAMAGE, NotImplementedError) as error:
        raise _damaged(path, error) from error
    with archive:
        members = archive.infolist()
        limits.check_size(path, sum(member.file_size for member in members), limit)
        if any(one.flag_bits & _ENCRYPTED or one.compress_type not in _METHODS for one in members):
            raise InputError(
                f"{path} is a ZIP archive with a password or an unusual compression. Unpack it."
            )
        yield archive


def read_member(path: Path, archive: zipfile.ZipFile, name: str) -> bytes:
    """One member of the archive at `path`; the last, if several have this name."""
    from zstandard import ZstdError

    member = archive.getinfo(name)
    limits.check_size(f"{path}, {name}", member.file_size, limits.DOCUMENT_BYTES)
    try:
        if member.compress_type == _ZSTANDARD:
            return _read_zstandard(path, member)
        with archive.open(member) as stream:
            return stream.read(member.file_size)
    except (*_DAMAGE, NotImplementedError, ZstdError) as error:
        raise _damaged(path, error) from error


def _read_zstandard(path: Path, member: zipfile.ZipInfo) -> bytes:
    """`zipfile` reads Zstandard only from Python 3.14."""
    from zstandard import ZstdDecompressor

    with path.open("rb") as stream:
        stream.seek(member.header_offset)
        stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), 1)
        packed = stream.read(min(member.compress_size, limits.DOCUMENT_BYTES))
    reader = ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    content = reader.read(member.file_size)
    if zlib.crc32(content) != member.CRC:
        raise zipfile.BadZipFile(f"bad checksum for {member.filename!r}")
    return content


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged or cut short ({error}). Copy or save it again.")
