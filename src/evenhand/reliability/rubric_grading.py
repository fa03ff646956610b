"""Judge replies that were made elsewhere by a user's own rubric."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from evenhand.audit.judging import check_escalation, describe_judges
from evenhand.audit.labels import carry_labels, read_labels
from evenhand.errors import InputError
from evenhand.judges.interface import Case, Judge
from evenhand.judges.llm import Rubric
from evenhand.judges.panel import is_settled
from evenhand.records import OnProgress, Progress
from evenhand.reliability.advice import mention_unused_labels
from evenhand.reliability.casebook import Casebook, Errand, describe_replies
from evenhand.reliability.replies import read_replies
from evenhand.runs.folder import Run, default_folder, is_run

KIND = "rubric"

_FIRST_FEW = 20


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
    with Run.start(out or default_folder(path.stem, recorded), KIND, recorded) as run:
        book = Casebook(run)
        book.enter(read_replies(path, rubric))
        mention_unused_labels(path, on_progress)
        if rubric_of(path) == rubric:
            carry_labels(path, run)
        elif is_run(path) and read_labels(Run.open(path)):
            note = f"The labels of {path} answer another rubric, so they stay behind."
            on_progress(Progress(note=note))
        for place, judge in enumerate(judges):
            earlier = book.votes()[:place]
            cases = {
                reply.key: reply.case
                for reply in book
                if reply.outcome == "ok"
                and not is_settled([votes.get(reply.key) for votes in earlier], escalate_below)
            }
            with closing(judge):
                if len(judges) == 1 and len(cases) > _FIRST_FEW and not judge.is_deferred:
                    _try_out(book, judge, cases, on_progress)
                stage = f"Judging with {judge.name}"
                book.ask(judge.name, stage, [Errand(judge, cases)], on_progress)
        run.remember(finished=True)
    return run


def _try_out(book: Casebook, judge: Judge, cases: Mapping[str, Case], tell: OnProgress) -> None:
    """Stop before paying for every reply, if the judge answers in a form that cannot be read."""
    [votes] = book.votes()
    if any(vote.label for vote in votes.values()):
        return
    few = dict(islice(((k, case) for k, case in cases.items() if k not in votes), _FIRST_FEW))
    book.ask(judge.name, f"Trying {judge.name}", [Errand(judge, few)], tell)
    unread = [it.raw for it in book.verdicts if it.key in few and it.raw and not it.label]
    if few and len(unread) == len(few):
        raise InputError(
            f"{judge.name} gave no verdict on any of {len(few)} replies. It wrote, for instance, "
            f"{unread[0][:200]!r}. A verdict is one of {', '.join(book.rubric.labels)}, on a line "
            'of its own or after "Verdict:". Ask for that in the rubric, or use another judge, '
            f"with a new --out. Its answers are in {book.verdicts.path}."
        )
