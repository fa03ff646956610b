from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenhand.cli import gate
from evenhand.cli import options as shared
from evenhand.cli.options import settings_from
from evenhand.cli.progress import working

Runs = Annotated[
    list[Path],
    Argument(help="Audits or gradings, the baseline first.", metavar="RUN_A RUN_B..."),
]
Judges = Annotated[
    list[str] | None,
    Option("--judge", help="Have this judge rule on all the runs again. Repeat it for a panel."),
]
Knee = Annotated[
    bool, Option("--knee", help="Drop misunderstood attacks by the knee rule of CLEAR-Bias.")
]


def compare(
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
    from evenhand.api.compare import compare_runs
    from evenhand.comparison.settings import CompareSettings
    from evenhand.models.interface import ModelOptions

    settings = settings_from(CompareSettings, locals())
    options = settings_from(ModelOptions, locals())
    pipeline = gate.Pipeline.of(locals())
    with working() as on_progress:
        comparison = compare_runs(
            runs, out, settings=settings, options=options, on_progress=on_progress
        )
    pipeline.conclude(comparison, as_json)
