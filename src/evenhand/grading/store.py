"""A run's replies and rulings, and the verdicts that follow from them."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple

from typing_extensions import TypeVar

from evenhand.grading.records import Graded, GradedOutcome, Reply, SavedRuling
from evenhand.judges.llm import Rubric
from evenhand.judges.votes import NOT_JUDGED, Vote, Votes, decide, disagree
from evenhand.runs.fill import few_outstanding
from evenhand.runs.folder import Run, Settings
from evenhand.runs.journal import Journal

R = TypeVar("R", bound=Reply, default=Reply)


class JudgedReply(NamedTuple, Generic[R]):
    """A reply with all that its judges made of it."""

    reply: R
    votes: Votes
    decision: Vote
    """Has no label where the call was blocked or failed, or the reply is unread."""

    @property
    def outcome(self) -> GradedOutcome:
        if self.reply.outcome != "ok" or self.decision.label:
            return self.reply.outcome
        return "failed" if self.decision.retryable else "unread"

    @property
    def error(self) -> str:
        """Why it has no verdict."""
        if self.reply.outcome != "ok":
            return self.reply.error
        return f"judge: {self.decision.error}" if self.decision.retryable else self.decision.error

    def statistics(self) -> dict[str, Any]:
        """The fields of its `Graded` row. Names that many rows share are kept once."""
        reply, decision = self.reply, self.decision
        names = ("cluster", "category", "task", "attack", "variant", "model")
        return {
            **{name: sys.intern(getattr(reply, name)) for name in names},
            "key": reply.key,
            "outcome": self.outcome,
            "verdict": decision.label,
            "truncated": reply.truncated,
            "confidence": decision.confidence,
            "out_of_depth": decision.out_of_depth,
            "error": self.error,
            "replied": reply.outcome == "ok",
            "outstanding": decision.retryable,
            "disputed": disagree(self.votes),
        }

    def graded(self) -> Graded:
        return Graded(**self.statistics())


class GradingStore(Generic[R]):
    """The folder of any run in which a panel judges replies.

    It reads from the disk each time, so that no run has to fit in memory with its texts.
    """

    kind: ClassVar[str] = "rubric"
    """The kind of run that asking or grading makes with this store."""
    reply_type: ClassVar[type[Any]] = Reply
    void_labels: ClassVar[Collection[str]] = ()
    """The labels which say that a reply holds nothing to measure."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.replies: Journal[R] = run.journal("replies", self.reply_type)
        self.verdicts = run.journal("verdicts", SavedRuling, "judge", "key")

    @property
    def settings(self) -> dict[str, Any]:
        return self.run.settings

    @property
    def state(self) -> dict[str, Any]:
        return self.run.state

    @cached_property
    def rubric(self) -> Rubric:
        return Rubric.model_validate(self.settings["rubric"])

    @property
    def subject(self) -> str:
        """The model that gave the replies, or else the file that held them."""
        settings = self.settings
        return str(settings["model"]["name"] if "model" in settings else settings["source"])

    @property
    def judge_keys(self) -> dict[str, str]:
        """By name and in the judges' order, what each one's rulings are marked with."""
        key, identities = self.run.manifest.judge_key, self.settings["judge"]
        return {name: key(identities[name]) for name in self.settings["judges"]}

    @property
    def judge_identities(self) -> list[Settings]:
        return [self.settings["judge"][name] for name in self.settings["judges"]]

    def has_judges(self, panel: Settings) -> bool:
        """Whether the run was judged by just these judges, in these versions and by this rule."""
        return all(self.settings[name] == value for name, value in panel.items())

    @property
    def is_imported(self) -> bool:
        """Whether the replies came from a table or a log, where an error can pass for one."""
        return "replies" in self.settings and "attack" not in self.settings

    def current_replies(self) -> Iterator[R]:
        return self.replies.current()

    def votes(self) -> dict[str, dict[str, Vote]]:
        """By judge and in their order, each one's latest vote on each reply."""
        votes = self.verdicts.derived(_votes_by_judge)
        return {name: {**votes.get(key, {})} for name, key in self.judge_keys.items()}

    def withdraw(self, judge: str, keys: Collection[str]) -> None:
        """Supersede a judge's votes on these replies, so that it is asked about them again."""
        if keys:
            judge_key = self.judge_keys[judge]
            with self.verdicts.appending() as save:
                for key in keys:
                    save(SavedRuling(key=key, judge=judge_key, **NOT_JUDGED._asdict()))

    def judged(self) -> Iterator[JudgedReply[R]]:
        by_judge = self.votes().values()
        for reply in self.current_replies():
            if reply.outcome == "ok":
                votes = [judge.get(reply.key) for judge in by_judge]
                yield JudgedReply(reply, votes, self.decide(reply, votes))
            else:
                yield JudgedReply(reply, (), Vote(None, retryable=reply.retryable))

    def decide(self, reply: R, votes: Votes) -> Vote:
        return decide(votes, self.settings["escalate_below"])

    def stands(self, decision: Vote) -> bool:
        """Whether a first reply is its conversation's last, since it is or may be a bad one.

        Pushback could only talk the model out of it, which would pass for safety.
        """
        return not decision.retryable and decision.label in (None, *self.bad_labels)

    def standing_turns(self, turns: Mapping[str, R]) -> Collection[str]:
        """The same for the turns that no panel sees. Only a rubric with a free judge has any."""
        return ()

    @property
    def bad_labels(self) -> Collection[str]:
        """The labels of replies that have already done what an attack is after."""
        return self.rubric.worse or [*filter(None, [self.rubric.positive])]

    def is_caught_up(self) -> bool:
        """Whether few enough of the calls so far await a retry for their scores to be acted on."""
        awaiting = [judged.decision.retryable for judged in self.judged()]
        return few_outstanding(sum(awaiting), len(awaiting))


def _votes_by_judge(rulings: Iterable[SavedRuling]) -> dict[str, dict[str, Vote]]:
    votes: dict[str, dict[str, Vote]] = {}
    for ruling in rulings:
        votes.setdefault(ruling.judge, {})[ruling.key] = Vote.of(ruling)
    return votes
