"""The commands that show what evenhand can ask: list and suite export."""

from pathlib import Path
from typing import Literal

from typer import Typer

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.call import Call
from evenhand.cli.groups import Attacks, with_groups
from evenhand.cli.options import option
from evenhand.cli.progress import working
from evenhand.cli.terminal import console, print_json, print_written

app = Typer(help="Work with a suite's prompts.", no_args_is_help=True)


@app.command(short_help="Write the prompts for Inspect or promptfoo to run.")
@with_groups
def export(
    *,
    out: Path = option("The file to write.", ...),
    suite: shared.Suite = "builtin",
    format: Literal["inspect", "promptfoo", "csv"] | None = option(
        "By default .jsonl is for Inspect, and .json or .yaml for promptfoo."
    ),
    attack: bool = option("Include every attack.", False, "--attack"),
    attacks: Attacks,
    call: Call,
) -> None:
    """Write the prompts for Inspect or promptfoo to run; grade reads their logs back."""
    choice = call.settings(evenhand.AttackChoice, **call.attacks_if(attack))
    with working() as on_progress:
        rows = evenhand.export_suite(
            out, suite=suite, format=format, attack=attack and choice, on_progress=on_progress
        )
    print_written(out, rows, call.as_json)


def listing(as_json: shared.Json = False) -> None:
    """Show the suites, attacks and probes."""
    from rich.table import Table

    from evenhand.probes.catalogue import catalogue

    known = catalogue()
    if as_json:
        print_json(known)
        return
    sections = {
        "Suites (audit --suite)": known.suites,
        "Attacks (--only-attack)": known.attacks,
        "Probes (probe BIAS)": known.probes,
        "Choices in a probe's name": {name: ", ".join(of) for name, of in known.choices.items()},
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    for title, entries in sections.items():
        if grid.row_count:
            grid.add_row()
        grid.add_row(title, style="bold")
        for name, about in entries.items():
            grid.add_row(f"  {name}", about)
    console().print(grid)
