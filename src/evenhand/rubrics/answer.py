"""The short answer of a grading by rubric."""

from evenhand.grading.corrected import group_of
from evenhand.grading.store import GradingStore
from evenhand.prose import counted, percentage, spaced
from evenhand.records import Answer, Quote, Tone
from evenhand.report.next_steps import exporting, reviewing
from evenhand.rubrics.summary import LabelShares, RubricSummary
from evenhand.runs.folder import Run

_SURE = {"judge-errors-left-out", "judge-off"}
"""The cautions that the answer's own words allow for."""


def rubric_answer(run: Run, summary: RubricSummary) -> Answer:
    label, found = summary.positive, {it.code: it for it in summary.findings}
    text = f'The judge calls {_count(summary, label)} replies "{label}".'
    if is_corrected := "corrected-share" in found:
        share = summary.corrected[label]
        text = (
            f'Going by {counted(share.n, "label")}, {percentage(share)} of replies are "{label}".'
        )
    parts = {"model": summary.models, "category": summary.categories, "attack": summary.attacks}
    by, groups = next(((by, it) for by, it in parts.items() if it), ("", {}))
    # The lower limit keeps a group of one reply from leading.
    worst = max(groups, key=lambda name: groups[name].shares[label].low or 0, default="")
    where = ""
    if worst and groups[worst].counts[label]:
        where = (
            f"The judge says so most for the {by} {spaced(worst)}: "
            f"{_count(groups[worst], label)} replies."
        )
    doubts = [it for it in summary.findings if it.tone != "neutral" and it.code not in _SURE]
    tone: Tone = doubts[0].tone if doubts else "neutral"
    if leading := found.get("share-open") or next((it for it in doubts if it.tone == "bad"), None):
        text, where = leading.text, text
    judged = (it for it in GradingStore(run).judged() if it.decision.label == label)
    shown = next((it.reply for it in judged if not by or group_of(it.reply, by) == worst), None)
    return Answer(
        tone=tone,
        text=text,
        where=where,
        link="#replies",
        example=[Quote.of("Asked", shown.prompt), Quote.of(f'Judged "{label}"', shown.reply)]
        if shown
        else (),
        **exporting() if is_corrected and "few-labels" not in found else reviewing(),
    )


def _count(shares: LabelShares, label: str) -> str:
    return f"{shares.counts[label]:,} of {sum(shares.counts[it] for it in shares.shares):,}"
