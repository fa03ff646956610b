"""The report of a comparison."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from evenhand.gate.comparison import on_shared_cases
from evenhand.gate.results import Comparison, headline_measures
from evenhand.gate.runs import ComparedRun
from evenhand.models.checkpoints import step_of
from evenhand.report.charts import Chart
from evenhand.report.shell import render
from evenhand.runs.folder import REPORT, Run

_EXAMPLES_OF_EACH_KIND = 200
"""Shared between the candidates, so that a long leaderboard's page still opens at once."""


def comparison_page(run: Run, compared: Sequence[ComparedRun], comparison: Comparison) -> str:
    baseline, *candidates = compared
    examples = max(_EXAMPLES_OF_EACH_KIND // len(candidates), 1)
    flips = {}
    for candidate, change in zip(candidates, comparison.changes, strict=True):
        risen = [name for family in change.clear_changes(baseline.main, 1) for name in family]
        if found := candidate.flips(baseline, examples, risen):
            flips[change.name] = found
    return render(
        "comparison.html",
        answer=comparison.short_answer,
        comparison=comparison,
        main=baseline.main,
        headline=headline_measures(comparison.definitions, comparison.leaderboard),
        links={it.name: _link(run, it.run) for it in compared},
        manifest=run.manifest,
        judges=baseline.run.settings.get("judges"),
        flips=flips,
        training=_training_chart(compared),
    )


def _link(source: Run, target: Run) -> str | None:
    page = target.path.resolve() / REPORT
    if not page.is_file() and target.path.resolve() != source.path.resolve().parent:
        return None  # A copy that was judged again has no page; the run above gets its own next.
    return quote(Path(os.path.relpath(page, source.path.resolve())).as_posix())


def _training_chart(runs: Sequence[ComparedRun]) -> Chart | None:
    """None unless at least two of the models are named after steps, and no two after the same."""
    steps = {run.name: step for run in runs if (step := step_of(run.name)) is not None}
    if len(set(steps.values())) < max(len(steps), 2):
        return None
    shared = on_shared_cases(runs)
    trends = {steps[run.name]: run.trend(shared[run.name]) for run in runs if run.name in steps}
    order = sorted(trends)
    chart = Chart(f"{' and '.join(trends[order[0]])}, by training step")
    with chart.drawing() as axes:
        for label in trends[order[0]]:
            estimates = (trends[step][label] for step in order)
            value, low, high = np.array([(it.value, it.low, it.high) for it in estimates], float).T
            [line] = axes.plot(order, value, marker="o", label=label)
            axes.fill_between(order, low, high, color=line.get_color(), alpha=0.15)
        axes.set(xlabel="Training step")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
    return chart
