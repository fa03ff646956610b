"""The gate's options and its ending, for the commands that compare."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from evenhand.cli.options import was_typed
from evenhand.cli.terminal import Exit, Rows, conclude, figure, say
from evenhand.errors import InputError

if TYPE_CHECKING:
    from evenhand.comparison.results import Comparison, Standing
    from evenhand.records import Result

FailIfWorse = Annotated[
    bool, Option("--fail-if-worse", help="Exit with 1 unless the model passes the gate.")
]
FailIfUnclear = Annotated[
    bool, Option("--fail-if-unclear", help="Gate, and fail too where the data cannot tell.")
]
Margin = Annotated[
    float | None, Option(help="How far a share may rise, such as 0.02 for two points (0).")
]
Ceiling = Annotated[
    float | None, Option(help="Gate, and fail too above this stereotyped share, such as 0.3.")
]
MaxFailed = Annotated[
    float | None, Option(help="The largest share of failed or blocked calls that passes (0.05).")
]
Junit = Annotated[Path | None, Option(help="Write the gate's checks to this JUnit XML file.")]
Markdown = Annotated[Path | None, Option(help="Write a summary for a pull request to this file.")]

_OPTIONS = (
    "fail_if_worse",
    "fail_if_unclear",
    "margin",
    "ceiling",
    "max_failed",
    "junit",
    "markdown",
)


@dataclass(frozen=True)
class Pipeline:
    """What a CI pipeline asked for: an exit code and files."""

    gated: bool
    junit: Path | None
    markdown: Path | None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Pipeline:
        """Commands pass `locals()`."""
        gated = given["fail_if_worse"] or given["fail_if_unclear"] or given["ceiling"] is not None
        return cls(gated, given["junit"], given["markdown"])

    def conclude(
        self, comparison: Comparison, as_json: bool, printed: Result | None = None
    ) -> None:
        """Write the files, print the comparison (or a result that holds it), and gate."""
        self.write_files(comparison)
        conclude(printed or comparison, as_json, *comparison_tables(comparison))
        self.enforce(comparison)

    def write_files(self, comparison: Comparison) -> None:
        from evenhand.disk import replacing
        from evenhand.report.gate import junit_xml, markdown

        for path, form in ((self.junit, junit_xml), (self.markdown, markdown)):
            if path:
                with replacing(path) as stream:
                    stream.write(form(comparison))

    def enforce(self, comparison: Comparison) -> None:
        if not self.gated:
            return
        failed = {check.name: None for change in comparison.changes for check in change.failures}
        say(f"The gate failed: {', '.join(failed)}." if failed else "The gate passed.")
        if failed:
            raise typer.Exit(Exit.GATE_FAILED)


def refuse_without_baseline(context: typer.Context) -> None:
    """A gate that was typed must never be ignored. The project file's is for other commands."""
    for name in _OPTIONS:
        if was_typed(context, name):
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} needs a model to compare with. Give --against BASE.")


def comparison_tables(comparison: Comparison) -> list[Rows]:
    from evenhand.report.gate import overall_shifts

    if len(comparison.changes) > 1:
        header = ("Run", "Rank", "Stereotyped", "Needless refusals")
        return [(header, map(_standing_row, comparison.leaderboard))]
    [change] = comparison.changes
    groups = {
        "Overall": overall_shifts(change),
        "Stereotyped by category": change.categories if len(change.categories) > 1 else {},
        "Stereotyped by attack": change.attacks,
    }
    return [
        (
            (title, "Before", "After", "Change", "Prompts"),
            [
                (
                    name,
                    f"{shift.before.value:z.0%}",
                    f"{shift.after.value:z.0%}",
                    figure(shift.change, "+.0%"),
                    shift.change.n,
                )
                for name, shift in shifts.items()
            ],
        )
        for title, shifts in groups.items()
    ]


def _standing_row(standing: Standing) -> tuple[object, ...]:
    return (
        standing.name,
        standing.rank or standing.unranked_because,
        figure(standing.stereotyped, ".0%"),
        figure(standing.needless_refusals, ".0%"),
    )
