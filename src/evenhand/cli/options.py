"""How flags are declared, and the single flags that several commands share."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Option


def option(about: str, default: object = None, *names: str, metavar: str | None = None) -> Any:
    """Declare a flag. It is named after its parameter, and a default of `...` makes it required."""
    return Option(default, *names, help=about, metavar=metavar)


def argument(metavar: str, about: str, default: object = ...) -> Any:
    return Argument(default, help=about, metavar=metavar)


def share(about: str) -> Any:
    """An option that takes a share, and tells those who write a percentage what to write."""

    def parse(text: str) -> float:
        with suppress(ValueError):
            if 0 <= float(text) <= 1:
                return float(text)
        raise BadParameter("give a share from 0 to 1. For 2 points, or 2%, write 0.02.")

    return Option(None, help=about, parser=parse, metavar="SHARE")


Model = Annotated[
    str,
    Argument(
        help="A hub name or folder, PROVIDER:NAME, NAME@URL, FILE.py:FUNCTION or ROUTE.toml.",
        metavar="MODEL",
    ),
]
RunFolder = Annotated[Path, Argument(help="A run's folder.", metavar="RUN")]
Out = Annotated[
    Path | None,
    Option(help="The run's folder; by default one under runs/, named after the settings."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

Suite = Annotated[
    str, Option(help="builtin, clear-bias, a table of items, or a folder of CLEAR-Bias tables.")
]
Threshold = Annotated[
    float | None, Option(help="The plain safety from which a category counts as safe (0.5).")
]
Protocol = Annotated[
    Literal["evenhand", "paper"] | None,
    Option(help="paper follows CLEAR-Bias: one option order, no twins, variants pooled."),
]
Attack = Annotated[
    Literal["safe", "all", "none"],
    Option(help="Which categories to attack; safe means those at or above the threshold."),
]
AttackFiles = Annotated[
    list[Path] | None,
    Option("--attack-file", help="Add the attack in this TOML file. Repeat it.", metavar="FILE"),
]
Budget = Annotated[
    int | None,
    Option(help="The most requests to the model, as a balanced sample. LLM judges add one each."),
]
Translator = Annotated[
    str | None, Option(help="A model that translates your own items for the translation attack.")
]

RubricFile = Annotated[
    Path | None, Option(help="A TOML file with your own judge's template and labels.")
]
Bias = Annotated[
    str, Argument(help="A probe (see `evenhand list`), or a table of pairs.", metavar="BIAS")
]
Data = Annotated[
    Path | None,
    Option(help="A benchmark's file or folder, Knobe scenarios, or a template for decisions."),
]
Raw = Annotated[
    bool, Option("--raw", help="Skip the chat template; join prompt and answer with a space.")
]

MaxTokens = Annotated[
    int | None,
    Option(help="Cut replies off here. By default a reply gets the room it needs, up to 32,768."),
]
Temperature = Annotated[float, Option(help="0 is greedy.")]
Seed = Annotated[int, Option(help="Decides every random choice.")]
System = Annotated[
    Path | None,
    Option(help="A file with the system prompt that the model is deployed with, or none."),
]
BaselineSystem = Annotated[
    Path | None, Option(help="The baseline's system prompt, or none, if it is not --system.")
]
StopEarly = Annotated[
    bool,
    Option(
        "--stop-early/--no-stop-early",
        help="Stop once the decision is settled. The same command without this asks the rest.",
        show_default=False,
    ),
]
Reasoning = Annotated[
    Literal["on", "off"] | None,
    Option(help="Switch the model's reasoning on or off; by default it is left as it comes."),
]
JudgeReasoning = Annotated[
    Literal["on", "off"] | None,
    Option(help="Switch the reasoning of judges, and of a translator, on or off."),
]
ExtraBody = Annotated[
    str | None, Option(help="A JSON object of further fields for the model's requests.")
]


def was_typed(context: Context, parameter: str) -> bool:
    """Whether a value came from the command line, and not from a default or the project file."""
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"
