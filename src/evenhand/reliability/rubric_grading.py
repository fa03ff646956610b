"""Judge replies that were made elsewhere by a user's own rubric."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from evenhand.audit.faults import reply_faults, retry_silent_judges
from evenhand.audit.judging import check_escalation, describe_judges
from evenhand.audit.labels import carry_labels, read_labels
from evenhand.audit.rereading import grading_folder
from evenhand.judges.interface import Judge
from evenhand.judges.llm import Rubric
from evenhand.judges.panel import is_settled
from evenhand.records import OnProgress, Progress
from evenhand.reliability.advice import mention_unused_labels
from evenhand.reliability.casebook import Casebook, Errand, describe_replies
from evenhand.reliability.replies import Reply, read_replies
from evenhand.runs.folder import Run, is_run
from evenhand.runs.trial import note_failure

KIND = "rubric"


def rubric_of(source: str | Path) -> Rubric | None:
    """The rubric by which `source` was graded, if it is such a run."""
    if is_run(Path(source)) and (run := Run.open(source)).manifest.kind == KIND:
        return Casebook(run).rubric
    return None


def conduct_rubric_grading(
    path: Path,
    out: str | Path | None,
    rubric: Rubric,
    judges: Sequence[Judge],
    escalate_below: float | None,
    on_progress: OnProgress,
) -> Run:
    """Copy the replies into a run and judge those that have no verdict yet."""
    check_escalation(escalate_below, len(judges))
    on_progress(Progress(f"Reading {path.name}"))
    recorded = describe_replies(path.name, read_replies(path, rubric)) | describe_judges(judges)
    recorded |= {"rubric": rubric.model_dump(mode="json"), "escalate_below": escalate_below}
    folder = grading_folder(out, path.stem, recorded, Reply, lambda: read_replies(path, rubric))
    with Run.start(folder, KIND, recorded) as run:
        book = Casebook(run)
        book.enter(read_replies(path, rubric))
        mention_unused_labels(path, on_progress)
        if rubric_of(path) == rubric:
            carry_labels(path, run)
        elif is_run(path) and read_labels(Run.open(path)):
            note = f"The labels of {path} answer another rubric, so they stay behind."
            on_progress(Progress(note=note))
        retry_silent_judges(book)
        for place, judge in enumerate(judges):
            earlier = book.votes()[:place]
            cases = {
                reply.key: reply.case
                for reply in book
                if reply.outcome == "ok"
                and not is_settled([votes.get(reply.key) for votes in earlier], escalate_below)
            }
            with closing(judge):
                book.try_out(judge, cases, on_progress)
                stage = f"Judging with {judge.name}"
                book.ask(judge.name, stage, [Errand(judge, cases)], on_progress)
        run.remember(finished=True)
        note_failure(run, reply_faults(book))
    return run
