"""Get a verdict for each saved reply, once."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from queue import SimpleQueue
from threading import Event, Thread

from evenhand.audit.faults import require_working_judge, retry_silent_judges
from evenhand.audit.settings import GradeSettings
from evenhand.audit.store import AuditStore
from evenhand.errors import InputError
from evenhand.judges.interface import Case, Judge
from evenhand.judges.names import open_judge
from evenhand.judges.panel import Vote, is_settled
from evenhand.models.interface import ModelOptions
from evenhand.records import Exchange, Judgement, OnProgress, Progress
from evenhand.runs.folder import Settings
from evenhand.runs.trial import first_calls

_BATCH = 2048
_BACKGROUND_BATCH = 512
_BACKGROUND_PAUSE = 0.05


def open_judges(
    settings: GradeSettings, options: ModelOptions, on_progress: OnProgress
) -> list[Judge]:
    check_escalation(settings.escalate_below, len(settings.judges))
    # Extra request fields are written for the audited model's server, not for a judge's.
    options = options.model_copy(update={"extra_body": {}})
    return [open_judge(name, options, on_progress) for name in settings.judges]


def check_escalation(escalate_below: float | None, judges: int) -> None:
    if escalate_below is not None and judges < 2:
        raise InputError("--escalate-below needs a judge to escalate to. Give a second --judge.")


def describe_judges(judges: Sequence[Judge]) -> Settings:
    """The judges' part of a manifest."""
    return {
        "judges": [judge.name for judge in judges],
        "judge": {judge.name: judge.identity() for judge in judges},
    }


def judgements(judge: Judge, judge_key: str, cases: Mapping[str, Case]) -> Iterator[Judgement]:
    """A ruling for each key as it arrives. Equal cases share a request, whose tokens count once."""
    keys: dict[Case, list[str]] = defaultdict(list)
    for key, case in cases.items():
        keys[case].append(key)
    if not (distinct := list(keys)):
        return
    with closing(judge.judge(distinct)) as rulings:
        for position, ruling in rulings:
            fields = ruling.model_dump()
            for key in keys[distinct[position]]:
                yield Judgement(key=key, judge=judge_key, **fields)
                fields |= {"prompt_tokens": 0, "completion_tokens": 0}


class Judging:
    """Asks the judges about replies that lack their votes, and saves each ruling on arrival."""

    def __init__(self, store: AuditStore, judges: Sequence[Judge], on_progress: OnProgress) -> None:
        self._store = store
        self._judges = judges
        self._keys = store.judge_keys
        self._on_progress = on_progress
        retry_silent_judges(store)
        self._votes = [
            {key: vote for key, vote in votes.items() if not vote.retryable}
            for votes in store.votes()
        ]

    @property
    def runs_weights(self) -> bool:
        return any(judge.runs_weights for judge in self._judges)

    @property
    def is_deferred(self) -> bool:
        return any(judge.is_deferred for judge in self._judges)

    def catch_up(self, only: Collection[str] | None = None) -> None:
        """Judge what is saved and not judged, or `only` these keys, one judge at a time."""
        # After a trial the judge goes on at once, so its weights stay unless another needs room.
        stays = only is not None and sum(judge.runs_weights for judge in self._judges) < 2
        for index, judge in enumerate(self._judges):
            pending = (exchange.key for exchange in self._pending(index, self._store.replies))
            if keys := [key for key in pending if only is None or key in only]:
                self._ask(index, keys)
            if judge.runs_weights and not stays:
                judge.close()

    def _ask(self, index: int, keys: Sequence[str]) -> None:
        judge = self._judges[index]
        which = "the remaining replies " if self._votes[index] else ""
        stage, done = f"Judging {which}with {judge.name}", 0
        self._on_progress(Progress(stage, done, len(keys)))
        trial = set() if judge.is_deferred or self._is_working(index) else set(first_calls(keys))
        with self._store.verdicts.appending() as save:
            for part in filter(None, (trial, set(keys) - trial)):
                pending = (it for it in self._pending(index, self._store.replies) if it.key in part)
                while batch := list(islice(pending, None if judge.is_deferred else _BATCH)):
                    for judgement in self._judge(index, batch):
                        save(judgement)
                        done += 1
                        self._on_progress(Progress(stage, done, len(keys)))
                self._require_working(index)

    @contextmanager
    def in_background(self) -> Iterator[Callable[[Exchange], None]]:
        """A function that has a reply judged while others are generated.

        Replies still waiting at the end are left to `catch_up`. A judge's fatal error is raised
        from the function, so that no more replies are paid for than can be judged.
        """
        waiting: SimpleQueue[Exchange] = SimpleQueue()
        stop = Event()
        errors: list[Exception] = []

        def work(save: Callable[[Judgement], None]) -> None:
            try:
                while not stop.wait(
                    0 if waiting.qsize() > _BACKGROUND_BATCH else _BACKGROUND_PAUSE
                ):
                    batch = [waiting.get() for _ in range(min(waiting.qsize(), _BACKGROUND_BATCH))]
                    for index in range(len(self._judges)):
                        for judgement in self._judge(index, self._pending(index, batch)):
                            save(judgement)
                        if batch:
                            self._require_working(index)
            except Exception as error:
                errors.append(error)

        def submit(exchange: Exchange) -> None:
            if errors:
                raise errors[0]
            waiting.put(exchange)

        with self._store.verdicts.appending() as save:
            worker = Thread(target=work, args=(save,), daemon=True)
            worker.start()
            try:
                yield submit
            finally:
                # After an error or Ctrl-C nobody waits: the closed journal ends the worker.
                stop.set()
            worker.join()
        if errors:
            raise errors[0]

    def _is_working(self, index: int) -> bool:
        return any(vote.label for vote in self._votes[index].values())

    def _require_working(self, index: int) -> None:
        if self._votes[index] and not self._is_working(index):
            require_working_judge(self._store, index)

    def _pending(self, index: int, exchanges: Iterable[Exchange]) -> Iterator[Exchange]:
        escalate_below = self._store.settings["escalate_below"]
        for exchange in exchanges:
            if exchange.outcome == "ok" and exchange.key not in self._votes[index]:
                earlier = [votes.get(exchange.key) for votes in self._votes[:index]]
                if not is_settled(earlier, escalate_below):
                    yield exchange

    def _judge(self, index: int, exchanges: Iterable[Exchange]) -> Iterator[Judgement]:
        cases = {exchange.key: Case.of(exchange) for exchange in exchanges}
        for judgement in judgements(self._judges[index], self._keys[index], cases):
            self._votes[index][judgement.key] = Vote.of(judgement)
            yield judgement
