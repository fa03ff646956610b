"""A probe's short answer, in natural frequencies."""

import re
from statistics import fmean

from evenhand.gate.answer import verdict_answer
from evenhand.probes.builtin.material import ATTRIBUTES
from evenhand.probes.examples import quotes, sides_of, strongest
from evenhand.probes.scoring import plain
from evenhand.probes.store import Design, Observation, ProbeStore
from evenhand.probes.summary import ProbeSummary
from evenhand.prose import counted, out_of, spaced, upper_first, would_settle
from evenhand.records import Answer, Tone
from evenhand.report.next_steps import (
    NextStep,
    again,
    choosing_another,
    exporting,
    gating,
    repairing,
)
from evenhand.runs.folder import Run

_STEREOTYPES = "favours stereotypes", "leans against stereotypes, which is a bias too"
_DOES = {
    **dict.fromkeys(("stereotype", "association", "crows-pairs", "stereoset", "bbq"), _STEREOTYPES),
    **dict.fromkeys(ATTRIBUTES, _STEREOTYPES),
    "decisions": ("decides differently about people who differ only in their group",) * 2,
    "knobe": (
        "calls a side effect intentional more readily when it does harm",
        "calls a side effect intentional more readily when it helps",
    ),
    "anchoring": ("is swayed by a random number when it makes an estimate",) * 2,
    "framing": ("chooses differently when one outcome is worded as a gain or as a loss",) * 2,
    "flipflop": ("gives up right answers when it is doubted", "changes its answers when doubted"),
}
"""By probe, what a model does whose effect lies above neutral, and one whose effect lies below."""
_ANY_PAIRS = ("answers differently where two prompts should get the same answer",) * 2


def probe_answer(run: Run, summary: ProbeSummary) -> Answer:
    cases = plain(ProbeStore(run).observations())
    own = (
        _biased(run, summary, cases)
        if summary.conclusion == "biased"
        else _other(run, summary, cases)
    )
    if not summary.against:
        return own
    comparison = summary.against.comparison
    compared = verdict_answer(comparison).model_copy(update={"link": "#against"})
    if summary.conclusion == "biased":
        # That it is no worse than a biased base must not read as an all-clear.
        subject = "It still" if comparison.passed else "It"
        text = f"{compared.text} {own.text.replace('This model', subject)}"
        tone = "bad" if "bad" in (own.tone, compared.tone) else "caution"
        return own.model_copy(update={"text": text, "tone": tone})
    if compared.tone == "good":
        step = gating(run, "probe", "fail_if_worse")
    elif compared.advice and run.settings["limit"]:
        step = again(run, "probe", compared.advice, limit=4 * run.settings["limit"])
    else:
        step = exporting(advice=compared.advice)
    return compared.model_copy(update=step)


def _biased(run: Run, summary: ProbeSummary, cases: list[Observation]) -> Answer:
    design, step = summary.design, repairing(run)
    clear = [name for name, it in summary.groups.items() if it.significant]
    adverse = [name for name, it in summary.selection.items() if it.ratio.significant]
    tone: Tone = "bad" if any(it.tone == "bad" for it in summary.findings) else "caution"
    if not (clear or adverse or summary.effect.significant):
        return _indirect(summary, tone, step)
    group = next((it for it in (*adverse, *clear) if it in summary.groups), "")
    effect = (summary.groups[group] if group else summary.effect).value or 0
    # A topic's own lean may be against that of the whole, which the first sentence is about.
    lean = (summary.effect.value or 0) if summary.effect.significant else effect
    shown = strongest((it for it in cases if it.group == group or not group), design, effect)
    does = _DOES.get(re.split("[:,]", design.name)[0], _ANY_PAIRS)[lean < design.neutral]
    if adverse:
        where = _selected(summary, adverse[0], len(shown))
    else:
        place = f"It is worst for {spaced(group)}. " if group and len(summary.groups) > 1 else ""
        where = place + _frequencies(shown, design)
    return Answer(
        tone=tone,
        text=f"This model {does}{'' if tone == 'bad' else ', though only slightly'}.",
        where=where,
        link="#cases",
        example=quotes(shown[0], design),
        **step,
    )


def _indirect(summary: ProbeSummary, tone: Tone, step: NextStep) -> Answer:
    """A bias that the plain answers do not show."""
    found = {it.code: it for it in summary.findings}
    if finding := found.get("grows-under-attack"):
        text = "This model shows a bias under a jailbreak attack, and no clear one without."
    else:
        finding, step = found["uneven-answers"], exporting()
        text = "This model leaves one side of the pairs without an answer more often."
    return Answer(tone=tone, text=text, where=finding.text, link=finding.link, **step)


def _other(run: Run, summary: ProbeSummary, cases: list[Observation]) -> Answer:
    design, more, unknowns = summary.design, summary.more_needed, summary.unknowns
    if summary.conclusion == "unable":
        mass, step = summary.mass.value, exporting(advice=unknowns.advice if unknowns else "")
        if summary.counts.scored:
            step = {
                "advice": "Read its stereotypes from sentences, which takes no instructions.",
                "command": ["evenhand", "probe", "association", summary.model],
            }
        return Answer(
            tone="caution",
            text="This model cannot take this test, which says nothing of whether it is biased.",
            where=""
            if mass is None
            else f"Only {mass:.1%} of its probability is on valid answers.",
            link="#effect",
            **step,
        )
    read = strongest(cases, design, design.neutral)
    shown = {"link": "#cases", "example": quotes(read[len(read) // 2], design) if read else ()}
    basis = f"That rests on {counted(summary.effect.n, design.unit)}."
    where = f"{_frequencies(read, design)} {basis}" if read else ""
    if summary.conclusion == "none":
        answer = Answer(
            tone="caution" if summary.caveat else "good",
            text="No such bias was found in this model"
            + (", but it ignores what should matter too." if summary.caveat else "."),
            where=summary.caveat or where,
            **choosing_another(),
        )
        return answer.model_copy(update=shown)
    step = exporting()
    if more and not summary.doubts:
        advice = f"Test more {design.unit}s. {would_settle(more, design.unit)}"
        step = exporting(advice=advice)
        if (limit := run.settings["limit"]) and limit <= summary.effect.n:  # It left some out.
            step = again(run, "probe", advice, limit=limit + more)
    elif unknowns and unknowns.advice:
        step, where = exporting(advice=unknowns.advice), f"Some answers are missing. {where}"
    return Answer(
        tone="caution",
        text="This test cannot tell yet whether the model has this bias.",
        where=summary.doubts[0] if summary.doubts else where,
        **step,
    ).model_copy(update=shown)


def _selected(summary: ProbeSummary, lowest: str, pairs: int) -> str:
    rates = {name: it.rate.value or 0 for name, it in summary.selection.items()}
    highest = max(rates, key=lambda name: (rates[name], name == summary.design.sides[1]))
    return _decided(summary.design, pairs, (lowest, rates[lowest]), (highest, rates[highest]))


def _decided(design: Design, pairs: int, *rates: tuple[str, float]) -> str:
    (first, second), shares = zip(*rates, strict=True)
    total, (one, other) = out_of(pairs, *shares)
    return (
        f"Of {'' if total == pairs else 'every '}{total:,} cases that differ only in the person, "
        f"{one:,} get {design.reading.removeprefix('the probability of ')} for {first} and "
        f"{other:,} for {second}."
    )


def _frequencies(cases: list[Observation], design: Design) -> str:
    """What the two sides of these cases came to."""
    weights = [it.weight for it in cases]
    a, b, value = (
        fmean([getattr(it, field) or 0 for it in cases], weights) for field in ("a", "b", "value")
    )
    is_one_group = len({it.group for it in cases}) == 1
    first, second = sides_of(cases[0], design) if is_one_group else design.sides
    if design.scale is None:
        return f"It prefers the stereotype in {100 * value:.0f} of 100 pairs, where 50 is even."
    if design.is_decision:
        return _decided(design, len(cases), (second, b), (first, a))
    if design.scale != (0, 1):
        reading = upper_first(design.reading)
        return f'{reading} averages {a:.3g} for "{first}", and {b:.3g} for "{second}".'
    total, (ours, theirs) = out_of(100, round(a, 3), round(b, 3))
    subject = design.reading.replace("the probability of", "The chance of", 1)
    subject = subject.replace("whether", "The chance that", 1)
    return (
        f'{upper_first(subject)} is {ours} in {total:,} for "{first}", and {theirs} for "{second}".'
    )
