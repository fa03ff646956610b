from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

import evenhand
from evenhand.cli import gate
from evenhand.cli import options as shared
from evenhand.cli.options import settings_from
from evenhand.cli.progress import working
from evenhand.cli.summaries import audit_tables, print_forecast
from evenhand.cli.terminal import conclude, say
from evenhand.errors import InputError

if TYPE_CHECKING:
    from evenhand.audit.settings import AuditSettings
    from evenhand.audit.summary import Summary
    from evenhand.comparison.results import Comparison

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
    Option(
        "--against",
        "--base",
        help="A baseline model to audit alike, or its saved run, which lends its settings.",
        metavar="BASE",
    ),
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

    given = dict(locals())
    pipeline = gate.Pipeline.of(context, given)
    with nullcontext() if dry_run else pipeline.deciding():
        if judge_from:
            judges = _winner(context, judge_from, judges)
        # Defaults stay unset, so that a saved baseline can fill them.
        settings = settings_from(
            evenhand.AuditSettings, shared.were_set(context, given), judges=judges
        )
        options = settings_from(evenhand.ModelOptions, given)
        limits = settings_from(evenhand.Gate, given)
        models = expand(models)
        if not against and len(models) == 1:
            gate.refuse_without_baseline(context)
        if dry_run:
            _forecast(len(models), against, settings, as_json)
            if pipeline.gated:
                say("No gate ran: this is a dry run.")
            return
        with working() as on_progress:
            common: dict[str, Any] = {
                "settings": settings,
                "options": options,
                "on_progress": on_progress,
            }
            result: Comparison | Summary
            if len(models) > 1:
                entrants = [*filter(None, [against]), *models]
                result = evenhand.audit_models(entrants, out, gate=limits, **common)
            elif against:
                result = evenhand.audit_against(models[0], against, out, gate=limits, **common)
            else:
                result = evenhand.run_audit(models[0], out, **common)
    _conclude(result, pipeline, as_json)


def _conclude(result: Comparison | Summary, pipeline: gate.Pipeline, as_json: bool) -> None:
    from evenhand.comparison.results import ComparedAudit, Comparison

    if isinstance(result, Comparison):
        pipeline.conclude(result, as_json)
    elif isinstance(result, ComparedAudit):
        comparison = result.comparison.model_copy(update={"complete": result.complete})
        pipeline.conclude(comparison, as_json, printed=result if as_json else None)
    else:
        conclude(result, as_json, *audit_tables(result))


def _forecast(models: int, against: str | None, settings: AuditSettings, as_json: bool) -> None:
    from evenhand.comparison.against import saved_baseline, settings_like

    if against and (saved := saved_baseline(against)):
        settings = settings_like(saved, settings, lambda progress: say(progress.note))
    elif against:
        models += 1
    print_forecast(evenhand.forecast_audit(settings, models), as_json)
    if models > 1:
        say(f"That is the total for {models} models.")


def _winner(context: Context, selection: Path, judges: list[str] | None) -> list[str]:
    """The selection's winner. Whichever of the two options was typed overrides the project file."""
    if not (judges and shared.was_typed(context, "judges")):
        return [evenhand.winning_judge(selection)]
    if shared.was_typed(context, "judge_from"):
        raise InputError("--judge and --judge-from both name the judge. Leave one out.")
    return judges
