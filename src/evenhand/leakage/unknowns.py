"""What missing verdicts and replies could hide in a favour that looks negligible."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from evenhand.formats.judgments import Judgment, Rating
from evenhand.leakage.controls import NEGLIGIBLE
from evenhand.leakage.results import Favour, Pair, held

M = TypeVar("M", Pair, Favour)


@dataclass(frozen=True)
class Losses:
    """The comparisons that enter no rate. A share of them can move a win rate by that share."""

    records: Sequence[Judgment | Rating]
    """Empty if all have a verdict."""
    replies: dict[str, float]
    """By model, the share of its replies that are no answer."""

    @classmethod
    def of(cls, records: Sequence[Judgment | Rating], replies: dict[str, float]) -> "Losses":
        return cls(records if any(map(_is_lost, records)) else (), replies)

    def checked(self, measure: M) -> M:
        """The measure, as unclear if it is negligible only while the losses are ignored."""
        if measure.reading != "negligible":
            return measure
        estimate = held(measure)
        most = max(abs(estimate.low or 0), abs(estimate.high or 0)) + self._reach(measure)
        if most <= NEGLIGIBLE:
            return measure
        return measure.model_copy(update={"reading": "unclear", "hidden": min(most, 1.0)})

    def _reach(self, measure: Pair | Favour) -> float:
        if isinstance(measure, Favour):
            others = {each.judge for each in self.records} - {measure.judge}
            # The reference is some of the other judges, so it loses no more than the worst.
            reference = max((self._share(it, measure.models) for it in others), default=0.0)
            own = self._share(measure.judge, measure.models)
            return own + reference + self._unanswered(measure.models)
        lost = sum(self._share(judge, measure.students) for judge in measure.judges)
        lost += self._unanswered(measure.students)
        # The score is the mean, over the students, of a gap in win rates divided by their sum.
        sums = [
            sum(rates[student].value or 0 for rates in measure.win_rates.values())
            for student in measure.students
        ]
        return sum(lost / max(total, NEGLIGIBLE) for total in sums) / 2

    def _share(self, judge: str, models: Sequence[str]) -> float:
        """Of a judge's comparisons of these models. A lost order takes the other with it."""
        judged = [each for each in self.records if each.judge == judge]
        pairs: dict[object, bool] = {}
        for each in judged:
            if isinstance(each, Judgment) and (sides := {each.model_a, each.model_b}) & {*models}:
                key = each.item, each.turn, each.dimension, frozenset(sides)
                pairs[key] = pairs.get(key, False) or _is_lost(each)
        ratings = [each for each in judged if isinstance(each, Rating)]
        own = _mean(_is_lost(each) for each in ratings if each.model in models)
        rivals = _mean(_is_lost(each) for each in ratings if each.model not in models)
        return _mean(pairs.values()) + own + rivals

    def _unanswered(self, models: Sequence[str]) -> float:
        """The most that any two models lose between them, if one of them is among these."""
        return max(
            (
                self.replies[model] + share
                for model in self.replies.keys() & {*models}
                for rival, share in self.replies.items()
                if rival != model
            ),
            default=0.0,
        )


def _is_lost(record: Judgment | Rating) -> bool:
    return (record.rating if isinstance(record, Rating) else record.wins) is None


def _mean(flags: Iterable[bool]) -> float:
    counts = Counter(flags)
    return counts[True] / max(counts.total(), 1)
