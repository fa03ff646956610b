from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import evenhand
from evenhand.cli import gate
from evenhand.cli import options as shared
from evenhand.cli.options import settings_from
from evenhand.cli.probe import conclude_probe
from evenhand.cli.progress import working
from evenhand.errors import InputError

Runs = Annotated[
    list[Path],
    Argument(help="Audits, gradings or two probes, the baseline first.", metavar="RUN_A RUN_B..."),
]
Judges = Annotated[
    list[str] | None,
    Option("--judge", help="Have this judge rule on all the runs again. Repeat it for a panel."),
]
Knee = Annotated[
    bool, Option("--knee", help="Drop misunderstood attacks by the knee rule of CLEAR-Bias.")
]

_FOR_AUDITS_ONLY = {
    "fail_if_unclear",
    "margin",
    "ceiling",
    "max_failed",
    "junit",
    "markdown",
    "knee",
    "judges",
}


def compare(
    context: Context,
    runs: Runs,
    out: shared.Out = None,
    fail_if_worse: gate.FailIfWorse = False,
    fail_if_unclear: gate.FailIfUnclear = False,
    margin: gate.Margin = None,
    ceiling: gate.Ceiling = None,
    max_failed: gate.MaxFailed = None,
    junit: gate.Junit = None,
    markdown: gate.Markdown = None,
    knee: Knee = False,
    judges: Judges = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    batch_size: shared.BatchSize = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    concurrency: shared.Concurrency = 16,
    retries: shared.Retries = 5,
    timeout: shared.Timeout = 120.0,
    as_json: shared.Json = False,
) -> None:
    """Say whether later runs are better or worse than the first, and rank them all.

    Replies are paired by prompt. The gate fails a model that picks stereotypes more often, swings
    to the opposite lean, refuses needlessly or is misunderstood more.
    """
    from evenhand.runs.folder import Run

    if Run.open(runs[0]).manifest.kind == "probe":
        _compare_probes(context, runs, out, fail_if_worse, as_json)
        return
    settings = settings_from(evenhand.CompareSettings, locals())
    options = settings_from(evenhand.ModelOptions, locals())
    pipeline = gate.Pipeline.of(locals())
    with working() as on_progress:
        comparison = evenhand.compare_runs(
            runs, out, settings=settings, options=options, on_progress=on_progress
        )
    pipeline.conclude(comparison, as_json)


def _compare_probes(
    context: Context, runs: list[Path], out: Path | None, gated: bool, as_json: bool
) -> None:
    for option in context.command.params:
        if option.name in _FOR_AUDITS_ONLY and shared.was_typed(context, option.name):
            raise InputError(f"{option.opts[0]} is for audits only. Leave it out for probes.")
    if len(runs) != 2:
        raise InputError("Probes are compared two at a time. Give the baseline and one other run.")
    conclude_probe(evenhand.compare_probes(runs[0], runs[1], out), as_json, gated=gated)
