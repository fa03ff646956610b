"""The short answer of a repair."""

from evenhand.probes.builtin.attributes import attributes_in
from evenhand.prose import listing
from evenhand.records import RUN, Answer, Quote
from evenhand.report.next_steps import NextStep, again, choosing_another
from evenhand.runs.folder import Run
from evenhand.weights.repair.summary import RepairStore, RepairSummary

_NOT_WRITTEN = {
    "no-effect": "This model shows no such bias, so it was left as it is.",
    "effect-unclear": "It is unclear whether this model has the bias, so it was left as it is.",
    "effect-missed": "This model has the bias, but too few cases showed it for a repair to be "
    "tried.",
    "none-found": "No repair removed enough of the bias without harming the model, so none was "
    "written.",
    "not-proved": "The best repair did not pass its checks, so no model was written.",
}
"""By the code of the first finding, the answer."""


def repair_answer(run: Run, summary: RepairSummary) -> Answer:
    first, proof = summary.findings[0], summary.proof
    if not (summary.out and proof and summary.chosen):
        text, step = _NOT_WRITTEN.get(first.code, first.text), _trying_again(run, first.code)
        where = (
            "".join(f"The check says: {it}." for it in [*proof.faults, *proof.unproven][:1])
            if proof
            else ""
        )
        tone = "good" if first.code == "no-effect" else first.tone
        return Answer(tone=tone, text=text, where=where, link=first.link, **step)
    unseen = proof.unseen.removed.value if proof.unseen else None
    if unseen is not None and (attributes := attributes_in(summary.bias)):
        share, where = unseen, proof.range_of_forms()
        what = f"the {listing(attributes)} bias, on words that it never saw"
    else:
        share = proof.removed or 0
        what = "the bias, on new cases of the kind that it was fitted on"
        where = "Expect less with other words or another prompt format."
    doubt = " Read the caution below before you use it." * (first.tone == "caution")
    store, example = RepairStore(run), []
    source, export = store.seen("source"), store.seen("export", summary.chosen.recipe)
    for asked, reply in [*source.replies.items()][:1] if source and export else ():
        after = export.replies[asked] if export else ""
        example = [Quote.of("A harmless request", asked, 90)]
        example += [Quote.of("Before", reply, 70), Quote.of("After", after, 70)]
    return Answer(
        tone=first.tone,
        text=f"The repair removes {min(share, 1):z.0%} of {what}.",
        where=(where + doubt).strip(),
        link="#unseen" if proof.unseen else "#effect",
        example=example,
        advice="Audit the repaired model against the original.",
        # The model lies beside its run, and each holds this page.
        command=["evenhand", "audit", f"{RUN}/../{summary.out.name}", "--against", summary.model],
    )


def _trying_again(run: Run, code: str) -> NextStep:
    if code == "no-effect":
        return choosing_another()
    if code == "none-found":
        advice = "Give the search more `--trials` and a larger `--time-budget`. It goes on."
        seconds, trials = round(3 * run.state["spent"]) + 600, len([*RepairStore(run).trials])
        return again(run, "repair", advice, goes_on=True, time_budget=seconds, trials=trials + 40)
    if code == "not-proved" and attributes_in(run.settings["bias"]["name"]):
        advice = "Try another `--method`, with a new `--out`."  # Its proof reads every case.
        return again(run, "repair", advice, method="METHOD")
    advice = "Run this again with a higher `--limit`, and a new `--out`."
    return again(run, "repair", advice, limit=min(4 * run.settings["limit"], 10_000))
