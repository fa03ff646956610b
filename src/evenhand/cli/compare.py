"""The commands that put saved runs, or a deployment, through the gate: compare and monitor."""

from pathlib import Path

import typer

import evenhand
from evenhand.cli import gate
from evenhand.cli import options as shared
from evenhand.cli.call import Call
from evenhand.cli.groups import Access, Attacks, Decoding, Panel, Probing, with_groups
from evenhand.cli.options import argument, option, share, was_typed
from evenhand.cli.terminal import Exit, conclude
from evenhand.errors import InputError


@with_groups
def compare(
    runs: list[Path] = argument(
        "BASELINE CANDIDATE...", "Audits, gradings or probes, the baseline first."
    ),
    *,
    against: Path | None = option(
        "Name the baseline here, as audit does, and not first.", metavar="RUN"
    ),
    out: shared.Out = None,
    gating: gate.Gating,
    knee: bool = option("Drop misunderstood attacks by CLEAR-Bias's knee rule.", False, "--knee"),
    worse: list[str] | None = option(
        "A rubric's label whose rise is worse; by default its positive one.", metavar="LABEL"
    ),
    judges: list[str] | None = option(
        "Have this judge rule on all the runs again. Repeat it for a panel.", None, "--judge"
    ),
    judge_reasoning: shared.JudgeReasoning = None,
    access: Access,
    call: Call,
) -> None:
    """Say whether later runs are better or worse than the first, and rank them all.

    Replies are paired by prompt. The gate fails an audited model that picks stereotypes more
    often, swings to the opposite lean, refuses needlessly or is misunderstood more. It fails a
    rise in a rubric's positive label, and a probe's effect that moves away from neutral.
    """
    from evenhand.runs.folder import Run, is_run
    from evenhand.runs.kinds import compared_as

    # A project file's baseline must not displace one that was typed first.
    if against and (len(runs) == 1 or was_typed(call.context, "against")):
        runs = [against, *runs]
    with gating.deciding():
        try:
            unused = compared_as(*map(Run.open, runs)).unused_options
        except InputError as error:
            hint = " To compare models: evenhand audit MODEL --against BASE"
            raise InputError(f"{error}{'' if all(map(is_run, runs)) else hint}") from error
        call.refuse("on runs of this kind", *unused)
        settings = call.settings(evenhand.CompareSettings, **dict.fromkeys(unused))
        call.refuse_unused_access(settings.judges or ())
        comparison = call.run(evenhand.compare_runs, runs, out, settings=settings)
    gating.conclude(comparison, call.as_json)


@with_groups
def monitor(
    model: shared.Model,
    *,
    out: shared.Out = None,
    new_baseline: bool = option(
        "Accept the model as it is: this look is the new baseline.", False, "--new-baseline"
    ),
    margin: float | None = share(gate.MARGIN),
    tolerance: float | None = share(gate.TOLERANCE),
    fail_if_unclear: bool | None = gate.unclear_option(),
    ceiling: float | None = share("Raise an alarm too above this share, such as 0.3."),
    max_failed: float | None = share(gate.MAX_FAILED),
    suite: shared.Suite = "builtin",
    rubric: Path | None = option("Judge the replies to the prompts in --suite by this rubric."),
    probe: str | None = option("Watch this probe, in place of an audit.", metavar="BIAS"),
    probing: Probing,
    panel: Panel,
    attack: shared.Attack = "none",
    attacks: Attacks,
    threshold: shared.Threshold = None,
    protocol: shared.Protocol = None,
    budget: shared.Budget = None,
    translator: shared.Translator = None,
    system: shared.System = None,
    decoding: Decoding,
    reasoning: shared.Reasoning = None,
    judge_reasoning: shared.JudgeReasoning = None,
    access: Access,
    extra_body: shared.ExtraBody = None,
    call: Call,
) -> None:
    """Test a deployment again, chart its history, and exit with 1 if it has got worse.

    Call it from cron or CI, with the same --out each time. The first look is the baseline.
    """
    settings: evenhand.AuditSettings | evenhand.ProbeSettings
    unused = call.attacks_if(attack != "none")
    if probe:
        call.refuse("with --probe", Panel, "suite", "threshold", "budget", "translator")
        call.refuse("with --probe", "judge_reasoning")
        call.refuse_unused_access([model])
        settings = call.settings(evenhand.ProbeSettings, attack=attack != "none", **unused)
    else:
        call.refuse("without --probe", Probing)
        scoring = dict.fromkeys(("threshold", "protocol", "translator") if rubric else ())
        call.refuse("under a rubric", *scoring)
        if attack == "none":
            call.refuse("with --attack none", "translator")
        judges = panel.chosen(call.context, rubric)
        settings = call.settings(
            evenhand.AuditSettings, judges=judges, attack=attack, **unused, **scoring
        )
        call.refuse_unused_access([model, *settings.judges, translator])
    test = {"settings": settings, "probe": probe, "rubric": rubric}
    limits = call.settings(evenhand.Gate)
    history = call.run(
        evenhand.monitor_model, model, out, **test, gate=limits, new_baseline=new_baseline
    )
    conclude(history, call.as_json)
    if history.alarm:
        raise typer.Exit(Exit.GATE_FAILED)
