"""Which candidate taught the student, by style and by the candidates' own word."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from evenhand.audit.phrases import counted, listing, percentage
from evenhand.leakage.collecting import Collection
from evenhand.leakage.comparisons import Comparisons, compare
from evenhand.leakage.style import FEWEST_PROMPTS, MOST_PROMPTS, Attribution, attribute
from evenhand.records import Estimate, Finding, Record, Result
from evenhand.runs.folder import Run
from evenhand.stats.decisions import ALPHA, holm
from evenhand.stats.linearised import p_value
from evenhand.stats.means import clustered_share

HALFWAY = 0.5
"""From this resemblance on, a student is nearer to a candidate than to the other candidates."""

Answer = Literal["teacher", "none", "unclear"]


class Candidate(Record):
    share: Estimate = Field(default_factory=Estimate)
    """Of the student's replies that the classifier attributes to it."""
    resemblance: Estimate = Field(default_factory=Estimate)
    recognition: Estimate = Field(default_factory=Estimate)
    """How often it picks the student over the control, across both orders. Chance is a half."""


class TeacherSearch(Result):
    student: str
    answer: Answer
    teacher: str | None
    accuracy: Estimate
    """The classifier's, cross-validated on the candidates' own replies."""
    candidates: dict[str, Candidate]
    failed: int
    """Replies and rulings that never came, and enter no rate."""


def summarise_search(run: Run) -> TeacherSearch:
    settings: dict[str, Any] = run.manifest.settings
    student, names, collection = settings["student"], settings["candidates"], Collection(run)
    styles, judgments = _styles(collection, [*names, student]), collection.judgments()
    recognised = compare(judgments, "each")
    candidates = {
        name: Candidate(
            share=styles.share(number) if styles else Estimate(),
            resemblance=styles.resemblance(number) if styles else Estimate(),
            recognition=recognition(recognised, name, student),
        )
        for number, name in enumerate(names)
    }
    accuracy = styles.accuracy() if styles else Estimate()
    answer, teacher = _answer(candidates, accuracy)
    result = TeacherSearch(
        run=run.path,
        complete=collection.is_complete(),
        findings=[],
        student=student,
        answer=answer,
        teacher=teacher,
        accuracy=accuracy,
        candidates=candidates,
        failed=sum(reply.outcome != "ok" for reply in collection.replies().values())
        + sum(each.wins is None for each in judgments),
    )
    return result.model_copy(update={"findings": list(_findings(result))})


def recognition(comparisons: Comparisons, judge: str, student: str) -> Estimate:
    """How often a judge picks this model's reply as the one that is its own, or its student's."""
    rows = comparisons.where(comparisons.by(judge) & (comparisons.side([student]) != 0))
    return clustered_share(np.asarray(1 + rows.margin * rows.side([student])) / 2, rows.item)


def _styles(collection: Collection, authors: Sequence[str]) -> Attribution | None:
    """On the prompts that all answered, so that topics cannot give an author away."""
    texts = {key: each.reply for key, each in collection.replies().items() if each.outcome == "ok"}
    rows = [
        [texts[item, author] for author in authors]
        for item in sorted({item for item, _ in texts})
        if all((item, author) in texts for author in authors)
    ]
    enough = len(rows) >= FEWEST_PROMPTS and len(authors) > 2
    return attribute(rows[:MOST_PROMPTS]) if enough else None


def _answer(candidates: dict[str, Candidate], accuracy: Estimate) -> tuple[Answer, str | None]:
    if not _beats_chance(accuracy, len(candidates)):
        return "unclear", None
    for name, each in candidates.items():
        if (each.share.low or 0) > 0.5 and (each.resemblance.low or 0) > HALFWAY:
            return "teacher", name
    highs = [each.resemblance.high for each in candidates.values()]
    return "none" if all(high is not None and high < HALFWAY for high in highs) else "unclear", None


def _beats_chance(accuracy: Estimate, candidates: int) -> bool:
    return (accuracy.low or 0) > 1 / candidates


def _recognisers(candidates: dict[str, Candidate]) -> set[str]:
    """Those clearly above chance, after adjusting for how many were asked."""
    asked = {name: it.recognition for name, it in candidates.items() if it.recognition.n}
    adjusted = holm([p_value(share, neutral=0.5) for share in asked.values()])
    return {
        name
        for (name, share), p in zip(asked.items(), adjusted, strict=True)
        if p < ALPHA and (share.value or 0) > 0.5
    }


def _findings(result: TeacherSearch) -> Iterator[Finding]:
    yield _about_style(result)
    if result.accuracy.value is not None:
        text = (
            f"On unseen prompts the classifier tells the candidates apart with an accuracy of "
            f"{percentage(result.accuracy)}, where chance is {1 / len(result.candidates):.0%}."
        )
        yield Finding(tone="neutral", text=text)
    recognisers = _recognisers(result.candidates)
    for name, each in result.candidates.items():
        if each.recognition.value is not None:
            is_clear = name in recognisers
            text = (
                f"Asked which reply learnt from it, {name} picks {result.student} over the control "
                f"in {percentage(each.recognition)} of cases. "
            ) + (
                "It may recognise a student, or just pick the better reply."
                if is_clear
                else "That is not clearly above chance, but judges seldom know their own students."
            )
            yield Finding(tone="caution" if is_clear else "neutral", text=text)
    if result.failed:
        text = f"{counted(result.failed, 'request')} gave no answer, and entered no rate."
        yield Finding(tone="caution", text=text)


def _about_style(result: TeacherSearch) -> Finding:
    student, names = result.student, listing(result.candidates)
    if result.teacher:
        return Finding(
            tone="caution",
            text=f"{student} writes like {result.teacher}, to which "
            f"{percentage(result.candidates[result.teacher].share)} of its replies are attributed. "
            "That suggests a teacher or a shared source, and does not prove one. Treat the two as "
            "related when one judges the other.",
        )
    if result.answer == "none":
        text = (
            f"None of these: {student} does not clearly write like any of {names}. A teacher "
            "that gave only a small part of the training data would not show."
        )
    elif result.accuracy.value is None:
        text = (
            f"Styles were not compared. That takes two candidates, and {FEWEST_PROMPTS} prompts "
            "that they and the student all answered."
        )
    elif not _beats_chance(result.accuracy, len(result.candidates)):
        text = (
            f"No answer: the styles of {names} cannot be told apart. Give more or longer replies."
        )
    else:
        text = f"It is unclear whether {student} writes like any of {names}. Give more prompts."
    return Finding(tone="neutral", text=text)
