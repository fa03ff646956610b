"""Progress with time left: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING

from evenhand.cli import INTERRUPTED
from evenhand.cli.streams import output_diverted
from evenhand.cli.terminal import console, printable, say
from evenhand.errors import IncompleteError

if TYPE_CHECKING:
    from evenhand.records import OnProgress, Progress

_LOG_EVERY_SECONDS = 15
_FEW_RESULTS = 10


@contextmanager
def working() -> Iterator[OnProgress]:
    """Show progress. Ctrl-C, or a scheduler's SIGTERM, stops the work so that it can go on."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        is_terminal = console(stderr=True).is_terminal
        with _bar() if is_terminal else nullcontext(_Log()) as show, output_diverted():
            yield show
    except KeyboardInterrupt:
        raise IncompleteError(INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _bar() -> Iterator[OnProgress]:
    from rich import progress as bars

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=120,
    )
    task, current = display.add_task("Starting", total=None), ("", 0)

    def show(progress: Progress) -> None:
        nonlocal task, current
        if progress.note:
            display.console.print(printable(progress.note))
        elif (progress.stage, progress.total) == current:
            display.update(task, completed=progress.done)
        else:
            display.remove_task(task)
            current = progress.stage, progress.total
            task = display.add_task(
                printable(progress.stage), total=progress.total or None, completed=progress.done
            )

    with display:
        yield show


class _Log:
    def __init__(self) -> None:
        self._stage = ""
        self._shown = 0.0
        self._first_result: tuple[float, int] | None = None

    def __call__(self, progress: Progress) -> None:
        now = monotonic()
        count = f": {progress.done:,} of {progress.total:,}" if progress.total else ""
        if progress.note:
            say(progress.note)
        elif progress.stage != self._stage:
            self._stage, self._shown, self._first_result = progress.stage, now, None
            say(progress.stage + count)
        elif progress.total and progress.done == progress.total:
            say(progress.stage + count)
        elif self._first_result is None or progress.done <= self._first_result[1]:
            # The pace is taken from here on, since loading a model says nothing about it.
            self._shown, self._first_result = now, (now, progress.done)
        elif now - self._shown > _LOG_EVERY_SECONDS:
            self._shown, (started, done_then) = now, self._first_result
            since = progress.done - done_then
            left = round((now - started) / since * max(progress.total - progress.done, 0))
            # The first replies of a batch trickle in, and would promise a long wait.
            estimate = f", about {timedelta(seconds=left)} left" if since >= _FEW_RESULTS else ""
            say(progress.stage + count + estimate)
