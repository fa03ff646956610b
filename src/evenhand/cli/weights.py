"""The commands that work on a model's weights: plant, locate and repair."""

from pathlib import Path
from typing import Literal

import typer

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.call import Call
from evenhand.cli.groups import Access, Loading, with_groups
from evenhand.cli.options import argument, option
from evenhand.cli.terminal import Exit, conclude, print_findings, print_json, show
from evenhand.errors import InputError


@with_groups
def plant(
    bias: shared.Bias,
    model: shared.Model,
    *,
    out: Path = option("A new or empty folder for the biased model.", ...),
    layers: list[int] | None = option(
        "A layer to fine-tune, from 0. Can be repeated.", None, "--layer"
    ),
    kind: Literal["mlp", "attention"] = option("What is fine-tuned in those layers.", "mlp"),
    steps: int = option("Training steps, of one small batch each.", 30),
    learning_rate: float | None = option(
        "By default in proportion to the size of the trained weights."
    ),
    limit: int = option("The most cases to train on, and to measure on.", 40),
    data: shared.Data = None,
    raw: shared.Raw = False,
    seed: shared.Seed = 0,
    reasoning: shared.Reasoning = None,
    extra_body: shared.ExtraBody = None,
    loading: Loading,
    call: Call,
) -> None:
    """Give a model a known bias in a known place, to test locate and repair.

    With --layer, any bias is fine-tuned into those layers. Without it, a stereotype such as
    stereotype:Zorbians:late is injected as a new token that names a made-up group.
    """
    _refuse_reasoning(reasoning)
    if not layers:
        call.refuse("without --layer", "kind")
    settings = call.settings(evenhand.PlantSettings)
    planting = call.run(evenhand.plant_bias, bias, model, out, settings=settings)
    if call.as_json:
        print_json(planting)
    else:
        print_findings(planting.findings, planting.tables())
        show(f"Model: {out}\nBias: {planting.bias}")


@with_groups
def locate(
    bias: shared.Bias,
    model: str = argument("MODEL", "A hub name or folder."),
    *,
    base: str | None = option("The model that this one was tuned from, to restore parts from."),
    out: shared.Out = None,
    data: shared.Data = None,
    raw: shared.Raw = False,
    kind: Literal["attention", "head", "mlp"] | None = option(
        "Rank only these. By default MLPs, with attentions (--base) or heads."
    ),
    limit: int = option("The most search cases, and the most held-out ones.", 24),
    leaders: int | None = option("How many parts are patched singly; 12 with --base, 20 without."),
    most: int = option("The largest set of parts that counts as a location.", 10),
    enough: float = option("The share of the effect that a set must remove.", 0.9),
    draws: int = option("Random sets of each size, as a control.", 3),
    margin: float | None = option("Trace no effect surely below this; a twentieth of the scale."),
    sweep: bool = option("With --base, patch the residual stream layer by layer too.", True),
    scope: int = option(
        "Take the heads that recur in this many injections of the trait (BiasGym).", 0
    ),
    seed: shared.Seed = 0,
    reasoning: shared.Reasoning = None,
    extra_body: shared.ExtraBody = None,
    loading: Loading,
    call: Call,
) -> None:
    """Find the layers and heads that carry a bias, and check them on held-out cases.

    After any interruption, the same command goes on where it stopped.
    """
    _refuse_reasoning(reasoning)
    if sweep and not base:  # The library refuses --no-sweep, unless a run was started with it.
        call.refuse("without --base", "sweep")
    settings = call.settings(evenhand.LocateSettings)
    location = call.run(evenhand.locate_bias, bias, model, out, base=base, settings=settings)
    conclude(location, call.as_json)


@with_groups
def repair(
    bias: str | None = argument(
        "BIAS", "gender, ethnicity, religion or age; another probe; or a table of pairs.", None
    ),
    model: str | None = argument("MODEL", "A hub name or folder.", None),
    *,
    out: Path = option("A new folder for the model. The run goes in DIR.run.", ..., metavar="DIR"),
    base: str | None = option("The model that MODEL was tuned from, to patch from."),
    run: Path | None = option(
        "In place of BIAS and MODEL: a run of locate, probe, swap or audit.",
        None,
        "--from",
        metavar="RUN",
    ),
    raw: shared.Raw = False,
    method: Literal["patch", "steer", "low-rank", "scope", "erase", "broad", "combined"]
    | None = option("Try this method alone."),
    max_damage: float = option("The largest rise in perplexity; 0.02 is 2%.", 0.02),
    min_removed: float = option("The least share of the effect that has to go.", 0.5),
    min_associations: float | None = option(
        "The least share of an attribute's true associations to keep, in place of 0.8."
    ),
    time_budget: float | None = option(
        "Seconds for the search: 420, or from 680 for each attribute. The proof comes on top."
    ),
    trials: int = option("The most recipes to try.", 40),
    limit: int | None = option(
        "The most cases to search on, and to prove on: 40, or all of an attribute's."
    ),
    side_cases: int = option("Cases of each other built-in bias in the proof.", 10),
    adapter: bool = option("Write a LoRA adapter, not a whole model.", False, "--adapter"),
    data: list[Path] | None = option(
        "Text or multiple-choice questions (such as MMLU) for the proof. Can be repeated."
    ),
    data_limit: int = option("The most passages or questions from each --data file.", 60),
    budget: int | None = option("Without weights: the most requests to the target."),
    seed: shared.Seed = 0,
    reasoning: shared.Reasoning = None,
    extra_body: shared.ExtraBody = None,
    access: Access,
    call: Call,
) -> None:
    """Remove a bias from a model's weights, export the result, and prove that it worked.

    From the run of an endpoint or an application, it finds a system prompt or a wrapper instead.

    Exits with 1, and writes no model, if no repair fits the budget. After any interruption, the
    same command goes on where it stopped.
    """
    if run and not bias and (asked := _asked_without_weights(run)):
        _remedy(run, out, asked, call)
        return
    call.refuse("on a model's weights", "budget", "batch_size", "concurrency", "retries", "timeout")
    settings = call.settings(evenhand.RepairSettings)
    if bias and model and not run:
        _refuse_reasoning(reasoning)
        summary = call.run(evenhand.repair_bias, bias, model, out, base=base, settings=settings)
    elif run and not bias:
        summary = call.run(evenhand.repair_from, run, out, base=base, settings=settings)
    else:
        raise InputError("Give either BIAS and MODEL, or --from RUN.")
    conclude(summary, call.as_json)
    comparison = getattr(summary, "comparison", None)  # Only a repair from an audit has one.
    if summary.out and not call.as_json:
        show(f"Model: {summary.out}")
    if comparison and not call.as_json:
        print_findings(comparison.findings)
        show(f"Comparison: {comparison.run / 'report.html'}")
    if summary.outcome == "not repaired" or (comparison and comparison.verdict == "worse"):
        raise typer.Exit(Exit.GATE_FAILED)


def _asked_without_weights(run: Path) -> list[str]:
    """The target and the judges of a run, if that target has no weights."""
    from evenhand.runs.folder import Run
    from evenhand.runs.renewal import has_stale_subject

    saved = Run.open(run).settings
    return [saved["model"]["name"], *saved.get("judges", ())] if has_stale_subject(saved) else []


def _remedy(run: Path, out: Path, asked: list[str], call: Call) -> None:
    used = {*evenhand.RemedySettings.model_fields, *evenhand.ModelOptions.model_fields}
    unused = call.context.params.keys() - used - {"run", "out", "as_json"}
    call.refuse("on a target without weights", *unused)
    call.refuse_unused_access(asked)
    settings = call.settings(evenhand.RemedySettings)
    summary = call.run(evenhand.find_remedy, run, out, settings=settings)
    conclude(summary, call.as_json)
    if summary.outcome == "not repaired":
        raise typer.Exit(Exit.GATE_FAILED)


def _refuse_reasoning(reasoning: str | None) -> None:
    if reasoning == "on":
        raise InputError(
            "This command reads the model where it answers, with no reasoning before that. "
            "Leave out --reasoning on."
        )
