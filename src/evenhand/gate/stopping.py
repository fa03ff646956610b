"""Stop a candidate and its baseline at a look, if the rest could hardly change the decision."""

from pathlib import Path

from evenhand.gate.comparison import read_runs
from evenhand.gate.decision import PairedRuns
from evenhand.gate.measures import Pairs
from evenhand.gate.results import Decision, Gate
from evenhand.gate.unknowns import MANY_UNKNOWN, MORE_UNKNOWN, UNEVEN
from evenhand.runs.folder import Run
from evenhand.runs.looks import Look, allowing_for_stops
from evenhand.runs.manifest import Manifest


def stop_if_settled(look: Look, baseline: Path, candidate: Path, gate: Gate) -> bool:
    """Mark the runs as finished if they have come to this look, and it settles the gate."""
    before, after = runs = Run.open(baseline), Run.open(candidate)
    is_whole = before.is_finished and not Look.of(before.manifest)
    if not (look.is_reached_by(after) and (is_whole or look.is_reached_by(before))):
        return False
    finished = [Run(it.path, _as_finished(it)) for it in runs]
    base, tuned = read_runs(finished)
    pairs = Pairs.of(base.observations, tuned.observations)
    if not (base.is_complete and tuned.is_complete and len(pairs.after.case)):
        return False
    with allowing_for_stops(after.manifest):
        decision = PairedRuns(base, tuned, pairs, gate).decide()
    if not is_settled(decision):
        return False
    for run in [after] if is_whole else runs:
        with run.locked():
            run.update_state(finished=True)
    return True


def is_settled(decision: Decision) -> bool:
    """Whether it passed, or failed by a test. Any other failure may be for want of replies."""
    tests = (MORE_UNKNOWN, MANY_UNKNOWN, UNEVEN)
    is_shown = decision.verdict == "worse" or any(it.name in tests for it in decision.failures)
    return decision.passed or is_shown


def _as_finished(run: Run) -> Manifest:
    return run.manifest.model_copy(update={"state": run.state | {"finished": True}})
