"""Where a changed model may be written, and how a failure to write it is told."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evenhand.disk import writing
from evenhand.errors import InputError

_SYSTEM_ERROR = re.compile(r"\(os error (\d+)\)")


def require_room(out: Path) -> None:
    """Refuse, before any training, a folder that could not be written or that holds anything."""
    with writing(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} already holds something. Give --out a new or empty folder.")
        out.resolve().parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.resolve().parent).close()


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    """Around the calls that write a model's files into `folder`, inside `disk.writing`."""
    from evenhand.models.local.loading import quietly

    with quietly():
        try:
            yield
        except Exception as error:
            # safetensors and tokenizers give the system's complaints only as the text of their own.
            if found := _SYSTEM_ERROR.search(str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
            raise
        # safetensors leaves its files to their owner alone, so that no server could load them.
        for file in folder.glob("*.safetensors"):
            file.chmod(folder.stat().st_mode & 0o666)
