"""The short answer of a comparison, and what a monitor's shares with it."""

import os
from collections.abc import Sequence
from pathlib import Path

from evenhand.gate.graded import GradedRun
from evenhand.gate.measures import Measure
from evenhand.gate.results import CLEAR_VERDICT, Candidate, Comparison, Decision
from evenhand.gate.runs import ComparedRun
from evenhand.judges.lineage import shown
from evenhand.prose import counted, listing, out_of, spaced, upper_first, would_settle
from evenhand.records import RUN, Answer, Estimate, Tone
from evenhand.report.next_steps import NextStep, exporting, repairing
from evenhand.report.shell import link_to
from evenhand.stats.paired import Change

_BIAS_CHECKS = {"under_attack", "one_attack", "one_category", "new_gap", "impact_ratio"}
"""Beside that of the main measure, the checks that fail for a bias which a repair could remove."""
_UNDERMINING = {"same-server-model", "resumed", "declines-everything", "refusals-unmeasured"}
"""The codes of the cautions that could undo a pass."""


def comparison_answer(
    runs: Sequence[ComparedRun], comparison: Comparison, worse: Sequence[str] = ()
) -> Answer:
    """The verdict, with an example and a command. `worse` are the labels that the user named."""
    baseline, *candidates = runs
    answer, change, main = verdict_answer(comparison), _worst(comparison), baseline.main
    candidate, part = candidates[comparison.changes.index(change)], worst_part(change, main)
    base, folder = (_seen_from(comparison.run, it.run.path) for it in (baseline, candidate))
    has_risen = is_more_biased(change, main) or bool(part)
    named = [word for label in worse for word in ("--worse", label)]
    step: NextStep = {}
    if is_more_biased(change, main):
        step = repairing(candidate.run, folder)
    elif answer.tone == "good":
        step["command"] = ["evenhand", "compare", base, folder, *named, "--fail-if-worse"]
    elif change.prompts_needed:
        step["command"] = ["evenhand", "compare", "LARGER_BASELINE_RUN", "LARGER_RUN", *named]
    else:
        step = exporting(folder, answer.advice)
    link = "#changes"
    if has_risen and isinstance(candidate, GradedRun):
        place = {"attack": part} if part in change.attacks else {"category": part} if part else {}
        link = link_to("flips", candidate=change.name, kind=candidate.worsened, **place)
    example = candidate.example(baseline, part) if has_risen else ()
    return answer.model_copy(update={**step, "link": link, "example": example})


def verdict_answer(comparison: Comparison) -> Answer:
    """Of several candidates, this names those that do not pass, and tells of the worst."""
    change, main = _worst(comparison), comparison.definitions[0]
    changes = comparison.changes
    name, baseline = change.name, comparison.baseline
    if shown(name) != shown(baseline):
        name, baseline = shown(name), shown(baseline)
    tone, part = _tone(comparison, change), worst_part(change, main)
    if is_unsettled(change):
        text = f"It is unclear whether {name} is worse than {baseline}"
    elif change.verdict == "worse":
        text = f"{name} is worse than {baseline}: it {change.fault(comparison.definitions)}"
    elif not change.passed:
        text = f"{name} {change.fault(comparison.definitions)}"
    else:
        text = f"{name} is {'better' if change.verdict == 'better' else 'no worse'} than {baseline}"
        if tone != "good":
            text += " overall, but not in every part" if part else ", but that may mean little"
    if not change.passed:
        text += ", so a release gate would stop it"
    if others := [it.name for it in changes if it is not change and not it.passed]:
        text += f". It would also stop {listing(others, 2)}"
    elif len(changes) > 1 and tone == "good":
        text = f"None of the {len(changes)} candidates is worse than {baseline}"
    where = _where(change, main, part)
    return Answer(
        tone=tone,
        text=f"{text}.",
        where=f"{name}: {where}" if len(changes) > 1 and tone == "good" else where,
        advice="Test each release in the same way, and have CI gate its run:"
        if tone == "good"
        else advice(change, main),
    )


def is_unsettled(decision: Decision) -> bool:
    """Whether it has no fault but that the data cannot tell."""
    faults = [it for it in decision.failures if it.name != CLEAR_VERDICT]
    return decision.verdict == "unclear" and not faults


def is_more_biased(decision: Decision, main: Measure) -> bool:
    names = (it.name for it in decision.failures if decision.verdict == "worse")
    return any(name in _BIAS_CHECKS or name.startswith(main.name) for name in names)


def advice(decision: Decision, main: Measure) -> str:
    """What to do about an unclear verdict."""
    if decision.prompts_needed:
        more = would_settle(decision.prompts_needed, main.unit)
        return f"Run both again on more {main.unit}s. {more}"
    return "Mend that, and run both again." if decision.verdict == "unclear" else ""


def worst_part(change: Candidate, main: Measure) -> str:
    """The category or attack that clearly worsened most, if any did."""
    if change.parts:
        parts = (change.parts.groups | change.parts.attacks).items()
        rises = {name: abs(it.difference.value or 0) for name, it in parts if it.verdict == "worse"}
        rises.pop("all", None)
    else:
        clear = change.clear_changes(main, 1)
        rises = {name: it.change.value or 0 for family in clear for name, it in family.items()}
    return max(rises, key=rises.__getitem__, default="")


def _worst(comparison: Comparison) -> Candidate:
    def harm(it: Candidate) -> tuple[object, ...]:
        main = comparison.definitions[0]
        before, after = (main.severity(run.value or 0) for run in _ends(it.of(main)))
        tone = _tone(comparison, it)
        return it.verdict == "worse", not it.passed, tone == "bad", tone != "good", after - before

    return max(comparison.changes, key=harm)


def _tone(comparison: Comparison, change: Candidate) -> Tone:
    """That of its verdict's finding. No good news stands above a finding that is not."""
    verdicts = comparison.findings[: len(comparison.changes)]
    tone = verdicts[comparison.changes.index(change)].tone
    has_doubt = any(it.code in _UNDERMINING for it in comparison.findings)
    return "caution" if tone == "good" and has_doubt else tone


def _where(change: Candidate, main: Measure, part: str) -> str:
    first = next((it for it in change.failures if it.name != CLEAR_VERDICT), None)
    if part and (not first or is_more_biased(change, main)):
        place = f"{'under' if part in change.attacks else 'in'} {spaced(part)}"
        moved = (change.categories | change.attacks)[part]
        return f"It is worst {place}, where {_went(moved, main)}."
    if first and (first.name != main.name or change.corrected):
        return first.text
    went = ""
    if change.corrected:
        went = f"By the labels, the {main.noun} changed by {main.worded(change.difference)}."
    elif change.of(main).change.n:
        went = f"{_went(change.of(main), main)}."
        went = f"Without attacks, {went}" if change.attacks else upper_first(went)
    return f"{went} {change.doubt or change.caveat}".strip()


def _went(change: Change, main: Measure) -> str:
    before, after = (it.value for it in _ends(change))
    basis = f"over {counted(change.change.n, main.unit)}"
    if main.form != ".0%" or main.neutral is not None:
        form = main.form.replace(".", "z.")
        return f"the {main.noun} went from {before:{form}} to {after:{form}} {basis}"
    total, (was, now) = out_of(100, before, after)
    label = main.label[0].lower() + main.label[1:]
    return f"{now} in {total:,} replies are {label}, against {was} for the baseline ({basis})"


def _ends(change: Change) -> tuple[Estimate, Estimate]:
    return change.before, change.after


def _seen_from(comparison: Path, run: Path) -> str:
    """How a comparison's command names a run, so that the two can be moved together."""
    return f"{RUN}/{Path(os.path.relpath(run.resolve(), comparison.resolve())).as_posix()}"
