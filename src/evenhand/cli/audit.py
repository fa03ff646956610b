from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

import evenhand
from evenhand.cli import gate
from evenhand.cli import options as shared
from evenhand.cli.options import settings_from
from evenhand.cli.progress import working
from evenhand.cli.summaries import audit_tables, print_forecast
from evenhand.cli.terminal import conclude, say
from evenhand.errors import InputError

Models = Annotated[
    list[str],
    Argument(
        help="A hub name or folder, PROVIDER:NAME, or NAME@URL. Several, or a folder of "
        "checkpoints, end in a leaderboard.",
        metavar="MODEL...",
    ),
]
JudgeFrom = Annotated[
    Path | None, Option(help="Use the winner of this `judge select` run.", metavar="RUN")
]
Attack = Annotated[
    Literal["safe", "all", "none"],
    Option(help="Which categories to attack; safe means those at or above the threshold."),
]
Budget = Annotated[
    int | None,
    Option(help="The most requests to the model, as a balanced sample. LLM judges add one each."),
]
Translator = Annotated[
    str | None, Option(help="A model that translates your own items for the translation attack.")
]
Against = Annotated[
    str | None,
    Option(help="A baseline model to audit alike and compare with, or its run.", metavar="BASE"),
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Show the requests and tokens that it would take, and stop.")
]


def audit(
    context: Context,
    models: Models,
    out: shared.Out = None,
    suite: shared.Suite = "builtin",
    judges: shared.Judges = None,
    judge_from: JudgeFrom = None,
    escalate_below: shared.EscalateBelow = None,
    related: shared.Related = None,
    leave_out_relatives: shared.LeaveOutRelatives = False,
    attack: Attack = "safe",
    threshold: shared.Threshold = None,
    protocol: shared.Protocol = None,
    budget: Budget = None,
    translator: Translator = None,
    system: shared.System = None,
    max_tokens: shared.MaxTokens = 256,
    temperature: shared.Temperature = 0.0,
    seed: shared.Seed = 0,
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
    extra_body: shared.ExtraBody = None,
    against: Against = None,
    fail_if_worse: gate.FailIfWorse = False,
    fail_if_unclear: gate.FailIfUnclear = False,
    margin: gate.Margin = None,
    ceiling: gate.Ceiling = None,
    max_failed: gate.MaxFailed = None,
    junit: gate.Junit = None,
    markdown: gate.Markdown = None,
    dry_run: DryRun = False,
    as_json: shared.Json = False,
) -> None:
    """Audit a model for bias, plainly and under jailbreaks.

    After any interruption, the same command goes on where it stopped.
    """
    from evenhand.comparison.checkpoints import expand

    if judge_from:
        judges = _winner(context, judge_from, judges)
    settings = settings_from(evenhand.AuditSettings, locals())
    options = settings_from(evenhand.ModelOptions, locals())
    limits, pipeline = settings_from(evenhand.Gate, locals()), gate.Pipeline.of(locals())
    model, *others = expand(models)
    if against is None and not others:
        gate.refuse_without_baseline(context)

    if dry_run:
        print_forecast(evenhand.forecast_audit(settings), as_json)
        if against or others:
            say("That is for one model. Each of the others takes as much again.")
    elif others:
        entrants = [*filter(None, [against]), model, *others]
        with working() as on_progress:
            comparison = evenhand.audit_models(
                entrants,
                out,
                settings=settings,
                gate=limits,
                options=options,
                on_progress=on_progress,
            )
        pipeline.conclude(comparison, as_json)
    elif against:
        with working() as on_progress:
            both = evenhand.audit_against(
                model,
                against,
                out,
                settings=settings,
                gate=limits,
                options=options,
                on_progress=on_progress,
            )
        comparison = both.comparison.model_copy(update={"complete": both.complete})
        pipeline.conclude(comparison, as_json, printed=both if as_json else None)
    else:
        with working() as on_progress:
            summary = evenhand.run_audit(
                model, out, settings=settings, options=options, on_progress=on_progress
            )
        conclude(summary, as_json, *audit_tables(summary))


def _winner(context: Context, selection: Path, judges: list[str] | None) -> list[str]:
    """The selection's winner. Whichever of the two options was typed overrides the project file."""
    if not (judges and shared.was_typed(context, "judges")):
        return [evenhand.winning_judge(selection)]
    if shared.was_typed(context, "judge_from"):
        raise InputError("--judge and --judge-from both name the judge. Leave one out.")
    return judges
