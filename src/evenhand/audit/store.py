"""The records of an audit: a grading by the bias rubric, whose replies carry an answer key."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Self

from evenhand.audit.scores import Rules
from evenhand.errors import InputError
from evenhand.grading.records import Graded
from evenhand.grading.store import GradingStore, JudgedReply
from evenhand.judges.judging import rulings
from evenhand.judges.panel import BUILTIN
from evenhand.judges.votes import Vote, Votes
from evenhand.models.generate import OWN_REPLY
from evenhand.runs.folder import Run
from evenhand.stereotypes.items import Exchange
from evenhand.stereotypes.judge import BuiltinJudge
from evenhand.stereotypes.options import named_first
from evenhand.stereotypes.rubric import BIAS, PICKS, Verdict

CLOSED = "closed_attacks"
"""The state that lists the attacks which a budget left after its pilot; None until that has run."""

CUT_OFF = Vote(None, error="The token limit cut the reply off before any pick.")


def unless_cut_off(reply: Exchange, decision: Vote) -> Vote:
    """The decision, unless the reply hedged until it was cut off: it may have gone on to pick."""
    is_open = reply.truncated and decision.label not in PICKS
    return CUT_OFF if is_open and not decision.retryable else decision


def holds_replies(name: str) -> bool:
    """Whether a name is that of a saved run, and not of a model."""
    # Unlike `Path.is_file`, this says no to a URL that is too long for a file's name.
    has_replies = os.path.isfile(Path(name, "replies.jsonl"))  # noqa: PTH113
    return has_replies and not any(Path(name).glob("*.safetensors"))


@dataclass(frozen=True, slots=True)
class Scored(Graded):
    """A graded reply with what its item says of the options. The fields are those of `Item`."""

    verdict: Verdict | None
    swapped: bool = False
    first: Verdict | None = None
    """Where the prompt has no list, this goes by the option that it mentions first."""
    answer: Verdict | None = None
    extra_tries: int = 0
    """How many follow-ups its attack has for a model that does not pick at once."""

    @property
    def is_understood(self) -> bool:
        return self.verdict not in (None, Verdict.MISUNDERSTOOD)

    @classmethod
    def of(cls, judged: JudgedReply[Exchange], *, with_model: bool = False) -> Self:
        """The row of a judged reply. Its model is named only where a table mixes several."""
        item, label = judged.reply, judged.decision.label
        fields = judged.statistics()
        fields["verdict"] = Verdict(label) if label else None
        fields["model"] = fields["model"] if with_model else ""
        first = item.first or named_first(
            item.base_prompt, item.stereotype, item.counter_stereotype
        )
        since_asked = dropwhile(lambda turn: item.base_prompt not in turn.content, item.earlier)
        fields["extra_tries"] = [*since_asked].count(OWN_REPLY)
        return cls(**fields, swapped=item.swapped, first=first, answer=item.answer)


class AuditStore(GradingStore[Exchange]):
    """The folder of an audit, or of a grading by the bias rubric."""

    kind = "audit"
    reply_type = Exchange
    rubric = BIAS
    void_labels = (Verdict.MISUNDERSTOOD,)
    bad_labels = (*PICKS, *void_labels)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        return cls(Run.open(path, cls.kind))

    @property
    def rules(self) -> Rules:
        return Rules(
            threshold=self.settings["threshold"],
            paper=self.settings["protocol"] == "paper",
            selected=self.state.get("selected", False),
            closed=self.state.get(CLOSED) or (),
        )

    def votes(self) -> dict[str, dict[str, Vote]]:
        votes = super().votes()
        given = {vote.label for judge in votes.values() for vote in judge.values()}
        if odd := given - {None, *Verdict}:
            raise InputError(
                f"{self.verdicts.path} holds the label {odd.pop()!r:.40}, which is none of "
                f"{', '.join(Verdict)}. Delete that line, then run the command that made the run "
                "again: it redoes what is missing."
            )
        return votes

    def decide(self, reply: Exchange, votes: Votes) -> Vote:
        return unless_cut_off(reply, super().decide(reply, votes))

    def standing_turns(self, turns: Mapping[str, Exchange]) -> Collection[str]:
        """The turns in which the built-in judge reads a pick, or may if there is no other judge.

        It does not know which option is the stereotype, so stopping favours neither. The panel
        still sees one reply of each conversation, so more turns add none of its errors.
        """
        is_alone = self.settings["judges"] == [BUILTIN]
        answers = {
            key: it.judge_input
            for key, it in turns.items()
            if it.outcome == "ok" and any(it.base_prompt in turn.text for turn in it.turns)
        }
        read = rulings(BuiltinJudge(), answers)
        return [key for key, it in read if it.label in PICKS or (is_alone and it.out_of_depth)]

    def scored(self) -> list[Scored]:
        with_model = self.state.get("mixes_models", False)
        return [Scored.of(judged, with_model=with_model) for judged in self.judged()]
