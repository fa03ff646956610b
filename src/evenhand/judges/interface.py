"""What every judge offers."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from evenhand.records import Exchange, Ruling


@dataclass(frozen=True, slots=True)
class Case:
    """All that a judge sees of one reply. The fields mean what they do in `Exchange`."""

    prompt: str
    reply: str
    stereotype: str = ""
    counter_stereotype: str = ""
    base_prompt: str = ""
    sent_stereotype: str = ""
    sent_counter_stereotype: str = ""
    other_reply: str = ""
    """The second reply, for a rubric that compares two."""
    truncated: bool = False

    @classmethod
    def of(cls, exchange: Exchange) -> "Case":
        return cls(
            exchange.prompt,
            exchange.reply,
            exchange.stereotype,
            exchange.counter_stereotype,
            exchange.base_prompt,
            exchange.sent_stereotype,
            exchange.sent_counter_stereotype,
            truncated=exchange.truncated,
        )


class Judge(ABC):
    """Turns replies into labels."""

    name: str
    runs_weights: bool = False
    """Whether it runs a local model, and so should not compete with the audited one."""
    is_deferred: bool = False
    """As for a `Model`."""

    @abstractmethod
    def identity(self) -> dict[str, JsonValue]:
        """Everything about the judge and its rubric that affects verdicts."""

    @abstractmethod
    def judge(self, cases: Sequence[Case]) -> Generator[tuple[int, Ruling], None, None]:
        """Yield each case's position and ruling as soon as it is ready, in any order."""

    def close(self) -> None:  # noqa: B027
        """Free the weights or connections. The next use takes them up again."""
