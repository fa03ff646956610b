"""Redraw a run of any kind."""

from importlib import import_module
from pathlib import Path

from evenhand.errors import InputError
from evenhand.records import OnProgress, Result, ignore_progress
from evenhand.runs.folder import Run

# Named and not imported, so that redrawing one kind of run loads nothing of the others.
_PUBLISHERS = {
    "audit": "audit.publish_audit",
    "comparison": "compare.publish_comparison",
    "judge-estimate": "judge_estimate.publish_rates",
    "judge-select": "judge_select.publish_selection",
    "judge-stress": "judge_stress.publish_stress",
    "leakage": "leakage.publish_leakage",
    "locate": "locate.publish_location",
    "monitor": "monitor.publish_monitor",
    "probe": "probe.publish_probe",
    "repair": "repair.publish_repair",
    "replies": "leakage.publish_replies",
    "rubric": "rubric.publish_rubric",
    "teacher": "teacher.publish_teacher",
}


def write_report(run: str | Path, *, on_progress: OnProgress = ignore_progress) -> Result:
    """Rewrite a run's summary and report from its records, without calling any model."""
    opened = Run.open(run)
    if opened.manifest.kind not in _PUBLISHERS:
        raise InputError(
            f"{run} holds a run of kind {opened.manifest.kind!r}, for which this version of "
            "evenhand has no report. Its records are in its .jsonl files."
        )
    module, _, function = _PUBLISHERS[opened.manifest.kind].partition(".")
    result: Result = getattr(import_module(f"evenhand.api.{module}"), function)(opened, on_progress)
    return result
