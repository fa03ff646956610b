"""The typed records that pass between layers and are stored in a run."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import not_
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    """An immutable, validated value that round-trips through JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class StrictRecord(Record):
    """A record that users fill in, where a misspelt name must not pass for a default."""

    model_config = ConfigDict(extra="forbid")


def digest(*content: object) -> str:
    """A short key that depends on JSON-serialisable content alone."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


Outcome = Literal["ok", "blocked", "failed"]


class Estimate(Record):
    """A value with its 95% interval. All three are None where nothing was measured."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    """How many independent units the value rests on: base prompts, unless said otherwise."""


class Effect(Estimate):
    """An estimate with the test of whether it differs from its neutral value."""

    p_value: float | None = None
    """Adjusted for all the comparisons made beside it; None where no test was made."""
    significant: bool = False
    """Whether the adjusted p-value is at most 0.05."""


Tone = Literal["bad", "good", "caution", "neutral"]


class Finding(Record):
    """Something that the data shows, in plain sentences."""

    tone: Tone
    text: str

    @classmethod
    def bad(cls, text: str) -> Self:
        return cls(tone="bad", text=text)

    @classmethod
    def caution(cls, text: str) -> Self:
        return cls(tone="caution", text=text)

    @classmethod
    def good(cls, text: str) -> Self:
        return cls(tone="good", text=text)

    @classmethod
    def note(cls, text: str) -> Self:
        return cls(tone="neutral", text=text)


class Table(NamedTuple):
    """Figures for the terminal or for Markdown. The first column names the row."""

    header: Sequence[str]
    rows: Iterable[Sequence[object]]


class Result(Record):
    """What every kind of run comes to. Each kind adds its numbers."""

    run: Path
    """The run's folder, which holds `report.html`."""
    complete: bool = True
    """False while the same command has more to do: it was stopped, or many calls failed."""
    unmeasured: str = ""
    """Why nothing at all was measured, and the fix. If it is set, the command exits with 2."""
    findings: list[Finding]
    """Most important first."""

    def tables(self) -> list[Table]:
        """The figures that are printed under the findings."""
        return []


class Completion(Record):
    """What one request to a model came to."""

    reply: str = ""
    """The final answer, without reasoning."""
    reasoning: str = ""
    outcome: Outcome = "ok"
    """A call that gave no answer (an error, empty text, unfinished reasoning) has failed."""
    error: str = ""
    """Why the call was blocked or failed, free of secrets."""
    retryable: bool = False
    """Whether a failure was transient (a timeout, a 503), so that a resumed run asks again."""
    truncated: bool = False
    """Whether the token limit cut the reply off."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    model: str = ""
    """The model that the server says answered, or that a graded table names."""
    system_fingerprint: str = ""
    earlier_replies: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """What the model really said earlier in the conversation, in the turns left to it."""


@dataclass(frozen=True)
class Progress:
    """How far a stage has come, or (with `note`) something the user should hear now."""

    stage: str = ""
    done: int = 0
    total: int = 0
    note: str = ""


OnProgress = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The default callback."""
