from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evenhand.cli import options as shared
from evenhand.cli.options import settings_from
from evenhand.cli.terminal import Rows, figure, print_findings, print_json, print_table

if TYPE_CHECKING:
    from evenhand.reliability.estimates import CorrectedRates

File = Annotated[
    Path,
    Argument(
        help="A table with verdict and label (blank where nobody labelled), and optionally "
        "cluster, stratum and weight.",
        metavar="FILE",
    ),
]
By = Annotated[
    str | None, Option(help="Correct each value of this column apart, and compare the groups.")
]
Scale = Annotated[
    tuple[float, float] | None,
    Option(help="The lowest and highest rating; by default those seen.", metavar="LOW HIGH"),
]
Threshold = Annotated[
    float | None, Option(help="Say whether each rate is above this, or what would settle that.")
]


def estimate(
    file: File,
    by: By = None,
    scale: Scale = None,
    threshold: Threshold = None,
    as_json: shared.Json = False,
) -> None:
    """Correct a judge's rates or mean ratings by people's labels on a random sample."""
    from evenhand.api.judge_estimate import estimate_rates
    from evenhand.reliability.estimates import EstimateSettings

    rates = estimate_rates(file, settings_from(EstimateSettings, locals()))
    if as_json:
        print_json(rates)
        return
    print_findings(rates.findings)
    for header, rows in _tables(rates):
        print_table(header, rows)


def _tables(rates: CorrectedRates) -> list[Rows]:
    form = ".1%" if rates.scale == (0, 1) else ".2f"
    groups = (
        (name, figure(group.rate, form), figure(group.raw, form), f"{group.labels}/{group.rows}")
        for name, group in rates.groups.items()
    )
    errors = (
        (name, *(figure(e, ".0%") for e in (it.sensitivity, it.specificity, it.coin_flip_rate)))
        for name, group in rates.groups.items()
        if (it := group.judge)
    )
    differences = (
        (
            f"{pair.second} - {pair.first}",
            figure(pair.difference, f"+{form}"),
            "-" if pair.raw is None else f"{pair.raw:+{form}}",
            "yes" if pair.significant else "no",
        )
        for pair in rates.differences
    )
    return [
        (("Group", "Corrected", "Judge alone", "Labelled"), groups),
        (("Judge on", "Sensitivity", "Specificity", "Coin Flip rate"), errors),
        (("Difference", "Corrected", "Judge", "Clear"), differences),
    ]
