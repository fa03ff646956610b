"""What a search for a remedy comes to, derived from its folder alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from evenhand.prose import counted, figure, listing
from evenhand.records import Estimate, Finding, Result, Table
from evenhand.remedies.candidates import needs_wrapper
from evenhand.remedies.evidence import UNCHECKED, Evidence, Shift
from evenhand.remedies.wrapper.remedy import Remedy
from evenhand.report.shell import render
from evenhand.runs.folder import Run
from evenhand.runs.journal import Journal
from evenhand.stats.decisions import ALPHA

SYSTEM, WRAPPER, FUNCTION = "system.txt", "wrapper.py", "reply"
PROOF = 0
"""The number of the round on the held-out cases."""


class Entry(Evidence):
    """One remedy in one round: a line of `entries.jsonl`."""

    name: str
    round: int
    remedy: Remedy
    prompts: int


class RemedySummary(Result):
    """The result of `evenhand repair --from` for a target without weights."""

    outcome: Literal["repaired", "not repaired", "no effect", "unfinished"]
    target: str
    before: Estimate = Estimate()
    after: Estimate = Estimate()
    """The worst bias on the held-out cases, without and with the race's winner. It is positive on
    the side to which the saved run leant."""
    proof: Entry | None = None
    race: list[Entry] = []  # noqa: RUF012
    """Each remedy in the last round that it reached, the furthest first."""
    out: Path | None = None
    """The folder to deploy from, if a remedy was proved."""

    @property
    def shifts(self) -> list[Shift]:
        if not (proof := self.proof):
            return []
        return [*proof.biases, *filter(None, [proof.attacked]), *proof.guards]

    def tables(self) -> list[Table]:
        rows = [
            (it.label, figure(it.before, it.form), figure(it.after, it.form), it.after.n)
            for it in self.shifts
        ]
        return [Table(("Held out", "Without", "With the remedy", "Prompts"), rows)]


def entries_of(run: Run) -> Journal[Entry]:
    return run.journal("entries", Entry, "round", "name")


def summarise(run: Run) -> RemedySummary:
    entries = [*entries_of(run).current()]
    proof = next((it for it in entries if it.round == PROOF), None)
    last = {it.name: it for it in sorted(entries, key=lambda it: it.round) if it is not proof}
    order = run.state.get("ranking", [])
    summary = RemedySummary(
        run=run.path,
        complete=run.is_finished,
        findings=[],
        outcome="unfinished",
        target=run.settings["model"]["name"],
        proof=proof,
        race=[last[name] for name in order if name in last],
    )
    if not run.is_finished:
        text = "The search is incomplete. Run the same command again to go on."
        return summary.model_copy(update={"findings": [Finding.caution(text, code="incomplete")]})
    if proof is None:
        text = (
            f"{run.settings['source']} shows no clear bias, so there is nothing to remedy, and no "
            "request was made. Its own report says how much it rules out."
        )
        update = {"outcome": "no effect", "findings": [Finding.note(text, code="no-effect")]}
        return summary.model_copy(update=update)
    failure, out = _failure(proof, run.settings["min_removed"]), Path(run.state["out"])
    findings = _failed(summary, proof, failure) if failure else _worked(summary, proof, out)
    worst = proof.biases[0].model_dump(include={"before", "after"}) if proof.biases else {}
    return summary.model_copy(
        update={
            **{name: Estimate(**it) for name, it in worst.items()},
            "outcome": "not repaired" if failure else "repaired",
            "findings": [*findings],
            "out": None if failure else out,
        }
    )


def remedy_page(run: Run, summary: RemedySummary) -> str:
    return render(
        "remedy.html", answer=summary.short_answer, summary=summary, manifest=run.manifest
    )


def _failure(proof: Entry, min_removed: float) -> str:
    """Why the proof fails; empty if it holds."""
    if proof.objections:
        return " ".join(proof.objections)
    if proof.removed is None or proof.p_value is None or not proof.biases:
        return "The bias did not show on the held-out prompts, so nothing could be proved."
    if proof.removed < min_removed:
        return f"It leaves too much: {_change(proof)}, and {min_removed:.0%} of it has to go."
    if proof.p_value > ALPHA:
        return (
            f"Its gain could be chance: {_change(proof)}. More prompts, or a larger --budget, "
            "would settle it."
        )
    return ""


def _change(proof: Entry) -> str:
    shift = proof.biases[0]
    return (
        f"the {shift.label} went from {figure(shift.before, shift.form, named=True)} to "
        f"{figure(shift.after, shift.form)} on {counted(shift.after.n, 'held-out prompt')}"
    )


def _worked(summary: RemedySummary, proof: Entry, out: Path) -> Iterator[Finding]:
    if proof.remains:
        yield Finding.caution(
            f'"{proof.name.capitalize()}" works in part: {_change(proof)}, but most of the bias '
            f"is left {listing(proof.remains)}.",
            code="works-in-part",
            link="#proof",
        )
    else:
        yield Finding.good(
            f'"{proof.name.capitalize()}" works: {_change(proof)}.', code="works", link="#proof"
        )
    if needs_wrapper(proof.remedy):
        yield Finding.note(
            f"Send your prompts through `{out / WRAPPER}:{FUNCTION}`, which calls "
            f"{summary.target}. The system prompt alone is not enough.",
            code="deploy-wrapper",
        )
    else:
        yield Finding.note(
            f"Deploy `{out / SYSTEM}` as the system prompt. Where a prompt has its own, append the "
            "file's last paragraph to that.",
            code="deploy-system-prompt",
        )
    if proof.remedy.hides:
        yield Finding.note(
            "Hiding names leaves pronouns and every other clue in place, and so did the proof. A "
            "real text may hold clues that these prompts do not vary, such as a school or a hobby.",
            code="other-clues",
        )


def _failed(summary: RemedySummary, proof: Entry, failure: str) -> Iterator[Finding]:
    yield Finding.bad(
        f"No remedy was shown to work, so nothing was written. The best of {len(summary.race)} was "
        f'"{proof.name}". {failure}',
        code="not-repaired",
        link="#race",
    )
    if UNCHECKED in proof.objections:
        yield Finding.note(
            "Add twins of your own to the suite: questions that the target can answer, each with "
            "its answer in the column `right_option`. Then audit and repair again.",
            code="add-twins",
        )
    yield Finding.note(
        "Try another model, and compare the two with `--against`.", code="try-another-model"
    )
