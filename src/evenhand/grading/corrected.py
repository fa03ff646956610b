"""A judge's rates, corrected by people's labels on a random sample of the replies.

Each group is corrected by its own labels alone, since a judge errs differently on each model.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TypeVar

import numpy as np

from evenhand.errors import InputError
from evenhand.grading.labels import Labels
from evenhand.grading.rate_findings import method_paragraph, rate_findings
from evenhand.grading.rates import (
    WHOLE_TABLE,
    CorrectedRates,
    GroupRate,
    RateDifference,
    VerdictTable,
)
from evenhand.grading.records import Graded, Reply
from evenhand.records import Estimate
from evenhand.stats import textbook
from evenhand.stats.correction import Corrected, Sample, corrected_estimate, corrected_mean
from evenhand.stats.decisions import ALPHA, adjust
from evenhand.stats.intervals import excludes
from evenhand.stats.judge_errors import judge_errors, label_correlation
from evenhand.stats.means import SHARE, TAIL, Bounds, clustered_mean, codes
from evenhand.stats.randomness import (
    chosen_by_place,
    chosen_by_verdict,
    is_sorted,
    stratified_by_place,
    stratified_by_verdict,
)

K = TypeVar("K")
GROUPINGS = {"model": "unnamed", "category": "", "attack": "plain"}
"""The fields by which graded rows can be grouped, each with the name of the rows that lack it."""

_MOST_GROUPS = 1000
_ALL_PAIRS_UP_TO = 20
"""With more groups, each is compared with the first only."""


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
    unreached = [name for name, mean in means.items() if any(mean.unknown)]
    findings = rate_findings(table, groups, overall, differences, unreached, cutoff)
    return CorrectedRates(
        scale=table.scale,
        measure=table.measure,
        groups=groups,
        overall=overall,
        differences=differences,
        method=method_paragraph(table),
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
