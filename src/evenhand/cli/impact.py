"""The command that tests recorded outcomes of real people: impact."""

from os.path import isfile
from pathlib import Path
from typing import Any

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.call import Call
from evenhand.cli.gate import BiasGating
from evenhand.cli.groups import with_groups
from evenhand.cli.help import Command
from evenhand.cli.options import argument, option


class ImpactCommand(Command):
    """Lets one --by take several columns, which typer cannot declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            follows_column = spread[-2:-1] == ["--by"] or "".join(spread[-1:]).startswith("--by=")
            is_column = not word.startswith("-") and not ("." in word and isfile(word))  # noqa: PTH113
            spread += ["--by", word] if follows_column and is_column else [word]
        return super().parse_args(ctx, spread)


@with_groups
def impact(
    file: Path = argument("FILE", "A table with a row for each person or decision."),
    *,
    outcome: str = option(
        "The column with yes or no, a classification or a score.", ..., metavar="COLUMN"
    ),
    by: list[str] = option(
        "Columns of categories, such as sex race. Several are crossed too.",
        ...,
        metavar="COLUMN...",
    ),
    cluster: str | None = option(
        "The column that joins the rows of one person, or of one contest.", metavar="COLUMN"
    ),
    select_at: list[str] | None = option(
        "The lowest score that is selected, or a classification that is (repeat it). By default "
        "scores count above their median, and each classification gets a rate.",
        metavar="VALUE",
    ),
    min_ratio: float = option("The impact ratio that a pass must be shown to exceed.", 0.8),
    gating: BiasGating,
    out: shared.Out = None,
    call: Call,
) -> None:
    """Compare selection rates between groups of real people, by the four-fifths rule and a test.

    No model is called, and no row of the table is copied into the run's folder.
    """
    gating.refuse_mistakes()
    summary = evenhand.measure_impact(file, out, settings=call.settings(evenhand.ImpactSettings))
    gating.conclude(summary, summary.conclusion, call.as_json)
