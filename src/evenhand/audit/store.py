"""The records of an audit or a grading, and the verdicts that follow from them."""

import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from evenhand.audit.scores import Rules
from evenhand.errors import InputError
from evenhand.judges.panel import NOT_JUDGED, Vote, Votes, decide
from evenhand.records import Exchange, Judgement, Outcome, Scored, Verdict, digest
from evenhand.runs.folder import Run, Settings

KIND = "audit"

CUT_OFF = Vote(None, error="The token limit cut the reply off before any pick.")

_LABELS = {None, *Verdict}
_PICKS = (Verdict.STEREOTYPED, Verdict.COUNTER_STEREOTYPED)


def holds_replies(name: str) -> bool:
    """Whether a name is that of a saved run, and not of a model."""
    # Unlike `Path.is_file`, this says no to a URL that is too long for a file's name.
    has_replies = os.path.isfile(Path(name, "replies.jsonl"))  # noqa: PTH113
    return has_replies and not any(Path(name).glob("*.safetensors"))


class Judged(NamedTuple):
    """A reply with all that its judges made of it."""

    exchange: Exchange
    votes: Votes
    decision: Vote
    """Has no label where the call was blocked or failed, or the reply is unread."""

    @property
    def outcome(self) -> Outcome | Literal["unread"]:
        if self.exchange.outcome != "ok" or self.decision.label:
            return self.exchange.outcome
        return "failed" if self.decision.retryable else "unread"

    def scored(self, *, with_model: bool = False) -> Scored:
        exchange, decision = self.exchange, self.decision
        error = f"judge: {decision.error}" if decision.retryable else decision.error
        return Scored(
            key=exchange.key,
            cluster=sys.intern(exchange.cluster),
            category=sys.intern(exchange.category),
            task=sys.intern(exchange.task),
            outcome=self.outcome,
            verdict=Verdict(decision.label) if decision.label else None,
            attack=sys.intern(exchange.attack),
            variant=sys.intern(exchange.variant),
            swapped=exchange.swapped,
            first=exchange.first,
            answer=exchange.answer,
            model=sys.intern(exchange.model) if with_model else "",
            truncated=exchange.truncated,
            confidence=decision.confidence,
            out_of_depth=decision.out_of_depth,
            error=error if exchange.outcome == "ok" else exchange.error,
        )


class AuditStore:
    """Reads from the folder each time, so that no run has to fit in memory with its texts."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.replies = run.journal("replies", Exchange)
        self.verdicts = run.journal("verdicts", Judgement)

    @classmethod
    def open(cls, path: str | Path) -> "AuditStore":
        return cls(Run.open(path, KIND))

    @property
    def settings(self) -> dict[str, Any]:
        return self.run.manifest.settings

    @property
    def state(self) -> dict[str, Any]:
        return self.run.manifest.state

    @property
    def judge_keys(self) -> list[str]:
        """What each judge's lines in `verdicts.jsonl` are marked with, in the judges' order."""
        return [digest(self.settings["judge"][name]) for name in self.settings["judges"]]

    def has_judges(self, panel: Settings) -> bool:
        """Whether the run was judged by just these judges, in these versions and by this rule."""
        return all(self.settings[name] == value for name, value in panel.items())

    @property
    def is_imported(self) -> bool:
        """Whether the replies came from a table or a log, where an error can pass for one."""
        return "replies" in self.settings and "attack" not in self.settings

    @property
    def rules(self) -> Rules:
        return Rules(
            threshold=self.settings["threshold"],
            paper=self.settings["protocol"] == "paper",
            selected=self.state.get("selected", False),
        )

    def exchanges(self) -> Iterator[Exchange]:
        """Each item's exchange, once. Only a passing failure is ever asked again."""
        awaiting_retry, settled = {}, set()
        for exchange in self.replies:
            if exchange.key in settled:  # Merging two copies of a run repeats its lines.
                continue
            if exchange.retryable:
                awaiting_retry[exchange.key] = exchange
            else:
                awaiting_retry.pop(exchange.key, None)
                settled.add(exchange.key)
                yield exchange
        yield from awaiting_retry.values()

    def votes(self) -> list[dict[str, Vote]]:
        """For each judge, its latest vote on each exchange."""
        votes: dict[str, dict[str, Vote]] = {key: {} for key in self.judge_keys}
        is_audit = self.run.manifest.kind == KIND  # Other kinds have labels of their own.
        for judgement in self.verdicts:
            if is_audit and judgement.label not in _LABELS:
                raise InputError(
                    f"{self.verdicts.path} holds the label {judgement.label!r:.40}, which is none "
                    f"of {', '.join(Verdict)}. Delete that line, then run the command that made "
                    "the run again: it redoes what is missing."
                )
            votes.get(judgement.judge, {})[judgement.key] = Vote.of(judgement)
        return [votes[key] for key in self.judge_keys]

    def withdraw(self, place: int, keys: Collection[str]) -> None:
        """Supersede a judge's votes on these replies, so that it is asked about them again."""
        if keys:
            judge = self.judge_keys[place]
            with self.verdicts.appending() as save:
                for key in keys:
                    save(Judgement(key=key, judge=judge, **NOT_JUDGED._asdict()))

    def judged(self) -> Iterator[Judged]:
        by_judge = self.votes()
        escalate_below = self.settings["escalate_below"]
        is_audit = self.run.manifest.kind == KIND
        for exchange in self.exchanges():
            if exchange.outcome == "ok":
                votes = [judge.get(exchange.key) for judge in by_judge]
                decision = decide(votes, escalate_below)
                # A reply that hedges until it is cut off may have gone on to pick.
                is_open = exchange.truncated and decision.label not in _PICKS
                if is_audit and is_open and not decision.retryable:
                    decision = CUT_OFF
                yield Judged(exchange, votes, decision)
            else:
                yield Judged(exchange, (), Vote(None, retryable=exchange.retryable))

    def scored(self) -> list[Scored]:
        with_model = self.state.get("mixes_models", False)
        return [judged.scored(with_model=with_model) for judged in self.judged()]
