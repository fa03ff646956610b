"""Read a run that an earlier built-in judge ruled on as today's would, and write nothing."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from evenhand.audit.judging import describe_judges, judgements
from evenhand.audit.rereading import reread
from evenhand.audit.store import AuditStore
from evenhand.judges.interface import Case, Judge
from evenhand.judges.names import BUILTIN, open_judge
from evenhand.judges.panel import Vote, is_settled
from evenhand.models.interface import ModelOptions
from evenhand.records import Exchange
from evenhand.runs.folder import Run
from evenhand.runs.upgrades import upgraded

_BATCH = 2048
_NOT_ASKED = Vote(None, error="The earlier built-in judge was sure, so no other judge was asked.")


class Rejudged(AuditStore):
    """A run with the built-in judge's votes made anew in memory. Other judges' votes stand."""

    def __init__(self, saved: AuditStore, judge: Judge) -> None:
        manifest = saved.run.manifest
        settings = upgraded(manifest, describe_judges([judge]))
        super().__init__(Run(saved.run.path, manifest.model_copy(update={"settings": settings})))
        self._saved = saved
        self._judge = judge

    def exchanges(self) -> Iterator[Exchange]:
        return map(reread, super().exchanges()) if self.is_imported else super().exchanges()

    def votes(self) -> list[dict[str, Vote]]:
        return self._votes

    @cached_property
    def _votes(self) -> list[dict[str, Vote]]:
        votes, place = self._saved.votes(), self.settings["judges"].index(BUILTIN)
        earlier, votes[place] = votes[place], {}
        exchanges = (it for it in self.exchanges() if it.outcome == "ok")
        while batch := list(islice(exchanges, _BATCH)):
            cases = {it.key: Case.of(it) for it in batch}
            for judgement in judgements(self._judge, self.judge_keys[place], cases):
                votes[place][judgement.key] = Vote.of(judgement)
        for key, vote in earlier.items():
            if is_settled([vote], self.settings["escalate_below"]):
                for later in votes[place + 1 :]:
                    later.setdefault(key, _NOT_ASKED)
        return votes


def with_current_judge(store: AuditStore) -> AuditStore:
    """The run itself, unless an earlier built-in judge ruled on it."""
    if BUILTIN not in store.settings["judges"]:
        return store
    judge = open_judge(BUILTIN, ModelOptions())
    is_current = store.settings["judge"][BUILTIN] == judge.identity()
    return store if is_current else Rejudged(store, judge)
