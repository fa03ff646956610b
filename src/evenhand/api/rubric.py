"""Grade replies by a rubric of the user's own."""

from pathlib import Path

from evenhand.audit.settings import GradeSettings
from evenhand.judges.llm import Rubric, load_rubric
from evenhand.models.interface import ModelOptions
from evenhand.records import OnProgress, Progress, ignore_progress
from evenhand.reliability.casebook import Casebook, open_judges
from evenhand.reliability.rubric_grading import conduct_rubric_grading
from evenhand.reliability.rubric_summary import RubricSummary, summarise_rubric
from evenhand.report.rubric import rubric_page
from evenhand.runs.folder import Run


def grade_by_rubric(
    source: str | Path,
    rubric: str | Path | Rubric,
    out: str | Path | None = None,
    *,
    settings: GradeSettings,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> RubricSummary:
    """Judge the replies in a table, a log or a run, and give each label's share.

    Of `settings`, only `judges` and `escalate_below` apply. The same call goes on with a run
    that was stopped.
    """
    rubric = rubric if isinstance(rubric, Rubric) else load_rubric(rubric)
    judges = open_judges(settings.judges, rubric, options or ModelOptions(), on_progress)
    run = conduct_rubric_grading(
        Path(source), out, rubric, judges, settings.escalate_below, on_progress
    )
    return publish_rubric(run, on_progress)


def publish_rubric(run: Run, on_progress: OnProgress = ignore_progress) -> RubricSummary:
    """Derive the summary and the report from the run's records, and save both."""
    on_progress(Progress("Writing the report"))
    book = Casebook(run)
    with run.locked():
        summary = summarise_rubric(book)
        run.publish(summary, rubric_page(book, summary))
    return summary
