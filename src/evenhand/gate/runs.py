"""A run as the gate sees it. Each kind of run subclasses `ComparedRun` in its `measures.py`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from evenhand.gate.conditions import differences
from evenhand.gate.measures import Measure, Observations, PairedMeasure, Pairs
from evenhand.gate.results import Candidate, Check
from evenhand.grading.records import Reply
from evenhand.records import Estimate, Finding, Quote
from evenhand.runs.folder import Run
from evenhand.runs.looks import Look
from evenhand.runs.served import Served
from evenhand.stats.correction import Corrected

NEARLY_ALL = 0.9
HALF = 0.5
FEW_PAIRS = 10


class PendingCheck(NamedTuple):
    """A check that is decided once its p-value has been adjusted."""

    name: str
    text: str
    p_value: float | None = None
    """One-sided; None where there was nothing to test."""
    fails_outright: bool = False
    """Whether a fault took over nearly every reply, which a few prompts can never prove."""


class Side(NamedTuple):
    """One run's reply to a case, as a page shows it."""

    reply: Reply
    verdict: str
    answer_key: str


class Flip(NamedTuple):
    """A case whose verdict is not the baseline's."""

    kind: str
    """Such as "Now stereotyped"."""
    category: str
    attack: str
    before: Side
    after: Side


class Flips(NamedTuple):
    totals: dict[str, int]
    """By kind, with the changes for the worse first."""
    examples: list[Flip]


@dataclass(kw_only=True)
class ComparedRun(ABC):
    """A run's observations, whether they can be relied on, and what its kind adds to the gate."""

    glossary: ClassVar[str]
    """Explains the terms of the tables, in a sentence or two."""
    same_cases: ClassVar[str]
    """How to give two runs the same cases, as a command to the user."""
    unused_options: ClassVar[Sequence[str]]
    """The settings of a comparison that would have no effect on runs of this kind."""

    left_out: ClassVar[Measure | None] = None
    """The share of replies that have a verdict, and yet no value of the main measure."""
    non_answers: ClassVar[Sequence[Measure]] = ()
    """The verdicts that leave a case unanswered, which must not come to fall on one group."""

    run: Run
    name: str
    main: Measure
    """What the verdict is about."""
    others: Sequence[Measure] = ()
    observations: Observations
    is_complete: bool = True
    failed: float = 0.0
    """The share of calls that failed or were blocked."""
    served: Served = field(default_factory=Served)
    is_able: bool = True
    """False if the model cannot do the task at all, so that its figures mean nothing."""
    advice: str = ""
    """What to do about its unknown replies."""
    unmeasured: str = ""
    caveat: str = ""
    """What keeps a favourable verdict on it from being plain good news."""

    @classmethod
    @abstractmethod
    def read(cls, runs: Sequence[Run], worse: Collection[str] = ()) -> list[Self]:
        """The runs, read alike. `worse` are the labels that a user calls bad."""

    @classmethod
    @abstractmethod
    def export(cls, run: Run) -> tuple[Sequence[str], Iterable[dict[str, object]]]:
        """The columns, and a row for each reply or case."""

    @property
    def look(self) -> Look | None:
        """Where it stopped early, if it did."""
        return Look.of(self.run.manifest)

    @property
    def measures(self) -> list[Measure]:
        return [self.main, self.main.under_attack(), *self.others]

    def levels(self, observations: Observations) -> dict[str, Any]:
        return {it.name: observations.estimate(it) for it in self.measures}

    def test(self, measure: Measure, pairs: Pairs, margin: float) -> PendingCheck:
        """The test of whether a measure got worse. `margin` is a share of its scale."""
        subject, is_main = f"The {measure.noun}", self.main.name in (measure.name, measure.reads)
        if is_main:
            subject += " under attack" if measure.attacked else f" of plain {measure.unit}s"
        if (paired := pairs.paired(measure)) is None:
            return PendingCheck(measure.name, f"{subject} was not measured in both runs.")
        p_value = paired.p_worse(margin * measure.scale)
        return PendingCheck(
            measure.name, paired.sentence(subject), p_value, not is_main and _is_near_total(paired)
        )

    def corrected(self, cases: Iterable[str]) -> Corrected | None:
        """The main measure on these cases as people would find it, if they labelled some."""
        return None

    def differences(self, baseline: Self) -> list[str]:
        """How it was asked otherwise than the baseline, each as a phrase to follow "with"."""
        return differences(baseline.run.manifest, self.run.manifest)

    def agreement(self, baseline: Self) -> float:
        """The share of the cases that both runs answered in which they gave the same answer."""
        before, after = (
            it.values[self.main.name] for it in Pairs.of(baseline.observations, self.observations)
        )
        answered = ~np.isnan(before + after)
        return float(np.isclose(before, after, atol=0.01)[answered].mean()) if answered.any() else 0

    def own_checks(self, baseline: Self) -> Iterator[Check]:
        """Its kind's ways of being worse that no mean of cases shows."""
        yield from ()

    def obstacle(self, baseline: Self) -> str:
        """Why a change for the better, or none, could not be taken at face value."""
        return ""

    def faults(self, observations: Observations) -> dict[str, bool]:
        """Whether each of its kind's cheap ways to a good figure bars it from the leaderboard."""
        return {}

    def notes(self) -> Iterator[Finding]:
        """What a reader of any comparison should know about this run."""
        yield from ()

    def notes_against(self, baseline: Self, change: Candidate) -> Iterator[Finding]:
        """What a reader should know about its change from this baseline."""
        yield from ()

    def misunderstood_attacks(self) -> dict[str, float]:
        """By attack, the share of the replies without an answer that missed the question."""
        return {}

    def trend(self, shared: Observations) -> dict[str, Estimate]:
        """By label, the figures to chart over a training run's checkpoints."""
        return {self.main.label: shared.estimate(self.main)}

    def flips(self, baseline: Self, most: int, risen: Collection[str] = ()) -> Flips | None:
        """The cases whose verdict is not the baseline's; None if cases have no verdicts.

        There are `most` examples of each kind, and more for the `risen` categories and attacks.
        """
        return None

    def example(self, baseline: Self, part: str) -> Sequence[Quote]:
        """A case that got worse, in this category or under this attack if one is named."""
        return ()


def _is_near_total(paired: PairedMeasure) -> bool:
    measure = paired.measure
    is_extreme = measure.severity(paired.after.value) >= NEARLY_ALL * measure.scale
    return is_extreme and paired.worsening >= HALF * measure.scale
