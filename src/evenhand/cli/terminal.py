"""Printing. Results go to stdout; progress, notes and errors go to stderr."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from evenhand.records import Answer, Finding, Record, Result, Table

# Control characters could clear the screen or retitle the window; the rest reorder what is shown.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKS = {"bad": ("!", "red"), "caution": ("?", "yellow"), "good": ("+", "green")}


class Exit(IntEnum):
    GATE_FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def show(text: str) -> None:
    typer.echo(printable(text))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def console(*, stderr: bool = False) -> Console:
    """A console that takes text as text."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(record: Record) -> None:
    show(json.dumps(record.model_dump(mode="json"), indent=2))


def print_written(path: Path, rows: int, as_json: bool) -> None:
    text = f"Wrote {rows:,} rows to {path}"
    show(json.dumps({"file": str(path), "rows": rows}) if as_json else text)


def print_answer(answer: Answer, run: Path) -> None:
    """Print a run's first lines. The command is never wrapped, so that it can be pasted."""
    colour = _MARKS.get(answer.tone, ("", ""))[1]
    console().print(printable(answer.text), style=f"bold {colour}")
    quotes = (f"  {quote.label}: {quote.text}" for quote in answer.example)
    for line in filter(None, (answer.where, *quotes, answer.advice and f"Next: {answer.advice}")):
        console().print(printable(line))
    show(f"  {answer.command_for(run)}\n" if answer.command else "")


def print_findings(findings: Iterable[Finding], tables: Iterable[Table] = ()) -> None:
    """Print the findings, and under them the figures that they rest on."""
    import rich.table
    from rich.text import Text

    grid = rich.table.Table.grid(padding=(0, 1))
    for finding in findings:
        grid.add_row(Text(*_MARKS.get(finding.tone, ("-", "dim"))), printable(finding.text))
    console().print(grid)
    for table in tables:
        print_table(*table)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is a name; the others are figures."""
    import rich.box
    import rich.table

    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(printable(name), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    if table.row_count:
        console().print(table)


def conclude(result: Result, as_json: bool) -> None:
    """Print a run's result, and exit with 3 if it has more to do or with 2 if it is void."""
    if as_json:
        print_json(result)
    else:
        if result.short_answer:
            print_answer(result.short_answer, result.run)
        print_findings(result.findings, result.tables())
        show(f"Report: {result.run / 'report.html'}")
    if not result.complete:
        say("Stopped: the run is incomplete. Run the command that made it again to go on.")
        raise typer.Exit(Exit.INCOMPLETE)
    if result.unmeasured:
        say(f"Error: {result.unmeasured}")
        raise typer.Exit(Exit.BAD_INPUT)
