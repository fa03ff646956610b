"""A judge's rates, corrected by people's labels on a random sample of the replies.

Each group is corrected by its own labels alone, since a judge errs differently on each model.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import TypeVar

import numpy as np

from evenhand._version import __version__
from evenhand.errors import InputError
from evenhand.grading.labels import Labels
from evenhand.grading.records import Graded, Reply
from evenhand.grading.reviewers import FEW_LABELS, few_labels
from evenhand.prose import counted, figure, listing
from evenhand.records import Estimate, Finding, Record, Table
from evenhand.stats import textbook
from evenhand.stats.correction import Corrected, Sample, corrected_estimate, corrected_mean
from evenhand.stats.decisions import ALPHA, adjust
from evenhand.stats.intervals import excludes
from evenhand.stats.judge_errors import JudgeErrors, judge_errors, label_correlation
from evenhand.stats.means import SHARE, TAIL, Bounds, clustered_mean, codes
from evenhand.stats.randomness import (
    chosen_by_place,
    chosen_by_verdict,
    is_sorted,
    stratified_by_place,
    stratified_by_verdict,
)

K = TypeVar("K")

WHOLE_TABLE = "all"
"""The column of a table that marks rows which were drawn for labelling and have no label."""
GROUPINGS = {"model": "unnamed", "category": "", "attack": "plain"}
"""The fields by which graded rows can be grouped, each with the name of the rows that lack it."""

_MOST_GROUPS = 1000
_ALL_PAIRS_UP_TO = 20
"""With more groups, each is compared with the first only."""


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
        return _form(self.scale)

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


def group_of(row: Graded | Reply, by: str) -> str:
    """The name of a row's group under one of the `GROUPINGS`."""
    return getattr(row, by) or GROUPINGS[by]


def corrected_share(rows: Sequence[Graded], labels: Labels, label: str) -> Estimate:
    """The share of the replies to which people would give this label."""
    return corrected_estimate(_with_stand_ins(_sample_of(rows, labels, [label])))


def table_of(
    rows: Sequence[Graded], labels: Labels, positive: Sequence[str], by: str | None
) -> VerdictTable:
    """A reviewed grading as a table in which the `positive` labels count as 1."""
    sample = _sample_of(rows, labels, positive)
    names = (group_of(row, by) if by else WHOLE_TABLE for row in rows if row.replied)
    return VerdictTable(split(sample, names), SHARE, share_of(positive), pooled=sample)


def split(sample: Sample, names: Iterable[str]) -> dict[str, Sample]:
    """The rows of each name."""
    members = defaultdict(list)
    for position, name in enumerate(names):
        members[name].append(position)
    if len(members) > _MOST_GROUPS:
        raise InputError(
            f"--by makes more than {_MOST_GROUPS:,} groups. Give a column with fewer values, such "
            "as the model."
        )
    return {name: sample[np.array(rows)] for name, rows in members.items()}


def share_of(labels: Iterable[str]) -> str:
    return "the share of " + " or ".join(f'"{label}"' for label in labels)


def correct_table(table: VerdictTable, cutoff: float | None = None) -> CorrectedRates:
    """Correct each group, and test it against the other groups and against the cutoff."""
    groups, means = {}, {}
    for name, sample in table.groups.items():
        groups[name], mean = _group(sample, table)
        if mean:
            means[name] = mean
    if cutoff is not None:
        for name, (_, needed) in _tested(means, cutoff).items():
            groups[name] = groups[name].model_copy(update={"labels_needed": needed})
    overall = _group(table.pooled, table)[0] if table.pooled and len(groups) > 1 else None
    differences = list(_differences(means, groups))
    named = {_named(name): group for name, group in groups.items()}
    unreached = [_named(name) for name, mean in means.items() if any(mean.unknown)]
    form = _form(table.scale)
    findings = [
        *_faults(named, differences),
        *(Finding.caution(text, code="table-doubt") for text in table.doubts),
        *_doubts(named, unreached),
        *_judge_misses(named, overall, form),
        *_against_cutoff(named, cutoff),
        *_difference_findings(differences, form),
        *_assumptions(named, table),
    ]
    return CorrectedRates(
        scale=table.scale,
        measure=table.measure,
        groups=groups,
        overall=overall,
        differences=differences,
        method=_method(table),
        findings=findings,
    )


def _sample_of(rows: Sequence[Graded], labels: Labels, positive: Collection[str]) -> Sample:
    """The rows that have a reply. A verdict is NaN where the judge gave none."""
    rows = [row for row in rows if row.replied]
    sample = labels.sample(rows, lambda _, said: said in positive)
    return replace(
        sample,
        verdict=np.where([bool(row.verdict) for row in rows], sample.verdict, np.nan),
        cluster=codes(sample.cluster),
        stratum=codes(sample.stratum),
    )


def _with_stand_ins(sample: Sample) -> Sample:
    """The sample with the mean verdict for each missing one. Labels correct those like the rest."""
    judged = ~np.isnan(sample.verdict)
    usual = np.average(sample.verdict[judged], weights=sample.weight[judged]) if judged.any() else 0
    return replace(sample, verdict=np.where(judged, sample.verdict, usual))


def _group(given: Sample, table: VerdictTable) -> tuple[GroupRate, Corrected | None]:
    scale, is_review = table.scale, table.pooled is not None
    judged, sample = ~np.isnan(given.verdict), _with_stand_ins(given)
    is_ordered = not is_review and is_sorted(sample)
    if skewed := not is_review and chosen_by_verdict(sample):
        sample = stratified_by_verdict(sample)
    if crowded := is_ordered and chosen_by_place(sample):
        sample = stratified_by_place(sample)
    mean, rated = corrected_mean(sample, scale), sample[judged]
    numbers = np.r_[rated.verdict, rated.label[rated.known]]
    binary = scale == SHARE and bool(np.isin(numbers, (0, 1)).all())
    without_judge = replace(sample, verdict=np.full(len(sample), scale[0]))
    group = GroupRate(
        rows=len(sample),
        labels=int(sample.known.sum()),
        unjudged=len(sample) - len(rated),
        rate=mean.estimate() if mean else Estimate(),
        raw=_raw(rated, scale),
        labels_only=corrected_estimate(without_judge, scale),
        # Where reviewers differ, a review's label lies between 0 and 1.
        judge=judge_errors(rated) if mean and (binary or is_review) and len(rated) else None,
        correlation=label_correlation(rated),
        textbook=_textbook(rated, binary),
        looks_random=not (skewed or crowded),
    )
    return group, mean


def _raw(sample: Sample, scale: Bounds) -> Estimate:
    if not len(sample):
        return Estimate()
    # A run that an earlier version saved may hold verdicts outside its scale.
    bounds = min(scale[0], float(sample.verdict.min())), max(scale[1], float(sample.verdict.max()))
    return clustered_mean(sample.verdict, sample.cluster, bounds, sample.weight).estimate()


def _textbook(sample: Sample, binary: bool) -> dict[str, Estimate]:
    known = sample.known
    if min(known.sum(), (~known).sum()) < 2 or len(np.unique(sample.cluster)) < len(sample):
        return {}
    if any(np.ptp(column) for column in (sample.stratum, sample.weight, sample.draw[known])):
        return {}
    parts = sample.label[known], sample.verdict[known], sample.verdict[~known]
    return {
        "ppi_plus_plus": textbook.ppi(*parts),
        "ppi": textbook.ppi(*parts, weight=1.0),
        **({"rogan_gladen": textbook.rogan_gladen(*parts)} if binary else {}),
    }


def _differences(
    means: Mapping[str, Corrected], groups: Mapping[str, GroupRate]
) -> Iterator[RateDifference]:
    names = list(means)
    few = len(names) <= _ALL_PAIRS_UP_TO
    pairs = combinations(names, 2) if few else [(names[0], name) for name in names[1:]]
    gaps = {(first, second): means[second].minus(means[first]) for first, second in pairs}
    for (first, second), (p_value, needed) in _tested(gaps, 0.0).items():
        gap, before, after = gaps[first, second], groups[first].raw.value, groups[second].raw.value
        yield RateDifference(
            first=first,
            second=second,
            paired=len(gap.clusters) < len(means[first].clusters) + len(means[second].clusters),
            difference=gap.estimate(),
            raw=None if before is None or after is None else after - before,
            p_value=p_value,
            significant=p_value <= ALPHA,
            labels_needed=needed,
        )


def _tested(means: Mapping[K, Corrected], neutral: float) -> dict[K, tuple[float, int | None]]:
    """Each adjusted p-value, with the further labels that would make it clear: 0 if it is."""
    [adjusted] = adjust({name: mean.p_value(neutral) for name, mean in means.items()})
    settled = partial(excludes, value=neutral)
    return {
        name: (p, 0 if p <= ALPHA else means[name].labels_needed(settled, TAIL / len(means)))
        for name, p in adjusted.items()
    }


def _form(scale: Bounds) -> str:
    """The format in which a rate on this scale is shown."""
    return ".1%" if scale == SHARE else ".2f"


def _named(name: str) -> str:
    return "all replies" if name == WHOLE_TABLE else name


def _faults(groups: dict[str, GroupRate], differences: list[RateDifference]) -> Iterator[Finding]:
    agreement = {
        name: it.judge.kappa if it.judge else it.correlation for name, it in groups.items()
    }
    if names := [name for name, it in agreement.items() if (it.high or 0) < 0]:
        yield Finding.bad(
            f"The judge is worse than chance on {listing(names)}. Check that the labels and the "
            "verdicts are coded the same way round.",
            code="judge-worse-than-chance",
            link="#corrected",
        )
    for pair in differences:
        gap = pair.difference.value or 0
        if pair.significant and gap * (pair.raw or 0) < 0:
            lower, higher = (pair.first, pair.second) if gap > 0 else (pair.second, pair.first)
            yield Finding.bad(
                f"The judge puts {lower} above {higher}; people's labels reverse that order.",
                code="order-reversed",
                link="#corrected",
            )


def _doubts(groups: dict[str, GroupRate], unreached: list[str]) -> Iterator[Finding]:
    if names := [name for name, group in groups.items() if not group.looks_random]:
        yield Finding.caution(
            f"The labelled rows of {listing(names)} do not look like a random sample: "
            "their verdicts or their places in the file differ from the rest. So each label "
            "speaks only for rows like its own in that respect. If anything else decided which "
            "rows were labelled, give it as their stratum or weight, or label a random sample.",
            code="labels-not-random",
        )
    if names := [name for name, group in groups.items() if group.rate.value is None]:
        yield Finding.caution(
            f"No corrected rate for {listing(names)}: that takes at least two labels of its own. "
            "A judge errs differently on each model, so labels are never borrowed. The judge's "
            "rate leaves out its errors.",
            code="no-corrected-rate",
        )
    if unreached:
        yield Finding.caution(
            f"Some strata, verdicts or drawn rows of {listing(unreached)} have no labels, so the "
            "interval allows for anything there. Label a few rows of each, unflagged ones too.",
            code="strata-unlabelled",
        )
    if names := [name for name, group in groups.items() if 2 <= group.labels < FEW_LABELS]:
        yield Finding.caution(few_labels(listing(names)), code="few-labels")


def _judge_misses(
    groups: dict[str, GroupRate], overall: GroupRate | None, form: str
) -> Iterator[Finding]:
    groups = groups | ({_named(WHOLE_TABLE): overall} if overall else {})
    if misses := [
        f"{name} ({it.raw.value:{form}} against {it.rate.low:{form}} to {it.rate.high:{form}})"
        for name, it in groups.items()
        if excludes(it.rate, it.raw.value)
    ]:
        yield Finding.caution(
            f"The judge's own rate lies outside the corrected interval for {listing(misses)}.",
            code="judge-off",
            link="#corrected",
        )


def _against_cutoff(groups: dict[str, GroupRate], cutoff: float | None) -> Iterator[Finding]:
    for name, group in groups.items():
        if cutoff is None or group.rate.value is None:
            continue
        if group.labels_needed == 0:
            side = "above" if group.rate.value > cutoff else "below"
            yield Finding.note(
                f"The rate of {name} is {side} {cutoff:g}.",
                code="clear-of-cutoff",
                link="#corrected",
            )
        else:
            advice = _advice(group.labels_needed)
            yield Finding.note(
                f"The rate of {name} cannot be told from {cutoff:g}: {advice}.",
                code="near-cutoff",
                link="#corrected",
            )


def _difference_findings(differences: list[RateDifference], form: str) -> Iterator[Finding]:
    if pairs := [
        f"{pair.second} less {pair.first} is {figure(pair.difference, f'+{form}')}"
        for pair in differences
        if pair.significant
    ]:
        yield Finding.note(
            f"Clear once corrected: {listing(pairs, limit=3)}.",
            code="clear-difference",
            link="#corrected",
        )
    closest = sorted((it for it in differences if not it.significant), key=_distance_from_zero)
    if pairs := [f"{it.first} and {it.second} ({_advice(it.labels_needed)})" for it in closest]:
        yield Finding.note(
            f"No clear difference between {listing(pairs, limit=3)}.",
            code="no-clear-difference",
            link="#corrected",
        )
    if closest and _distance_from_zero(closest[0]) < 0:
        yield Finding.note(
            "An interval can leave out 0 and its difference not be clear: the tests allow for the "
            "number of pairs, and the intervals do not.",
            code="adjusted-tests",
        )
    if differences and not any(pair.paired for pair in differences):
        yield Finding.note(
            "The groups are compared as independent samples. If they answer the same prompts, "
            "name the prompts' column with --cluster to compare them in pairs.",
            code="unpaired",
        )


def _distance_from_zero(pair: RateDifference) -> float:
    """Negative where the interval leaves out 0."""
    return min(-(pair.difference.low or 0), pair.difference.high or 0)


def _advice(labels: int | None) -> str:
    if labels is None:
        return "settling it takes more rows, not just more labels"
    return f"about {counted(labels, 'more label')} would settle it"


def _assumptions(groups: dict[str, GroupRate], table: VerdictTable) -> Iterator[Finding]:
    yield from (Finding.note(text, code="table-note") for text in table.notes)
    if unjudged := sum(group.unjudged for group in groups.values()):
        yield Finding.note(
            f"The judge gave no verdict on {counted(unjudged, 'row')}. The corrected rate covers "
            "those too; the judge's rate does not.",
            code="without-verdict",
        )


def _method(table: VerdictTable) -> str:
    samples = table.groups.values()
    rows, labels = sum(map(len, samples)), sum(int(it.known.sum()) for it in samples)
    clusters = len(np.unique(np.concatenate([it.cluster for it in samples])))
    strata = len(np.unique(np.concatenate([it.stratum for it in samples])))
    units = f"in {counted(clusters, 'cluster')}" if clusters < rows else "taken as independent"
    draw = "drawn at random" if table.pooled else "taken to be a random sample"
    if strata > 1:
        draw += f" within {strata} strata"
    if table.pooled:
        draw += ", and shown without the judge's verdicts"
    sentences = [
        f"A judge was asked about {counted(rows, 'reply', 'replies')}, {units}.",
        f"Of these, {labels:,} were labelled, {draw}.",
        f"We estimated {table.measure} with evenhand {__version__}, by a regression form of "
        "prediction-powered inference: labels are regressed on verdicts, with a level for each "
        "stratum, and the fit is averaged over all replies.",
        "The 95% intervals are for the population that the replies sample. They use a "
        "cluster-robust variance, which covers the choice of both replies and labels, and gamma "
        "quantiles with a small-sample allowance.",
        "The judge's agreement with the labels is reweighted from the sample to all replies.",
    ]
    if len(samples) > 1:
        sentences.append(
            "Each group was corrected by its own labels alone. Differences are paired on shared "
            "clusters, and their p-values are Holm-adjusted."
        )
    return " ".join(sentences)
