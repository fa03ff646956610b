from typing import Annotated, Literal

from typer import Context, Option

import evenhand
from evenhand.cli import gate
from evenhand.cli import options as shared
from evenhand.cli.options import settings_from
from evenhand.cli.progress import working
from evenhand.cli.summaries import audit_tables, print_forecast
from evenhand.cli.terminal import conclude, say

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
    model: shared.Model,
    out: shared.Out = None,
    suite: shared.Suite = "builtin",
    judges: shared.Judges = None,
    escalate_below: shared.EscalateBelow = None,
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
    settings = settings_from(evenhand.AuditSettings, locals())
    options = settings_from(evenhand.ModelOptions, locals())
    pipeline = gate.Pipeline.of(locals())
    if against is None:
        gate.refuse_without_baseline(context)
    if dry_run:
        print_forecast(evenhand.forecast_audit(settings), as_json)
        if against:
            say("That is for one model. Auditing the baseline takes as much again.")
        return
    if against is None:
        with working() as on_progress:
            summary = evenhand.run_audit(
                model, out, settings=settings, options=options, on_progress=on_progress
            )
        conclude(summary, as_json, *audit_tables(summary))
        return

    from evenhand.api.compare import audit_against
    from evenhand.comparison.settings import Gate

    limits = settings_from(Gate, locals())
    with working() as on_progress:
        result = audit_against(
            model,
            against,
            out,
            settings=settings,
            gate=limits,
            options=options,
            on_progress=on_progress,
        )
    comparison = result.comparison.model_copy(update={"complete": result.complete})
    pipeline.write_files(comparison)
    conclude(result if as_json else comparison, as_json, *gate.comparison_tables(comparison))
    pipeline.enforce(comparison)
