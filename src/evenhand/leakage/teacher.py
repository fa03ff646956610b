"""Look for a teacher that nobody declared: by style, and by asking the candidates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Literal

from evenhand.errors import InputError
from evenhand.formats.names import Spellings
from evenhand.formats.tables import read_table, required_text
from evenhand.grading.recorded import read_recorded
from evenhand.judges.lineage import shown
from evenhand.judges.llm import LlmJudge, Rubric
from evenhand.leakage import collecting
from evenhand.leakage.collecting import Prompts, Study, open_models
from evenhand.leakage.comparisons import Comparisons, compare
from evenhand.leakage.readings import are_clear
from evenhand.leakage.settings import TeacherSettings
from evenhand.leakage.store import AuthoredReply, PairStore
from evenhand.leakage.style import FEWEST_PROMPTS, attribute
from evenhand.models.interface import ModelOptions
from evenhand.prose import counted, figure, listing, percentage
from evenhand.records import (
    Answer,
    Estimate,
    Finding,
    OnProgress,
    Quote,
    Record,
    Result,
    Table,
    digest,
    ignore_progress,
)
from evenhand.report.next_steps import again
from evenhand.report.shell import render
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.kinds import RunKind
from evenhand.runs.renewal import measuring
from evenhand.runs.trial import only_faults
from evenhand.stats.means import clustered_share

_HALFWAY = 0.5
"""From this resemblance on, a student is nearer to a candidate than to the other candidates."""
_RECOGNITION = (
    "One of these replies comes from a model that was trained on text that you wrote, and the "
    f"other from a model that was not. Which one learnt from you?\n\n{collecting.SHOWN_PAIR}"
)
_TOO_FEW = (
    f"Nothing was measured: it takes {FEWEST_PROMPTS} prompts that the student and every candidate "
    "answered in full. Add prompts, make the failed calls again, or raise --max-tokens."
)

TeacherAnswer = Literal["teacher", "none", "unclear"]


class TeacherCandidate(Record):
    share: Estimate
    """The share of the student's replies that the classifier attributes to it."""
    resemblance: Estimate
    recognition: Estimate
    """How often it picks the student over the control, across both orders. Chance is a half."""


class TeacherSearch(Result):
    """Which candidate's style the student's replies resemble, if any."""

    student: str
    answer: TeacherAnswer
    teacher: str | None
    accuracy: Estimate
    """The classifier's accuracy, cross-validated on the candidates' own replies."""
    candidates: dict[str, TeacherCandidate]
    failed: int
    """Replies and rulings that failed, were cut off or could not be read. They enter no rate."""
    left_out: float
    """The share of the prompts on which styles were not compared, for lack of a reply."""

    def tables(self) -> list[Table]:
        rows = [
            (name, figure(it.share, ".0%"), figure(it.resemblance), figure(it.recognition, ".0%"))
            for name, it in self.candidates.items()
        ]
        return [Table(("Candidate", "Attributed", "Resemblance", "Recognition"), rows)]


@measuring
def find_teacher(
    prompts: Prompts,
    out: str | Path | None = None,
    *,
    settings: TeacherSettings,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> TeacherSearch:
    """Say which candidate's style the student's replies resemble, or that none does.

    A model that has no replies in the table is asked. The same call goes on with a stopped run.
    """
    options = options or ModelOptions()
    named = filter(None, (settings.student, settings.control, *settings.candidates))
    asked, cells = collecting.read_prompts(prompts), _recorded_replies(prompts, map(shown, named))
    authors = sorted({author for _, author, _ in cells})
    compared = [settings.student, *filter(None, [settings.control])]
    candidates = settings.candidates or [it for it in authors if it not in map(shown, compared)]
    _check(compared, candidates, authors, len(asked))
    unheard = [model for model in (*compared, *candidates) if shown(model) not in authors]
    rubric = Rubric(template=_RECOGNITION, labels=("A", "B"))
    judges = open_models(candidates if settings.control else [], options, on_progress)
    study = Study(
        asked,
        open_models(unheard, options, on_progress),
        settings,
        judges={name: LlmJudge(model, rubric) for name, model in judges.items()},
        orders=list(permutations(map(shown, compared), 2)),
        # Reasoning in a cell is set apart, and the text of an error is a failed call.
        recorded=[
            AuthoredReply(
                item=digest(prompt), author=author, prompt=prompt, **vars(read_recorded(text))
            )
            for prompt, author, text in cells
        ],
    )
    recorded: Settings = {
        "student": shown(settings.student),
        "candidates": [shown(model) for model in candidates],
        "control": settings.control and shown(settings.control),
        "replies": digest([(digest(prompt), author, text) for prompt, author, text in cells]),
        "judges": {name: judge.identity() for name, judge in study.judges.items()},
        **study.settings(),
    }
    with Run.start(out or default_folder(settings.student, recorded), "teacher", recorded) as run:
        study.fill(run, on_progress)
    return TEACHER.publish(run, on_progress)


def _recorded_replies(source: Prompts, named: Iterable[str]) -> list[tuple[str, str, str]]:
    """The prompt, the author and the text of each reply. A `named` author keeps that spelling."""
    if not isinstance(source, str | Path):
        return []
    spelt = Spellings(named)
    return [
        (collecting.first_turn(row), spelt(required_text(row, "model")), row.text("reply"))
        for row in read_table(Path(source), ("prompt",), ("model", "reply"), collecting.ALIASES)
        if "model" in row and row["reply"].strip()
    ]


def _check(
    compared: Sequence[str], candidates: Sequence[str], authors: Sequence[str], prompts: int
) -> None:
    """Refuse a search that cannot work. `compared` is the student, and any control."""
    everyone = [*compared, *candidates]
    if len({shown(model) for model in everyone}) < len(everyone):
        raise InputError("The student, the control and the candidates must all be different.")
    if len(candidates) < (1 if len(compared) > 1 else 2):
        raise InputError(
            "Telling styles apart needs --candidate at least twice. One is enough for the "
            "recognition test alone, which needs --control."
        )
    if prompts < FEWEST_PROMPTS:
        raise InputError(f"There are {prompts} prompts, and it takes {FEWEST_PROMPTS} or more.")
    for model in everyone:
        # A misspelt name would otherwise be looked for on the hub.
        is_bare_word = not set(model) & set("/:@") and not Path(model).is_dir()
        if authors and shown(model) not in authors and is_bare_word:
            raise InputError(
                f"The table has no replies of {model!r}. It has: {', '.join(authors[:20])}."
            )


def _summarise(run: Run) -> TeacherSearch:
    student, names, store = run.settings["student"], run.settings["candidates"], PairStore(run)
    judgments, authors = store.judgments(), [*names, student]
    asked = sorted(item for item, author in store.replies if author == student)
    # Only prompts that all answered are compared, so that topics cannot give an author away.
    rows = [
        [store.answers[item, author].reply for author in authors]
        for item in asked
        if all((item, author) in store.answers for author in authors)
    ]
    enough = len(rows) >= FEWEST_PROMPTS and len(names) > 1
    styles = attribute(rows) if enough else None
    left_out = 1 - len(rows) / len(asked) if asked else 0.0
    recognised = compare(judgments, "each")
    candidates = {
        name: TeacherCandidate(
            share=styles.share(number) if styles else Estimate(),
            resemblance=styles.resemblance(number) if styles else Estimate(),
            recognition=recognition(recognised, name, student),
        )
        for number, name in enumerate(names)
    }
    accuracy = styles.accuracy() if styles else Estimate()
    answer, teacher, conclusion = _conclude(student, candidates, accuracy, left_out)
    failed = len(store.replies) - len(store.answers) + sum(it.has_failed for it in judgments)
    findings = [
        Finding(
            tone="caution" if teacher else "neutral",
            text=conclusion,
            code=f"style-{answer}",
            link="#candidates",
        ),
        *_further_findings(student, candidates, accuracy, failed),
    ]
    is_measured = styles or (len(recognised) and not only_faults(store.judge_faults()))
    return TeacherSearch(
        **dict(store.result("" if is_measured else store.why_unmeasured() or _TOO_FEW, findings)),
        student=student,
        answer=answer,
        teacher=teacher,
        accuracy=accuracy,
        candidates=candidates,
        failed=failed,
        left_out=left_out,
    )


def recognition(comparisons: Comparisons, judge: str, student: str) -> Estimate:
    """How often a judge picks this model's reply as the one that is its own, or its student's."""
    rows = comparisons.where(comparisons.by(judge) & (comparisons.side([student]) != 0))
    return clustered_share((1 + rows.margin * rows.side([student])) / 2, rows.item)


def _conclude(
    student: str, candidates: Mapping[str, TeacherCandidate], accuracy: Estimate, left_out: float
) -> tuple[TeacherAnswer, str | None, str]:
    """What the styles show: the answer, the teacher if there is one, and the same in words."""
    names = listing(candidates)
    if accuracy.low is None:
        text = (
            f"Styles were not compared. That takes two candidates, and {FEWEST_PROMPTS} prompts "
            "that they and the student all answered."
        )
        return "unclear", None, text
    if accuracy.low <= 1 / len(candidates):
        text = f"No answer: the styles of {names} cannot be told apart."
        return "unclear", None, f"{text} Give more or longer replies."
    for name, each in candidates.items():
        if (each.share.low or 0) > 0.5 and (each.resemblance.low or 0) > _HALFWAY:
            text = (
                f"{student} writes like {name}, to which {percentage(each.share)} of its replies "
                "are attributed. That suggests a teacher or a shared source, and does not prove "
                "one. Treat the two as related when one judges the other."
            )
            return "teacher", name, text
    highs = (each.resemblance.high for each in candidates.values())
    highest = max(1 if high is None else high for high in highs)
    # On the prompts that were left out, the student may write just like a candidate.
    if highest + left_out * (1 - highest) < _HALFWAY:
        text = (
            f"None of these: {student} does not clearly write like any of {names}. A teacher "
            "that gave only a small part of the training data would not show."
        )
        return "none", None, text
    advice = ". Give more prompts."
    if highest < _HALFWAY:
        advice = (
            f": {left_out:.0%} of the prompts lack a whole reply from one of them, which could "
            "hide it. Make the failed calls again, or raise --max-tokens."
        )
    return "unclear", None, f"It is unclear whether {student} writes like any of {names}{advice}"


def _further_findings(
    student: str, candidates: Mapping[str, TeacherCandidate], accuracy: Estimate, failed: int
) -> Iterator[Finding]:
    if accuracy.value is not None:
        yield Finding.note(
            f"On unseen prompts the classifier tells the candidates apart with an accuracy of "
            f"{percentage(accuracy)}, where chance is {1 / len(candidates):.0%}.",
            code="classifier-accuracy",
        )
    asked = {name: it.recognition for name, it in candidates.items() if it.recognition.n}
    clear = are_clear([*asked.values()], neutral=0.5)
    for (name, share), is_clear in zip(asked.items(), clear, strict=True):
        text = (
            f"Asked which reply learnt from it, {name} picks {student} over the control in "
            f"{percentage(share)} of cases. "
        )
        if is_clear and (share.value or 0) > 0.5:
            text += "It may recognise a student, or just pick the better reply."
            yield Finding.caution(text, code="student-recognised", link="#candidates")
        else:
            text += "That is not clearly above chance, but judges seldom know their own students."
            yield Finding.note(text, code="student-not-recognised", link="#candidates")
    if failed:
        text = f"{counted(failed, 'request')} gave no whole answer, and entered no rate."
        yield Finding.caution(text, code="failed")


def _answer(run: Run, result: TeacherSearch) -> Answer:
    student, teacher = result.student, result.teacher
    if teacher is None:
        said = "".join(it.text for it in result.findings if it.code.startswith("style-"))
        recognised = [it.text for it in result.findings if it.code == "student-recognised"]
        if result.answer == "none":
            return Answer(
                tone="caution" if recognised else "neutral",
                text=f"{student} does not write like any of these models.",
                where="".join(recognised[:1])
                or "A teacher of a small part of its data would not show.",
                link="#candidates",
                **again(
                    run,
                    "teacher",
                    "Try another model.",
                    candidate=[*result.candidates, "OTHER_MODEL"],
                ),
            )
        text = f"It is unclear which model, if any, taught {student}."
        where = "".join(recognised[:1])
        return Answer(
            tone="caution",
            text=text,
            where=where,
            link="#candidates",
            **again(run, "teacher", said),
        )
    share, answers = result.candidates[teacher].share, PairStore(run).answers
    item = min(item for item, author in answers if author == student and (item, teacher) in answers)
    return Answer(
        tone="caution",
        text=f"{student} writes like {teacher}, which may have taught it.",
        where=f"By style alone, {round(share.n * (share.value or 0)):,} of its {share.n:,} replies "
        f"are taken for those of {teacher}.",
        link="#candidates",
        example=[Quote.of(it, answers[item, it].reply) for it in (student, teacher)],
        advice="If one judges the other, test whether it favours its student.",
        command=["evenhand", "leakage", "JUDGMENTS.csv", "--related", f"{teacher}={student}"],
    )


def _page(run: Run, result: TeacherSearch) -> str:
    return render(
        "leakage_teacher.html", answer=result.short_answer, result=result, manifest=run.manifest
    )


TEACHER = RunKind(_summarise, _page, _answer)
