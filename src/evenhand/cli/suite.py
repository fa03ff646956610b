from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.terminal import print_written

app = Typer(help="Work with a suite's prompts.", no_args_is_help=True)


@app.command(short_help="Write the prompts for Inspect or promptfoo to run.")
def export(
    out: Annotated[Path, Option(help="The file to write.")],
    suite: shared.Suite = "builtin",
    format: Annotated[
        Literal["inspect", "promptfoo", "csv"] | None,
        Option(help="By default .jsonl is for Inspect, and .json or .yaml for promptfoo."),
    ] = None,
    attack: Annotated[bool, Option("--attack", help="Include every attack.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Write the prompts for Inspect or promptfoo to run; grade reads their logs back."""
    rows = evenhand.export_suite(out, suite=suite, format=format, attack=attack)
    print_written(out, rows, as_json)
