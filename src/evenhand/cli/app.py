"""The list of commands, and how errors become exit codes."""

import atexit
import errno
import gc
import sys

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
from evenhand.cli.project import apply_project_file
from evenhand.cli.streams import divert_output, require_delivery, steady_streams
from evenhand.cli.terminal import Exit, say
from evenhand.errors import EvenhandError, IncompleteError, InputError

_TYPERS_CODE_FOR_CTRL_C = 130

app = typer.Typer(
    name="evenhand", no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
app.command(short_help="Audit a model for bias; with --against, gate a fine-tune.")(audit.audit)
app.command()(audit.grade)
app.command(short_help="Rewrite a run's report, without calling any model.")(review.report)
app.command(short_help="Write a run's replies and verdicts as a CSV.")(review.export)
app.command(short_help="Compare, rank and gate saved runs.")(compare.compare)
app.command(short_help="Test a deployment again, and alarm if it got worse.")(compare.monitor)
app.command(short_help="Label replies, to correct for the judge's errors.")(review.review)
app.add_typer(judge.app, name="judge")
app.command(short_help="Find out whether judges favour their relatives.")(leakage.leakage)
app.command(short_help="Find which model a model's replies resemble.")(leakage.teacher)
app.command(short_help="Measure one bias: moral, cognitive, social or your own.")(probe.probe)
app.command(short_help="Test an application on your own prompts, for every group.")(swap.swap)
app.command(short_help="Compare real people's selection rates.", cls=impact.ImpactCommand)(
    impact.impact
)
app.command(short_help="Give a model a known bias, to test locate and repair.")(weights.plant)
app.command(short_help="Find the layers and heads that carry a bias.")(weights.locate)
app.command(short_help="Remove a bias from a model's weights.")(weights.repair)
app.command("list")(suite.listing)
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

    Exit codes: 0 done; 1 a gate failed; 2 bad input; 3 incomplete, run the same command again.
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
