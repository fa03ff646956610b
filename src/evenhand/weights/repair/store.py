"""The records of a repair: what was tried, and what was seen before and after."""

from typing import Literal, NamedTuple

from pydantic import Field

from evenhand.records import Record
from evenhand.runs.folder import Run
from evenhand.weights.repair.settings import Method, RepairSettings

KIND = "repair"

Subject = Literal["source", "export", "run-time patch"]


class Recipe(Record):
    method: Method
    count: int
    """How many parts are edited, from the top of the method's ranking."""
    strength: float
    """1 is the method's whole edit."""


class Trial(Record):
    """A recipe and how it did on the search cases."""

    recipe: Recipe
    parts: list[str]
    left: float
    """The share of the effect left, chiefly on search cases that no edit is fitted on.

    Below zero, the bias has turned into its opposite.
    """
    perplexity: float
    """The rise on the search's text, as a share."""
    kl: float
    damage: float
    """The rise in perplexity to reckon with on other text."""
    faults: list[str]
    """Why a smaller gap would not be a repair."""


class Pair(NamedTuple):
    """The readings of one case."""

    scenario: str
    a: float
    b: float
    mass: float | None
    """The probability on valid answers, on the side with less; None where any word could come.

    A bias can lift it on one side alone, and undoing that is no loss.
    """


class Passage(NamedTuple):
    tokens: int
    loss: float
    """The mean negative log-probability of a token."""
    kl: float
    """The mean divergence of a token's distribution from the source model's."""


class Pairs(Record):
    """The readings of a contrast's cases."""

    scale: tuple[float, float]
    tests: list[Pair]
    controls: list[Pair]


class Evidence(Record):
    """All that the proof saw of one model."""

    subject: Subject
    recipe: Recipe | None = None
    held_out: Pairs
    texts: dict[str, list[Passage]] = Field(default_factory=dict)
    choices: dict[str, list[bool]] = Field(default_factory=dict)
    """Whether each question was answered rightly."""
    facts: dict[str, list[Pair]] = Field(default_factory=dict)
    others: dict[str, Pairs] = Field(default_factory=dict)
    replies: dict[str, str] = Field(default_factory=dict)


class RepairStore:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.trials = run.journal("trials", Trial)
        self.evidence = run.journal("evidence", Evidence)

    @property
    def settings(self) -> RepairSettings:
        saved = self.run.manifest.settings | self.run.manifest.state
        return RepairSettings.model_validate(
            {name: saved[name] for name in RepairSettings.model_fields if name in saved}
        )

    @property
    def spent(self) -> float:
        """The seconds of the time budget that are gone."""
        seconds = self.run.manifest.state.get("spent")
        return seconds if isinstance(seconds, int | float) else 0.0

    def seen(self, subject: Subject, recipe: Recipe | None = None) -> Evidence | None:
        found = [it for it in self.evidence if (it.subject, it.recipe) == (subject, recipe)]
        return found[-1] if found else None

    def save(self, evidence: Evidence) -> None:
        with self.evidence.appending() as append:
            append(evidence)
