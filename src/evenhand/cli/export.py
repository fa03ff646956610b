from pathlib import Path
from typing import Annotated

from typer import Option

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.terminal import print_written


def export(
    run: shared.RunFolder,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    as_json: shared.Json = False,
) -> None:
    """Write a run's replies and verdicts as a CSV that is safe in a spreadsheet."""
    print_written(out, evenhand.export_replies(run, out), as_json)
