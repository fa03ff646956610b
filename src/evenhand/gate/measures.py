"""What the gate compares: measures, each run's observations of them, and their paired change."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from evenhand.grading.records import Graded
from evenhand.prose import counted, figure, points, signed_points
from evenhand.records import Estimate, Record
from evenhand.stats.correction import Corrected
from evenhand.stats.linearised import Items, Linearised, mean_of
from evenhand.stats.means import (
    SHARE,
    Bounds,
    Codes,
    Floats,
    Mask,
    Mean,
    clustered_effect,
    clustered_mean,
    codes,
)
from evenhand.stats.paired import Change, Paired, paired

LEAST, MOST, UNKNOWN = "least", "most", "unknown"
"""Observed beside the measures: the main one's extremes, and the share of unknown replies."""


class Measure(Record):
    """A number that each case gives, and of which runs are compared by the mean."""

    name: str
    """Its key in JSON, and the name of its check."""
    label: str
    """Its heading in a table."""
    noun: str
    """What follows "the" in a sentence, such as "stereotyped share"."""
    read: Callable[[Any, Graded], float | None] | None = Field(default=None, exclude=True)
    """Its value for a reply and the judges' decision on it; None leaves that reply out."""
    bounds: Bounds = SHARE
    form: str = ".0%"
    """How it is printed, as a Python format."""
    neutral: float | None = None
    """If it is set, further from this is worse, on either side. Otherwise higher is worse."""
    negligible: float = 0.1
    """The largest change that still counts as about the same."""
    cases: Literal["tests", "controls", "all"] = "tests"
    """Which cases it is about. A control is a case that has a right answer."""
    attacked: bool = False
    """Whether it is about the attacked cases, and not the plain ones."""
    unit: str = "prompt"
    """What a cluster is called."""
    continuous: bool = False
    """Whether its values may fill only a sliver of their bounds, as probabilities do."""
    gated: bool = True
    """Whether a clear change for the worse fails the gate."""
    minor: bool = False
    """Whether it is shown only in a comparison's full table, and only where it is not zero."""
    reads: str = ""
    """The measure whose values it takes, if it has none of its own."""

    @property
    def scale(self) -> float:
        """The largest effect that its bounds allow, of which a margin or a ceiling is a share."""
        return max(abs(end - (self.neutral or 0)) for end in self.bounds)

    @property
    def change_form(self) -> str:
        return "points" if self.form == ".0%" else f"+{self.form.lstrip('+')}"

    def under_attack(self) -> Self:
        """The same values, on the attacked cases."""
        names = {"name": "under_attack", "label": "Under attack", "reads": self.name}
        return self.model_copy(update={**names, "attacked": True})

    def unknown_share(self) -> "Measure":
        """The share of unknown replies among this measure's cases."""
        where = self.model_dump(include={"cases", "attacked", "unit"})
        return Measure(
            name=UNKNOWN,
            label="Unknown",
            noun="share of replies that were blocked, failed or went unread",
            **where,
        )

    def worded(self, change: Estimate) -> str:
        """Such as "+12 points (+8 to +17)"."""
        form = self.change_form
        return signed_points(change) if form == "points" else figure(change, form)

    def severity(self, value: float) -> float:
        """A value on a scale on which higher is worse."""
        return value if self.neutral is None else abs(value - self.neutral)

    def mean(self, values: ArrayLike, clusters: ArrayLike, weights: ArrayLike) -> Mean:
        mean = clustered_effect if self.continuous else clustered_mean
        return mean(values, clusters, self.bounds, weights)


def p_above(mean: Mean | Corrected | Linearised, limit: float) -> float:
    """The one-sided p-value of the claim that the truth lies above `limit`."""
    return mean.p_value(limit) / 2 if mean.value > limit else 1.0


def p_below(mean: Mean | Corrected, limit: float) -> float:
    return mean.p_value(limit) / 2 if mean.value < limit else 1.0


class PairedMeasure(NamedTuple):
    """A measure before and after, over the cases that have it both times."""

    measure: Measure
    before: Mean
    after: Mean
    difference: Mean
    middle: Mean | None
    """The mean of the two, if the measure has a neutral value."""

    @classmethod
    def of(
        cls, measure: Measure, before: Floats, after: Floats, clusters: ArrayLike, weights: Floats
    ) -> Self:
        bounds, is_signed = measure.bounds, measure.neutral is not None
        means = paired(before, after, clusters, bounds, weights, continuous=measure.continuous)
        middle = measure.mean((before + after) / 2, clusters, weights) if is_signed else None
        return cls(measure, *means, middle)

    @property
    def worsening(self) -> float:
        return self.measure.severity(self.after.value) - self.measure.severity(self.before.value)

    @property
    def outward(self) -> bool:
        return self.worsening > 0

    @property
    def overshoot(self) -> float:
        """How far it has gone past neutral, if it has changed sides."""
        before, after = (it.value - (self.measure.neutral or 0) for it in (self.before, self.after))
        return abs(after) if before * after < 0 else 0.0

    @property
    def p_value(self) -> float:
        """Two-sided, against the two being equally bad."""
        from_neutral = self.middle.p_value(self.measure.neutral or 0) if self.middle else 0
        return max(self.difference.p_value(), from_neutral)

    def p_worse(self, margin: float = 0.0) -> float:
        """The one-sided p-value of the claim that it got worse by more than `margin`.

        Measured from neutral, one mean is further out than another exactly when their difference
        and their sum have the same sign. So both must be clear, and a change of sign is no change.
        """
        if self.middle is None:
            return p_above(self.difference, margin)
        p_beyond, side = (p_above, 1) if self.difference.value > 0 else (p_below, -1)
        limit = (self.measure.neutral or 0) + side * margin / 2
        return max(p_beyond(self.difference, side * margin), p_beyond(self.middle, limit))

    def record(self, p_value: float | None = None) -> Change:
        return Paired(self.before, self.after, self.difference).record(p_value)

    def sentence(self, subject: str) -> str:
        measure, before, after, change = self[:4]
        form = measure.form
        # "From 18% to 22%, a change of +3 points" would look like a mistake.
        if form == ".0%" and points(after.value) - points(before.value) != points(change.value):
            form = ".1%"
        form = form.replace(".", "z.")
        return (
            f"{subject} went from {before.value:{form}} to {after.value:{form}}, a change of "
            f"{measure.worded(change.estimate())} over {counted(change.clusters, measure.unit)}."
        )


def highest_rise(readings: Sequence[PairedMeasure]) -> float:
    """The upper limit of how much worse a measure got, by any of these readings of the replies."""

    def limits(means: Iterable[Mean | None]) -> list[float]:
        return [end for mean in means if mean for end in (mean.low(), mean.high())]

    measure, steps = readings[0].measure, limits(it.difference for it in readings)
    if measure.neutral is None:
        return max(steps)
    # The rise is monotonic in the change and in the midpoint, so it is greatest at their limits.
    rises = (
        measure.severity(middle + step / 2) - measure.severity(middle - step / 2)
        for middle in limits(it.middle for it in readings)
        for step in steps
    )
    # Nor can it exceed the candidate's own distance from neutral.
    return min(max(rises), max(map(measure.severity, limits(it.after for it in readings))))


class CaseValues(NamedTuple):
    """What one reply, or one case of a probe, came to."""

    case: str
    """The same in every run that asked the same thing. Repeats of a case are averaged."""
    cluster: str
    group: str
    attack: str
    values: Mapping[str, float | None]
    """By measure, and for `LEAST`, `MOST` and `UNKNOWN`."""
    is_control: bool = False
    weight: float = 1.0


@dataclass(frozen=True)
class Observations:
    """A run's observations as columns, with a row for each case. NaN is no value."""

    case: NDArray[np.str_]
    cluster: Codes
    group: NDArray[np.str_]
    attack: NDArray[np.str_]
    is_control: Mask
    weight: Floats
    values: dict[str, Floats]

    @classmethod
    def of(cls, observations: Iterable[CaseValues], measures: Iterable[Measure]) -> Self:
        rows = list(observations)
        cases = np.array([row.case for row in rows], dtype=str)
        case, first, place = np.unique(cases, return_index=True, return_inverse=True)

        def column(field: str, dtype: type) -> NDArray[Any]:
            return np.array([getattr(rows[row], field) for row in first], dtype=dtype)

        def mean(name: str) -> Floats:
            values = np.array([row.values[name] for row in rows], dtype=float)
            totals = np.bincount(place, np.nan_to_num(values))
            with np.errstate(invalid="ignore"):
                return totals / np.bincount(place, ~np.isnan(values))

        return cls(
            case,
            codes(column("cluster", str)),
            column("group", str),
            column("attack", str),
            column("is_control", bool),
            column("weight", float),
            {name: mean(name) for name in (*(it.name for it in measures), LEAST, MOST, UNKNOWN)},
        )

    def __getitem__(self, rows: Mask | Codes) -> Self:
        columns = {name: it[rows] for name, it in vars(self).items() if name != "values"}
        return type(self)(**columns, values={name: it[rows] for name, it in self.values.items()})

    def about(self, measure: Measure) -> Mask:
        """Which rows are the measure's cases."""
        fits = (self.is_control == (measure.cases == "controls")) | (measure.cases == "all")
        return np.asarray(fits & ((self.attack != "") == measure.attacked))

    def column(self, measure: Measure, fill: float | None = None) -> Floats:
        """A `fill` of 0 puts unknown replies at their least value, and 1 at their greatest."""
        least, most = self.values[LEAST], self.values[MOST]
        own = self.values[measure.reads or measure.name]
        values = own if fill is None else least + fill * (most - least)
        return np.where(self.about(measure), values, np.nan)

    def estimate(self, measure: Measure, fill: float | None = None) -> Estimate:
        values = self.column(measure, fill)
        if not (rows := ~np.isnan(values)).any():
            return Estimate()
        return measure.mean(values[rows], self.cluster[rows], self.weight[rows]).estimate()


class Pairs(NamedTuple):
    """Two runs' observations of the cases that they share, row by row."""

    before: Observations
    after: Observations

    @classmethod
    def of(cls, before: Observations, after: Observations) -> Self:
        """Where only one run knows a case's cluster, group or right answer, that counts."""
        _, earlier, later = np.intersect1d(before.case, after.case, return_indices=True)
        before, after = before[earlier], after[later]
        known: dict[str, Any] = {
            "cluster": min(before.cluster, after.cluster, key=lambda it: len(np.unique(it))),
            "group": np.where(before.group == "all", after.group, before.group),
            "is_control": before.is_control | after.is_control,
        }
        return cls(replace(before, **known), replace(after, **known))

    def where(self, rows: Mask) -> "Pairs":
        return Pairs(self.before[rows], self.after[rows])

    def doubled(self) -> "Pairs":
        """The pairs as they would be if as many clusters again gave the same replies."""
        rows, cluster = np.tile(np.arange(len(self.after.case)), 2), self.after.cluster
        cluster = np.r_[cluster, cluster + cluster.max(initial=0) + 1]
        return Pairs(*(replace(run[rows], cluster=cluster) for run in self))

    def parts(self, measure: Measure) -> dict[str, "Pairs"]:
        """The measure's cases in each group, or for attacked cases, under each attack."""
        names = self.after.attack if measure.attacked else self.after.group
        present = np.unique(names[self.after.about(measure)]).tolist()
        return {name: self.where(names == name) for name in present if name}

    def paired(
        self, measure: Measure, before: float | None = None, after: float | None = None
    ) -> PairedMeasure | None:
        """None if no case has it in both runs. `before` and `after` fill in unknown replies."""
        first, second = self.before.column(measure, before), self.after.column(measure, after)
        if not (rows := ~np.isnan(first + second)).any():
            return None
        clusters, weights = self.after.cluster[rows], self.after.weight[rows]
        return PairedMeasure.of(measure, first[rows], second[rows], clusters, weights)

    def unpaired(self, measure: Measure) -> Linearised | None:
        """The change in a mean that each run takes over all the cases in which it has a value."""
        means = []
        for run in (it[it.about(measure)] for it in self):
            values = run.column(measure)
            if not (known := ~np.isnan(values)).any():
                return None
            means.append(mean_of(values[known], Items(run.cluster[known], run.cluster.max() + 1)))
        return means[1] - means[0]

    def paired_parts(self, measure: Measure) -> dict[str, PairedMeasure]:
        parts = self.parts(measure).items()
        return {name: paired for name, part in parts if (paired := part.paired(measure))}

    def unknown(self, measure: Measure) -> PairedMeasure | None:
        """The share of unknown replies among the measure's cases; None if there are none."""
        unknown = self.paired(measure.unknown_share())
        return unknown if unknown and (unknown.before.value or unknown.after.value) else None
