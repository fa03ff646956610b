"""Standard output and error, which may be closed, full or short of characters."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import Any, TextIO, cast

from evenhand.disk import writing


class _Outlet:
    """A stream that falls silent at its first fault, and keeps the fault."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.fault: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._absorbing():
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                self._stream.write(text.encode(self.encoding, "replace").decode(self.encoding))
        return len(text)

    def flush(self) -> None:
        with self._absorbing():
            self._stream.flush()

    @contextmanager
    def _absorbing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.fault = self.fault or error
            # What is still buffered would fail again at exit, and change the exit code to 120.
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def steady_streams() -> Iterator[None]:
    """Let a command finish, and keep its exit code, when its reader (say, `head`) has left.

    Typer and rich would exit with 1, which means that a gate failed.
    """
    results, notes = (cast(TextIO, _Outlet(it or StringIO())) for it in (sys.stdout, sys.stderr))
    with redirect_stdout(results), redirect_stderr(notes):
        yield


def require_delivery() -> None:
    """A result that did not arrive, as on a full disk, is an error unless its reader left."""
    sys.stdout.flush()
    fault = getattr(sys.stdout, "fault", None)
    if fault and not isinstance(fault, BrokenPipeError):
        with writing("the output"):
            raise fault
