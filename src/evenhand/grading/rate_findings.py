"""What corrected rates show, and how they were made, in sentences."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from evenhand._version import __version__
from evenhand.grading.rates import WHOLE_TABLE, GroupRate, RateDifference, VerdictTable, form_for
from evenhand.grading.reviewers import FEW_LABELS, few_labels
from evenhand.prose import counted, figure, listing
from evenhand.records import Finding
from evenhand.stats.intervals import excludes


def rate_findings(
    table: VerdictTable,
    groups: Mapping[str, GroupRate],
    overall: GroupRate | None,
    differences: list[RateDifference],
    unreached: Iterable[str],
    cutoff: float | None,
) -> list[Finding]:
    """The findings, most important first. The labels miss some rows of the `unreached` groups."""
    named, form = {_named(name): group for name, group in groups.items()}, form_for(table.scale)
    return [
        *_faults(named, differences),
        *(Finding.caution(text, code="table-doubt") for text in table.doubts),
        *_doubts(named, [*map(_named, unreached)]),
        *_judge_misses(named, overall, form),
        *_against_cutoff(named, cutoff),
        *_difference_findings(differences, form),
        *_assumptions(named, table),
    ]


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


def method_paragraph(table: VerdictTable) -> str:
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
