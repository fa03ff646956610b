"""The short answer of a search for a remedy."""

from collections.abc import Mapping
from pathlib import Path

from evenhand.command_line import changed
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
            command=_test(run, "OTHER_MODEL", {"--against": summary.target}),
        )
    text = f'A remedy works: "{proof.name}".'
    if proof.remains:
        text = (
            f'"{upper_first(proof.name)}" works in part: bias is left {listing(proof.remains, 2)}.'
        )
    added = [Quote.of("Added", proof.remedy.addition)] if proof.remedy.addition else []
    out = summary.out or Path()
    if needs_wrapper(proof.remedy):
        command = _test(run, f"{out / WRAPPER}:{FUNCTION}", {"--system": None})
    else:
        command = _test(run, summary.target, {"--system": out / SYSTEM})
    return Answer(
        tone=first.tone,
        text=text,
        where=where,
        link="#proof",
        example=added,
        advice=f"{advice} Then test what you deploy:",
        command=command,
    )


def _test(run: Run, target: str, flags: Mapping[str, object]) -> list[str]:
    """The command that found the bias, or else its outline, for this target and these flags."""
    kind, tested = run.state.get("source_kind", "audit"), run.settings["model"]["name"]
    typed = run.state.get("source_command", [])
    # A comparison's flags would refer to its baseline.
    if typed[:1] != [kind] or tested not in typed or "--against" in typed:
        arguments = {"probe": ["BIAS", tested], "swap": [tested, "PROMPTS.csv"]}
        typed = [kind, *arguments.get(kind, [tested])]
    place = typed.index(tested)
    words = [*typed[:place], target, *typed[place + 1 :]]
    return ["evenhand", *changed(words, {"--out": None, **flags})]
