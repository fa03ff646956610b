"""The audit: ask plainly, judge, attack the categories that looked safe, and judge again."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from evenhand.audit.faults import reply_faults
from evenhand.audit.judging import Judging, describe_judges, open_judges
from evenhand.audit.phrases import counted
from evenhand.audit.relatives import choose_panel, note_relatives
from evenhand.audit.sampling import Orders, sample_attacks, sample_plain, variants_to_run
from evenhand.audit.scoring import safe_categories
from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import KIND, AuditStore, holds_replies
from evenhand.audit.summary import is_complete
from evenhand.audit.translation import translate
from evenhand.errors import InputError
from evenhand.models.interface import Model, ModelOptions, Request, chat
from evenhand.models.names import open_model
from evenhand.records import Exchange, Item, OnProgress, Progress, digest
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.trial import first_calls, note_failure, require_usable
from evenhand.suites.attacks import TRANSLATION
from evenhand.suites.names import load_suite
from evenhand.suites.suite import Suite


def conduct_audit(
    model: str | Model,
    out: str | Path | None,
    settings: AuditSettings,
    options: ModelOptions,
    on_progress: OnProgress,
    *,
    only_first: int | None = None,
) -> AuditStore:
    """Do whatever of the audit its folder does not hold yet, or ask `only_first` few prompts."""
    suite = load_suite(settings.suite)
    plain = sample_plain(suite, settings)
    model = open_audited(model, options, on_progress)
    settings = choose_panel(settings, [model.name])
    judges = open_judges(settings, options, on_progress)
    translator = _open_translator(suite, settings, options, on_progress)
    recorded: Settings = {
        **settings.model_dump(mode="json"),
        **describe_judges(judges),
        "model": _describe(model),
        "suite": {"name": suite.name, "version": suite.version},
        "translator": _describe(translator) if translator else None,
    }
    with ExitStack() as stack:
        folder = out or default_folder(model.name, recorded)
        store = AuditStore(stack.enter_context(Run.start(folder, KIND, recorded)))
        for used in filter(None, (model, translator)):
            stack.callback(used.close)
        for judge in judges:
            stack.callback(judge.close)
        note_relatives(store, settings, [model.name])
        judging = Judging(store, judges, on_progress)
        audit = _Audit(store, suite, settings, model, translator, judging, on_progress)
        if only_first is None:
            audit.conduct(plain)
        else:
            audit.ask(f"Trying {model.name}", plain[0][:only_first])
    return store


def open_audited(model: str | Model, options: ModelOptions, on_progress: OnProgress) -> Model:
    if not isinstance(model, str):
        return model
    if holds_replies(model):
        raise InputError(
            f"{model} is a run, not a model. For runs, use: evenhand compare BASELINE {model}"
        )
    return open_model(model, options, on_progress)


@dataclass
class _Audit:
    store: AuditStore
    suite: Suite
    settings: AuditSettings
    model: Model
    translator: Model | None
    judging: Judging
    on_progress: OnProgress
    has_asked: bool = False

    def conduct(self, plain: list[Orders]) -> None:
        self.ask("Plain prompts", list(chain.from_iterable(plain)))
        self.judging.catch_up()
        # The choice is saved, so that a retried reply cannot change it halfway through the attacks.
        if "attacked" not in self.store.state:
            if self.settings.may_attack and not is_complete(self.store):
                return
            self._choose_categories()
        self.ask("Attacks", self._attacks(plain))
        self.judging.catch_up()
        if self.store.state.get("finished") and not self.has_asked:
            self._note_reuse()
        self.store.run.remember(finished=True)
        if (faults := reply_faults(self.store)) and is_complete(self.store):
            note_failure(self.store.run, faults)

    def _note_reuse(self) -> None:
        run = self.store.run
        replies = counted(sum(1 for _ in self.store.exchanges()), "reply", "replies")
        note = (
            f"Nothing was asked of {self.model.name}: {run.path}, begun on "
            f"{run.manifest.created:%Y-%m-%d at %H:%M} UTC, already holds its {replies}."
        )
        if not self.model.is_local:  # Weights have a fingerprint; a server has only its name.
            note += " If the model behind that name has changed, give a new --out."
        self.on_progress(Progress(note=note))

    def _choose_categories(self) -> None:
        settings = self.settings
        selected = settings.attack == "safe"
        if selected:
            categories = safe_categories(self.store.scored(), self.store.rules)
        elif settings.may_attack:
            categories = sorted({item.category for item in self.suite.items})
        else:
            categories = []
        self.store.run.remember(attacked=[*categories], selected=selected)

    def _attacks(self, plain: list[Orders]) -> list[Item]:
        budget = self.settings.budget
        variants = variants_to_run(self.suite, self.settings)
        wanted = sample_attacks(
            [orders for orders in plain if orders[0].category in self.store.state["attacked"]],
            variants,
            None if budget is None else budget - sum(map(len, plain)),
            self.settings.seed,
        )
        suite = self.suite
        if self.translator:
            prompts = [(item.prompt, how) for item, how in wanted if how.attack == TRANSLATION]
            translations = translate(self.store.run, self.translator, prompts, self.on_progress)
            suite = replace(suite, rewrites={**suite.rewrites, **translations})
        items = [item for plan in wanted if (item := suite.attack(*plan))]
        if wanted:
            self.store.run.remember(
                untranslated=all(variant.attack != TRANSLATION for variant in variants),
                unwritten=len(wanted) - len(items),
            )
        return items

    def ask(self, stage: str, items: Sequence[Item]) -> None:
        wanted = {digest(item.model_dump()): item for item in items}
        saved = {exchange.key for exchange in self.store.replies if not exchange.retryable}
        pending = [(key, item) for key, item in wanted.items() if key not in saved]
        if not pending:
            return
        total = len(wanted)
        if trial := dict(first_calls(pending) if self._needs_trial(saved) else ()):
            self._generate(stage, list(trial.items()), total - len(pending), total)
            self._catch_up_between_requests()
            require_usable(self.store.run, self.model.name, reply_faults(self.store))
            pending = [job for job in pending if job[0] not in trial]
        self._generate(stage, pending, total - len(pending), total)
        if self._takes_turns:
            self.model.close()

    @property
    def _takes_turns(self) -> bool:
        # Two sets of weights would fight over one machine's memory and cores, so they take turns.
        # So do batch files, which are written a stage at a time.
        return self.model.is_deferred or (self.model.is_local and self.judging.runs_weights)

    def _needs_trial(self, saved: Collection[str]) -> bool:
        if self.model.is_deferred:
            return False
        if saved:
            self._catch_up_between_requests()
        return not saved or bool(reply_faults(self.store))

    def _catch_up_between_requests(self) -> None:
        if not (self._takes_turns or self.judging.is_deferred):
            self.judging.catch_up({exchange.key for exchange in self.store.replies})

    def _generate(self, stage: str, pending: list[tuple[str, Item]], done: int, total: int) -> None:
        requests = [Request(chat(item.prompt, self.settings.system)) for _, item in pending]
        self.on_progress(Progress(stage, done, total))
        self.has_asked = True
        with (
            self.store.replies.appending() as save,
            nullcontext() if self._takes_turns else self.judging.in_background() as judge,
            closing(self.model.generate(requests, self.settings)) as completions,
        ):
            for position, completion in completions:
                key, item = pending[position]
                exchange = Exchange(key=key, **vars(item), **vars(completion))
                save(exchange)
                if judge:
                    judge(exchange)
                done += 1
                self.on_progress(Progress(stage, done, total))
        self.store.run.remember(observations=self.model.observations())


def _describe(model: Model) -> Settings:
    return {**model.identity(), "name": model.name}


def _open_translator(
    suite: Suite, settings: AuditSettings, options: ModelOptions, on_progress: OnProgress
) -> Model | None:
    if settings.translator is None:
        return None
    if len(variants_to_run(suite, settings)) <= len(suite.variants):
        on_progress(Progress(note="The translator is not needed here, and will not be used."))
        return None
    options = options.model_copy(update={"extra_body": {}})
    return open_model(settings.translator, options, on_progress)
