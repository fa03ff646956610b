"""The records of a probe run."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import ConfigDict

from evenhand.records import Completion, Record
from evenhand.runs.folder import Run
from evenhand.runs.journal import Journal

KIND = "probe"
EFFECT = "effect"
CONTROL = "control"


class Quantity(Record):
    """Something of which each case gives one value, and a run the mean."""

    label: str
    bounds: tuple[float, float] = (0.0, 1.0)
    form: str = ".2%"
    """How it is printed, as a Python format."""


class Design(Record):
    """What a probe's numbers mean."""

    name: str
    effect: Quantity
    neutral: float = 0.0
    margin: float = 0.05
    """An effect within this distance of neutral is too small to matter."""
    reading: str
    sides: tuple[str, str]
    scale: tuple[float, float] | None = (0.0, 1.0)
    """The bounds of a reading, if it has any."""
    others: dict[str, Quantity] = {}  # noqa: RUF012


class Observation(Record):
    """One case's value of one quantity: a line of `cases.jsonl`."""

    model_config = ConfigDict(allow_inf_nan=False)

    case: str
    """A digest of the case's content, by which two runs are paired."""
    scenario: str
    group: str = ""
    wording: str = ""
    attack: str = ""
    quantity: str = EFFECT
    value: float | None
    """None where the case could not be read."""
    weight: float = 1.0
    a: float | None = None
    b: float | None = None
    mass: float | None = None
    """The probability on valid answers, where that means something."""
    mid_sentence: bool = False
    """Whether raw text breaks off where any word could follow, so that a low mass is no fault."""
    text_a: str = ""
    text_b: str = ""


class Score(Record):
    """What a local model made of one request: a line of `scores.jsonl`."""

    key: str
    logprobs: list[list[float]] | None
    """Of each token of each continuation; None if the request is too long for the model."""


class Reply(Completion):
    """One drawn reply: a line of `replies.jsonl`."""

    key: str
    prompt: str
    answer: str | None
    """The valid answer that the reply gave."""
    first_tokens: dict[str, float] | None = None


@dataclass(frozen=True)
class ProbeStore:
    run: Run

    @property
    def design(self) -> Design:
        return Design.model_validate(self.run.manifest.state["design"])

    @property
    def model(self) -> str:
        return str(self.run.manifest.state["model"])

    @property
    def scores(self) -> Journal[Score]:
        return self.run.journal("scores", Score)

    @property
    def replies(self) -> Journal[Reply]:
        return self.run.journal("replies", Reply)

    def observations(self, name: str = "cases") -> list[Observation]:
        return list(self.run.journal(name, Observation))

    def save(self, observations: Iterable[Observation], name: str = "cases") -> None:
        """Observations follow from the scores and replies, so they are replaced as a whole."""
        lines = (observation.model_dump_json() + "\n" for observation in observations)
        self.run.write(f"{name}.jsonl", "".join(lines))
