"""Standard output and error that survive a closed pipe, a full disk or a narrow encoding."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO, TextIOWrapper
from pathlib import Path
from typing import Any, TextIO, cast

from evenhand.disk import writing
from evenhand.redaction import redacted

_OUTPUT, _ERROR = 1, 2


class _GuardedStream:
    """A stream that keeps its first error in `fault`, and discards all output from then on."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.fault: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, operation: Callable[..., object], *arguments: str) -> None:
        try:
            operation(*arguments)
        except OSError as error:
            self.fault = self.fault or error
            # What is still buffered would fail again at exit, and change the exit code to 120.
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


class _RedactedStream(_GuardedStream):
    """Standard error, where typer and other libraries repeat the arguments that they refuse."""

    def write(self, text: str) -> int:
        # Typer writes empty bytes to find out whether a stream takes them.
        super().write(redacted(text) if text else text)
        return len(text)


@contextmanager
def steady_streams() -> Iterator[None]:
    """Let a command finish, and keep its exit code, when its reader (say, `head`) has left.

    Typer and rich would exit with 1, which means that a gate failed.
    """
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Standard error escapes by default.
    out = cast(TextIO, _GuardedStream(sys.stdout or StringIO()))
    err = cast(TextIO, _RedactedStream(sys.stderr or StringIO()))
    with redirect_stdout(out), redirect_stderr(err):
        yield


@contextmanager
def output_diverted() -> Iterator[None]:
    """Send to standard error what an application under test prints, or its subprocesses do."""
    kept = None
    with suppress(OSError):  # Either stream may be closed.
        kept = os.dup(_OUTPUT)
        divert_output()
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if kept is not None:
            sys.stdout.flush()
            os.dup2(kept, _OUTPUT)
            os.close(kept)


def divert_output() -> None:
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
        os.dup2(_ERROR, _OUTPUT)


def require_delivery() -> None:
    """Raise if the output could not be written, as on a full disk. A closed pipe is no error."""
    sys.stdout.flush()
    fault = getattr(sys.stdout, "fault", None)
    if fault and not isinstance(fault, BrokenPipeError):
        with writing("the output"):
            raise fault
