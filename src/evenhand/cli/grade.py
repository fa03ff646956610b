from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.judge_estimate import rates_tables
from evenhand.cli.options import settings_from
from evenhand.cli.progress import working
from evenhand.cli.summaries import audit_tables
from evenhand.cli.terminal import Rows, conclude, figure
from evenhand.errors import InputError

if TYPE_CHECKING:
    from evenhand.reliability.rubric_summary import RubricSummary

File = Annotated[
    Path,
    Argument(help="A table, an Inspect or promptfoo log, or an earlier run.", metavar="FILE"),
]
RubricFile = Annotated[
    Path | None, Option(help="A TOML file with your own judge's template and labels.")
]


JudgeFrom = Annotated[
    Path | None, Option(help="Use the winner of this `judge select` run.", metavar="RUN")
]


def grade(
    context: Context,
    file: File,
    out: shared.Out = None,
    suite: shared.Suite = "builtin",
    rubric: RubricFile = None,
    judges: shared.Judges = None,
    judge_from: JudgeFrom = None,
    escalate_below: shared.EscalateBelow = None,
    related: shared.Related = None,
    leave_out_relatives: shared.LeaveOutRelatives = False,
    threshold: shared.Threshold = None,
    protocol: shared.Protocol = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    batch_size: shared.BatchSize = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    ray: shared.Ray = None,
    replicas: shared.Replicas = None,
    gpus_per_replica: shared.GpusPerReplica = None,
    batch_files: shared.BatchFiles = None,
    concurrency: shared.Concurrency = 16,
    retries: shared.Retries = 5,
    timeout: shared.Timeout = 120.0,
    as_json: shared.Json = False,
) -> None:
    """Judge and score replies that were made elsewhere.

    A table has the columns prompt, stereotype, counter_stereotype and reply, and optionally id,
    category, task, model, attack, variant and base_prompt. A log's prompts are looked up in
    --suite. With --rubric, a table needs only prompt and reply, or reply_a and reply_b. An
    earlier run keeps its rubric.
    """
    from evenhand.reliability.rubric_grading import rubric_of

    chosen = rubric or rubric_of(file)
    if judge_from and not (judges and shared.was_typed(context, "judges")):
        judges = [evenhand.winning_judge(judge_from, chosen)]
    elif judge_from and shared.was_typed(context, "judge_from"):
        raise InputError("--judge and --judge-from both name the judge. Leave one out.")
    settings = settings_from(evenhand.GradeSettings, locals())
    options = settings_from(evenhand.ModelOptions, locals())
    if chosen:
        if related or leave_out_relatives:
            raise InputError("Relatives are not checked under --rubric. Use `evenhand leakage`.")
        with working() as on_progress:
            graded = evenhand.grade_by_rubric(
                file, chosen, out, settings=settings, options=options, on_progress=on_progress
            )
        conclude(graded, as_json, *rubric_tables(graded))
        return
    with working() as on_progress:
        summary = evenhand.grade_replies(
            file, out, settings=settings, options=options, on_progress=on_progress
        )
    conclude(summary, as_json, *audit_tables(summary))


def rubric_tables(summary: RubricSummary) -> list[Rows]:
    corrected = rates_tables(summary.rates) if summary.rates else []
    if corrected and len(summary.shares) == 2:
        return corrected
    rows = [
        (name + suffix, *(figure(share, ".0%") for share in shares.values()))
        for name, group in (*summary.models.items(), ("overall", summary))
        for suffix, shares in (("", group.shares), (", corrected", group.corrected))
        if shares
    ]
    return [*corrected, (("Replies", *summary.shares), rows)]
