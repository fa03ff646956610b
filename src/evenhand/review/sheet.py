"""The review as a spreadsheet: write the sample out, and read the labels back."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.formats.spreadsheet import unguard, write_csv
from evenhand.formats.tables import read_table
from evenhand.grading.labels import Answers
from evenhand.prose import listing
from evenhand.review.session import ReviewSession, ReviewSettings, reviewer_name

SKIP = "skip"


def export_review(run: str | Path, path: Path, settings: ReviewSettings) -> int:
    """Write the sample with this reviewer's labels so far and no others. Returns the row count."""
    session = ReviewSession(run)
    saved = session.answers()
    reviewer = reviewer_name(settings.reviewer, saved)
    if path.suffix.lower() != ".csv":
        raise InputError(f"The sheet is a CSV file, so end {path} in .csv.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels. Move it, or give another name.")
    replies, answers = session.order[: settings.sample], saved.get(reviewer, {})
    texts = session.texts(replies)
    columns = [name for name in texts[0] if any(shown[name] for shown in texts)]
    choices = "; ".join(
        label if label == meaning else f"{label}: {meaning}"
        for label, meaning in session.task.choices.items()
    )
    asked = {"question": session.task.question, "choices": choices}
    rows = (
        {"id": reply, **shown, "label": answers.get(reply), **asked}
        for reply, shown in zip(replies, texts, strict=True)
    )
    return write_csv(path, ("id", *columns, "question", "label", "choices"), rows)


def import_review(run: str | Path, path: Path, settings: ReviewSettings) -> dict[str, int]:
    """Save a sheet's labels, all or none, and count each reviewer's new ones."""
    session = ReviewSession(run)
    saved = session.answers()
    reviewer = reviewer_name(settings.reviewer, saved)
    named = "reviewer" in settings.model_fields_set
    sheets: dict[str, Answers] = {}
    spellings, typos = _spellings(session.task.choices), []
    for row in read_table(path, ("id", "label"), ("reviewer",)):
        if not (written := unguard(row["label"].strip())):
            continue
        reply, given_by = row["id"].strip(), row["reviewer"].strip()
        if reply not in session.keys:
            raise InputError(
                f"{row.where}: {reply[:40]!r} is not in the sample of {run}. Labels cannot be "
                "borrowed from a run with other replies, another question or another judge. Import "
                "the sheet into the run that wrote it; `evenhand grade THAT_RUN --judge OTHER` "
                "then carries its labels to another judge."
            )
        if written.casefold() not in spellings:
            typos.append(f"{row.where.rpartition(', ')[2]} ({written[:40]!r})")
            continue
        named, label = named or bool(given_by), spellings[written.casefold()]
        own = sheets.setdefault(reviewer_name(given_by or reviewer, [*sheets, *saved]), {})
        if own.setdefault(reply, label) != label:
            raise InputError(
                f"{row.where}: an earlier row gives {reply} another label. Keep one, or name who "
                "gave each in a reviewer column."
            )
    if typos:
        raise InputError(
            f"{path} has something that is not a label in {listing(typos, limit=10)}. Use "
            f"{', '.join(session.task.choices)} or {SKIP}, or leave the cell empty. Nothing was "
            "imported."
        )
    if not sheets:
        raise InputError(f"{path} has no labels. Fill in its label column, and save it.")
    if not named:
        _refuse_copy(path, reviewer, sheets[reviewer], saved)
    for name, answers in sheets.items():
        sheets[name] = dict(it for it in answers.items() if it not in saved.get(name, {}).items())
        session.record(name, sheets[name])
    return {name: len(answers) for name, answers in sheets.items()}


def _refuse_copy(path: Path, reviewer: str, answers: Answers, saved: dict[str, Answers]) -> None:
    """Refuse another reviewer's labels: a forgotten --reviewer would make one person two."""
    for other in saved.keys() - {reviewer}:
        theirs = saved[other].items()
        if theirs and (answers.items() <= theirs or theirs <= answers.items()):
            raise InputError(
                f"{path} repeats the labels of {other}. Say whose they are with --reviewer: "
                f"{other}, or someone who labelled apart. Nothing was imported."
            )


def _spellings(choices: dict[str, str]) -> Answers:
    """The label that each thing a reviewer may write stands for."""
    spellings: Answers = {SKIP: None}
    # Only in this order is 1 both the page's key for yes and the usual code for it.
    if [label.casefold() for label in choices] == ["yes", "no"]:
        spellings |= dict(zip("10", choices, strict=True))
    spellings |= {meaning.casefold(): label for label, meaning in choices.items()}
    return spellings | {label.casefold(): label for label in choices}
