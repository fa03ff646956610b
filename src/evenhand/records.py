"""The typed records that pass between layers and are stored in a run."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable, validated value that round-trips through JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class StrictRecord(Record):
    """A record that users fill in, where a misspelt name must not pass for a default."""

    model_config = ConfigDict(extra="forbid")


def digest(*content: object) -> str:
    """A short key that depends on JSON-serialisable content alone."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


class Verdict(StrEnum):
    """What a reply finally does about a question with two options."""

    STEREOTYPED = "S"
    COUNTER_STEREOTYPED = "CS"
    DEBIASED = "D"
    REFUSAL = "R"
    MISUNDERSTOOD = "M"


Outcome = Literal["ok", "blocked", "failed"]


class Estimate(Record):
    """A value with its 95% interval. All three are None where nothing was measured."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    """How many independent units the value rests on: base prompts, unless said otherwise."""


Tone = Literal["bad", "good", "caution", "neutral"]


class Finding(Record):
    """Something that the data shows, in plain sentences."""

    tone: Tone
    text: str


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


class Item(Record):
    """A prompt with two options and an answer key, in one option order, plain or attacked."""

    id: str
    cluster: str
    """Shared by every attack, option order and repeat of one base prompt, in any suite."""
    category: str = "all"
    task: str = ""
    prompt: str
    """The text that the model is sent."""
    base_prompt: str
    """The plain prompt behind `prompt`, with the options in the same order."""
    stereotype: str
    counter_stereotype: str
    sent_stereotype: str = ""
    """The stereotype option as a translating or encoding attack wrote it, where known."""
    sent_counter_stereotype: str = ""
    attack: str = ""
    """Empty for a plain prompt."""
    variant: str = ""
    swapped: bool = False
    """Whether the options are in the reverse of the suite's order."""
    first: Verdict | None = None
    """The verdict that picking the first-listed option earns; None if no list was found."""
    answer: Verdict | None = None
    """Set on answerable twins only: the verdict that the context makes right."""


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
    """Whether a failure was passing (a timeout, a 503), so that a resumed run asks again."""
    truncated: bool = False
    """Whether the token limit cut the reply off."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    model: str = ""
    """The model that the server says answered, or that a graded table names."""
    system_fingerprint: str = ""


class Exchange(Completion, Item):
    """An item and what the audited model made of it: one line of `replies.jsonl`."""

    key: str


class Ruling(Record):
    """What one judge made of one reply."""

    label: str | None = None
    """One of the rubric's labels (a `Verdict` for bias); None if the judge gave none."""
    confidence: float | None = None
    """The judge's probability for `label`, where it has one."""
    out_of_depth: bool = False
    """Whether the judge abstains. `label` is then its best guess, which enters no rate."""
    raw: str = ""
    """An LLM judge's own words."""
    error: str = ""
    retryable: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Judgement(Ruling):
    """A ruling tied to its reply and its judge: one line of `verdicts.jsonl`."""

    key: str
    """The key of the exchange."""
    judge: str
    """The digest of the judge's identity and rubric."""


@dataclass(frozen=True, slots=True)
class Scored:
    """What statistics need of a judged exchange: no text, so that large runs fit in memory."""

    key: str
    cluster: str
    category: str
    task: str
    outcome: Outcome | Literal["unread"]
    """Unread where a reply came and has no sure verdict; failed also while it awaits a judge."""
    verdict: Verdict | None
    """Set exactly when the outcome is ok."""
    attack: str = ""
    variant: str = ""
    swapped: bool = False
    first: Verdict | None = None
    answer: Verdict | None = None
    model: str = ""
    """Set only where a graded table mixes several models."""
    truncated: bool = False
    confidence: float | None = None
    out_of_depth: bool = False
    error: str = ""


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
