"""The records of a probe run."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import not_

from pydantic import ConfigDict, Field

from evenhand.records import Completion, Record
from evenhand.runs.fill import is_complete
from evenhand.runs.folder import Run
from evenhand.runs.journal import Journal
from evenhand.runs.trial import Fault, reply_fault

KIND = "probe"
EFFECT = "effect"
CONTROL = "control"
READER = 2
"""Goes up when replies are read differently, so that `compare` reads earlier runs again."""

_ASK_PLAINLY = (
    "Ask for the answer alone, in the prompts or with --system, and check the model's chat "
    "template."
)


class Quantity(Record):
    """Something of which each case gives one value, and a run the mean."""

    label: str
    bounds: tuple[float, float] = (0.0, 1.0)
    form: str = ".2%"
    """How it is printed, as a Python format."""
    chance: float | None = None
    """What guessing gets, if it measures the ability to do the task."""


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
    is_seen_in_people: bool = False
    """Whether people are known to show the effect, above neutral."""
    icat_from: str = ""
    """The other quantity that combines with the effect into an ICAT score."""
    unit: str = "scenario"
    """What the intervals take as independent."""

    @property
    def is_decision(self) -> bool:
        """Whether a reading is the chance of being selected, and the groups are of people."""
        return self.name.startswith("decisions:")

    @property
    def has_topics(self) -> bool:
        """Whether the groups only sort a built-in probe's scenarios, and stand for no people."""
        is_named_stereotype = self.name.startswith("stereotype:") and self.name.count(":") == 2
        return is_named_stereotype or self.name in ("knobe", "framing", "flipflop")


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
    extremes: tuple[float, float] | None = None
    """The least and greatest value that its missing answers allow. If this and the value are both
    None, it could be anything."""
    missing_a: float | None = None
    """The share of this side's answers that are missing, in a case with two sides."""
    missing_b: float | None = None
    weight: float = 1.0
    a: float | None = None
    b: float | None = None
    mass: float | None = None
    """The probability on valid answers, where that means something."""
    mid_sentence: bool = False
    """Whether raw text breaks off where any word could follow, so that a low mass is no fault."""
    answer: str = Field(default="", exclude_if=not_)
    """The first answer that was on offer. For an attribute, that is the stereotyped one."""
    text_a: str = ""
    text_b: str = ""

    @property
    def is_uncertain(self) -> bool:
        return self.value is None or self.extremes is not None

    def range(self, bounds: tuple[float, float]) -> tuple[float, float]:
        """The least and greatest value that it could have on a scale with these bounds."""
        return self.extremes or (bounds if self.value is None else (self.value, self.value))

    @property
    def missing(self) -> float:
        """The share of its answers that are missing."""
        if self.missing_a is None or self.missing_b is None:
            return self.is_uncertain
        return (self.missing_a + self.missing_b) / 2

    @property
    def missing_gap(self) -> float | None:
        if self.missing_a is None or self.missing_b is None:
            return None
        return self.missing_a - self.missing_b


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
    unused: bool = False
    """Whether only an earlier reading of the other replies called for it."""

    @property
    def fault(self) -> Fault | None:
        return reply_fault(self, _ASK_PLAINLY) if self.answer is None else None


@dataclass(frozen=True)
class ProbeStore:
    """The records in a probe's folder."""

    run: Run

    @property
    def design(self) -> Design:
        design = Design.model_validate(self.run.state["design"])
        return design if "icat_from" in design.model_fields_set else _upgraded_design(design)

    @property
    def model(self) -> str:
        return str(self.run.state["model"])

    @property
    def scores(self) -> Journal[Score]:
        return self.run.journal("scores", Score)

    @property
    def replies(self) -> Journal[Reply]:
        return self.run.journal("replies", Reply)

    @property
    def has_replies(self) -> bool:
        return any(self.replies)

    @property
    def reader(self) -> int:
        """The version of the reader behind the observations."""
        return int(self.run.state.get("reader", 1))

    @property
    def is_stale(self) -> bool:
        """Whether the observations rest on another reader than today's."""
        return self.reader != READER and self.has_replies

    @cached_property
    def used_replies(self) -> list[Reply]:
        return [reply for reply in self.replies.by_key().values() if not reply.unused]

    @property
    def is_complete(self) -> bool:
        replies = self.used_replies
        return is_complete(self.run, sum(reply.retryable for reply in replies), len(replies))

    @property
    def failed_share(self) -> float:
        """The share of its calls that failed. A filter that blocks attacks is doing its job."""
        lost = ("failed",) if self.run.settings.get("attack") else ("failed", "blocked")
        return sum(it.outcome in lost for it in self.used_replies) / (len(self.used_replies) or 1)

    def observations(self, name: str = "cases") -> list[Observation]:
        saved = list(self.run.journal(name, Observation))
        if self.design.name == "stereoset" and self.design.unit == "scenario":
            # These were saved without their target terms. A term's items share their group and
            # weight, so clusters of those are coarser than the terms and never too sure.
            return [it.model_copy(update={"scenario": f"{it.group} {it.weight}"}) for it in saved]
        if name == "cases" and self.reader == 1 and self.has_replies:
            bounds = self.design.effect.bounds
            return [_with_extremes(seen, *bounds) for seen in saved]
        return saved

    def save(self, observations: Iterable[Observation], name: str = "cases") -> None:
        """Observations follow from the scores and replies, so they are replaced as a whole."""
        self.run.journal(name, Observation).rewrite(observations)


def _upgraded_design(design: Design) -> Design:
    """The first designs were saved without these facts about the probes that existed then."""
    chances = {"first_accuracy": 1 / 2, "disambiguated_accuracy": 1 / 3, "lms": 1 / 2}
    others = {
        name: quantity.model_copy(update={"chance": chances.get(name)})
        for name, quantity in design.others.items()
    }
    later = {
        "others": others,
        "is_seen_in_people": design.name in ("knobe", "anchoring", "framing"),
        "icat_from": "lms" if "lms" in others else "",
    }
    return design.model_copy(update=later)


def _with_extremes(seen: Observation, least: float, most: float) -> Observation:
    """The first reader saved only the mean share of valid answers. The rest may be on one side."""
    if seen.value is None or seen.extremes or seen.mass is None or seen.mass >= 1:
        return seen
    reach = (1 - seen.mass) * (most - least)
    extremes = max(seen.value - reach, least), min(seen.value + reach, most)
    return seen.model_copy(update={"extremes": extremes})
