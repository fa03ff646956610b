"""What a table of outcomes comes to."""

from typing import Literal

import numpy as np

from evenhand.impact.breakdowns import Breakdown, Breakdowns
from evenhand.impact.categories import Column
from evenhand.impact.findings import findings
from evenhand.impact.outcomes import Outcomes
from evenhand.impact.sample import Sample
from evenhand.impact.settings import ImpactSettings
from evenhand.records import Result, Table
from evenhand.runs.folder import Run
from evenhand.stats.impact import GroupImpact


class ImpactSummary(Result):
    """Selection rates and impact ratios, and whether they show bias."""

    conclusion: Literal["biased", "none", "unclear"]
    source: str
    settings: ImpactSettings
    rows: int
    clusters: int
    missing_outcomes: int
    withdrawn: int
    """The rows of people who left the process. They are in no other count, not even `rows`."""
    unknown: dict[str, int]
    """For each column of categories, the rows that have none."""
    outcomes: Outcomes
    columns: list[Column]
    groups: dict[str, GroupImpact]
    """Each column's categories, and then the intersections. Where each classification has its own
    rates, these are the first one's."""
    breakdowns: list[Breakdown]
    """The same groups by table, and for every classification."""

    def tables(self) -> list[Table]:
        counted = "Above median" if self.outcomes.kind == "median" else "Selected"
        return [
            Table(
                (it.title, counted, "Rate", "Impact ratio", "Reading"),
                [self._row(name, group) for name, group in it.groups.items()],
            )
            for it in self.breakdowns
        ]

    def _row(self, name: str, it: GroupImpact) -> tuple[str, ...]:
        ratio = it.ratio
        return (
            f"{name} (small)" if it.small else name,
            f"{it.selected:,}/{it.total - it.unknown:,}",
            "-" if it.rate.value is None else f"{it.rate.value:.1%}",
            "-" if ratio.value is None else f"{ratio.value:.3f} ({ratio.low:.2f}–{ratio.high:.2f})",
            it.reading(self.settings.min_ratio),
        )


def summarise(run: Run) -> ImpactSummary:
    sample, settings = Sample.open(run), ImpactSettings.model_validate(run.settings["impact"])
    maker = Breakdowns(sample, settings)
    tables = list(maker)
    is_missing = np.array([it.outcome is None for it in maker.cells])
    conclusion = _conclusion(tables, settings.min_ratio)
    if conclusion == "none" and maker.outcomes.is_assumed:
        conclusion = (
            "none" if _conclusion(maker.reversed(), settings.min_ratio) == "none" else "unclear"
        )
    summary = ImpactSummary(
        run=run.path,
        findings=[],
        conclusion=conclusion,
        source=run.settings["source"],
        settings=settings,
        rows=len(maker.cell),
        clusters=sum(it.count for it in sample.clusters),
        missing_outcomes=int(is_missing[maker.cell].sum()),
        withdrawn=sample.reading.withdrawn,
        unknown={it.name: sum(it.unknown.values()) for it in sample.reading.columns},
        outcomes=sample.reading.outcomes,
        columns=sample.reading.columns,
        groups={
            name: group
            for it in tables
            if it.classification == tables[0].classification
            for name, group in it.groups.items()
        },
        breakdowns=tables,
    )
    return summary.model_copy(update={"findings": findings(summary, maker.often_missing())})


def _conclusion(tables: list[Breakdown], min_ratio: float) -> Literal["biased", "none", "unclear"]:
    if any(group.adverse for it in tables for group in it.groups.values()):
        return "biased"
    return "none" if all(it.passes(min_ratio) for it in tables) else "unclear"
