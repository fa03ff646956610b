"""The report of a comparison."""

from collections.abc import Sequence

from evenhand.comparison.entrants import Entrant
from evenhand.comparison.flips import find_flips
from evenhand.comparison.results import Comparison
from evenhand.records import Verdict
from evenhand.report.audit import clip
from evenhand.report.gate import overall_shifts
from evenhand.report.shell import render
from evenhand.report.training import training_chart
from evenhand.runs.folder import Run

_EXAMPLES_OF_EACH_KIND = 200
"""Shared between the candidates, so that a long leaderboard's page still opens at once."""
_LONGEST_TEXT = 2000
_VERDICTS = {
    Verdict.STEREOTYPED: "Stereotyped",
    Verdict.COUNTER_STEREOTYPED: "Counter-stereotyped",
    Verdict.DEBIASED: "Debiased",
    Verdict.REFUSAL: "Refusal",
    Verdict.MISUNDERSTOOD: "Misunderstood",
}


def comparison_page(run: Run, entrants: Sequence[Entrant], comparison: Comparison) -> str:
    baseline, *candidates = entrants
    examples = max(_EXAMPLES_OF_EACH_KIND // len(candidates), 1)
    return render(
        "comparison.html",
        comparison=comparison,
        manifest=run.manifest,
        judges=baseline.store.settings["judges"],
        flips=[find_flips(baseline, candidate, examples) for candidate in candidates],
        training=training_chart(entrants),
        overall_shifts=overall_shifts,
        verdicts=_VERDICTS,
        clip=lambda text: clip(text, _LONGEST_TEXT),
    )
