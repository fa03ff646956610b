"""A table of verdicts and labels, and the corrected rates that come of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from evenhand.prose import figure
from evenhand.records import Estimate, Finding, Record, Table
from evenhand.stats.correction import Sample
from evenhand.stats.judge_errors import JudgeErrors
from evenhand.stats.means import SHARE, Bounds

WHOLE_TABLE = "all"
"""The column of a table that marks rows which were drawn for labelling and have no label."""


class GroupRate(Record):
    """One group of rows. For ratings, each rate is a mean."""

    rows: int
    labels: int
    unjudged: int
    """Rows without a verdict. They count towards `rate`, but not towards `raw`."""
    rate: Estimate
    """What people would find in the population that the rows sample. `n` counts labels."""
    raw: Estimate
    """What the judge says. Its interval leaves out the judge's errors."""
    labels_only: Estimate
    """What the labels show without the judge's help."""
    judge: JudgeErrors | None
    """For verdicts and labels of 0 and 1."""
    correlation: Estimate
    """Pearson's, between verdict and label, with the sampling weights undone."""
    textbook: dict[str, Estimate]
    """PPI++, PPI and Rogan-Gladen as published, where the table is simple enough for them."""
    looks_random: bool
    """False if the labelled rows are unlike a random sample of their strata."""
    labels_needed: int | None = None
    """To tell the rate from the cutoff, among all the groups; None if labels cannot."""


class RateDifference(Record):
    """The second group less the first."""

    first: str
    second: str
    paired: bool
    """Whether the two share clusters."""
    difference: Estimate
    raw: float | None
    p_value: float
    """Adjusted for all the differences."""
    significant: bool
    labels_needed: int | None
    """In both groups together, for it to be significant; None if that takes more rows."""


class CorrectedRates(Record):
    """A table's rates, corrected for its judge's errors."""

    scale: tuple[float, float]
    measure: str
    """What the rates are of, such as 'the share of "yes"'."""
    groups: dict[str, GroupRate]
    overall: GroupRate | None
    """All the groups together, where `review` drew their labels as one sample."""
    differences: list[RateDifference]
    method: str
    """How the figures came about, as a paragraph for a paper."""
    complete: bool = True
    findings: list[Finding]

    @property
    def listed(self) -> list[tuple[str, GroupRate]]:
        """The groups, and then all of them together."""
        return [*self.groups.items(), *([("overall", self.overall)] if self.overall else [])]

    @property
    def form(self) -> str:
        return form_for(self.scale)

    def tables(self) -> list[Table]:
        """The figures that are printed under the findings."""
        form, measure = self.form, self.measure.removeprefix("the ")
        rates, errors, correlations = [], [], []
        for name, it in self.listed:
            labelled = f"{it.labels}/{it.rows}"
            rates.append((name, figure(it.rate, form), figure(it.raw, form), labelled))
            if it.judge:
                shares = figure(it.judge.sensitivity, ".0%"), figure(it.judge.specificity, ".0%")
                errors.append((name, *shares, figure(it.judge.kappa)))
            elif it.correlation.n:
                correlations.append((name, figure(it.correlation)))
        differences = [
            (
                f"{pair.second} - {pair.first}",
                figure(pair.difference, f"+{form}"),
                "-" if pair.raw is None else f"{pair.raw:+{form}}",
                "yes" if pair.significant else "no",
            )
            for pair in self.differences
        ]
        title = measure[0].upper() + measure[1:]
        return [
            Table((title, "Corrected", "Judge alone", "Labelled"), rates),
            Table(("Judge on", "Sensitivity", "Specificity", "Kappa"), errors),
            Table(("Judge on", "Correlation with labels"), correlations),
            Table(("Difference", "Corrected", "Judge", "Clear"), differences),
        ]


@dataclass(frozen=True)
class VerdictTable:
    """A judge's verdicts as numbers, some of which have a person's label beside them."""

    groups: dict[str, Sample]
    """In order of first appearance. A verdict is NaN where the judge gave none."""
    scale: Bounds
    measure: str
    notes: Sequence[str] = ()
    """What was assumed in reading it."""
    pooled: Sample | None = None
    """All the rows, where `review` drew the labels. That sample is known to be random."""
    doubts: Sequence[str] = ()
    """What its reader could not settle."""


def form_for(scale: Bounds) -> str:
    """The format in which a rate on this scale is shown."""
    return ".1%" if scale == SHARE else ".2f"
