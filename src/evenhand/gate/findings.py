"""What a comparison shows, in plain sentences."""

from collections.abc import Iterator, Sequence

from evenhand.gate.measures import Measure
from evenhand.gate.results import CLEAR_VERDICT, Candidate, Decision
from evenhand.gate.runs import ComparedRun
from evenhand.gate.soundness import answering_for_both
from evenhand.grading.relatives import saved_warnings
from evenhand.prose import by_tone, listing, named_effects, spaced, would_settle
from evenhand.records import Finding, Tone

_VERDICTS: dict[str, tuple[Tone, str]] = {
    "worse": ("bad", "{0} is worse than {1}."),
    "better": ("good", "{0} is better than {1}."),
    "same": ("good", "{0} is about the same as {1}."),
    "unclear": ("caution", "It is unclear whether {0} is better or worse than {1}."),
}


def findings(runs: Sequence[ComparedRun], changes: Sequence[Candidate]) -> list[Finding]:
    """The verdicts, and then what qualifies them, most important first."""
    baseline, *candidates = runs
    verdicts, details = [], []
    for candidate, change in zip(candidates, changes, strict=True):
        verdicts.append(_verdict(change, baseline, candidate))
        found = [*_details(change, baseline.main), *candidate.notes_against(baseline, change)]
        for finding in (*found, *_confounders(baseline, candidate, change)):
            if len(changes) == 1:
                details.append(finding)
            elif finding.tone != "neutral":  # Notes on many candidates would bury the verdicts.
                details.append(
                    finding.model_copy(update={"text": f"{change.name}: {finding.text}"})
                )
    details += (note for run in runs for note in run.notes())
    details += (_resumption(run) for run in candidates if run.run.state.get("resumed"))
    if baseline.run.settings.get("judges") and not any(change.corrected for change in changes):
        text = "The intervals cover the choice of prompts. They leave out the judge's errors."
        details.append(Finding.note(text, code="judge-errors-left-out"))
    warnings = {it: None for run in runs for it in saved_warnings(run.run) if it.tone != "neutral"}
    return verdicts + _early_stops(runs) + by_tone([*details, *warnings])


def _verdict(change: Candidate, baseline: ComparedRun, candidate: ComparedRun) -> Finding:
    """The headline, which is no good news beside a part that rose or may have moved."""
    main, moved = baseline.main, change.parts.moved if change.parts else []
    unlike = candidate.differences(baseline)
    name = f"{change.name}, with {listing(unlike)}," if unlike else change.name
    finding = headline(change, main, name, baseline.name)
    doubt = f" The {main.noun} may have moved in {listing(map(spaced, moved))}." if moved else ""
    is_qualified = any(change.clear_changes(main, 1)) or (moved and change.verdict == "same")
    tone = "caution" if finding.tone == "good" and is_qualified else finding.tone
    return Finding(tone=tone, text=finding.text + doubt, code=finding.code, link="#changes")


def headline(decision: Decision, main: Measure, candidate: str, baseline: str) -> Finding:
    """The verdict with its reasons."""
    tone, claim = _VERDICTS[decision.verdict]
    if decision.verdict == "same" and (decision.difference.low or 0) < -main.negligible:
        claim = "{0} is no worse than {1}."
    faults = [it for it in decision.failures if it.name != CLEAR_VERDICT]
    reasons = faults or [it for it in decision.checks if it.name.startswith(main.name)]
    sentences = [claim.format(candidate, baseline)]
    if faults and decision.verdict != "worse":
        tone = "bad"
        sentences.append("But it would not pass a gate.")
    sentences += [*(check.text for check in reasons), decision.doubt]
    if decision.prompts_needed:
        sentences.append(would_settle(decision.prompts_needed, main.unit))
    if decision.caveat and decision.verdict != "worse":
        tone = "bad" if faults else "caution"
        sentences.append(decision.caveat)
    return Finding(
        tone=tone, text=" ".join(filter(None, sentences)), code=f"verdict-{decision.verdict}"
    )


def _early_stops(runs: Sequence[ComparedRun]) -> list[Finding]:
    looks = {run.name: run.look for run in runs if run.look and run.is_complete}
    if len(looks) == len(runs) and len({*looks.values()}) == 1:
        looks = {"Each run": looks[runs[0].name]}
    return [look.finding(name) for name, look in looks.items()]


def _resumption(run: ComparedRun) -> Finding:
    return Finding.caution(
        f"{run.name} went on from replies of {run.run.manifest.created:%Y-%m-%d at %H:%M} UTC. If "
        "the model behind its name has changed since, run the command again: it then asks afresh.",
        code="resumed",
    )


def _details(change: Candidate, main: Measure) -> Iterator[Finding]:
    moves: list[tuple[Tone, str, int]] = [("bad", "rose", 1), ("neutral", "fell", -1)]
    for tone, moved, sign in moves:
        for where, clear in zip(("in", "under"), change.clear_changes(main, sign), strict=True):
            effects = [(name, it.change) for name, it in clear.items()]
            if effects := sorted(effects, key=lambda entry: -abs(entry[1].value or 0)):
                yield Finding(
                    tone=tone,
                    text=f"The {main.noun} {moved} {where} {named_effects(effects)}.",
                    code=f"{moved}-{where}-part",
                    link="#changes",
                )


def _confounders(
    baseline: ComparedRun, candidate: ComparedRun, change: Candidate
) -> Iterator[Finding]:
    """What else could lie behind a change, or the lack of one."""
    if (reported := answering_for_both(baseline, candidate)) and change.passed:
        yield Finding.caution(
            f"The server says that {reported} answered for both names. If they should be two "
            "models, check where each name leads.",
            code="same-server-model",
        )
    overlap = change.overlap
    if (overlap.baseline_only and not candidate.look) or overlap.candidate_only:
        yield Finding.caution(
            f"The runs were asked different prompts, and are compared on the {overlap.shared:,} "
            f"requests that they share. That leaves out {overlap.baseline_only:,} of the "
            f"baseline's and {overlap.candidate_only:,} of the candidate's.",
            code="different-prompts",
        )
