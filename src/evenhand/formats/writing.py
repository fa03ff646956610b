"""Writing a file so that it appears whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from evenhand.errors import InputError


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A stream whose text replaces `path` when the block ends without an error."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # A reply cut off in the middle of an emoji can hold half of a surrogate pair.
        with draft.open("x", encoding=encoding, errors="backslashreplace", newline="") as stream:
            yield stream
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. "
            "Close it if it is open elsewhere, or choose another place."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
