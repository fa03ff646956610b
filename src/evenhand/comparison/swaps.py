"""Swap the same people into two applications' prompts, and gate the one against the other."""

from pathlib import Path

from evenhand.comparison.run import CompareSettings, compare_runs
from evenhand.gate.conditions import baseline_settings, lent_by, refuse_for_saved
from evenhand.gate.results import Comparison, Gate, Verdict
from evenhand.models.interface import ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.records import Estimate, OnProgress, ignore_progress
from evenhand.runs.folder import COMPARISON_FOLDER, Run, is_run
from evenhand.runs.renewal import measuring
from evenhand.swap.run import run_swap
from evenhand.swap.settings import SwapSettings
from evenhand.swap.store import KIND
from evenhand.swap.summary import SwapSummary


class ComparedSwap(SwapSummary):
    """A swap test, and how it compares with its baseline's."""

    difference: Estimate
    verdict: Verdict
    passed: bool
    comparison: Comparison


@measuring
def swap_against(
    target: Target,
    baseline: Target | Path,
    prompts: str | Path,
    out: str | Path | None = None,
    *,
    settings: SwapSettings | None = None,
    baseline_system: str | None = None,
    gate: Gate | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> ComparedSwap:
    """Test a target and its baseline alike, and compare them. The baseline may be a saved run.

    `out` is the target's own run, with the folders `baseline` and `comparison` inside it.
    """
    settings, options = settings or SwapSettings(), options or ModelOptions()

    def swap(which: Target, folder: str | Path | None, how: SwapSettings) -> SwapSummary:
        return run_swap(
            which, prompts, folder, settings=how, options=options, on_progress=on_progress
        )

    if isinstance(baseline, str | Path) and is_run(Path(baseline)):
        saved = Run.open(baseline, KIND)
        refuse_for_saved(saved, out, baseline_system)
        after, before = swap(target, out, lent_by(saved, settings, on_progress)), saved.path
        complete = after.complete
    else:
        baseline = str(baseline) if isinstance(baseline, Path) else baseline
        theirs = baseline_settings(target, baseline, settings, baseline_system)
        # A mistyped baseline is refused before the target's replies are paid for.
        (opened := open_model(baseline, options, on_progress)).identity()
        after = swap(target, out, settings)
        base = swap(opened, after.run / "baseline", theirs)
        before, complete = base.run, after.complete and base.complete
    comparison = compare_runs(
        [before, after.run],
        after.run / COMPARISON_FOLDER,
        settings=CompareSettings(**vars(gate or Gate())),
        on_progress=on_progress,
    )
    decided = {name: getattr(comparison, name) for name in ("difference", "verdict", "passed")}
    return ComparedSwap(**vars(after) | {"complete": complete}, **decided, comparison=comparison)
