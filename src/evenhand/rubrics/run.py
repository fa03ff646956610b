"""Grade replies by a rubric of the user's own: those made elsewhere, or a model's fresh ones."""

import math
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

from evenhand.attacks import AttackChoice, requests_taken
from evenhand.attacks.choice import first_attacks
from evenhand.errors import InputError
from evenhand.grading.asking import AskSettings, start_asking
from evenhand.grading.grade import import_replies, judge_imported
from evenhand.grading.keys import case_key, describe_replies
from evenhand.grading.records import Case
from evenhand.grading.relatives import choose_panel, note_relatives
from evenhand.grading.store import GradingStore, JudgedReply
from evenhand.judges.llm import Rubric, load_rubric
from evenhand.judges.panel import PanelSettings, describe_judges, open_panel, short_names
from evenhand.judges.votes import disagree
from evenhand.models.generate import OWN_REPLY
from evenhand.models.interface import ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.prose import flag
from evenhand.records import OnProgress, Progress, digest, ignore_progress
from evenhand.report.shell import render
from evenhand.rubrics.answer import rubric_answer
from evenhand.rubrics.sources import KeyedReader, read_cases
from evenhand.rubrics.summary import RubricSummary, summarise_rubric
from evenhand.runs.folder import Run, Settings, is_run
from evenhand.runs.kinds import RunKind
from evenhand.runs.renewal import measuring

_EXAMPLES = 10
"""How many replies of each kind the page shows."""


@measuring
def grade_by_rubric(
    source: str | Path,
    rubric: str | Path | Rubric,
    out: str | Path | None = None,
    *,
    settings: PanelSettings,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> RubricSummary:
    """Judge the replies in a table, a log or a run, and give each label's share.

    Of `settings`, only those that choose the judges apply, and any other is refused. The same
    call goes on with a run that was stopped.
    """
    rubric = load_rubric(rubric)
    _refuse_unused(settings, PanelSettings.model_fields)
    path = Path(source)
    on_progress(Progress(f"Reading {path.name}"))
    replies = partial(KeyedReader(rubric).replies, path)
    earlier = Run.open(path).settings if is_run(path) else {}
    models = sorted({reply.model for reply in replies()} - {""})
    if "model" in earlier and len(models) < 2:
        models = [earlier["model"]["name"]]
    settings = choose_panel(settings, models, on_progress, out)
    judges = open_panel(settings, rubric, options or ModelOptions(), on_progress)
    recorded: Settings = {
        # The replies of a model that was asked by a rubric keep its name and their conditions.
        **(earlier if "prompts" in earlier and "rubric" in earlier else {}),
        **describe_replies(path.name, replies()),
        **describe_judges(judges),
        "rubric": rubric.model_dump(mode="json"),
        "escalate_below": settings.escalate_below,
    }
    with import_replies(GradingStore, path, replies, out, recorded) as store:
        note_relatives(store.run, settings, models)
        judge_imported(store, path, judges, on_progress)
    return RUBRIC.publish(store.run, on_progress)


@measuring
def ask_by_rubric(
    model: Target,
    prompts: str | Path,
    rubric: str | Path | Rubric,
    out: str | Path | None = None,
    *,
    settings: AskSettings,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> RubricSummary:
    """Put a table's prompts to a model, judge its replies, and give each label's share.

    `settings` are those of an audit, less the ones that score stereotypes. Prompts are attacked
    only if `settings.attack` asks for it. The same call goes on with a run that was stopped.
    """
    rubric = load_rubric(rubric)
    if rubric.is_pairwise:
        raise InputError("One model gives one reply to a prompt. Give a rubric that shows {reply}.")
    options = options or ModelOptions()
    _refuse_unused(settings, {*AskSettings.model_fields, "suite"})
    if "attack" not in settings.model_fields_set:
        settings = settings.model_copy(update={"attack": "none"})
    plain = read_cases(Path(prompts), rubric)
    model = open_model(model, options, on_progress)
    keys = {case_key(case) for case in _sample(plain, settings, first_attacks())}
    described: Settings = {
        "rubric": rubric.model_dump(mode="json"),
        "source": Path(prompts).name,
        "prompts": digest(sorted(keys)),
        "count": len(keys),
    }
    with start_asking(
        GradingStore, model, rubric, out, settings, described, options, on_progress
    ) as asking:
        cases = _sample(plain, settings, asking.settings)
        asking.ask(f"Asking {model.name}", (it for it in cases if OWN_REPLY not in it.earlier))
        asking.ask("Following up", (it for it in cases if OWN_REPLY in it.earlier))
        asking.finish()
    return RUBRIC.publish(asking.store.run, on_progress)


def _refuse_unused(settings: PanelSettings, used: Collection[str]) -> None:
    for name, field in type(settings).model_fields.items():
        if name not in used and getattr(settings, name) != field.default:
            raise InputError(f"{flag(name)} has no effect under --rubric. Leave it out.")


def _sample(cases: list[Case], settings: AskSettings, choice: AttackChoice) -> list[Case]:
    """The cases and their attacks, or a random sample of which attacks get about half."""
    variants = [*choice.variants.items()] if settings.may_attack else []
    # Attacks take turns, so that a small budget reaches each. Saved runs keep their first order.
    if choice.attack_names != first_attacks().attack_names:
        variants.sort(key=lambda entry: entry[0].name)
    if budget := settings.budget:
        shuffled = sorted(cases, key=lambda case: digest(settings.seed, case.cluster))
        cases = shuffled[: max(budget // 2, 1) if variants else budget]
    sample, left = [*cases], budget - len(cases) if budget else math.inf
    for turn in range(len(variants)):
        # Each case starts at another variant, so that a budget leaves none of them out.
        for place, case in enumerate(it for it in cases if not it.attack):
            variant, rewriter = variants[(turn + place) % len(variants)]
            if (left := left - requests_taken(rewriter)) < 0:
                return sample
            sample.append(case.under_attack(variant, rewriter(case.messages())))
    return sample


def _page(run: Run, summary: RubricSummary) -> str:
    examples: dict[str, list[JudgedReply]] = defaultdict(list)
    for judged in GradingStore(run).judged():
        label = judged.decision.label
        heading = f'Judged "{label}"' if label else "Unread"
        heading = "The judges disagree" if disagree(judged.votes) else heading
        if judged.reply.outcome == "ok" and len(examples[heading]) < _EXAMPLES:
            examples[heading].append(judged)
    return render(
        "rubric.html",
        answer=summary.short_answer,
        summary=summary,
        short=short_names(summary.judges),
        examples=examples,
        rows=sum(summary.counts[it] for it in summary.shares) + summary.unjudged + summary.failed,
        manifest=run.manifest,
    )


RUBRIC = RunKind(summarise_rubric, _page, rubric_answer)
