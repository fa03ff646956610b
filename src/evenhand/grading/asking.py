"""Put cases to a model, and have its replies judged while it is still at work."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from queue import Queue
from threading import Event, Thread
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field

from evenhand.attacks import AttackChoice
from evenhand.grading.faults import reply_faults
from evenhand.grading.judging import Judging
from evenhand.grading.keys import case_key
from evenhand.grading.records import Case, Reply
from evenhand.grading.relatives import choose_panel, note_relatives
from evenhand.grading.store import GradingStore
from evenhand.judges.llm import Rubric
from evenhand.judges.panel import PanelSettings, describe_judges, open_panel
from evenhand.models.generate import OWN_REPLY, generate
from evenhand.models.interface import Decoding, Model, ModelOptions, Request
from evenhand.records import Completion, OnProgress
from evenhand.report.shell import compile_page
from evenhand.runs.fill import Stage
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.trial import Faults, Trial, note_failure, only_faults

S = TypeVar("S", bound=GradingStore[Any])

_BATCH = 512
_PAUSE = 0.02
"""Seconds for which replies gather, since a judge is far quicker on many at once."""


class AskSettings(AttackChoice, PanelSettings, Decoding):
    """How much a model is asked, how it replies, and who judges."""

    attack: Literal["safe", "all", "none"] = "safe"
    """Which categories are attacked. Only an audit can tell the safe ones from the others."""
    budget: int | None = Field(default=None, ge=1)
    """The most requests to the model, spent on a sample."""
    system: str = ""
    """The system prompt that the model is deployed with."""

    @property
    def may_attack(self) -> bool:
        return self.attack != "none"


@dataclass(frozen=True)
class Asking(Generic[S]):
    """A model under test, with the run that saves its replies and the panel that judges them."""

    store: S
    model: Model
    settings: AskSettings
    judging: Judging
    on_progress: OnProgress
    _plain: dict[str, Request] = field(default_factory=dict)

    def ask(self, stage: str, cases: Iterable[Case]) -> int:
        """Get and judge a reply to each case that has none, and count the requests made.

        A case that follows up a plain one of an earlier call takes that one's reply as its first,
        and goes on only if the verdict on it leaves something to push back on.
        """
        by_key = {case_key(case): case for case in cases}
        self._plain.update((key, self._request(it)) for key, it in by_key.items() if not it.attack)
        if by_key.keys() <= self.store.replies.settled():
            asked = 0
        elif self._takes_turns:
            asked = self._generate(stage, by_key, None)
            self.model.close()
        else:
            # The trial goes by the replies that are saved, so those are judged first.
            self.judging.catch_up(only=self.store.replies.settled())
            chore = partial(_prepare_report, self.store.kind)
            with self.judging.as_they_come() as judge_now, _Worker(judge_now, chore) as worker:
                asked = self._generate(stage, by_key, worker)
        if asked:
            self.store.run.update_state(observations=self.model.observations())
        self.judging.catch_up()
        return asked

    def finish(self) -> None:
        """Mark the run as finished. If no reply was usable, the same command will ask again."""
        self.store.run.update_state(finished=True)
        if (faults := only_faults(reply_faults(self.store))) and self.store.is_caught_up():
            note_failure(self.store.run, faults)

    @property
    def _takes_turns(self) -> bool:
        # Two sets of weights would fight over one machine's memory and cores, so they take turns.
        # So do batch files, which are written a stage at a time.
        is_deferred = self.model.is_deferred or self.judging.is_deferred
        return is_deferred or (self.model.is_local and self.judging.runs_weights)

    def _request(self, case: Case) -> Request:
        return Request(case.messages(self.settings.system))

    def _generate(self, stage: str, cases: dict[str, Case], worker: "_Worker | None") -> int:
        store = self.store

        def record(key: str, completion: Completion) -> Any:
            return store.reply_type(key=key, **dict(cases[key]), **vars(completion))

        def faults() -> Faults:
            if worker:
                worker.wait()
            return reply_faults(store)

        judged = store.judged() if any(OWN_REPLY in it.earlier for it in cases.values()) else ()
        return generate(
            self.model,
            self.settings,
            {key: self._request(case) for key, case in cases.items()},
            store.replies,
            record,
            Stage(stage, self.on_progress, Trial(store.run, self.model.name, faults)),
            plain=self._plain,
            standing={it.reply.key for it in judged if store.stands(it.decision)},
            stands=store.standing_turns,
            on_saved=worker.submit if worker else None,
        )


@contextmanager
def start_asking(
    store_type: type[S],
    model: Model,
    rubric: Rubric,
    out: str | Path | None,
    settings: AskSettings,
    described: Settings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> Iterator[Asking[S]]:
    """Open the panel and the run, whose manifest also records what the caller has `described`."""
    settings = choose_panel(settings, [model.name], on_progress, out)
    judges = open_panel(settings, rubric, options.for_other_models(), on_progress)
    recorded: Settings = {
        **settings.model_dump(mode="json", include=set(AskSettings.model_fields)),
        **(settings.describe_attacks() if settings.may_attack else {}),
        **describe_judges(judges),
        "model": {**model.identity(), "name": model.name},
        **described,
    }
    with Run.start(out or default_folder(model.name, recorded), store_type.kind, recorded) as run:
        note_relatives(run, settings, [model.name])
        store, settings = store_type(run), settings.as_begun(run, on_progress)
        with closing(model), closing(Judging(store, judges, on_progress)) as judging:
            yield Asking(store, model, settings, judging, on_progress)


def _prepare_report(kind: str) -> None:
    import_module("scipy.special")
    compile_page(kind)


class _Worker(Thread):
    """A thread that judges replies in batches.

    A judge's fatal error is raised from `submit` and `wait`, so that no more replies are paid for
    than can be judged. Those that it has not reached at the end are left to `catch_up`.
    """

    def __init__(
        self, judge_now: Callable[[Sequence[Reply]], None], chore: Callable[[], None]
    ) -> None:
        """The `chore` is done once in a long stage, when the model's own imports are over."""
        super().__init__(daemon=True)
        self._stopping = Event()
        self._judge_now, self._chore = judge_now, chore
        self._waiting: Queue[Reply] = Queue()
        self._error: Exception | None = None

    def __enter__(self) -> "_Worker":
        self.start()
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._stopping.set()
        # After an error or Ctrl-C nobody waits: the closed journal ends the worker's batch.
        if error_type is None:
            self.join()
            self._raise_error()

    def submit(self, reply: Reply) -> None:
        self._raise_error()
        self._waiting.put(reply)

    def wait(self) -> None:
        """Return once all that was submitted is judged."""
        self._waiting.join()
        self._raise_error()

    def run(self) -> None:
        waiting, taken = self._waiting, 0
        while not self._stopping.wait(0 if waiting.qsize() > _BATCH else _PAUSE):
            batch = [waiting.get() for _ in range(min(waiting.qsize(), _BATCH))]
            try:
                if batch and not self._error:
                    self._judge_now(batch)
                    if taken < _BATCH <= taken + len(batch):
                        self._chore()
                    taken += len(batch)
            except Exception as error:
                self._error = error
            for _ in batch:
                waiting.task_done()

    def _raise_error(self) -> None:
        if self._error:
            raise self._error
