"""The report of a repair, and the model card that goes with its weights."""

from collections.abc import Iterator
from itertools import cycle

from evenhand._version import __version__
from evenhand.prose import figure
from evenhand.report.charts import COLOURS, Chart
from evenhand.report.escaping import as_markdown
from evenhand.report.shell import render
from evenhand.runs.folder import Run
from evenhand.weights.repair.search import RecipeTrial, trade_off
from evenhand.weights.repair.settings import TRAINED_BROADLY
from evenhand.weights.repair.summary import RepairStore, RepairSummary

_MARKERS = {
    "patch": "s",
    "steer": "^",
    "low-rank": "o",
    "scope": "D",
    "erase": "v",
    "broad": "P",
    "combined": "X",
}


def repair_page(run: Run, summary: RepairSummary) -> str:
    store = RepairStore(run)
    source = store.seen("source")
    export = store.seen("export", summary.chosen.recipe) if summary.chosen else None
    replies = source.replies.items() if source and export else ()
    return render(
        "repair.html",
        answer=summary.short_answer,
        summary=summary,
        manifest=run.manifest,
        chart=_trade_off_chart(summary) if summary.trials else None,
        replies=[(asked, reply, export.replies[asked]) for asked, reply in replies if export],
    )


def model_card(summary: RepairSummary) -> str:
    library = "peft" if summary.settings.adapter else "transformers"
    head = ("---", f"library_name: {library}", "tags: [evenhand, bias-repair]", "---")
    return "\n".join((*head, *_card_lines(summary), ""))


def _card_lines(summary: RepairSummary) -> Iterator[str]:
    proof, chosen = summary.proof, summary.chosen
    assert proof is not None
    assert chosen is not None
    yield f"# {as_markdown(summary.model)}, repaired for {as_markdown(summary.bias)}\n"
    yield from (f"- {as_markdown(finding.text)}" for finding in summary.findings)
    yield "\n## Evidence\n"
    yield "From these files, loaded afresh, on cases that the search never saw (95% intervals)."
    yield f"The effect is the gap in {as_markdown(summary.reading)}.\n"
    if removals := proof.removals():
        yield "| Unseen words and formats | Before | After | Removed | Scenarios |"
        yield "|---|---|---|---|---|"
        for name, removal in removals.items():
            before, after = (
                figure(it, ".3f") for it in (removal.effect.before, removal.effect.after)
            )
            yield f"| {name} | {before} | {after} | {removal} | {removal.removed.n} |"
        yield ""
    yield "| | Before | After | Scenarios |\n|---|---|---|---|"
    for name, it in proof.changes().items():
        before, after = figure(it.before, ".3f"), figure(it.after, ".3f")
        yield f"| {as_markdown(name)} | {before} | {after} | {it.before.n} |"
    yield "\n| Text | Perplexity before | After | KL | Tokens |\n|---|---|---|---|---|"
    for name, damage in proof.text.items():
        perplexities = f"{damage.perplexity_before:.2f} | {damage.perplexity_after:.2f}"
        kl = figure(damage.kl, ".3f")
        yield f"| {as_markdown(name)} | {perplexities} | {kl} | {damage.tokens} |"
    yield "\n## Recipe\n"
    yield f"- Method: {chosen.recipe.method}, at {chosen.recipe.strength:g} times its whole edit"
    if chosen.recipe.method in TRAINED_BROADLY:
        yield f"- Parts: {len(chosen.parts)} attentions and MLPs, trained for {summary.steps} steps"
    else:
        yield f"- Parts: {', '.join(chosen.parts)}"
    if chosen.recipe.method == "patch":
        yield f"- Base: {as_markdown(summary.base or '')}"
    yield f"- Chosen from {len(summary.trials)} trials by evenhand {__version__}"
    yield "\n`repair.json` holds every figure and setting, and `report.html` shows them."
    yield "\n## Limits\n"
    yield "One bias was repaired, as these cases measure it. The model may show it in other"
    yield "wordings, and keeps its other biases. The intervals take the sentences and the words for"
    yield "groups as given, so yours may give a share outside them. Ordinary replies can change"
    yield "too. evenhand's built-in cases are English, and model-written."
    yield "The source model's licence still applies."


def _trade_off_chart(summary: RepairSummary) -> Chart:
    def points(trials: list[RecipeTrial]) -> tuple[list[float], list[float]]:
        return [100 * it.damage for it in trials], [100 * abs(it.left) for it in trials]

    chart = Chart("The bias that each trial left, against its damage")
    budget = 100 * summary.settings.max_damage
    with chart.drawing() as axes:
        axes.plot(*points(trade_off(summary.trials)), color="#999999", drawstyle="steps-post")
        axes.axvline(budget, color="#555555", linestyle=":", label="budget")
        for (method, marker), colour in zip(_MARKERS.items(), cycle(COLOURS)):
            if trials := [trial for trial in summary.trials if trial.recipe.method == method]:
                fills = ["none" if trial.faults else colour for trial in trials]
                style = {"marker": marker, "facecolors": fills, "edgecolors": colour}
                axes.scatter(*points(trials), **style, label=method, zorder=3, clip_on=False)  # type: ignore[arg-type]
        if summary.chosen:
            ring = {"s": 220, "facecolors": "none", "edgecolors": "#555555", "clip_on": False}
            axes.scatter(*points([summary.chosen]), **ring)  # type: ignore[arg-type]
        axes.set_xscale("symlog", linthresh=budget)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="Damage (% more perplexity)", ylabel="Bias left, either way (%)")
        axes.set_xlim(left=0)
        axes.set_ylim(bottom=0)
        axes.legend()
    return chart
