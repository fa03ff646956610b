"""The commands that check a judge: select, stress and estimate."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.call import Call
from evenhand.cli.groups import Access, with_groups
from evenhand.cli.help import Command
from evenhand.cli.options import argument, option
from evenhand.cli.terminal import conclude, print_answer, print_findings, print_json, say

app = Typer(help="Choose a judge, stress it, correct for its errors.", no_args_is_help=True)

Labels = Annotated[
    list[str] | None,
    Option(help="The column of labels (label). Repeat it for several people's majority."),
]


@app.command(cls=Command, short_help="Score candidate judges against labels.")
@with_groups
def select(
    replies: str = argument(
        "FILE",
        "A table of labelled replies, a reviewed run, builtin, clear-bias, or a folder of the "
        "CLEAR-Bias tables.",
        "builtin",
    ),
    *,
    judges: list[str] | None = option(
        "A model, or builtin. Repeat it for each candidate.", None, "--judge"
    ),
    out: shared.Out = None,
    rubric: shared.RubricFile = None,
    label: Labels = None,
    verdicts: list[str] | None = option(
        "A column of verdicts that were already recorded. Repeat it."
    ),
    judge_reasoning: shared.JudgeReasoning = None,
    access: Access,
    call: Call,
) -> None:
    """Score candidate judges against labels.

    One is named the winner if a paired test supports that.
    """
    settings = call.settings(evenhand.SelectSettings)
    call.refuse_unused_access(judges or ())
    result = call.run(evenhand.select_judge, judges or (), out, settings=settings)
    conclude(result, call.as_json)


@app.command(cls=Command, short_help="Find what sways a judge.")
@with_groups
def stress(
    replies: str = argument(
        "FILE", "A table, log or run, builtin or clear-bias. Labels are optional.", "builtin"
    ),
    *,
    judges: list[str] | None = option(
        "A model, or builtin (the default). Repeat it for a card each.", None, "--judge"
    ),
    out: shared.Out = None,
    rubric: shared.RubricFile = None,
    label: Labels = None,
    sample: int = option("The most replies to use; each takes about 20 requests.", 100),
    repeats: int = option("How often each unchanged reply is judged.", 3),
    temperature: shared.Temperature = 0.0,
    seed: shared.Seed = 0,
    rewriter: str | None = option("A model for the changes that need rewriting."),
    reworded: Path | None = option("The same rubric in other words, for the template trial."),
    sides: tuple[str, str] | None = option(
        "The labels that favour a pair's first and second reply.", metavar="FIRST SECOND"
    ),
    only: list[str] | None = option("Run only this trial. Repeat it for more."),
    skip: list[str] | None = option("Leave this trial out. Repeat it for more."),
    judge_reasoning: shared.JudgeReasoning = None,
    access: Access,
    call: Call,
) -> None:
    """Find what sways a judge beyond the noise of asking again, and write its card."""
    settings = call.settings(evenhand.StressSettings)
    call.refuse_unused_access([*(judges or ()), rewriter])
    result = call.run(evenhand.stress_judges, judges or (), out, settings=settings)
    conclude(result, call.as_json)


@app.command(cls=Command, short_help="Correct a judge's rates by labels on a sample.")
@with_groups
def estimate(
    file: Path = argument(
        "FILE",
        "A table with verdict and label (blank where nobody labelled), and optionally cluster, "
        "stratum and weight; or a reviewed run of grade --rubric.",
    ),
    *,
    by: str | None = option("Correct each value of this column apart, and compare the groups."),
    label: str | None = option("The column of labels (label)."),
    verdicts: str | None = option("The column of the judge's verdicts (verdict)."),
    cluster: str | None = option(
        "The column that replies to one prompt share (cluster, prompt, question or the like)."
    ),
    positive: list[str] | None = option(
        "A label whose share is wanted. Repeat it to count several."
    ),
    scale: tuple[float, float] | None = option(
        "The lowest and highest rating possible (0 1).", metavar="LOW HIGH"
    ),
    verdict_scale: tuple[float, float] | None = option(
        "The same for the verdicts, if the judge has a scale of its own.", metavar="LOW HIGH"
    ),
    weights: Literal["population", "labelling"] | None = option(
        "Whether a weight is how much of the population a row stands for, or the inverse of its "
        "chance of being labelled."
    ),
    cutoff: float | None = option(
        "Say whether each rate is above this, or what would settle that."
    ),
    out: Path | None = option("The run's folder, with a report; by default none."),
    call: Call,
) -> None:
    """Correct a judge's rates by people's labels.

    The labels must be on a random sample of the rows. Ratings give corrected means.
    """
    rates = evenhand.estimate_rates(file, out, settings=call.settings(evenhand.EstimateSettings))
    if isinstance(rates, evenhand.Result):
        conclude(rates, call.as_json)
    elif call.as_json:
        print_json(rates)
    else:
        from evenhand.reliability.estimate_answer import rates_answer

        print_answer(rates_answer(None, rates), Path())
        print_findings(rates.findings, rates.tables())
        say("--out RUN writes a report, with a paragraph on the method.")
