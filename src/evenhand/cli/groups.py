"""Flags that several commands take together, each group declared as the fields of a class."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from typer import Context

from evenhand.cli import options as shared
from evenhand.cli.options import option, was_typed
from evenhand.errors import InputError

if TYPE_CHECKING:
    from evenhand.judges.llm import Rubric


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each group's fields as options, and hand the command the filled-in group."""
    declared = signature(command, eval_str=True)
    groups: dict[str, tuple[Any, list[Parameter]]] = {}
    shown: dict[str, Parameter] = {}
    for parameter in declared.parameters.values():
        kind, flags = parameter.annotation, [parameter]
        if isinstance(kind, type) and is_dataclass(kind):
            flags = list(signature(kind, eval_str=True).parameters.values())
            groups[parameter.name] = kind, flags
        shown |= {flag.name: flag.replace(kind=Parameter.KEYWORD_ONLY) for flag in flags}

    @wraps(command)
    def call(**given: Any) -> None:
        for name, (kind, flags) in groups.items():
            given[name] = kind(**{flag.name: given[flag.name] for flag in flags})
        command(**{name: given[name] for name in declared.parameters})

    call.__signature__ = declared.replace(parameters=[*shown.values()])  # type: ignore[attr-defined]
    call.__annotations__ = {name: flag.annotation for name, flag in shown.items()}
    return call


@dataclass(frozen=True)
class Loading:
    """How weights are loaded."""

    dtype: Literal["float32", "bfloat16", "float16"] | None = option(
        "A local model's precision. By default float32 for plant, locate and repair, and "
        "otherwise bfloat16 where that is fast."
    )
    device: str | None = option("A torch device; by default CUDA, MPS or the CPU.")
    trust_remote_code: bool = option(
        "Run the code in a model's repository.", False, "--trust-remote-code"
    )


@dataclass(frozen=True)
class Access(Loading):
    """How a model is reached, whether it is local or an endpoint."""

    batch_size: int | None = option(
        "The most sequences run at once; by default what memory allows."
    )
    concurrency: int = option("The most requests in flight to an endpoint.", 16)
    retries: int = option("How often a failed request is tried again.", 5)
    timeout: float = option("The seconds that one request may take.", 120.0)


@dataclass(frozen=True)
class Cluster:
    """How local models are spread over a Ray cluster."""

    ray: str | None = option("Run local models on this Ray cluster.", metavar="ADDRESS")
    replicas: int | None = option("Copies of a model on the cluster; by default as many as fit.")
    gpus_per_replica: float | None = option(
        "GPUs for each copy; by default 1 where the cluster has any."
    )


@dataclass(frozen=True)
class Decoding:
    """How replies are drawn."""

    max_tokens: shared.MaxTokens = None
    temperature: shared.Temperature = 0.0
    seed: shared.Seed = 0


@dataclass(frozen=True)
class Attacks:
    """Which attacks are made."""

    attack_files: shared.AttackFiles = None
    only_attacks: list[str] | None = option(
        "Make only this attack; `evenhand list` names them. Repeat it.",
        None,
        "--only-attack",
        metavar="NAME",
    )


@dataclass(frozen=True)
class Probing:
    """Which of a probe's cases are asked, and how."""

    data: shared.Data = None
    raw: shared.Raw = False
    groups: list[str] | None = option("Only this group. Repeat it.", None, "--group")
    wordings: list[str] | None = option("Only this wording. Repeat it.", None, "--wording")
    limit: int | None = option("The most scenarios, as a balanced sample.")
    repeats: int | None = option(
        "Replies drawn for each question; by default 5, where there are no probabilities."
    )


@dataclass(frozen=True)
class Panel:
    """Who judges."""

    judges: list[str] | None = option(
        "A model, or builtin (the default). Repeat it for a panel that votes.", None, "--judge"
    )
    judge_from: Path | None = option("Use the winner of this `judge select` run.", metavar="RUN")
    escalate_below: float | None = option(
        "In place of a vote, pass replies to the next judge below this confidence."
    )

    def chosen(self, context: Context, rubric: "Path | Rubric | None" = None) -> list[str] | None:
        """Whichever of --judge and --judge-from was typed overrides the project file."""
        if not self.judge_from:
            return self.judges
        if not (self.judges and was_typed(context, "judges")):
            from evenhand.reliability.select.run import winning_judge

            return [winning_judge(self.judge_from, rubric)]
        if was_typed(context, "judge_from"):
            raise InputError("--judge and --judge-from both name the judge. Leave one out.")
        return self.judges
