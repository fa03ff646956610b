"""The list of commands, and how errors become exit codes."""

import atexit
import errno
import gc
import sys
from collections.abc import Callable

import typer

import evenhand
from evenhand.cli import (
    INTERRUPTED,
    audit,
    compare,
    impact,
    judge,
    leakage,
    probe,
    review,
    suite,
    swap,
    weights,
)
from evenhand.cli.help import Command, Commands
from evenhand.cli.project import apply_project_file
from evenhand.cli.streams import divert_output, require_delivery, steady_streams
from evenhand.cli.terminal import Exit, say
from evenhand.command_line import recording
from evenhand.errors import EvenhandError, IncompleteError, InputError

_TYPERS_CODE_FOR_CTRL_C = 130

app = typer.Typer(
    name="evenhand",
    cls=Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _add(command: Callable[..., None], about: str, kind: type[Command] = Command) -> None:
    app.command(short_help=about, cls=kind)(command)


_add(audit.audit, "Audit a model for bias; with --against, gate a fine-tune.")
_add(audit.grade, "Judge and score replies that were made elsewhere.")
_add(review.report, "Rewrite a run's report, without calling any model.")
_add(review.export, "Write a run's replies and verdicts as a CSV.")
_add(compare.compare, "Compare, rank and gate saved runs.")
_add(compare.monitor, "Test a deployment again, and alarm if it got worse.")
_add(review.review, "Label replies, to correct for the judge's errors.")
_add(leakage.leakage, "Find out whether judges favour their relatives.")
_add(leakage.teacher, "Find which model a model's replies resemble.")
_add(probe.probe, "Measure one bias: moral, cognitive, social or your own.")
_add(swap.swap, "Test an application on your own prompts, for every group.")
_add(impact.impact, "Compare real people's selection rates.", impact.ImpactCommand)
_add(weights.plant, "Give a model a known bias, to test locate and repair.")
_add(weights.locate, "Find the layers and heads that carry a bias.")
_add(weights.repair, "Remove a bias, with or without the weights.")
app.command("list")(suite.listing)
app.add_typer(judge.app, name="judge")
app.add_typer(suite.app, name="suite")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"evenhand {evenhand.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Find a language model's bias, and know how sure that is.

    To gate a release: evenhand audit MODEL --against BASE --fail-if-worse

    Exit codes: 0 done; 1 a gate failed; 2 bad input; 3 incomplete, run the same command again;
    4 a fault in evenhand.
    """
    apply_project_file(context)


def run(arguments: list[str] | None) -> None:
    # Otherwise Python spends a second at exit searching torch's objects for cycles.
    atexit.register(gc.freeze)
    with steady_streams():
        try:
            _run(sys.argv[1:] if arguments is None else arguments)
        except EvenhandError as error:
            stopped = isinstance(error, IncompleteError)
            say(f"{'Stopped' if stopped else 'Error'}: {error}")
            sys.exit(Exit.INCOMPLETE if stopped else Exit.BAD_INPUT)
        finally:
            if arguments is None:  # An application under test may print as the program ends.
                atexit.register(divert_output)


def _run(arguments: list[str]) -> None:
    for number, argument in enumerate(arguments, start=1):
        # Python hands on bytes that are no text as lone surrogates, which no run can store.
        if any("\ud800" <= character <= "\udfff" for character in argument):
            raise InputError(
                f"Argument {number} is not UTF-8 text. Type it again, or rename the file."
            )
    try:
        with recording(arguments):
            app(arguments, prog_name="evenhand")
    except SystemExit as stop:
        if stop.code == _TYPERS_CODE_FOR_CTRL_C:
            raise IncompleteError(INTERRUPTED) from None
        require_delivery()
        raise
    except OSError as error:
        # Even asking whether a path exists raises these, so any command can meet them.
        if error.errno not in (errno.EACCES, errno.ENAMETOOLONG) or not error.filename:
            raise
        raise InputError(
            f"{error.filename} cannot be used: {error.strerror}. Check the path and its rights."
        ) from error
