"""The short answer of a search for a remedy."""

from pathlib import Path

from evenhand.prose import counted, listing, upper_first
from evenhand.records import Answer, Quote
from evenhand.remedies.candidates import needs_wrapper
from evenhand.remedies.summary import FUNCTION, SYSTEM, WRAPPER, RemedySummary
from evenhand.report.next_steps import choosing_another
from evenhand.runs.folder import Run


def remedy_answer(run: Run, summary: RemedySummary) -> Answer:
    """Its page is copied to the folder to deploy from, so no command names the run's folder."""
    (first, *others), proof = summary.findings, summary.proof
    if proof is None:
        text = f"{run.settings['source']} shows no clear bias, so there is nothing to remedy."
        return Answer(tone=first.tone, text=text, **choosing_another())
    where, advice = "", others[0].text
    if proof.biases:
        worst = proof.biases[0]
        where = (
            f"With it, the {worst.label} went from {worst.before.value:{worst.form}} to "
            f"{worst.after.value:{worst.form}}, on {counted(worst.after.n, 'prompt')} that played "
            "no part in the choice."
        )
    if summary.outcome != "repaired":
        where = f'The best was "{proof.name}". {"".join(proof.objections[:1]) or where}'
        text = "No remedy was shown to work, so nothing was written."
        return Answer(
            tone=first.tone,
            text=text,
            where=where,
            link="#race",
            advice=advice,
            command=[*_test(run, "OTHER_MODEL"), "--against", summary.target],
        )
    text = f'A remedy works: "{proof.name}".'
    if proof.remains:
        text = (
            f'"{upper_first(proof.name)}" works in part: bias is left {listing(proof.remains, 2)}.'
        )
    added = [Quote.of("Added", proof.remedy.addition)] if proof.remedy.addition else []
    out = summary.out or Path()
    if needs_wrapper(proof.remedy):
        command = _test(run, f"{out / WRAPPER}:{FUNCTION}")
    else:
        command = [*_test(run, summary.target), "--system", str(out / SYSTEM)]
    return Answer(
        tone=first.tone,
        text=text,
        where=where,
        link="#proof",
        example=added,
        advice=f"{advice} Then test what you deploy:",
        command=command,
    )


def _test(run: Run, target: str) -> list[str]:
    """The start of a command like the one that found the bias."""
    kind = run.state.get("source_kind", "audit")
    words = {"probe": ["BIAS", target], "swap": [target, "PROMPTS.csv"]}.get(kind, [target])
    return ["evenhand", kind, *words]
