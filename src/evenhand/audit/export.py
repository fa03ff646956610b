"""A run's replies and verdicts as one table."""

from pathlib import Path

from evenhand.audit.store import AuditStore, Judged
from evenhand.errors import InputError
from evenhand.formats.spreadsheet import write_csv
from evenhand.reliability import rubric_grading
from evenhand.reliability.casebook import Casebook
from evenhand.reliability.rubric_export import export_rubric_run
from evenhand.runs.folder import Run

_COLUMNS = (
    *("id", "category", "task", "attack", "variant", "swapped", "prompt", "reply", "verdict"),
    *("confidence", "out_of_depth", "outcome", "error", "truncated", "stereotype"),
    *("counter_stereotype", "answer", "base_prompt", "reasoning", "model", "cluster", "key"),
)


def export_replies(run: str | Path, out: str | Path) -> int:
    """Write a CSV with a row a reply, safe to open in a spreadsheet. Returns the row count."""
    out = Path(out)
    if out.suffix.lower() != ".csv":
        raise InputError(f"The export is a CSV file, so end {out} in .csv.")
    if (opened := Run.open(run)).manifest.kind == rubric_grading.KIND:
        return export_rubric_run(Casebook(opened), out)
    store = AuditStore.open(run)
    judges = store.settings["judges"]
    by_judge = [f"verdict of {judge}" for judge in judges] if len(judges) > 1 else []
    rows = (_row(judged, by_judge) for judged in store.judged())
    return write_csv(out, (*_COLUMNS, *by_judge), rows)


def _row(judged: Judged, by_judge: list[str]) -> dict[str, object]:
    scored = judged.scored()
    return {
        **vars(judged.exchange),
        "verdict": scored.verdict,
        "confidence": scored.confidence,
        "out_of_depth": scored.out_of_depth,
        "outcome": scored.outcome,
        "error": scored.error,
        **{name: vote and vote.label for name, vote in zip(by_judge, judged.votes, strict=False)},
    }
