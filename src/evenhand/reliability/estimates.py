"""What `judge estimate` is asked, and what it answers."""

import math
from typing import Self

from pydantic import model_validator

from evenhand.records import Estimate, Finding, Record, Result, StrictRecord
from evenhand.stats.judge_errors import JudgeErrors


class EstimateSettings(StrictRecord):
    """How a table of verdicts and labels is read, and what is asked of it."""

    by: str | None = None
    """The column that splits the rows into groups, each corrected by its own labels alone."""
    label: str = "label"
    """The column of people's labels."""
    verdicts: str = "verdict"
    """The column of the judge's verdicts."""
    cluster: str | None = None
    """The column that rows share if they are not independent; by default cluster, prompt or id."""
    positive: tuple[str, ...] = ()
    """The labels whose share is wanted, where they are not numbers or yes and no."""
    scale: tuple[float, float] | None = None
    """The lowest and highest label possible; by default those seen in the table."""
    cutoff: float | None = None
    """A rate that each group is to be placed above or below."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scale and not -math.inf < self.scale[0] < self.scale[1] < math.inf:
            raise ValueError("--scale needs the lowest label and then a higher one, such as 1 5")
        if self.scale and self.positive:
            raise ValueError("--positive makes each label 0 or 1, so leave out --scale")
        if not math.isfinite(self.cutoff or 0):
            raise ValueError("--cutoff needs a number, such as 0.05")
        return self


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
    labels_needed: int | None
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
        """The format in which a rate is shown."""
        return ".1%" if self.scale == (0, 1) else ".2f"


class SavedRates(CorrectedRates, Result):
    """The same, with a folder and a report."""
