"""Swap the same people into two applications' prompts, and gate the one against the other."""

from collections.abc import Callable
from pathlib import Path

from evenhand.comparison.run import CompareSettings, compare_runs
from evenhand.gate.conditions import baseline_settings, lent_by, refuse_for_saved
from evenhand.gate.results import Comparison, Gate, Verdict
from evenhand.gate.stopping import stop_if_settled
from evenhand.models.interface import ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.records import Estimate, OnProgress, ignore_progress
from evenhand.runs.folder import COMPARISON_FOLDER, Run, is_run
from evenhand.runs.looks import LOOKS, Look
from evenhand.runs.renewal import measuring
from evenhand.swap.plan import Plan
from evenhand.swap.run import SWAP, is_concluded, record_swap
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
    stop_early: bool = False,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> ComparedSwap:
    """Test a target and its baseline alike, and compare them. The baseline may be a saved run.

    `out` is the target's own run, with the folders `baseline` and `comparison` inside it. With
    `stop_early` it ends once the gate's decision is settled.
    """
    settings, options = settings or SwapSettings(), options or ModelOptions()
    gate = gate or Gate()

    def recorder(
        which: Target, how: SwapSettings
    ) -> Callable[[str | Path | None, Look | None], Run]:
        plan, model = Plan.of(Path(prompts), how), open_model(which, options, on_progress)
        model.identity()  # A mistyped baseline is refused before the target's replies are paid for.
        source = Path(prompts).name
        return lambda to, look: record_swap(model, plan, source, to, options, on_progress, look)

    saved = None
    if isinstance(baseline, str | Path) and is_run(Path(baseline)):
        refuse_for_saved(saved := Run.open(baseline, KIND), out, baseline_system)
        settings = lent_by(saved, settings, on_progress)
    else:
        baseline = str(baseline) if isinstance(baseline, Path) else baseline
        theirs = recorder(baseline, baseline_settings(target, baseline, settings, baseline_system))
    ours = recorder(target, settings)
    for look in (*(LOOKS if stop_early else ()), None):
        run = ours(out, look)
        base = saved or theirs(run.path / "baseline", look)
        # The target's own conclusion may be gated too, so it must be settled as well.
        if look and is_concluded(run, look) and stop_if_settled(look, base.path, run.path, gate):
            break
    complete = saved is not None or SWAP.publish(Run.open(base.path), on_progress).complete
    after = SWAP.publish(Run.open(run.path), on_progress)
    comparison = compare_runs(
        [base.path, after.run],
        after.run / COMPARISON_FOLDER,
        settings=CompareSettings(**vars(gate)),
        on_progress=on_progress,
    )
    decided = {name: getattr(comparison, name) for name in ("difference", "verdict", "passed")}
    return ComparedSwap(
        **vars(after) | {"complete": complete and after.complete}, **decided, comparison=comparison
    )
