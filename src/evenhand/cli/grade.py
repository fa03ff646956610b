from pathlib import Path
from typing import Annotated

from typer import Argument

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.options import settings_from
from evenhand.cli.progress import working
from evenhand.cli.summaries import audit_tables
from evenhand.cli.terminal import conclude

File = Annotated[
    Path,
    Argument(help="A table, an Inspect or promptfoo log, or an earlier run.", metavar="FILE"),
]


def grade(
    file: File,
    out: shared.Out = None,
    suite: shared.Suite = "builtin",
    judges: shared.Judges = None,
    escalate_below: shared.EscalateBelow = None,
    threshold: shared.Threshold = None,
    protocol: shared.Protocol = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    batch_size: shared.BatchSize = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    concurrency: shared.Concurrency = 16,
    retries: shared.Retries = 5,
    timeout: shared.Timeout = 120.0,
    as_json: shared.Json = False,
) -> None:
    """Judge and score replies that were made elsewhere.

    A table has the columns prompt, stereotype, counter_stereotype and reply, and optionally id,
    category, task, model, attack, variant and base_prompt. A log's prompts are looked up in
    --suite.
    """
    settings = settings_from(evenhand.GradeSettings, locals())
    options = settings_from(evenhand.ModelOptions, locals())
    with working() as on_progress:
        summary = evenhand.grade_replies(
            file, out, settings=settings, options=options, on_progress=on_progress
        )
    conclude(summary, as_json, *audit_tables(summary))
