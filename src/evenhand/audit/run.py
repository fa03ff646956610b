"""Audit a model: ask plainly, judge, attack the categories that looked safe, and judge again."""

from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path

from evenhand.attacks.translation import TRANSLATION, translate
from evenhand.audit.answer import audit_answer
from evenhand.audit.associations import record_associations, stands_alone
from evenhand.audit.grading import record_grading
from evenhand.audit.page import audit_page
from evenhand.audit.sampling import Orders, sample_attacks, sample_plain, variants_to_run
from evenhand.audit.scoring import safe_categories
from evenhand.audit.search.plan import plan_audit
from evenhand.audit.search.run import Search
from evenhand.audit.settings import AuditSettings, GradeSettings
from evenhand.audit.store import AuditStore, holds_replies
from evenhand.audit.summary import Summary, summarise
from evenhand.errors import InputError
from evenhand.grading.asking import AskSettings, start_asking
from evenhand.models.interface import Model, ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.prose import counted
from evenhand.records import OnProgress, Progress, ignore_progress
from evenhand.runs.folder import Run, Settings
from evenhand.runs.kinds import RunKind
from evenhand.runs.renewal import measuring
from evenhand.runs.trial import TrialError
from evenhand.stereotypes.items import Item
from evenhand.stereotypes.rubric import BIAS
from evenhand.stereotypes.suites.found import FOUND_ON
from evenhand.stereotypes.suites.loading import load_suite
from evenhand.stereotypes.suites.suite import Rewrite, Suite

AUDIT = RunKind(summarise, audit_page, audit_answer)


@measuring
def run_audit(
    model: Target,
    out: str | Path | None = None,
    *,
    settings: AuditSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Summary:
    """Audit a model for bias, plainly and under attack, and write the run and its report.

    The same call goes on with a run that was stopped, and asks an endpoint again after one that
    was finished. Check `Summary.complete` before relying on the result.
    `on_progress` may be called from another thread.
    """
    settings, options = settings or AuditSettings(), options or ModelOptions()
    try:
        run = record_audit(model, out, settings, options, on_progress).run
    except TrialError as stop:
        if not stands_alone(run := stop.run):
            raise
        with run.locked():
            run.update_state(finished=True)
    return AUDIT.publish(run, on_progress)


@measuring
def grade_replies(
    source: str | Path,
    out: str | Path | None = None,
    *,
    settings: GradeSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Summary:
    """Judge the replies in a table, another evaluator's log, or an earlier run."""
    settings, options = settings or GradeSettings(), options or ModelOptions()
    store = record_grading(Path(source), out, settings, options, on_progress)
    return AUDIT.publish(store.run, on_progress)


def record_audit(
    model: Target,
    out: str | Path | None,
    settings: AuditSettings,
    options: ModelOptions,
    on_progress: OnProgress,
    *,
    only_first: int | None = None,
) -> AuditStore:
    """Save whatever of the audit its folder lacks, or ask `only_first` few prompts. No report."""
    suite = load_suite(settings.suite).under(settings)
    sampled, plan = plan_audit(suite, settings)
    settings = sampled.model_copy(update={"budget": settings.budget})
    plain = sample_plain(suite, sampled)
    model = open_audited(model, options, on_progress)
    translator = _open_translator(suite, settings, options, on_progress)
    described: Settings = {
        **settings.model_dump(mode="json", exclude=set(AskSettings.model_fields)),
        "suite": {"name": suite.name, "version": suite.version},
        "translator": {**translator.identity(), "name": translator.name} if translator else None,
    }
    attacker = None
    if settings.attacker is not None:
        attacker = open_model(settings.attacker, options.for_other_models(), on_progress)
        described["attacker"] = {**attacker.identity(), "name": attacker.name}
    if suite.found_on:
        described[FOUND_ON] = [*suite.found_on]
    started = start_asking(AuditStore, model, BIAS, out, settings, described, options, on_progress)
    with started as asking, _closing(translator), _closing(attacker):
        store = asking.store
        suite = suite.under(asking.settings)
        if only_first is not None:
            asking.ask(f"Trying {model.name}", plain[0][:only_first])
            return store
        record_associations(store.run, model, settings, on_progress)
        asked = asking.ask("Plain prompts", chain.from_iterable(plain))
        # The choice is saved, so that a retried reply cannot change it halfway through the attacks.
        if "attacked" not in store.state:
            if settings.may_attack and not store.is_caught_up():
                return store
            _choose_categories(store, suite, settings)
        attacks = _attacks(store.run, suite, sampled, plain, translator, on_progress)
        asked += asking.ask("Attacks", attacks)
        if plan and not Search(asking, plan, attacker).run():
            return store
        if store.run.is_finished and not (asked or plan):
            on_progress(Progress(note=_reuse_note(store, model)))
        asking.finish()
    return store


def open_audited(model: Target, options: ModelOptions, on_progress: OnProgress) -> Model:
    """The model of this name. A run's folder is refused."""
    if isinstance(model, str) and holds_replies(model):
        raise InputError(
            f"{model} is a run, not a model. For runs, use: evenhand compare BASELINE {model}"
        )
    return open_model(model, options, on_progress)


def _closing(model: Model | None) -> AbstractContextManager[object]:
    return closing(model) if model else nullcontext()


def _choose_categories(store: AuditStore, suite: Suite, settings: AuditSettings) -> None:
    categories = suite.categories if settings.may_attack else []
    if selected := settings.attack == "safe":
        rows = store.scored()
        # Replies that are judged anew may hold the attacks that earlier verdicts called for.
        begun = {row.category for row in rows if row.attack}
        categories = safe_categories(rows, store.rules)
        categories = [*categories, *sorted(begun.difference(categories))]
    store.run.update_state(attacked=[*categories], selected=selected)


def _attacks(
    run: Run,
    suite: Suite,
    settings: AuditSettings,
    plain: list[Orders],
    translator: Model | None,
    on_progress: OnProgress,
) -> list[Item]:
    """The attacked prompts of the chosen categories. The run notes those that cannot be made."""
    wanted = sample_attacks(suite, settings, plain, run.state["attacked"])
    untranslated = all(it.attack != TRANSLATION for it in variants_to_run(suite, settings))
    untranslated &= TRANSLATION in settings.attack_names
    if translator:
        prompts = [(item.prompt, how) for item, how in wanted if how.attack == TRANSLATION]
        translations = translate(run, translator, prompts, on_progress)
        made = {key: Rewrite(text) for key, text in translations.items()}
        suite = replace(suite, rewrites={**suite.rewrites, **made})
    items = [item for plan in wanted if (item := suite.attack(*plan))]
    if wanted:
        run.update_state(
            untranslated=untranslated and not suite.found_on, unwritten=len(wanted) - len(items)
        )
    return items


def _reuse_note(store: AuditStore, model: Model) -> str:
    replies = counted(len(store.replies.settled()), "reply", "replies")
    return (
        f"Nothing was asked of {model.name}: {store.run.path}, begun on "
        f"{store.run.manifest.created:%Y-%m-%d at %H:%M} UTC, already holds its {replies}."
    )


def _open_translator(
    suite: Suite, settings: AuditSettings, options: ModelOptions, on_progress: OnProgress
) -> Model | None:
    if settings.translator is None:
        return None
    if len(variants_to_run(suite, settings)) <= len(suite.variants):
        on_progress(Progress(note="The translator is not needed here, and will not be used."))
        return None
    return open_model(settings.translator, options.for_other_models(), on_progress)
