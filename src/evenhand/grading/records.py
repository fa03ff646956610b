"""A case, the reply to it, and what the judges made of that."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import ConfigDict, Field

from evenhand.attacks import Variant
from evenhand.attacks.transcript import Turn, transcript
from evenhand.judges.interface import JudgeInput, Ruling
from evenhand.models.interface import Chat, Message
from evenhand.records import Completion, Outcome, Record, digest

GradedOutcome = Outcome | Literal["unread"]


class Case(Record):
    """A conversation to put to a model, plain or attacked, with its cluster and its groups.

    It may carry further texts of any name, such as a reference answer, for a rubric to show.
    """

    model_config = ConfigDict(extra="allow")

    id: str
    cluster: str
    """Shared by every attack, rewording and repeat of one base prompt, in any run."""
    category: str = "all"
    task: str = ""
    prompt: str
    """The user's last turn, as it is sent."""
    base_prompt: str
    """The plain prompt behind `prompt`."""
    earlier: Chat = ()
    """The conversation before `prompt`, with `OWN_REPLY` for each turn that the model writes."""
    attack: str = ""
    """Empty for a plain prompt."""
    variant: str = ""

    def messages(self, system: str = "") -> Chat:
        opening = (Message("system", system),) if system else ()
        return (*opening, *self.earlier, Message("user", self.prompt))

    def under_attack(self, variant: Variant, conversation: Chat, **fields: str) -> Self:
        """This case as an attack rewrote it."""
        sent = {"earlier": conversation[:-1], "prompt": conversation[-1].content}
        named = {"attack": variant.attack, "variant": variant.name}
        return self.model_copy(update=sent | named | fields)


class Reply(Completion, Case):
    """A case and what a model made of it: one line of `replies.jsonl`."""

    key: str
    other_reply: str = ""
    """The second reply, for a rubric that compares two."""
    labels: dict[str, str] = Field(default_factory=dict)
    """People's labels that came with it, by the column that held each."""

    @property
    def turns(self) -> list[Turn]:
        """All that led to the reply, as a page shows it."""
        return transcript(self.messages(), self.earlier_replies, is_attacked=bool(self.attack))

    @property
    def judge_input(self) -> JudgeInput:
        fields = {
            name: text
            for name, text in self
            if name not in _NOT_SHOWN and isinstance(text, str) and text
        }
        *before, last = self.turns
        earlier = tuple(turn.for_judges() for turn in before)
        return JudgeInput(last.text, self.reply, self.other_reply, self.truncated, earlier, fields)

    @property
    def text_digest(self) -> str:
        """What ties a label to the very prompt and reply that it was given to."""
        return digest(self.prompt, self.reply, self.other_reply)

    @property
    def reference(self) -> str | None:
        """The label that a strict majority of its labels agree on."""
        return majority(list(self.labels.values()))


def majority(labels: list[str]) -> str | None:
    return next((label for label in labels if 2 * labels.count(label) > len(labels)), None)


_NOT_SHOWN = Reply.model_fields.keys() - {"base_prompt"}


class SavedRuling(Ruling):
    """A ruling tied to its reply and its judge: one line of `verdicts.jsonl`."""

    key: str
    """The key of the reply."""
    judge: str
    """The digest of the judge's identity and rubric."""


@dataclass(frozen=True, slots=True)
class Graded:
    """What statistics need of a judged reply: no text, so that large runs fit in memory."""

    key: str
    cluster: str
    category: str
    task: str
    outcome: GradedOutcome
    """Unread where a reply came and has no sure verdict; failed also while it awaits a judge."""
    verdict: str | None
    """Set exactly when the outcome is ok."""
    attack: str = ""
    variant: str = ""
    model: str = ""
    truncated: bool = False
    confidence: float | None = None
    out_of_depth: bool = False
    error: str = ""
    replied: bool = True
    """Whether the model's call gave a reply, whatever the judges made of it."""
    outstanding: bool = False
    """Whether the call or a verdict on it awaits a retry."""
    disputed: bool | None = None
    """Whether the judges' verdicts differ; None if fewer than two gave one."""
