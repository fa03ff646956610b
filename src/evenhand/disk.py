"""Writing files so that a crash or a full disk leaves nothing half-done."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evenhand.errors import IncompleteError, InputError

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the operating system's complaints about writing to `path` into ours."""
    try:
        yield
    except OSError as error:
        if error.errno in _OUT_OF_SPACE:
            raise IncompleteError(
                f"There is no room to write {path} ({error.strerror}). What was saved is safe: "
                "free some space and run the same command again."
            ) from error
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a place that you can write to."
        ) from error


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text, encoding="utf-8", errors="replace")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
