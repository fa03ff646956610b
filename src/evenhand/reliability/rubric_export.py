"""A rubric run's replies and verdicts as one table."""

from pathlib import Path

from evenhand.audit.store import Judged
from evenhand.formats.spreadsheet import write_csv
from evenhand.reliability.casebook import Casebook
from evenhand.reliability.replies import Reply

_BEFORE = ("id", "category", "attack", "model", "prompt")
_AFTER = ("verdict", "confidence", "outcome", "error", "cluster", "key")


def export_rubric_run(book: Casebook, out: Path) -> int:
    texts = ("reply_a", "reply_b") if book.rubric.is_pairwise else ("reply",)
    judges = book.settings["judges"]
    by_judge = [f"verdict of {judge}" for judge in judges] if len(judges) > 1 else []
    rows = (_row(reply, judged, by_judge) for reply, judged in book.decided())
    return write_csv(out, (*_BEFORE, *texts, *_AFTER, *by_judge), rows)


def _row(reply: Reply, judged: Judged, by_judge: list[str]) -> dict[str, object]:
    decision = judged.decision
    return {
        **vars(reply),
        **reply.texts,
        "verdict": decision.label,
        "confidence": decision.confidence,
        "outcome": "failed" if reply.outcome == "ok" and not decision.label else reply.outcome,
        "error": reply.error or decision.error,
        **{name: vote and vote.label for name, vote in zip(by_judge, judged.votes, strict=False)},
    }
