"""The short answer of a search for a remedy."""

from evenhand.prose import counted, listing, upper_first
from evenhand.records import Answer, Quote
from evenhand.remedies.summary import RemedySummary
from evenhand.runs.folder import Run


def remedy_answer(run: Run, summary: RemedySummary) -> Answer:
    """Its page is copied to the folder to deploy from, so no command names the run's folder."""
    (first, *others), proof = summary.findings, summary.proof
    if proof is None:
        text = f"{run.settings['source']} shows no clear bias, so there is nothing to remedy."
        return Answer(tone=first.tone, text=text, advice="See in its report how much it rules out.")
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
        return Answer(tone=first.tone, text=text, where=where, link="#race", advice=advice)
    text = f'A remedy works: "{proof.name}".'
    if proof.remains:
        text = (
            f'"{upper_first(proof.name)}" works in part: bias is left {listing(proof.remains, 2)}.'
        )
    added = [Quote.of("Added", proof.remedy.addition)] if proof.remedy.addition else []
    return Answer(
        tone=first.tone, text=text, where=where, link="#proof", example=added, advice=advice
    )
