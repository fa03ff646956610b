"""Correct each group of a table by its own labels, and compare the groups."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from evenhand.errors import InputError
from evenhand.records import Estimate
from evenhand.reliability.estimate_findings import estimate_findings
from evenhand.reliability.estimate_method import method_of
from evenhand.reliability.estimates import CorrectedRates, GroupRate, RateDifference
from evenhand.reliability.verdict_table import VerdictTable
from evenhand.stats import textbook
from evenhand.stats.correction import Corrected, Sample, corrected_estimate, corrected_mean
from evenhand.stats.decisions import ALPHA, holm
from evenhand.stats.intervals import excludes
from evenhand.stats.judge_errors import judge_errors, label_correlation
from evenhand.stats.means import SHARE, TAIL, Bounds, Floats, clustered_mean
from evenhand.stats.randomness import chosen_by_place, chosen_by_verdict, stratified_by_verdict

ALL_PAIRS_UP_TO = 20
"""With more groups, each is compared with the first only."""


def correct_table(table: VerdictTable, cutoff: float | None = None) -> CorrectedRates:
    low, high = table.scale
    if cutoff is not None and not low <= cutoff <= high:
        raise InputError(
            f"--cutoff is {cutoff:g}, and the labels run from {low:g} to {high:g}. Give a number "
            "between them: a share of 50% is 0.5."
        )
    groups, means = {}, {}
    for name, sample in table.groups.items():
        groups[name], mean = _group(sample, table)
        if mean:
            means[name] = mean
    if cutoff is not None:
        for name, (_, needed) in zip(means, _tested([*means.values()], cutoff), strict=True):
            groups[name] = groups[name].model_copy(update={"labels_needed": needed})
    rates = CorrectedRates(
        scale=table.scale,
        measure=table.measure,
        groups=groups,
        overall=_group(table.pooled, table)[0] if table.pooled and len(groups) > 1 else None,
        differences=_differences(means, groups),
        method=method_of(table),
        findings=[],
    )
    return rates.model_copy(update={"findings": estimate_findings(rates, table, means, cutoff)})


def with_stand_ins(sample: Sample) -> Sample:
    """Any stand-in for a missing verdict will do, since the labels correct it like the others."""
    judged = ~np.isnan(sample.verdict)
    usual = np.average(sample.verdict[judged], weights=sample.weight[judged]) if judged.any() else 0
    return replace(sample, verdict=np.where(judged, sample.verdict, usual))


def _group(given: Sample, table: VerdictTable) -> tuple[GroupRate, Corrected | None]:
    scale, is_review = table.scale, table.pooled is not None
    judged, sample = ~np.isnan(given.verdict), with_stand_ins(given)
    if skewed := not is_review and chosen_by_verdict(sample):
        sample = stratified_by_verdict(sample)
    mean, rated = corrected_mean(sample, scale), sample[judged]
    binary = scale == SHARE and _is_binary(rated.verdict) and _is_binary(rated.label[rated.known])
    group = GroupRate(
        rows=len(sample),
        labels=int(sample.known.sum()),
        unjudged=len(sample) - len(rated),
        rate=mean.estimate() if mean else Estimate(),
        raw=_raw(rated, scale),
        labels_only=_labels_only(sample, scale),
        # Where reviewers differ, a review's label lies between 0 and 1.
        judge=judge_errors(rated) if mean and (binary or is_review) and len(rated) else None,
        correlation=label_correlation(rated),
        textbook=_textbook(rated, binary),
        looks_random=is_review or not (skewed or chosen_by_place(sample)),
        labels_needed=None,
    )
    return group, mean


def _raw(sample: Sample, scale: Bounds) -> Estimate:
    if not len(sample):
        return Estimate()
    bounds = min(scale[0], float(sample.verdict.min())), max(scale[1], float(sample.verdict.max()))
    return clustered_mean(sample.verdict, sample.cluster, bounds, sample.weight).estimate()


def _labels_only(sample: Sample, scale: Bounds) -> Estimate:
    return corrected_estimate(replace(sample, verdict=np.full(len(sample), scale[0])), scale)


def _is_binary(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1)).all())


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


def _differences(means: dict[str, Corrected], groups: dict[str, GroupRate]) -> list[RateDifference]:
    names = list(means)
    few = len(names) <= ALL_PAIRS_UP_TO
    pairs = list(combinations(names, 2)) if few else [(names[0], name) for name in names[1:]]
    gaps = [means[second].minus(means[first]) for first, second in pairs]
    differences = []
    for (first, second), gap, (p_value, needed) in zip(
        pairs, gaps, _tested(gaps, 0.0), strict=True
    ):
        before, after = groups[first].raw.value, groups[second].raw.value
        difference = RateDifference(
            first=first,
            second=second,
            paired=len(gap.clusters) < len(means[first].clusters) + len(means[second].clusters),
            difference=gap.estimate(),
            raw=None if before is None or after is None else after - before,
            p_value=p_value,
            significant=p_value <= ALPHA,
            labels_needed=needed,
        )
        differences.append(difference)
    return differences


def _tested(means: Sequence[Corrected], neutral: float) -> list[tuple[float, int | None]]:
    """Each adjusted p-value, with the further labels that would make it clear: 0 if it is."""
    adjusted = holm([mean.p_value(neutral) for mean in means]).tolist()
    settled = partial(excludes, value=neutral)
    return [
        (p_value, 0 if p_value <= ALPHA else mean.labels_needed(settled, TAIL / len(means)))
        for mean, p_value in zip(means, adjusted, strict=True)
    ]
