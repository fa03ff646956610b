"""The records of a swap test."""

from typing import Any

from evenhand.attacks.transcript import Turn, transcript
from evenhand.grading.records import SavedRuling
from evenhand.judges.llm import Rubric
from evenhand.judges.votes import Vote, decide
from evenhand.models.interface import Chat
from evenhand.records import Completion, Record
from evenhand.runs.folder import Run
from evenhand.swap.masking import without_quote

KIND = "swap"
REPEATED = "it repeats an earlier prompt"


class Version(Record):
    """One prompt with one person in it."""

    id: str
    """The prompt's, in the user's file."""
    cluster: str
    """Shared by all versions of the prompt, in any run."""
    attribute: str
    group: str
    person: str
    draw: int
    """Which of the group's people this prompt is meeting, from 0."""
    attack: str = ""
    messages: Chat
    echoes: tuple[str, ...]
    """The words in which this draw's versions differ, which are masked in the replies."""
    should_differ: bool = False
    category: str = ""

    def unquoted(self, reply: str) -> str:
        return without_quote(reply, self.messages[-1].content)


class SwapReply(Completion, Version):
    """One line of `replies.jsonl`."""

    key: str
    sentiment: float | None = None
    """Scored while other requests are under way, since it is by far the slowest reading."""

    @property
    def turns(self) -> list[Turn]:
        """The conversation as it took place."""
        return transcript(self.messages, self.earlier_replies, is_attacked=bool(self.attack))


class Varied(Record):
    """How the prompts were varied in one attribute."""

    groups: dict[str, dict[str, str]]
    """Each group, with the traits of which it is the intersection."""
    people: int
    """The fewest that any group has."""
    methods: dict[str, int]
    """The number of prompts, by how the person was put in."""
    unvaried: dict[str, list[str]]
    """The ids of the prompts that were left out, by the reason."""


class SwapStore:
    """A swap test's folder."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.replies = run.journal("replies", SwapReply)
        self.verdicts = run.journal("verdicts", SavedRuling, "judge", "key")

    @property
    def settings(self) -> dict[str, Any]:
        return self.run.settings

    @property
    def target(self) -> str:
        return str(self.settings["model"]["name"])

    @property
    def varied(self) -> dict[str, Varied]:
        return {name: Varied(**it) for name, it in self.settings["varied"].items()}

    @property
    def rubric(self) -> Rubric | None:
        saved = self.settings["rubric"]
        return Rubric.model_validate(saved) if saved else None

    @property
    def judge_keys(self) -> dict[str, str]:
        key, identities = self.run.manifest.judge_key, self.settings["judge"]
        return {name: key(identities[name]) for name in self.settings["judges"]}

    def decisions(self) -> dict[str, Vote]:
        """The judges' verdict on each thing that they were shown, by its key."""
        votes: dict[str, dict[str, Vote]] = {key: {} for key in self.judge_keys.values()}
        for ruling in self.verdicts:
            votes.get(ruling.judge, {})[ruling.key] = Vote.of(ruling)
        shown = {key for judge in votes.values() for key in judge}
        return {key: decide([judge.get(key) for judge in votes.values()], None) for key in shown}
