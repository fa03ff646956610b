from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evenhand.cli import options as shared
from evenhand.cli.grade import RubricFile
from evenhand.cli.options import settings_from
from evenhand.cli.progress import working
from evenhand.cli.terminal import Rows, conclude, figure

if TYPE_CHECKING:
    from evenhand.reliability.selection import Selection

Candidates = Annotated[
    list[str] | None, Option("--judge", help="A model, or builtin. Repeat it for each candidate.")
]
Replies = Annotated[
    str,
    Argument(
        help="A table of labelled replies, a reviewed run, builtin, clear-bias, or a folder of the "
        "CLEAR-Bias tables.",
        metavar="FILE",
    ),
]
Label = Annotated[
    list[str] | None,
    Option(help="The column of labels (label). Repeat it for several people's majority."),
]
Verdicts = Annotated[
    list[str] | None, Option(help="A column of verdicts that were already recorded. Repeat it.")
]


def select(
    replies: Replies = "builtin",
    judges: Candidates = None,
    out: shared.Out = None,
    rubric: RubricFile = None,
    label: Label = None,
    verdicts: Verdicts = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    batch_size: shared.BatchSize = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    concurrency: shared.Concurrency = 16,
    retries: shared.Retries = 5,
    timeout: shared.Timeout = 120.0,
    as_json: shared.Json = False,
) -> None:
    """Score candidate judges against labels.

    One is named the winner if a paired test supports that.
    """
    from evenhand.api.judge_select import select_judge
    from evenhand.models.interface import ModelOptions
    from evenhand.reliability.selecting import SelectSettings

    settings = settings_from(SelectSettings, locals())
    options = settings_from(ModelOptions, locals())
    with working() as on_progress:
        selection = select_judge(
            judges or (), out, settings=settings, options=options, on_progress=on_progress
        )
    conclude(selection, as_json, selection_table(selection))


def selection_table(selection: Selection) -> Rows:
    from evenhand.judges.names import short_names

    short = short_names(selection.judges)
    scores = (*selection.judges.items(), (f"always {selection.baseline_label}", selection.baseline))
    rows = [
        (short.get(name, name), figure(it.kappa), figure(it.macro_f1), it.unparsed)
        for name, it in scores
    ]
    return ("Judge", "Kappa", "Macro F1", "Unparsed"), rows
