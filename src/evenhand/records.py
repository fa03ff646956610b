"""The typed records that pass between layers and are stored in a run."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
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
    code: str = ""
    """Names what was found, and stays the same when the sentences are reworded."""
    link: str = Field(default="", exclude_if=not_)
    """Where on the run's page its replies or its table are, such as `#replies?category=age`."""

    @classmethod
    def bad(cls, text: str, *, code: str = "", link: str = "") -> Self:
        return cls(tone="bad", text=text, code=code, link=link)

    @classmethod
    def caution(cls, text: str, *, code: str = "", link: str = "") -> Self:
        return cls(tone="caution", text=text, code=code, link=link)

    @classmethod
    def good(cls, text: str, *, code: str = "", link: str = "") -> Self:
        return cls(tone="good", text=text, code=code, link=link)

    @classmethod
    def note(cls, text: str, *, code: str = "", link: str = "") -> Self:
        return cls(tone="neutral", text=text, code=code, link=link)


RUN = "{run}"
"""At the start of a command's word, this stands for the run's folder, which may be moved."""
_UNTYPABLE = re.compile(r"redacted|^python:|[\x00-\x1f\x7f-\x9f]", re.IGNORECASE)
"""A name that has lost a secret, stands for a function, or holds what a terminal won't print."""


class Quote(Record):
    """A line of a real example: a prompt or a reply, and whose it is."""

    label: str
    text: str

    @classmethod
    def of(cls, label: str, text: str, longest: int = 150) -> Self:
        """One short line. A long text loses its middle, since a question comes last."""
        line, third = " ".join(text.split()), longest // 3
        if len(line) > longest:
            start, end = line[:third], line[-2 * third :]
            line = f"{start.rpartition(' ')[0] or start} … {end.partition(' ')[2] or end}"
        return cls(label=label, text=line)

    @classmethod
    def of_pair(cls, *sides: tuple[str, str], longest: int = 110) -> list[Self]:
        """Labelled texts that are much alike, from just before the first word that differs."""
        words = [text.split() for _, text in sides]
        places = enumerate(zip(*words, strict=False))
        first = next((place for place, alike in places if len(set(alike)) > 1), 0)
        start = max(first - 5, 0) if max(len(text) for _, text in sides) > longest else 0
        lines = ("… " * bool(start) + " ".join(own[start:]) for own in words)
        return [
            cls(label=label, text=line if len(line) <= longest else f"{line[:longest].rstrip()}…")
            for (label, _), line in zip(sides, lines, strict=True)
        ]


class Answer(Record):
    """What a reader who reads nothing else must know. It fits the first screen of a phone."""

    tone: Tone
    text: str
    """The conclusion, as one sentence in everyday words."""
    where: str = ""
    """Where it is worst, as one sentence."""
    link: str = ""
    """As a finding's."""
    example: Sequence[Quote] = ()
    advice: str = ""
    """What to do next. If there is a command, this says what that is for."""
    command: Sequence[str] = ()
    """The words of the command to run next, unquoted. One may start with `RUN`."""

    def command_for(self, run: Path) -> str:
        """The command as it is typed, for the run in this folder."""
        folder = str(run.resolve() if run.name in ("", "..") else run)
        return shlex.join(
            os.path.normpath(word.replace(RUN, folder, 1)) if word.startswith(RUN) else word
            for word in self.command
        )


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
    short_answer: Answer | None = None
    """Every published run has one."""
    findings: list[Finding]
    """Most important first."""

    def tables(self) -> list[Table]:
        """The figures that are printed under the findings."""
        return []

    def measured_on(self) -> datetime | None:
        """When its figures were taken, if that is not when the run was begun."""
        return None

    def with_answer(self, answer: Answer, made_by: Sequence[str] = ()) -> Self:
        """This result with its answer, which is no good news while the run has more to do.

        `made_by` are the arguments of the command that made the run, where they are known.
        """
        if not self.complete:
            answer = Answer(
                tone="bad" if answer.tone == "bad" else "caution",
                text="This run is unfinished, so its results may still change.",
                where=f"So far: {answer.text}" if answer.tone == "bad" else self.unmeasured,
                advice="Run the command that made it again. It goes on where it stopped.",
                command=["evenhand", *made_by] if made_by else (),
            )
        elif self.unmeasured:
            answer = Answer(tone="caution", text="Nothing was measured.", advice=self.unmeasured)
        if any(map(_UNTYPABLE.search, answer.command)):
            answer = answer.model_copy(update={"command": ()})
        return self.model_copy(update={"short_answer": answer})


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
