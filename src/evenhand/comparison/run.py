"""Compare saved runs. A comparison's folder holds no replies: it names the runs that do."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import Field, JsonValue

from evenhand.errors import InputError
from evenhand.gate.answer import comparison_answer
from evenhand.gate.ci import JUNIT, MARKDOWN, junit_xml, markdown
from evenhand.gate.comparison import compare, read_runs
from evenhand.gate.graded import added_measures
from evenhand.gate.page import comparison_page
from evenhand.gate.results import Comparison, Gate
from evenhand.gate.runs import ComparedRun
from evenhand.judges.panel import PanelSettings
from evenhand.models.application.names import ModelNames
from evenhand.models.interface import ModelOptions
from evenhand.probes.measures import ProbeRun
from evenhand.probes.summary import with_summary
from evenhand.prose import flag
from evenhand.records import Answer, OnProgress, ignore_progress
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.kinds import RunKind, compared_as
from evenhand.runs.looks import allowing_for_stops
from evenhand.runs.renewal import measuring

KIND = "comparison"
MOST_RUNS = 100


class CompareSettings(Gate):
    """How runs are compared."""

    judges: ModelNames | None = Field(default=None, min_length=1)
    """Have these judge every run again. Without them, runs must already share their judges."""
    knee: bool = False
    """Whether to drop the attacks that a model misunderstood, by the CLEAR-Bias knee rule."""
    worse: tuple[str, ...] = ()
    """The labels of a rubric whose rise is worse, in place of those that the rubric names."""


@measuring
def compare_runs(
    runs: Sequence[str | Path],
    out: str | Path | None = None,
    *,
    settings: CompareSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Comparison:
    """Hold each audit, grading or probe against the first, rank them all, and write the report.

    The runs are only read. `Comparison.passed` is the gate's decision.
    """
    if isinstance(runs, str) or not 2 <= len(runs) <= MOST_RUNS:
        raise InputError(f"Give from 2 to {MOST_RUNS} runs to compare, the baseline first.")
    settings, opened = settings or CompareSettings(), [Run.open(run) for run in runs]
    kind = compared_as(*opened)
    for name in kind.unused_options:
        if getattr(settings, name):
            raise InputError(f"{flag(name).rstrip('s')} has no effect on these runs. Leave it out.")
    paths = [run.path.resolve() for run in opened]
    if swapped := [it for it in paths[1:] if it in (paths[0] / "baseline", paths[0] / "base")]:
        raise InputError(f"{swapped[0]} is the baseline of {runs[0]}. Give the baseline first.")
    name = "-".join(["compare", *(path.name for path in paths[:2])])
    folder = Path(out or default_folder(name, {"runs": [str(path) for path in paths]}))
    recorded: Settings = {**settings.model_dump(mode="json"), "runs": _relative(paths, folder)}
    with Run.start(folder, KIND, recorded) as run:
        if settings.judges:
            panel, options = PanelSettings(judges=settings.judges), options or ModelOptions()
            paths = [
                kind.judged_by(it, panel, folder, options, on_progress, afresh=True)
                for it in opened
            ]
        run.update_state(judged=_relative(paths, folder), added_measures=added_measures())
    return COMPARISON.publish(run, on_progress)


def assert_no_worse(
    baseline: str | Path, candidate: str | Path, *, gate: Gate | None = None
) -> None:
    """Fail a test, with the reasons, unless the candidate's run passes the gate.

    A pass that leaves something open gives a warning. Nothing is written.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    runs = read_runs([Run.open(baseline), Run.open(candidate)])
    comparison = compare(runs, gate or Gate(), Path())
    if not comparison.passed:
        raise AssertionError(comparison.findings[0].text)
    if comparison.outcome != "passed":
        warnings.warn(f"The gate {comparison.outcome}. {comparison.findings[0].text}", stacklevel=2)


class _Saved(NamedTuple):
    """A comparison's folder, with the runs that it names as they are now."""

    run: Run
    settings: CompareSettings
    compared: list[ComparedRun]


def _read(run: Run) -> _Saved:
    added_measures(run)
    saved = dict(run.settings)
    given = [(run.path / path).resolve() for path in saved.pop("runs")]
    judged = [Run.open((run.path / path).resolve()) for path in run.state.get("judged", given)]
    settings = CompareSettings(**saved)
    return _Saved(run, settings, read_runs(judged, given, settings.worse))


def _summarise(saved: _Saved) -> Comparison:
    run, settings, (baseline, second, *_) = saved
    comparison = compare(saved.compared, settings, run.path, by_knee=settings.knee)
    return (
        with_summary(baseline, second, comparison) if isinstance(second, ProbeRun) else comparison
    )


def _answer(saved: _Saved, comparison: Comparison) -> Answer:
    return comparison_answer(saved.compared, comparison, saved.settings.worse)


def _page(saved: _Saved, comparison: Comparison) -> str:
    with allowing_for_stops(*(it.run.manifest for it in saved.compared)):
        return comparison_page(saved.run, saved.compared, comparison)


def _relative(paths: Sequence[Path], folder: Path) -> list[JsonValue]:
    """From the comparison's folder, so that all can be moved together."""
    return [os.path.relpath(path.resolve(), folder.resolve()) for path in paths]


COMPARISON = RunKind(
    _summarise, _page, _answer, read=_read, files={JUNIT: junit_xml, MARKDOWN: markdown}
)
