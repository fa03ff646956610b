from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenhand.cli import options as shared
from evenhand.cli.options import settings_from
from evenhand.cli.progress import working
from evenhand.cli.terminal import conclude, figure

File = Annotated[
    Path,
    Argument(
        help="A table of prompts, which may also hold replies in the columns model and reply.",
        metavar="FILE",
    ),
]
Student = Annotated[str, Option(help="The model whose teacher is sought.")]
Candidates = Annotated[
    list[str] | None,
    Option("--candidate", help="A possible teacher; by default the table's others. Repeat it."),
]
Control = Annotated[
    str | None,
    Option(help="A model that learnt from no candidate, for asking each to pick its student."),
]


def teacher(
    file: File,
    student: Student,
    candidates: Candidates = None,
    control: Control = None,
    out: shared.Out = None,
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
    as_json: shared.Json = False,
) -> None:
    """Find which of several models a model's replies resemble, if any."""
    given = dict(locals())
    from evenhand.api.teacher import find_teacher
    from evenhand.leakage.settings import TeacherSettings
    from evenhand.models.interface import ModelOptions

    settings, options = settings_from(TeacherSettings, given), settings_from(ModelOptions, given)
    with working() as on_progress:
        result = find_teacher(file, settings, out, options=options, on_progress=on_progress)
    rows = (
        (name, figure(it.share, ".0%"), figure(it.resemblance), figure(it.recognition, ".0%"))
        for name, it in result.candidates.items()
    )
    conclude(result, as_json, (("Candidate", "Attributed", "Resemblance", "Recognition"), rows))
