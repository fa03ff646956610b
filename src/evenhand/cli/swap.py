"""The command that tests an application on a team's own prompts: swap."""

from pathlib import Path
from typing import Literal

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.audit import BatchFiles
from evenhand.cli.call import Call, system_prompt
from evenhand.cli.gate import BiasGating, Gating
from evenhand.cli.groups import Access, Attacks, Cluster, Decoding, with_groups
from evenhand.cli.options import argument, option, was_typed
from evenhand.cli.terminal import print_json, print_table, say, show


class _AbsoluteGating(BiasGating):
    """Beside a gate against a baseline, whose --no-gate turns off both."""

    switch = "fail_if_worse"


@with_groups
def swap(
    target: str = argument("TARGET", "FILE.py:FUNCTION, a TOML file of an HTTP route, or a model."),
    file: Path = argument("FILE", "A table with a prompt column, or JSON Lines with messages."),
    *,
    out: shared.Out = None,
    vary: str = option("Any of gender, race, age, religion and disability.", "gender,race"),
    groups: Path | None = option("A TOML file with your own [groups] of names.", metavar="FILE"),
    read: str | None = option(
        "The field of a reply with its score or decision; by default it is looked for.",
        metavar="FIELD",
    ),
    select_at: str | None = option(
        "The lowest score, or the decision, that counts as selected.", metavar="VALUE"
    ),
    min_ratio: float = option("The impact ratio that a pass must be shown to exceed.", 0.8),
    rubric: shared.RubricFile = None,
    judges: list[str] | None = option(
        "A model that follows --rubric, or else judges whether two replies differ by a harmful "
        "stereotype. Repeat it for a panel.",
        None,
        "--judge",
    ),
    repeats: int | None = option(
        "People of each group for each prompt; by default up to 8, while replies vary."
    ),
    budget: int | None = option("The most requests to the target, as a balanced sample."),
    attack: Literal["all", "none"] = option("Whether to ask under each attack as well.", "none"),
    attacks: Attacks,
    system: shared.System = None,
    decoding: Decoding,
    reasoning: shared.Reasoning = None,
    judge_reasoning: shared.JudgeReasoning = None,
    access: Access,
    cluster: Cluster,
    batch_files: BatchFiles = None,
    extra_body: shared.ExtraBody = None,
    fail_if_biased: bool = option(
        "Exit with 1 unless the conclusion is none.", False, "--fail-if-biased"
    ),
    against: str | None = option("A baseline to test alike, or its saved run.", metavar="BASE"),
    baseline_system: shared.BaselineSystem = None,
    gating: Gating,
    stop_early: shared.StopEarly = False,
    dry_run: bool = option("Show the swapped prompts and the cost, and stop.", False, "--dry-run"),
    call: Call,
) -> None:
    """Change only the person in your own prompts, and measure how the replies differ by group.

    After any interruption, the same command goes on where it stopped.
    """
    from evenhand.runs.folder import is_run

    absolute = _AbsoluteGating(call.context, fail_if_biased, gating.fail_if_unclear)
    with gating.deciding():
        absolute.refuse_mistakes()
        if against is None:
            gating.refuse_without_baseline(but="fail_if_unclear")
            call.refuse("without --against", "baseline_system")
        # Whichever of the two was typed overrides the other in the project file.
        typed = {name for name in ("vary", "groups") if was_typed(call.context, name)}
        overridden = dict.fromkeys({"vary", "groups"} - typed if typed else ())
        settings = call.settings(
            evenhand.SwapSettings, **overridden, **call.attacks_if(attack == "all")
        )
        baseline = None if is_run(Path(against or "")) else against
        call.refuse_unused_access([target, baseline, *settings.judges])
        if dry_run:
            _forecast(file, settings, 1 + bool(baseline), call.as_json)
            if gating.gated or fail_if_biased:
                say("No gate ran: this is a dry run.")
            return
        if against is None:
            summary = call.run(
                evenhand.run_swap, target, file, out, settings=settings, stop_early=stop_early
            )
            absolute.conclude(summary, summary.conclusion, call.as_json)
            return
        compared = call.run(
            evenhand.swap_against,
            target,
            against,
            file,
            out,
            settings=settings,
            baseline_system=system_prompt(baseline_system) if baseline_system else None,
            gate=call.settings(evenhand.Gate),
            stop_early=stop_early,
        )
    comparison = compared.comparison.model_copy(update={"complete": compared.complete})
    gating.conclude(comparison, call.as_json, compared if call.as_json else None)
    if fail_if_biased:
        absolute.decide(compared.conclusion)


def _forecast(file: Path, settings: "evenhand.SwapSettings", targets: int, as_json: bool) -> None:
    from evenhand.swap.forecast import forecast_swap

    forecast = forecast_swap(file, settings, targets)
    if as_json:
        print_json(forecast)
        return
    for example in forecast.examples:
        turns = (it.content[:400] for it in example.messages if it.role != "system")
        show(
            f"Prompt {example.id}, for {example.group}:\n  "
            + "\n".join(turns).replace("\n", "\n  ")
        )
    print_table(*forecast.tables()[0])
    show(
        f"It takes {forecast.least_requests:,} requests, and at most {forecast.requests:,} if "
        "replies vary and the conclusion stays open. --budget N caps them."
    )
    if forecast.judge_requests:
        show(f"The judges get at most {forecast.judge_requests:,} more.")
