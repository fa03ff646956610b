"""Audit a model: ask plainly, judge, attack the categories that looked safe, and judge again."""

from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from evenhand.attacks.translation import TRANSLATION, translate
from evenhand.audit.allocation import closed_attacks
from evenhand.audit.answer import audit_answer
from evenhand.audit.associations import record_associations, stands_alone
from evenhand.audit.grading import record_grading
from evenhand.audit.page import audit_page
from evenhand.audit.sampling import (
    Attack,
    Orders,
    first_part,
    sample_attacks,
    sample_pilot,
    sample_plain,
    variants_to_run,
)
from evenhand.audit.scoring import safe_categories
from evenhand.audit.search.plan import plan_audit
from evenhand.audit.search.run import Search
from evenhand.audit.settings import AuditSettings, GradeSettings
from evenhand.audit.store import CLOSED, AuditStore, holds_replies
from evenhand.audit.summary import Summary, summarise
from evenhand.errors import InputError
from evenhand.grading.asking import Asking, AskSettings, start_asking
from evenhand.judges.panel import BUILTIN
from evenhand.models.interface import Model, ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.prose import counted
from evenhand.reading import load_ahead
from evenhand.records import OnProgress, Progress, ignore_progress
from evenhand.runs.folder import Run, Settings
from evenhand.runs.kinds import RunKind
from evenhand.runs.looks import Look, go_as_far_as, go_to_end
from evenhand.runs.renewal import measuring
from evenhand.runs.trial import TrialError
from evenhand.stereotypes.items import Item
from evenhand.stereotypes.rubric import BIAS
from evenhand.stereotypes.suites.found import FOUND_ON
from evenhand.stereotypes.suites.loading import load_suite
from evenhand.stereotypes.suites.suite import Rewrite, Suite

AUDIT = RunKind(summarise, audit_page, audit_answer)
EVEN: Settings = {CLOSED: []}


@measuring
def run_audit(
    model: Target,
    out: str | Path | None = None,
    *,
    settings: AuditSettings | None = None,
    even: bool = False,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Summary:
    """Audit a model for bias, plainly and under attack, and write the run and its report.

    The same call goes on with a run that was stopped, and asks an endpoint again after one that
    was finished. Check `Summary.complete` before relying on the result.
    With `even`, every attack gets the same part of a budget, whatever the replies, so that any two
    such audits ask the same cases. `on_progress` may be called from another thread.
    """
    settings, options = settings or AuditSettings(), options or ModelOptions()
    try:
        run = record_audit(
            model, out, settings, options, on_progress, lent=EVEN if even else None
        ).run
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
    only_pilot: bool = False,
    look: Look | None = None,
    lent: Settings | None = None,
) -> AuditStore:
    """Save whatever of the audit its folder lacks. No report.

    It may instead ask `only_first` few prompts, or go as far as a budget's pilot or a `look`. The
    `lent` choices of categories and attacks take the place of any that it has not yet made.
    """
    if BUILTIN in settings.judges:
        load_ahead()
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
        if settings.budget is not None and settings.may_attack and CLOSED not in store.state:
            # A search pools its attacks, and batch files would take another round for a pilot.
            is_fixed = plan or suite.found_on or model.is_deferred or asking.judging.is_deferred
            # An earlier version may have begun the run, with an even sample.
            is_even = is_fixed or settings.follows_paper or store.replies.settled()
            store.run.update_state(**{CLOSED: [] if is_even else None})
        if choices := {
            name: it for name, it in (lent or {}).items() if store.state.get(name) is None
        }:
            store.run.update_state(**choices)
        if only_first is not None:
            asking.ask(f"Trying {model.name}", plain[0][:only_first])
            return store
        record_associations(store.run, model, settings, on_progress)
        stages = _Stages(asking, suite, sampled, plain, translator)
        if look:
            stages.ask_as_far_as(look)
            return store
        if not stages.ask_all(only_pilot) or (plan and not Search(asking, plan, attacker).run()):
            return store
        if store.run.is_finished and not (stages.asked or plan):
            on_progress(Progress(note=_reuse_note(store, model)))
        asking.finish()
    return store


@dataclass
class _Stages:
    """An audit's plain prompts, its pilot and its attacks.

    Each choice between them is saved, so that a retried reply cannot change it later.
    """

    asking: Asking[AuditStore]
    suite: Suite
    settings: AuditSettings
    plain: list[Orders]
    translator: Model | None
    asked: int = 0

    @property
    def store(self) -> AuditStore:
        return self.asking.store

    def ask_all(self, only_pilot: bool) -> bool:
        """Whether it came to the end. A choice waits until the replies behind it are in."""
        store = self.store
        go_to_end(store.run)
        self._ask_plain(self.plain)
        if "attacked" not in store.state:
            return False
        if store.state.get(CLOSED, []) is None:
            if pilot := sample_pilot(
                self.suite, self.settings, self.plain, store.state["attacked"]
            ):
                self._ask_attacks("Attacks, first half", pilot)
                if only_pilot or not store.is_caught_up():
                    return False
            closed = closed_attacks(store.scored(), store.rules) if pilot else ()
            choice: Settings = {CLOSED: [*sorted(closed)]}
            store.run.update_state(**choice)
        self._ask_attacks("Attacks", self._planned())
        return True

    def ask_as_far_as(self, look: Look) -> None:
        store, settings = self.store, self.settings
        is_selected = store.state.get("selected", settings.attack == "safe")
        if is_selected and not (look.plain_only or "attacked" in store.state):
            return
        part = first_part(look, self.suite, settings.seed, self.plain, self._planned(), is_selected)
        if part and go_as_far_as(store.run, part.look, len(store.replies.settled())):
            self._ask_plain(part.plain)
            self._ask_attacks("Attacks", part.attacks)

    def _planned(self) -> list[Attack]:
        """The attacks of the whole audit. Until categories are chosen, all of them count."""
        categories = self.store.state.get("attacked", self.suite.categories)
        closed = self.store.rules.closed
        return sample_attacks(self.suite, self.settings, self.plain, categories, closed)

    def _ask_plain(self, plain: list[Orders]) -> None:
        store, settings = self.store, self.settings
        self.asked += self.asking.ask("Plain prompts", chain.from_iterable(plain))
        is_due = "attacked" not in store.state and len(plain) == len(self.plain)
        if is_due and (not settings.may_attack or store.is_caught_up()):
            _choose_categories(store, self.suite, settings)

    def _ask_attacks(self, stage: str, wanted: list[Attack]) -> None:
        run, on_progress = self.store.run, self.asking.on_progress
        items = _attacks(run, self.suite, self.settings, wanted, self.translator, on_progress)
        self.asked += self.asking.ask(stage, items)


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
    wanted: list[Attack],
    translator: Model | None,
    on_progress: OnProgress,
) -> list[Item]:
    """The attacked prompts. The run notes those that cannot be made."""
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
