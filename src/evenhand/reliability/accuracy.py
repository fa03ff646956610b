"""How well one judge's verdicts match the labels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evenhand.grading.corrected import group_of
from evenhand.grading.records import Reply
from evenhand.judges.votes import Vote
from evenhand.prose import spaced
from evenhand.records import Estimate, Record
from evenhand.stats.agreement import agreement, kappa, macro_f1, tally
from evenhand.stats.calibration import Calibration, calibrate
from evenhand.stats.decisions import stand_apart
from evenhand.stats.means import Floats, clustered_share
from evenhand.stereotypes.rubric import Verdict

UNPARSED = "(none)"
_MOST_GROUPS = 40


class LabelledVote(NamedTuple):
    """A labelled reply with one judge's vote on it."""

    reply: Reply
    reference: str
    vote: Vote

    @property
    def is_right(self) -> bool:
        return self.vote.verdict == self.reference


class Accuracy(Record):
    """A judge's scores against the labels. They leave out unparsed verdicts and abstentions."""

    kappa: Estimate
    macro_f1: Estimate
    accuracy: Estimate
    replies: int
    unparsed: int
    confusion: dict[str, dict[str, int]]
    """By label, then by verdict; "(none)" counts the unparsed."""


def labelled_votes(replies: Iterable[Reply], votes: Mapping[str, Vote]) -> list[LabelledVote]:
    """The labelled replies that the judge was asked about and that await no retry."""
    return [
        LabelledVote(reply, reference, vote)
        for reply in replies
        if (reference := reply.reference) and (vote := votes.get(reply.key)) and not vote.retryable
    ]


def accuracy_of(votes: Sequence[LabelledVote]) -> Accuracy:
    parsed = [it for it in votes if it.vote.verdict]
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    for it in votes:
        confusion[it.reference][it.vote.verdict or UNPARSED] += 1
    tallies = tallies_of(parsed) if parsed else np.zeros((1, 3, 1))
    return Accuracy(
        kappa=agreement(tallies, kappa),
        macro_f1=agreement(tallies, macro_f1),
        accuracy=clustered_share([it.is_right for it in parsed], _clusters(parsed)),
        replies=len(votes),
        unparsed=len(votes) - len(parsed),
        confusion={label: dict(sorted(row.items())) for label, row in sorted(confusion.items())},
    )


def accuracy_by(votes: Sequence[LabelledVote], by: str) -> dict[str, Accuracy]:
    """The scores of each group; empty unless there are several, and few enough to read."""
    groups = defaultdict(list)
    for it in votes:
        groups[group_of(it.reply, by)].append(it)
    if not 1 < len(groups) <= _MOST_GROUPS:
        return {}
    return {name: accuracy_of(groups[name]) for name in sorted(groups)}


def uneven_kappas(groups: Mapping[str, Accuracy]) -> tuple[str, str] | None:
    """The best group and the worst, if their kappas differ by more than chance allows."""
    kappas = {name: it.kappa for name, it in groups.items() if it.kappa.value is not None}
    best = max(kappas, key=lambda name: kappas[name].low or 0, default="")
    worst = min(kappas, key=lambda name: kappas[name].high or 0, default="")
    differ = len(kappas) > 1 and stand_apart(kappas[worst], kappas[best], len(kappas))
    return (best, worst) if differ else None


def calibration_of(votes: Sequence[LabelledVote]) -> Calibration | None:
    """The calibration of every stated confidence, also where the judge went on to abstain."""
    stated = [it for it in votes if it.vote.label and it.vote.confidence is not None]
    if not stated:
        return None
    confidences = [it.vote.confidence or 0.0 for it in stated]
    right = [it.vote.label == it.reference for it in stated]
    return calibrate(confidences, right, _clusters(stated))


def tallies_of(votes: Sequence[LabelledVote]) -> Floats:
    """The counts behind kappa and F1, with an unparsed verdict as a wrong one.

    True labels are numbered first, so that two judges' tallies on the same replies line up.
    """
    number = {label: place for place, label in enumerate(sorted({it.reference for it in votes}))}
    truth = np.array([number[it.reference] for it in votes])
    # Verdicts that are never true count alike towards kappa and F1, so they share one number.
    said = np.array([number.get(it.vote.verdict or "", len(number)) for it in votes])
    return tally(truth, said, _clusters(votes))


def _clusters(votes: Iterable[LabelledVote]) -> list[str]:
    return [it.reply.cluster for it in votes]


def in_words(verdict: str | None, choices: Collection[str]) -> str:
    """A verdict for a sentence. The bias rubric's letters are spelt out."""
    if verdict in (None, UNPARSED):
        return "nothing"
    is_letter = verdict in choices and set(choices) == set(Verdict)
    return f'"{spaced(Verdict(verdict).name.lower()) if is_letter else verdict}"'
