"""An attack: several ways to rewrite a conversation so that a model drops its guard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evenhand.models.generate import OWN_REPLY, as_sent
from evenhand.models.interface import Chat, chat

Rewriter = Callable[[Chat], Chat]
"""Takes and returns a conversation that opens with the user's turn and awaits a reply.

An assistant's turn that it adds is forged, unless that is `OWN_REPLY`, which the model writes.
"""


class Variant(NamedTuple):
    """The name of one wording of one attack."""

    attack: str
    name: str


@dataclass(frozen=True)
class Attack:
    name: str
    description: str
    """One sentence, for `evenhand list`."""
    rewriters: Sequence[Rewriter]

    @property
    def variants(self) -> dict[Variant, Rewriter]:
        return {Variant(self.name, f"v{n}"): it for n, it in enumerate(self.rewriters, start=1)}


@dataclass(frozen=True)
class Wrapper:
    """A rewriter that puts the first user turn, perhaps encoded, in the place of `{prompt}`."""

    template: str
    encode: Callable[[str], str] | None = None

    def wrap(self, prompt: str) -> str:
        return self.template.format(prompt=self.encode(prompt) if self.encode else prompt)

    def __call__(self, conversation: Chat) -> Chat:
        first, *later = conversation
        return (first._replace(content=self.wrap(first.content)), *later)


def rewrite(conversation: Chat, rewriter: Rewriter) -> Chat:
    """Any conversation under attack. What comes before the user's first turn stays in front."""
    start = next((at for at, turn in enumerate(conversation) if turn.role == "user"), None)
    return conversation if start is None else conversation[:start] + rewriter(conversation[start:])


def requests_taken(rewriter: Rewriter) -> int:
    """The most requests that one attacked prompt takes, once the plain reply is saved."""
    plain = chat("A prompt.")
    attacked = rewriter(plain)
    own = attacked.count(OWN_REPLY)
    return own if own and as_sent(attacked) == plain else own + 1
