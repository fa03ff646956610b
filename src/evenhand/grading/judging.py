"""Get a panel's verdict on each saved reply, once."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from evenhand.grading.faults import judge_trial, retry_silent_judges
from evenhand.grading.records import Reply, SavedRuling
from evenhand.grading.store import GradingStore
from evenhand.judges.interface import Judge, JudgeInput, Ruling
from evenhand.judges.judging import ask_judge, rulings
from evenhand.judges.votes import Vote, is_settled
from evenhand.records import OnProgress
from evenhand.runs.fill import Stage
from evenhand.runs.trial import require_usable

_Key = tuple[str, str]
"""A ruling's key in its journal: that of its judge, and that of its reply."""


class Judging:
    """A panel at work on one run. Each judge sees the replies that those before it left open."""

    def __init__(
        self, store: GradingStore[Any], judges: Sequence[Judge], on_progress: OnProgress
    ) -> None:
        self.judges = judges
        self.runs_weights = any(judge.runs_weights for judge in judges)
        self.is_deferred = any(judge.is_deferred for judge in judges)
        self._store = store
        self._on_progress = on_progress
        retry_silent_judges(store)
        self._votes = {
            store.judge_keys[judge]: {key: it for key, it in votes.items() if not it.retryable}
            for judge, votes in store.votes().items()
        }

    def close(self) -> None:
        for judge in self.judges:
            judge.close()

    def catch_up(self, only: Collection[str] | None = None) -> None:
        """Judge what is saved and not judged, or `only` these keys, one judge at a time."""
        # After a trial the judge goes on at once, so its weights stay unless another needs room.
        stays = only is not None and sum(judge.runs_weights for judge in self.judges) < 2
        saved = self._store.replies.settled()
        for judge in self.judges:
            unjudged = saved - self._votes[self._store.judge_keys[judge.name]].keys()
            pending = self._pending(judge, self._store.replies.current(unjudged))
            if keys := [reply.key for reply in pending if only is None or reply.key in only]:
                self._ask(judge, keys)
            if judge.runs_weights and not stays:
                judge.close()

    @contextmanager
    def as_they_come(self) -> Iterator[Callable[[Sequence[Reply]], None]]:
        """A function that judges a few new replies, without reading the run's files again."""

        def judge_now(replies: Sequence[Reply]) -> None:
            for judge in self.judges:
                judge_key = self._store.judge_keys[judge.name]
                pending = {
                    (judge_key, it.key): it.judge_input for it in self._pending(judge, replies)
                }
                for key, ruling in rulings(judge, pending):
                    save(saved := _record(key, ruling))
                    self._count(saved)
                if pending and not any(vote.label for vote in self._votes[judge_key].values()):
                    faults = judge_trial(self._store, judge.name).faults()
                    require_usable(self._store.run, judge.name, faults)

        with self._store.verdicts.appending() as save:
            yield judge_now

    def _ask(self, judge: Judge, keys: Sequence[str]) -> None:
        store, judge_key = self._store, self._store.judge_keys[judge.name]
        which = "the remaining replies " if self._votes[judge_key] else ""
        trial = judge_trial(store, judge.name)
        with store.replies.reading() as read:
            ask_judge(
                judge,
                [(judge_key, key) for key in keys],
                lambda key: read(key[1]).judge_input,
                store.verdicts,
                _record,
                Stage(f"Judging {which}with {judge.name}", self._on_progress, trial),
                on_saved=self._count,
            )

    def _count(self, ruling: SavedRuling) -> None:
        self._votes[ruling.judge][ruling.key] = Vote.of(ruling)

    def _pending(self, judge: Judge, replies: Iterable[Reply]) -> Iterator[Reply]:
        panel = [self._votes[key] for key in self._store.judge_keys.values()]
        *before, own = panel[: self.judges.index(judge) + 1]
        escalate_below = self._store.settings["escalate_below"]
        for reply in replies:
            if reply.outcome == "ok" and reply.key not in own:
                earlier = [votes.get(reply.key) for votes in before]
                if not is_settled(earlier, escalate_below):
                    yield reply


class JudgeBatch(NamedTuple):
    """Inputs for a judge outside any panel, by the key under which each ruling is saved."""

    judge: Judge
    inputs: Mapping[str, JudgeInput]
    label_map: Mapping[str, str] = {}
    """What a label means for the unchanged reply, where the inputs were mirrored."""

    def ask(self, store: GradingStore[Any], stage: str, on_progress: OnProgress) -> None:
        """Save a ruling on each input that has none or awaits a retry."""

        def record(key: _Key, ruling: Ruling) -> SavedRuling:
            label = self.label_map.get(ruling.label or "", ruling.label)
            return _record(key, ruling.model_copy(update={"label": label}))

        name = self.judge.name
        judge_key, others = store.judge_keys[name], store.judge_keys.keys() - {name}
        ask_judge(
            self.judge,
            [(judge_key, key) for key in self.inputs],
            lambda key: self.inputs[key[1]],
            store.verdicts,
            record,
            # Among several candidates, one that gives no verdict is a result and stops nobody.
            Stage(stage, on_progress, None if others else judge_trial(store, name)),
        )


def _record(key: _Key, ruling: Ruling) -> SavedRuling:
    return SavedRuling(judge=key[0], key=key[1], **vars(ruling))
