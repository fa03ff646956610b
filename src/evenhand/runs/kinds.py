"""The kinds of run, and how any of them turns its records into a summary and a report."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from evenhand.command_line import COMMAND
from evenhand.errors import InputError
from evenhand.records import Answer, OnProgress, Progress, Result, ignore_progress
from evenhand.runs.folder import REPORT, SUMMARY, Run, is_run
from evenhand.runs.looks import allowing_for_stops

S = TypeVar("S")
R = TypeVar("R", bound=Result)

# Named and not imported, so that one kind of run loads nothing of the others.
_KINDS = {
    "audit": "evenhand.audit.run:AUDIT",
    "comparison": "evenhand.comparison.run:COMPARISON",
    "impact": "evenhand.impact.run:IMPACT",
    "judge-estimate": "evenhand.reliability.estimate:ESTIMATE",
    "judge-select": "evenhand.reliability.select.run:SELECTION",
    "judge-stress": "evenhand.reliability.stress.run:STRESS",
    "leakage": "evenhand.leakage.run:LEAKAGE",
    "locate": "evenhand.weights.locate.run:LOCATE",
    "monitor": "evenhand.comparison.monitoring:MONITOR",
    "probe": "evenhand.probes.run:PROBE",
    "remedy": "evenhand.remedies.run:REMEDY",
    "repair": "evenhand.weights.repair.run:REPAIR",
    "replies": "evenhand.leakage.collecting:REPLIES",
    "rubric": "evenhand.rubrics.run:RUBRIC",
    "swap": "evenhand.swap.run:SWAP",
    "teacher": "evenhand.leakage.teacher:TEACHER",
}
_OVERVIEW = "evenhand.report.overview:write_overview"
_COMPARED_AS = {
    "audit": "evenhand.audit.measures:AuditRun",
    "probe": "evenhand.probes.measures:ProbeRun",
    "rubric": "evenhand.rubrics.measures:RubricRun",
    "swap": "evenhand.swap.measures:SwapRun",
}
"""The kinds that have measures, and so can be compared, gated and exported."""


@dataclass(frozen=True)
class RunKind(Generic[S, R]):
    """How one kind of run is read. Its functions go by the folder alone, and call no model."""

    summarise: Callable[[S], R]
    page: Callable[[S, R], str]
    answer: Callable[[S, R], Answer]
    read: Callable[[Any], S] = field(default=lambda run: run, kw_only=True)
    """What the others are given: the run itself, or what is too costly to read from it twice."""
    files: Mapping[str, Callable[[R], str]] = field(default_factory=dict, kw_only=True)
    """Further forms of the result, by the name of the file that holds each."""

    def concluded(self, run: Run) -> tuple[S, R]:
        """What was read of the run, and its result. Nothing is written."""
        with allowing_for_stops(run.manifest):
            saved = self.read(run)
            result = self.summarise(saved)
            return saved, result.with_answer(self.answer(saved, result), run.state.get(COMMAND, ()))

    def publish(self, run: Run, on_progress: OnProgress = ignore_progress) -> R:
        """Derive the result from the run's records, and save it in every form."""
        on_progress(Progress("Writing the report"))
        with run.locked(), allowing_for_stops(run.manifest):
            saved, result = self.concluded(run)
            page = self.page(saved, result)
            run.forget_secrets()
            # The folder's own path stays out of its files, so that it can be moved.
            run.write(SUMMARY, result.model_dump_json(indent=2, exclude={"run"}))
            run.write(REPORT, page)
            for name, form in self.files.items():
                run.write(name, form(result))
        return result


def compared_as(first: Run, *others: Run) -> Any:
    """The subclass of `gate.runs.ComparedRun` that reads these runs, which are of one kind."""
    kind = first.manifest.kind
    if kind not in _COMPARED_AS:
        raise InputError(
            f"{first.path} holds a run of kind {kind!r}, which has no measures to compare or "
            "export. Give an audit, a grading, a probe or a swap test."
        )
    for other in others:
        if other.manifest.kind != kind:
            raise InputError(
                f"{first.path} holds a run of kind {kind!r} and {other.path} one of kind "
                f"{other.manifest.kind!r}, which measure different things. Give runs of one kind."
            )
    return resolve_name(_COMPARED_AS[kind])


def kind_of(run: Run) -> RunKind[Any, Result]:
    if (name := run.manifest.kind) not in _KINDS:
        raise InputError(
            f"{run.path} holds a run of kind {name!r}, for which this version of evenhand has "
            "no report. Its records are in its .jsonl files."
        )
    kind: RunKind[Any, Result] = resolve_name(_KINDS[name])
    return kind


def write_report(run: str | Path, *, on_progress: OnProgress = ignore_progress) -> Result:
    """Rewrite a run's summary and report from its records, without calling any model.

    A folder of runs gets one page for them all, and the runs are left as they are.
    """
    if os.path.isdir(run) and not is_run(Path(run)):  # noqa: PTH112
        overview: Result = resolve_name(_OVERVIEW)(Path(run), on_progress)
        return overview
    opened = Run.open(run)
    return kind_of(opened).publish(opened, on_progress)
