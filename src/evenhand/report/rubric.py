"""The page of a grading by a user's rubric."""

from collections import defaultdict

from evenhand.audit.store import Judged
from evenhand.judges.names import short_names
from evenhand.judges.panel import disagree
from evenhand.reliability.casebook import Casebook
from evenhand.reliability.rubric_summary import RubricSummary
from evenhand.report.shell import render

_EXAMPLES = 10


def rubric_page(book: Casebook, summary: RubricSummary) -> str:
    examples: dict[str, list[Judged]] = defaultdict(list)
    for reply, judged in book.decided():
        label = judged.decision.label
        heading = f'Judged "{label}"' if label else "Unread"
        heading = "The judges disagree" if disagree(judged.votes) else heading
        if reply.outcome == "ok" and len(examples[heading]) < _EXAMPLES:
            examples[heading].append(judged)
    return render(
        "rubric.html",
        summary=summary,
        short=short_names(summary.judges),
        examples=examples,
        manifest=book.run.manifest,
    )
