"""What a table's corrected rates show, in plain sentences."""

from collections.abc import Iterator

from evenhand.audit.phrases import counted, listing
from evenhand.records import Finding
from evenhand.reliability.estimates import CorrectedRates, GroupRate, RateDifference
from evenhand.reliability.verdict_table import WHOLE_TABLE, VerdictTable
from evenhand.stats.correction import Corrected
from evenhand.stats.judge_errors import COIN_FLIP_CAVEAT
from evenhand.stats.means import SHARE

FEW_LABELS = 30


def estimate_findings(
    rates: CorrectedRates,
    table: VerdictTable,
    means: dict[str, Corrected],
    threshold: float | None,
) -> list[Finding]:
    """Doubts first, since they could undo the rest."""
    groups = {_named(name): group for name, group in rates.groups.items()}
    unreached = [_named(name) for name, mean in means.items() if any(mean.unknown)]
    cautions = [*_doubts(groups, unreached), *_reversals(rates.differences)]
    notes = [
        *(_placed(groups, threshold) if threshold is not None else ()),
        *_open_differences(rates.differences),
        *_readings(groups, table),
    ]
    return [
        *(Finding(tone="caution", text=text) for text in cautions),
        *(Finding(tone="neutral", text=text) for text in notes),
    ]


def _named(name: str) -> str:
    return "the table" if name == WHOLE_TABLE else name


def _doubts(groups: dict[str, GroupRate], unreached: list[str]) -> Iterator[str]:
    if names := [name for name, group in groups.items() if not group.looks_random]:
        yield (
            f"Warning: the labelled rows of {listing(names)} do not look like a random sample: "
            "their verdicts or their places in the file differ from the rest. The rate holds only "
            "if nothing but the verdict and the stratum decided which rows were labelled. Give "
            "the stratum or weight that they were drawn by, or label a random sample."
        )
    if names := [name for name, group in groups.items() if group.rate.value is None]:
        yield (
            f"No corrected rate for {listing(names)}: that takes at least two labels of its own. "
            "A judge errs differently on each model, so labels are never borrowed. The judge's "
            "rate leaves out its errors."
        )
    if unreached:
        yield (
            f"Some strata or verdicts of {listing(unreached)} have no labels, so the interval "
            "allows for anything there. Label a few rows of each, unflagged ones too."
        )
    if names := [name for name, group in groups.items() if 2 <= group.labels < FEW_LABELS]:
        yield f"There are fewer than {FEW_LABELS} labels for {listing(names)}. Aim for 100."
    if names := [name for name, group in groups.items() if _judge_is_off(group)]:
        yield f"The judge's own rate lies outside the corrected interval for {listing(names)}."


def _judge_is_off(group: GroupRate) -> bool:
    raw, rate = group.raw.value, group.rate
    if raw is None or rate.low is None or rate.high is None:
        return False
    return not rate.low <= raw <= rate.high


def _reversals(differences: list[RateDifference]) -> Iterator[str]:
    for pair in differences:
        gap = pair.difference.value or 0
        if pair.significant and gap * (pair.raw or 0) < 0:
            lower, higher = (pair.first, pair.second) if gap > 0 else (pair.second, pair.first)
            yield f"The judge puts {lower} above {higher}; people's labels reverse that order."


def _placed(groups: dict[str, GroupRate], threshold: float) -> Iterator[str]:
    for name, group in groups.items():
        if group.rate.value is None:
            continue
        if group.labels_needed == 0:
            side = "above" if group.rate.value > threshold else "below"
            yield f"The rate of {name} is {side} {threshold:g}."
        else:
            advice = _advice(group.labels_needed)
            yield f"The rate of {name} cannot be told from {threshold:g}: {advice}."


def _open_differences(differences: list[RateDifference]) -> Iterator[str]:
    pairs = [
        f"{pair.first} and {pair.second} ({_advice(pair.labels_needed)})"
        for pair in differences
        if not pair.significant
    ]
    if pairs:
        yield f"No clear difference between {listing(pairs, limit=3)}."
    if differences and not any(pair.paired for pair in differences):
        yield (
            "The groups are compared as independent samples. If they answer the same prompts, "
            "name each prompt in a cluster column to compare them in pairs."
        )


def _advice(labels: int | None) -> str:
    if labels is None:
        return "settling it takes more rows, not just more labels"
    return f"about {counted(labels, 'more label')} would settle it"


def _readings(groups: dict[str, GroupRate], table: VerdictTable) -> Iterator[str]:
    if table.weights_are_draws:
        yield "Weights are read as the inverse of each row's chance of being labelled."
    if table.scale != SHARE:
        low, high = table.scale
        yield f"Labels are taken to run from {low:g} to {high:g}. --scale sets another range."
    if unjudged := sum(group.unjudged for group in groups.values()):
        yield (
            f"The judge gave no verdict on {counted(unjudged, 'row')}. The corrected rate covers "
            "those too; the judge's rate does not."
        )
    if any(group.judge and group.judge.coin_flip_rate.n for group in groups.values()):
        yield f"The Coin Flip rate is the judge's rate times its precision. {COIN_FLIP_CAVEAT}"
