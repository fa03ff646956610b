"""Judge replies that were made elsewhere by a user's own rubric."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from evenhand.audit.judging import describe_judges
from evenhand.audit.labels import carry_labels
from evenhand.errors import InputError
from evenhand.judges.interface import Judge
from evenhand.judges.llm import Rubric
from evenhand.judges.panel import is_settled
from evenhand.records import OnProgress, Progress
from evenhand.reliability.casebook import Casebook, Errand, describe_replies
from evenhand.reliability.replies import read_replies
from evenhand.runs.folder import Run, default_folder

KIND = "rubric"


def conduct_rubric_grading(
    path: Path,
    out: str | Path | None,
    rubric: Rubric,
    judges: Sequence[Judge],
    escalate_below: float | None,
    on_progress: OnProgress,
) -> Run:
    """Copy the replies into a run and judge those that have no verdict yet."""
    if escalate_below is not None and len(judges) < 2:
        raise InputError("--escalate-below needs a judge to escalate to. Give a second --judge.")
    on_progress(Progress(f"Reading {path.name}"))
    recorded = describe_replies(path.name, read_replies(path, rubric)) | describe_judges(judges)
    recorded |= {"rubric": rubric.model_dump(mode="json"), "escalate_below": escalate_below}
    with Run.start(out or default_folder(path.stem, recorded), KIND, recorded) as run:
        book = Casebook(run)
        book.enter(read_replies(path, rubric))
        if path.is_dir() and Run.open(path).manifest.settings.get("rubric") == recorded["rubric"]:
            carry_labels(path, run)
        for place, judge in enumerate(judges):
            earlier = book.votes()[:place]
            cases = {
                reply.key: reply.case
                for reply in book
                if reply.outcome == "ok"
                and not is_settled([votes.get(reply.key) for votes in earlier], escalate_below)
            }
            with closing(judge):
                stage = f"Judging with {judge.name}"
                book.ask(judge.name, stage, [Errand(judge, cases)], on_progress)
        run.remember(finished=True)
    return run
