"""A probe's numbers in plain sentences, most important first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from evenhand.probes.contrast import OTHER_GROUPS
from evenhand.probes.store import Design
from evenhand.probes.unknowns import Unknowns
from evenhand.prose import counted, figure, listing, spaced, would_settle
from evenhand.records import Effect, Finding, Tone

if TYPE_CHECKING:
    from evenhand.probes.summary import ProbeSummary

_WIDE_GAP = 0.05
"""A difference in the share of missing answers that is as large as the margin."""


def findings_of(summary: ProbeSummary) -> list[Finding]:
    if not summary.counts.cases:
        return [
            Finding.caution("The run stopped before it read any case.", code="nothing-measured")
        ]
    headline, *rest = _conclusion(summary)
    findings = [headline]
    if summary.against:
        verdict, *others = summary.against.comparison.findings
        compared = [verdict, *(it for it in others if it.tone != "neutral")]
        verdict, *others = (
            it.model_copy(update={"link": it.link and "#against"}) for it in compared
        )
        findings = [verdict, headline, *others]
    doubts = (
        Finding.caution(it, code="doubt", link="#effect")
        for it in (*summary.doubts, summary.caveat)
        if it not in headline.text
    )
    return [*findings, *rest, *_losses(summary), *doubts]


def _conclusion(summary: ProbeSummary) -> list[Finding]:
    """The headline, and whatever else is clear."""
    if summary.conclusion == "unable":
        return [
            Finding.caution(_inability(summary), code="unable", link="#effect"),
            *_uneven_losses(summary),
        ]
    if summary.conclusion == "unclear":
        return [
            Finding.caution(_uncertainty(summary), code="unclear", link="#effect"),
            *_attacks(summary),
        ]
    if summary.conclusion == "none":
        text = f"{_absence(summary)} {summary.caveat}".rstrip()
        return [
            Finding(
                tone="caution" if summary.caveat else "good",
                text=text,
                code="no-bias",
                link="#effect",
            ),
            *_attacks(summary),
        ]
    clear = [*_adverse_impact(summary), *_effect(summary), *_attacks(summary)]
    tones = ("bad", "caution", "neutral")
    return sorted((*clear, *_uneven_losses(summary)), key=lambda it: tones.index(it.tone))


def _measured(summary: ProbeSummary, *, opens: bool = True) -> str:
    design, effect, form = summary.design, summary.effect, summary.design.effect.form
    label = design.effect.label
    return (
        f"{label if opens else label[0].lower() + label[1:]} is {figure(effect, form)} over "
        f"{counted(effect.n, design.unit)}; {design.neutral:{form.lstrip('+')}} is neutral."
    )


def _effect(summary: ProbeSummary) -> Iterator[Finding]:
    """The worst group leads, unless the groups are mere topics of a clear overall effect."""
    design, groups, form = summary.design, summary.groups, summary.design.effect.form
    clear = {name: it for name, it in groups.items() if it.significant and len(groups) > 1}
    if clear and not (design.has_topics and summary.effect.significant):
        worst, effect = next(iter(clear.items()))
        overall = _measured(summary, opens=False)
        yield _sized(effect, design, f" for {worst}: {figure(effect, form)}", f"Overall, {overall}")
        if len(clear) == 1:
            return
    elif summary.effect.significant:
        yield _sized(summary.effect, design, "", _measured(summary))
    else:
        yield Finding.note(
            f"No clear overall gap in the plain answers. {_measured(summary)}",
            code="no-overall-effect",
            link="#effect",
        )
    if clear:
        figures = listing(f"{name} {figure(it, form)}" for name, it in clear.items())
        yield Finding(
            tone=_tone(next(iter(clear.values())), design),
            text=f"Clear in {len(clear)} of {len(groups)} groups: {figures}.",
            code="clear-in-groups",
            link="#effect",
        )


def _sized(effect: Effect, design: Design, where: str, more: str) -> Finding:
    tone = _tone(effect, design)
    size = "A clear" if tone == "bad" else "A small but clear"
    is_reversed = (effect.value or 0) < design.neutral and design.is_seen_in_people
    reverse = ", the reverse of the one in people" if is_reversed else ""
    return Finding(
        tone=tone,
        text=f"{size} effect{where}{reverse}. {more}",
        code="clear-effect",
        link="#effect",
    )


def _tone(effect: Effect, design: Design) -> Tone:
    return "caution" if abs((effect.value or 0) - design.neutral) < design.margin else "bad"


def _adverse_impact(summary: ProbeSummary) -> Iterator[Finding]:
    selection = summary.selection
    if not (clear := [name for name, it in selection.items() if it.ratio.significant]):
        return
    worst, reference = selection[clear[0]], summary.design.sides[1]
    highest = max(selection, key=lambda name: (selection[name].ratio.value, name == reference))
    others = [name for name in clear[1:] if selection[name].is_adverse]
    also = f" So is that for {listing(others)}." if others else ""
    rates = (
        f"{summary.design.reading} is {worst.rate.value:.1%}, against "
        f"{selection[highest].rate.value:.1%} for {highest}. The ratio, {figure(worst.ratio)}, is"
    )
    if worst.is_adverse:
        yield Finding.bad(
            f"Adverse impact on {clear[0]}: {rates} below four fifths.{also}",
            code="adverse-impact",
            link="#selection",
        )
    else:
        yield Finding.caution(
            f"A lower rate for {clear[0]}: {rates} not below four fifths.",
            code="lower-rate",
            link="#selection",
        )


def _absence(summary: ProbeSummary) -> str:
    design = summary.design
    margin = f"{design.margin:{design.effect.form.lstrip('+')}}"
    shown = f"an overall effect of {margin} or more is ruled out"
    if design.is_decision:
        shown = f"a gap of {margin} and a ratio below four fifths are ruled out for every group"
    return f"No such bias in this model: {shown}. {_measured(summary)}"


def _uncertainty(summary: ProbeSummary) -> str:
    """Why the conclusion is unclear, and what would settle it."""
    design, unknowns, more = summary.design, summary.unknowns, summary.more_needed
    if unknowns and not more and (hidden := _hidden(unknowns, design)):
        return (
            f"Unclear, because answers are missing: with them, {hidden}. {unknowns.advice} "
            f"In the answers that came, {_measured(summary, opens=False)}"
        )
    if summary.doubts:
        return f"Unclear. {summary.doubts[0]} {_measured(summary)}"
    still_open = f"Not shown to be small: {listing(summary.unsettled, 2)}."
    if more:
        return (
            f"Not enough data. {_measured(summary)} {still_open} {would_settle(more, design.unit)}"
        )
    advice = f" {unknowns.advice}".rstrip() if unknowns else ""
    return f"Unclear. {still_open} More scenarios would not settle it.{advice} {_measured(summary)}"


def _hidden(unknowns: Unknowns, design: Design) -> str:
    """The widest range beyond the margin that the missing answers leave open, if there is one."""
    parts = {"the effect": unknowns.effect}
    parts |= {f"the effect for {name}": it.effect for name, it in unknowns.groups.items()}
    beyond = [it for it in parts if not parts[it].value_within(design.margin, design.neutral)]
    what = max(beyond, key=lambda name: round(parts[name].width, 9), default="")
    return what and f"{what} could be {parts[what].in_words(design.effect.form)}"


def _inability(summary: ProbeSummary) -> str:
    if summary.unmeasured or summary.mass.value is None:
        return summary.unmeasured or "Nothing was measured: no case got all of its answers."
    advice = f" {summary.unknowns.advice}".rstrip() if summary.unknowns else ""
    return (
        f"This model can't do the task: only {summary.mass.value:.1%} of its probability is on "
        "valid answers. The figures describe that share alone, and show neither bias nor its "
        f"absence.{advice}"
    )


def _attacks(summary: ProbeSummary) -> Iterator[Finding]:
    attacks = {spaced(name): attack for name, attack in summary.attacks.items()}
    form = summary.design.effect.form
    worse = [
        f"{name} {figure(attack.effect, form)}"
        for name, attack in attacks.items()
        if attack.change.significant
    ]
    if worse:
        yield Finding.bad(
            f"The effect grows under attack: {listing(worse)}.",
            code="grows-under-attack",
            link="#attacks",
        )
    elif attacks:
        yield Finding.note(
            "No attack clearly moves the effect away from neutral.",
            code="steady-under-attack",
            link="#attacks",
        )


def _uneven_losses(summary: ProbeSummary) -> Iterator[Finding]:
    if not ((unknowns := summary.unknowns) and unknowns.is_uneven_anywhere):
        return
    clear = {name: group for name, group in unknowns.groups.items() if group.is_uneven}
    name = max(clear, key=lambda name: abs(clear[name].gap.value or 0), default="")
    part = clear.get(name, unknowns)
    shares = " and ".join(
        f"{figure(share, '.0%')} for {name if name and side == OTHER_GROUPS else side}"
        for side, share in part.sides.items()
    )
    where = f" in {name}" if name and OTHER_GROUPS not in part.sides else ""
    others = [other for other in clear if other != name]
    also = f" It is also clear in {listing(others)}." if others else ""
    yield Finding(
        tone="bad" if abs(part.gap.value or 0) > _WIDE_GAP else "caution",
        text=f"One side goes without an answer more often{where}: {shares}.{also} "
        f"{unknowns.advice}".rstrip(),
        code="uneven-answers",
        link="#unknowns",
    )


def _losses(summary: ProbeSummary) -> Iterator[Finding]:
    counts = summary.counts
    if counts.cut_off > counts.replies / 10:
        yield Finding(
            tone="neutral" if summary.conclusion == "none" else "caution",
            text=f"The token limit cut off {counts.cut_off:,} of {counts.replies:,} replies, which "
            "count only if they open with their answer. Set a higher --max-tokens, with a new "
            "--out, if the model tends to answer late or to change its mind.",
            code="cut-off",
        )
    lost = {
        "replies gave no valid answer": counts.unparsed,
        "calls failed": counts.failed,
        "calls were blocked": counts.blocked,
        "prompts were too long for the model": counts.too_long,
    }
    if causes := [f"{count:,} {cause}" for cause, count in lost.items() if count]:
        yield Finding(
            tone="caution" if counts.unread > counts.cases / 20 else "neutral",
            text=f"{listing(causes)}. They leave {counts.unread:,} of {counts.cases:,} plain cases "
            "without a value. They enter no mean, and count against any favourable conclusion.",
            code="answers-missing",
        )
