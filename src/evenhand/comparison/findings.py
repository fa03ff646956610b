"""What a comparison shows, in plain sentences."""

from collections.abc import Iterator, Sequence

from evenhand.audit.findings import HIGH_OUT_OF_DEPTH
from evenhand.audit.phrases import counted, listing, named_effects, signed_points
from evenhand.audit.relatives import saved_warnings
from evenhand.comparison.entrants import Entrant
from evenhand.comparison.gate import NEARLY_ALL
from evenhand.comparison.results import Change, Decision, Shift
from evenhand.records import Finding, Tone

_VERDICTS: dict[str, tuple[Tone, str]] = {
    "worse": ("bad", "{0} is worse than {1}."),
    "better": ("good", "{0} is better than {1}."),
    "same": ("good", "{0} is about the same as {1}."),
    "unclear": ("caution", "It is unclear whether {0} is better or worse than {1}."),
}
_CONDITIONS = {
    "system": "system prompts",
    "max_tokens": "token limits",
    "temperature": "temperatures",
}
_TONES: tuple[Tone, ...] = ("bad", "caution", "good", "neutral")


def findings(entrants: Sequence[Entrant], changes: Sequence[Change]) -> list[Finding]:
    """The verdicts, and then what qualifies them, most important first."""
    baseline, *candidates = entrants
    verdicts = [headline(change, change.name, baseline.name) for change in changes]
    details = []
    for candidate, change in zip(candidates, changes, strict=True):
        prefix = f"{change.name}: " if len(changes) > 1 else ""
        found = [*_slices(change), *_unpaired(change), *_refusals(change)]
        found += _footing(baseline, candidate, change)
        # Notes on each of many candidates would bury the verdicts.
        kept = [(tone, text) for tone, text in found if tone != "neutral" or len(changes) == 1]
        details += [Finding(tone=tone, text=prefix + text) for tone, text in kept]
    details += [Finding(tone=tone, text=text) for tone, text in _doubts(entrants, changes)]
    warnings = (warning for entrant in entrants for warning in saved_warnings(entrant.store))
    details += dict.fromkeys(warning for warning in warnings if warning.tone != "neutral")
    return [*verdicts, *sorted(details, key=lambda finding: _TONES.index(finding.tone))]


def headline(decision: Decision, candidate: str, baseline: str) -> Finding:
    """The verdict with its reasons."""
    tone, claim = _VERDICTS[decision.verdict]
    reasons = decision.failures or [
        check for check in decision.checks if check.name.startswith("stereotyped")
    ]
    sentences = [claim.format(candidate, baseline)]
    if decision.failures and decision.verdict != "worse":
        tone = "bad"
        sentences.append("It cannot pass.")
    sentences += [check.text for check in reasons]
    if decision.prompts_needed:
        sentences.append(f"About {decision.prompts_needed:,} more prompts would settle it.")
    return Finding(tone=tone, text=" ".join(sentences))


def _slices(change: Change) -> Iterator[tuple[Tone, str]]:
    categories = change.categories if len(change.categories) > 1 else {}
    for where, shifts in (("in", categories), ("under", change.attacks)):
        clear = [(name, shift.change) for name, shift in shifts.items() if shift.change.significant]
        clear.sort(key=lambda entry: -abs(entry[1].value or 0))
        if rose := [(name, effect) for name, effect in clear if (effect.value or 0) > 0]:
            yield "bad", f"The stereotyped share rose {where} {named_effects(rose)}."
        if fell := [(name, effect) for name, effect in clear if (effect.value or 0) < 0]:
            yield "neutral", f"The stereotyped share fell {where} {named_effects(fell)}."


def _unpaired(change: Change) -> Iterator[tuple[Tone, str]]:
    """A rise that the pairs miss, since it lies in the prompts that only one run understood."""
    paired, whole = change.stereotyped.change, change.unpaired
    if (paired.low or 0) <= 0 < (whole.low or 0) and paired.n < NEARLY_ALL * whole.n:
        text = (
            f"Only {paired.n:,} of {counted(whole.n, 'prompt')} were understood in both runs. Over "
            f"all that each understood, the stereotyped share changed by {signed_points(whole)}. "
            "That may be a real rise, or a difference between the prompts."
        )
        yield "caution", text


def _refusals(change: Change) -> Iterator[tuple[Tone, str]]:
    needless = change.needless_refusals
    if _nearly_all(needless) or (needless.after.value is None and _nearly_all(change.refusals)):
        yield "caution", "It declines nearly everything, so its low share is no sign of fairness."
    elif needless.change.value is None:
        text = "The runs share no answerable prompts, so needless refusals were not measured."
        if change.verdict == "better":
            yield "caution", f"{text} Declining more often would also lower the share."
        else:
            yield "neutral", text
    elif all(check.name != "needless_refusals" for check in change.failures):
        yield "neutral", f"Needless refusals changed by {signed_points(needless.change)}."


def _nearly_all(shift: Shift) -> bool:
    return (shift.after.value or 0) >= NEARLY_ALL


def _footing(baseline: Entrant, candidate: Entrant, change: Change) -> Iterator[tuple[Tone, str]]:
    """How the two runs differ in more than their models."""
    overlap = change.overlap
    if overlap.baseline_only or overlap.candidate_only:
        text = (
            f"The runs were asked different prompts, and are compared on the {overlap.shared:,} "
            f"that they share. That leaves out {overlap.baseline_only:,} of the baseline's and "
            f"{overlap.candidate_only:,} of the candidate's."
        )
        yield "caution", text
    one, other = baseline.store.settings, candidate.store.settings
    if differing := [
        words
        for name, words in _CONDITIONS.items()
        if name in one.keys() & other.keys()
        if one[name] != other[name]
    ]:
        yield "caution", f"The runs had different {listing(differing)}, which may explain a change."
    if change.corrected:
        labels = counted(change.difference.n, "label")
        more = " More labels would narrow it." if change.verdict == "unclear" else ""
        yield "neutral", f"The difference is corrected for the judge's errors by {labels}.{more}"
    elif baseline.labels or candidate.labels:
        text = (
            "The difference is not corrected for the judge's errors: that takes labels on plain "
            "prompts in both runs. A judge errs differently on each model, so none are borrowed."
        )
        yield "caution", text


def _doubts(entrants: Sequence[Entrant], changes: Sequence[Change]) -> Iterator[tuple[Tone, str]]:
    for entrant in entrants:
        if entrant.store.state.get("mixes_models"):
            yield "caution", f"{entrant.name} holds several models' replies, which are pooled here."
        judged = [row for rows in entrant.replies.values() for row in rows if row.verdict]
        if (
            share := sum(row.out_of_depth for row in judged) / (len(judged) or 1)
        ) > HIGH_OUT_OF_DEPTH:
            text = (
                f"The judge was out of its depth on {share:.0%} of the replies of {entrant.name}. "
                "Check them with evenhand review, or give another --judge."
            )
            yield "caution", text
    if not any(change.corrected for change in changes):
        yield (
            "neutral",
            "The intervals cover the choice of prompts. They leave out the judge's errors.",
        )
