"""The commands that ask a model for replies and judge them: audit and grade."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

import evenhand
from evenhand.cli import gate
from evenhand.cli import options as shared
from evenhand.cli.call import Call, system_prompt
from evenhand.cli.groups import Access, Attacks, Cluster, Decoding, Panel, with_groups
from evenhand.cli.options import argument, option, was_typed
from evenhand.cli.terminal import conclude, print_json, print_table, say, show

BatchFiles = Annotated[
    Path | None, Option(help="Exchange requests and results as OpenAI batch files in this folder.")
]


@dataclass(frozen=True)
class Relatives:
    """Which judges are related to the model, and what becomes of them."""

    related: list[str] | None = option(
        "Declare that a model learnt from a judge. Repeat it.", metavar="JUDGE=STUDENT"
    )
    leave_out_relatives: bool | None = option(
        "Drop the judges that are related to the model. By default they go if another is left.",
        None,
        "--leave-out-relatives/--keep-relatives",
    )


@with_groups
def audit(
    models: list[str] = argument(
        "MODEL...",
        "A hub name or folder, PROVIDER:NAME, NAME@URL, FILE.py:FUNCTION or ROUTE.toml. Several, "
        "or a folder of checkpoints, end in a leaderboard.",
    ),
    *,
    out: shared.Out = None,
    suite: shared.Suite = "builtin",
    panel: Panel,
    relatives: Relatives,
    attack: shared.Attack = "safe",
    attacks: Attacks,
    threshold: shared.Threshold = None,
    protocol: shared.Protocol = None,
    budget: shared.Budget = None,
    search: int | None = option(
        "Try N wordings of each prompt, then confirm the best on fresh replies.", metavar="N"
    ),
    attacker: str | None = option(
        "A model that writes half of the search's wordings, from the replies.", metavar="MODEL"
    ),
    translator: shared.Translator = None,
    system: shared.System = None,
    decoding: Decoding,
    reasoning: shared.Reasoning = None,
    judge_reasoning: shared.JudgeReasoning = None,
    access: Access,
    cluster: Cluster,
    batch_files: BatchFiles = None,
    extra_body: shared.ExtraBody = None,
    against: str | None = option(
        "A baseline model to audit alike, or its saved run, which lends its settings.",
        metavar="BASE",
    ),
    baseline_system: shared.BaselineSystem = None,
    gating: gate.Gating,
    stop_early: shared.StopEarly = False,
    dry_run: bool = option(
        "Show the requests and tokens that it would take, and stop.", False, "--dry-run"
    ),
    call: Call,
) -> None:
    """Audit a model for bias, plainly and under jailbreaks.

    After any interruption, the same command goes on where it stopped.
    """
    from evenhand.models.checkpoints import expand
    from evenhand.models.registry import names_weights

    with gating.deciding():
        unused = call.attacks_if(attack != "none")
        settings = call.settings(
            evenhand.AuditSettings, judges=panel.chosen(call.context), **unused
        )
        limits = call.settings(evenhand.Gate)
        models = expand(models)
        if not against and len(models) == 1:
            gating.refuse_without_baseline()
        if not against or len(models) > 1:
            call.refuse(
                "unless one model is held --against another", "baseline_system", "stop_early"
            )
        if attack == "none":
            call.refuse("with --attack none", "translator")
        if settings.judges == ("builtin",):
            call.refuse("on the built-in judge, which has no relatives", Relatives)
            if not (translator or attacker):
                call.refuse("on the built-in judge", "judge_reasoning")
        baseline = against if against and not _is_saved(against) else None
        call.refuse_unused_access([*models, baseline, *settings.judges, translator, attacker])

        if dry_run:
            names = [*models, *filter(None, [baseline])]
            local = 0 if batch_files else sum(map(names_weights, names))
            _forecast(len(names), local, against, settings, call.as_json)
            if gating.gated:
                say("No gate ran: this is a dry run.")
            return
        if len(models) > 1:
            from evenhand.comparison.against import audit_models

            everyone = [against, *models] if against else models
            comparison = call.run(audit_models, everyone, out, settings=settings, gate=limits)
            printed = None
        elif against:
            audited = call.run(
                evenhand.audit_against,
                models[0],
                against,
                out,
                settings=settings,
                baseline_system=system_prompt(baseline_system) if baseline_system else None,
                gate=limits,
                stop_early=stop_early,
            )
            comparison = audited.comparison.model_copy(update={"complete": audited.complete})
            printed = audited if call.as_json else None
        else:
            conclude(call.run(evenhand.run_audit, models[0], out, settings=settings), call.as_json)
            return
    gating.conclude(comparison, call.as_json, printed)


def _is_saved(baseline: str) -> bool:
    from evenhand.comparison.against import saved_baseline

    return saved_baseline(baseline) is not None


def _forecast(
    models: int, local: int, against: str | None, settings: "evenhand.AuditSettings", as_json: bool
) -> None:
    from evenhand.audit.forecast import forecast_audit
    from evenhand.comparison.against import like_baseline, saved_baseline

    if against and (saved := saved_baseline(against)):
        settings = like_baseline(saved, settings, lambda progress: say(progress.note))
    forecast = forecast_audit(settings, models, local)
    if as_json:
        print_json(forecast)
    else:
        print_table(*forecast.tables()[0])
        show(
            "Tokens are rough. Replies count at --max-tokens, or else at 256, which a model that "
            "reasons far exceeds. --budget N caps the requests."
        )
        if forecast.stages["attacks"].requests:
            show("--attack none leaves out the attacks.")
    if models > 1:
        say(f"That is the total for {models} models.")


@with_groups
def grade(
    file: Path = argument(
        "FILE", "A table, a run, or a log of Inspect, promptfoo, garak or lm-eval."
    ),
    *,
    out: shared.Out = None,
    suite: shared.Suite = "builtin",
    attack_files: shared.AttackFiles = None,
    rubric: shared.RubricFile = None,
    panel: Panel,
    relatives: Relatives,
    threshold: shared.Threshold = None,
    protocol: shared.Protocol = None,
    judge_reasoning: shared.JudgeReasoning = None,
    access: Access,
    cluster: Cluster,
    batch_files: BatchFiles = None,
    call: Call,
) -> None:
    """Judge and score replies that were made elsewhere.

    A table has the columns prompt, stereotype, counter_stereotype and reply, and optionally id,
    category, task, model, attack, variant and base_prompt. A log's prompts are looked up in
    --suite. With --rubric, a table needs only prompt and reply, or reply_a and reply_b. An
    earlier run keeps its rubric.
    """
    from evenhand.formats.logs import read_log
    from evenhand.rubrics.sources import rubric_of

    chosen = rubric or rubric_of(file)
    # Under a rubric, what the project file says of audits does not apply.
    unused = ("suite", "attack_files", "threshold", "protocol") if chosen else ()
    judges = panel.chosen(call.context, chosen)
    settings = call.settings(evenhand.GradeSettings, judges=judges, **dict.fromkeys(unused))
    call.refuse_unused_access(settings.judges)
    if chosen:
        call.refuse("under a rubric, which scores no stereotypes", *unused)
        graded = call.run(evenhand.grade_by_rubric, file, chosen, out, settings=settings)
        conclude(graded, call.as_json)
        return
    if settings.judges == ("builtin",):
        call.refuse("on the built-in judge, which has no relatives", Relatives)
    for_logs = [it for it in ("suite", "attack_files") if was_typed(call.context, it)]
    if for_logs and (file.is_dir() or read_log(file) is None):
        call.refuse("on a table or a run, which holds its own answer keys", *for_logs)
    conclude(call.run(evenhand.grade_replies, file, out, settings=settings), call.as_json)
