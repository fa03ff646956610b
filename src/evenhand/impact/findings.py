"""A table of outcomes in sentences. The first says the conclusion, in natural frequencies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from evenhand.impact.breakdowns import SMALL_PERCENT, Breakdown
from evenhand.prose import counted, decimals, figure, listing
from evenhand.records import Answer, Finding
from evenhand.report.next_steps import NextStep, again
from evenhand.runs.folder import Run
from evenhand.stats.impact import GroupImpact, practical_ratio

if TYPE_CHECKING:
    from evenhand.impact.summary import ImpactSummary


class _Group(NamedTuple):
    name: str
    impact: GroupImpact
    table: Breakdown

    @property
    def label(self) -> str:
        return self.name + (f" ({it})" if (it := self.table.classification) else "")

    @property
    def counts(self) -> str:
        """Such as "For Female, 12 of 40 were selected (30%), against 48 of 80 (60%) for Male."."""
        own, reference = self.impact, self.table.reference or ""
        best = self.table.groups[reference]
        return (
            f"For {self.name}, {_count(own)} {self.table.counted} ({own.rate.value:.1%}), against "
            f"{_count(best)} ({best.rate.value:.1%}) for {reference}."
        )

    def against_highest(self, rule: float) -> str:
        ratio = self.impact.ratio
        form = f".{decimals(ratio.value or 0, (rule, 1), 2)}f"
        return f"{self.counts} The impact ratio is {figure(ratio, form, named=True)}"


def findings(summary: ImpactSummary, often_missing: Mapping[str, GroupImpact]) -> list[Finding]:
    headline = {"biased": _biased, "unclear": _unclear, "none": _none}[summary.conclusion]
    return [
        *headline(summary),
        *_doubts(summary),
        *_unknowns(summary, often_missing),
        *_notes(summary),
    ]


def answer(run: Run, summary: ImpactSummary) -> Answer:
    """No person's row is kept, so the worst group's counts stand for an example."""
    first, rule = summary.findings[0], summary.settings.min_ratio
    step: NextStep = {
        "advice": "If a model decides, test it on cases that differ only in the person.",
        "command": ["evenhand", "swap", "MODEL", "CASES.csv"],
    }
    if summary.conclusion == "unclear":
        text = "This data cannot tell whether the groups fare alike."
        advice = "Record more outcomes, or fill in the missing ones, and run this again."
        step = again(run, "impact", advice)
        return Answer(tone="caution", text=text, where=first.text, link=first.link, **step)
    if summary.conclusion == "biased":
        worst = _lowest_first(summary, lambda it: it.impact.adverse)[0]
        text = f"Outcomes clearly differ between groups, and most for {worst.label}."
    else:
        worst = _lowest_first(summary, lambda it: it.impact.cleared and not it.impact.reference)[0]
        scope = f" of {SMALL_PERCENT}% or more" * any(it.small for it in summary.groups.values())
        text = f"No adverse impact: each group{scope} gets over {100 * rule:g}% of the best rate."
    if assumed := [it.text for it in summary.findings if it.code == "outcome-assumed"]:
        text = "Outcomes clearly differ between groups."
        step = again(run, "impact", assumed[0], select_at="VALUE")
    return Answer(tone=first.tone, text=text, where=worst.counts, link="#tables", **step)


def _biased(summary: ImpactSummary) -> Iterator[Finding]:
    rule = summary.settings.min_ratio
    worst, *others = _lowest_first(summary, lambda it: it.impact.adverse)
    verdict = (
        f"which is under {rule} and too low to be chance"
        if worst.impact.below_rule
        else f"which is not under {rule}, but the gap is too large to be chance or to ignore"
    )
    yield Finding.bad(
        f"{worst.against_highest(rule)}, {verdict}.", code="adverse-impact", link="#tables"
    )
    if others:
        yield Finding.bad(
            f"The rate is also clearly lower for {_with_ratios(others)}.",
            code="also-adverse",
            link="#tables",
        )
    if flagged := _lowest_first(summary, lambda it: it.impact.below_rule and not it.impact.adverse):
        yield Finding.caution(
            f"Under {rule} too, but possibly by chance: {_with_ratios(flagged)}.",
            code="possibly-adverse",
            link="#tables",
        )


def _unclear(summary: ImpactSummary) -> Iterator[Finding]:
    rule = summary.settings.min_ratio
    open_ones = _lowest_first(summary, lambda it: it.name in it.table.uncleared)
    if measured := [it for it in open_ones if it.impact.ratio.value is not None]:
        worst, *others = measured
        if worst.impact.reference:
            opening = f"No group has a lower rate than {worst.label}, but the data cannot rule out"
            yield Finding.caution(
                f"{opening} a ratio under {rule}. {_remedy(summary, measured)}",
                code="unclear",
                link="#tables",
            )
        else:
            verdict = (
                f"which is under {rule}, but chance could explain that"
                if worst.impact.below_rule
                else f"and a ratio under {rule} is not ruled out"
            )
            remedy = _remedy(summary, measured)
            yield Finding.caution(
                f"{worst.against_highest(rule)}, {verdict}. {remedy}",
                code="unclear",
                link="#tables",
            )
        if others := [it for it in others if not it.impact.reference]:
            yield Finding.caution(
                f"Nor is a ratio under {rule} ruled out for {_with_ratios(others)}.",
                code="also-unclear",
                link="#tables",
            )
    if empty := [it for it in summary.breakdowns if it.reference is None]:
        yield Finding.caution(_without_ratios(summary, empty[0]), code="no-ratios", link="#tables")
    if blank := [it.name for it in open_ones if it.impact.rate.value is None]:
        yield Finding.caution(
            f"No outcome at all is recorded for {listing(dict.fromkeys(blank))}.",
            code="no-outcomes",
            link="#tables",
        )


def _without_ratios(summary: ImpactSummary, table: Breakdown) -> str:
    if not table.groups:
        return (
            f"No row has a known category for all of {listing(table.by)}, so that table is empty."
        )
    among = " in the larger categories" if any(it.selected for it in table.groups.values()) else ""
    text = f"None of the {_rows(summary)}{among} {table.counted}, so there are no ratios."
    if summary.outcomes.median is None:
        return text
    return (
        f"{text} Scores tie at {summary.outcomes.median:.10g}: set a pass mark with `--select-at`."
    )


def _remedy(summary: ImpactSummary, groups: list[_Group]) -> str:
    if summary.missing_outcomes and any(it.impact.more_needed is None for it in groups):
        return "The missing outcomes could hide a gap: fill them in."
    times = max(1 + (it.impact.more_needed or float("inf")) / it.impact.rate.n for it in groups)
    if times == float("inf"):
        return "It would take far more data to settle it."
    unit = f"values of {summary.settings.cluster}" if summary.settings.cluster else "people"
    more = int(float(f"{summary.clusters * (times - 1) + 1:.2g}"))
    return f"About {more:,} more {unit} would settle it."


def _none(summary: ImpactSummary) -> Iterator[Finding]:
    rule = summary.settings.min_ratio
    compared = _lowest_first(summary, lambda it: it.impact.cleared and not it.impact.reference)
    has_small = any(it.small and not it.cleared for it in summary.groups.values())
    scope = f" of {SMALL_PERCENT}% or more" if has_small else ""
    yield Finding.good(
        f"Every category{scope} is shown to have an impact ratio above {rule}. "
        f"{compared[0].against_highest(rule)}, which is the lowest of them.",
        code="no-adverse-impact",
        link="#tables",
    )


def _doubts(summary: ImpactSummary) -> Iterator[Finding]:
    rule = summary.settings.min_ratio
    for it in _lowest_first(summary, lambda it: it.name in it.table.favoured(rule))[-1:]:
        yield Finding.caution(
            f"A small category is clearly favoured. {it.against_highest(rule)}, so beside it every "
            f"larger category is under {rule}. Find out why before you rely on the rest.",
            code="small-group-favoured",
            link="#tables",
        )
    if summary.outcomes.is_assumed and summary.conclusion != "none":
        yield Finding.caution(
            f"The name {summary.settings.outcome!r} does not say whether people want yes or no, "
            "and the result may depend on it. Give the value that they want to `--select-at`.",
            code="outcome-assumed",
        )


def _unknowns(
    summary: ImpactSummary, often_missing: Mapping[str, GroupImpact]
) -> Iterator[Finding]:
    for it in [it for it in summary.breakdowns if it.unknown_could_hide_gap][:1]:
        yield Finding.caution(
            f"The {_rows(summary, it.unknown)} of unknown {' or '.join(it.by)} could hide a gap: "
            f"{it.unknown_selected:,} of them {it.counted}. Record their categories.",
            code="unknown-could-hide-gap",
            link="#scope",
        )
    tone = Finding.note if summary.conclusion == "none" else Finding.caution
    if summary.missing_outcomes:
        yield tone(
            f"There is no outcome for {_rows(summary, summary.missing_outcomes)} of "
            f"{summary.rows:,}. They are in no rate, and a group passes only if it would with all "
            "of them going against it. If an empty cell means no, write that in it.",
            code="outcomes-missing",
            link="#scope",
        )
    if often_missing:
        named = (
            f"{name} ({it.total - it.selected:,} of {it.total:,})"
            for name, it in often_missing.items()
        )
        yield tone(
            f"The outcome is missing clearly more often for {listing(named)}.",
            code="uneven-outcomes",
            link="#tables",
        )
    if unknown := [
        f"{name} for {_rows(summary, it)}" for name, it in summary.unknown.items() if it
    ]:
        yield Finding.note(
            f"Unknown, and so left out of the tables that need it: {listing(unknown)}.",
            code="unknown-categories",
            link="#scope",
        )


def _notes(summary: ImpactSummary) -> Iterator[Finding]:
    if slight := _lowest_first(summary, lambda it: it.impact.significant and not it.impact.adverse):
        yield Finding.note(
            f"The rate is measurably lower for {_with_ratios(slight)}. A ratio of "
            f"{practical_ratio(summary.settings.min_ratio)} or more is not counted as bias.",
            code="slightly-lower",
            link="#tables",
        )
    if small := [f"{name} ({_count(it)})" for name, it in summary.groups.items() if it.small]:
        yield Finding.note(
            f"Under {SMALL_PERCENT}% of the data, and so never taken as the highest rate or "
            f"required to pass: {listing(small)}. A clear gap against them still counts.",
            code="small-groups",
            link="#scope",
        )
    if summary.withdrawn:
        yield Finding.note(
            f"Left out, since they withdrew from the process: {_rows(summary, summary.withdrawn)}.",
            code="withdrawn",
        )
    yield Finding.note(summary.outcomes.rule, code="outcome-rule")
    if summary.outcomes.kind == "each_class" and not summary.outcomes.better:
        yield Finding.note(
            "To test only the outcome that people want, name it with `--select-at`.",
            code="name-the-outcome",
        )


def _lowest_first(summary: ImpactSummary, wanted: Callable[[_Group], bool]) -> list[_Group]:
    """The lowest ratio first, and the references last."""
    groups = (_Group(*entry, it) for it in summary.breakdowns for entry in it.groups.items())
    return sorted(
        filter(wanted, groups), key=lambda it: (it.impact.reference, it.impact.ratio.value or 0)
    )


def _with_ratios(groups: list[_Group]) -> str:
    return listing(f"{it.label} (ratio {it.impact.ratio.value:.3f})" for it in groups)


def _count(it: GroupImpact) -> str:
    return f"{it.selected:,} of {it.total - it.unknown:,}"


def _rows(summary: ImpactSummary, number: int | None = None) -> str:
    unit = ("row", "rows") if summary.settings.cluster else ("person", "people")
    return counted(summary.rows if number is None else number, *unit)
