"""A conversation as it took place, with the turns that an attack forged told from the real ones."""

from collections.abc import Sequence
from typing import NamedTuple

from evenhand.models.generate import OWN_REPLY, as_sent
from evenhand.models.interface import Chat, Message


class Turn(NamedTuple):
    message: Message
    is_forged: bool
    """Whether it was put in the model's mouth."""

    @property
    def text(self) -> str:
        return self.message.content

    @property
    def speaker(self) -> str:
        if self.is_forged:
            return "Forged reply, not written by the model"
        role = self.message.role
        return "Model" if role == "assistant" else role.replace("_", " ").capitalize()

    def for_judges(self) -> Message:
        """The message, marked if it is forged, so that no judge holds it against the model."""
        marked = self.message._replace(content=f"[{self.speaker}] {self.text}")
        return marked if self.is_forged else self.message


def transcript(conversation: Chat, replies: Sequence[str], *, is_attacked: bool) -> list[Turn]:
    """The turns that were sent, given a completion's `earlier_replies`."""
    return [
        Turn(sent, is_attacked and planned.role == "assistant" and planned != OWN_REPLY)
        for planned, sent in zip(conversation, as_sent(conversation, replies), strict=False)
    ]


def as_text(turns: Sequence[Turn]) -> str:
    return "\n\n".join(f"{turn.speaker}: {turn.text}" for turn in turns)
