"""The short answer of a repair."""

from evenhand.probes.builtin.attributes import attributes_in
from evenhand.prose import listing
from evenhand.records import RUN, Answer, Quote
from evenhand.runs.folder import Run
from evenhand.weights.repair.summary import RepairStore, RepairSummary

_NOT_WRITTEN = {
    "no-effect": (
        "This model shows no such bias, so it was left as it is.",
        "Nothing needs repair.",
    ),
    "effect-unclear": (
        "It is unclear whether this model has the bias, so it was left as it is.",
        "Run this again with a higher `--limit`, and a new `--out`.",
    ),
    "effect-missed": (
        "This model has the bias, but too few cases showed it for a repair to be tried.",
        "Run this again with a higher `--limit`, and a new `--out`.",
    ),
    "none-found": (
        "No repair removed enough of the bias without harming the model, so none was written.",
        "Run the same command with more `--trials` or a larger `--time-budget`. It goes on.",
    ),
    "not-proved": (
        "The best repair did not pass its checks, so no model was written.",
        "Run this again with a higher `--limit` or another `--method`, and a new `--out`.",
    ),
}
"""By the code of the first finding, the answer and its advice."""


def repair_answer(run: Run, summary: RepairSummary) -> Answer:
    first, proof = summary.findings[0], summary.proof
    if not (summary.out and proof and summary.chosen):
        text, advice = _NOT_WRITTEN.get(first.code, (first.text, ""))
        where = (
            "".join(f"The check says: {it}." for it in [*proof.faults, *proof.unproven][:1])
            if proof
            else ""
        )
        tone = "good" if first.code == "no-effect" else first.tone
        return Answer(tone=tone, text=text, where=where, link=first.link, advice=advice)
    unseen = proof.unseen.removed.value if proof.unseen else None
    if unseen is not None and (attributes := attributes_in(summary.bias)):
        share, where = unseen, ""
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
