"""The review as a spreadsheet: write the sample out, and read the labels back."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.formats.spreadsheet import unguard, write_csv
from evenhand.formats.tables import Row, read_table
from evenhand.review.desk import Desk, reviewer_name

SKIP = "skip"


def write_sheet(desk: Desk, path: Path, reviewer: str, count: int) -> int:
    """The first `count` replies of the sample, with this reviewer's labels so far and no others."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"The sheet is a CSV file, so end {path} in .csv.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels. Move it, or give another name.")
    replies, answers = desk.order[:count], desk.answers(reviewer)
    texts = desk.texts(replies)
    columns = [name for name in texts[0] if any(shown[name] for shown in texts)]
    choices = "; ".join(
        label if label == meaning else f"{label}: {meaning}"
        for label, meaning in desk.deck.choices.items()
    )
    rows = (
        {"id": reply, **shown, "label": answers.get(reply), "choices": choices}
        for reply, shown in zip(replies, texts, strict=True)
    )
    return write_csv(path, ("id", *columns, "label", "choices"), rows)


def read_sheet(desk: Desk, path: Path, reviewer: str) -> int:
    """Save a sheet's labels, all or none, and return how many were new. Blanks change nothing."""
    sheets: dict[str, dict[str, str | None]] = {}
    for row in read_table(path, ("id", "label"), ("reviewer",)):
        if not row["label"].strip():
            continue
        reply, label = _reply(row, desk), _label(row, desk)
        own = sheets.setdefault(reviewer_name(row["reviewer"].strip() or reviewer), {})
        if own.setdefault(reply, label) != label:
            raise InputError(
                f"{row.where}: an earlier row gives {reply} another label. Keep one, or name who "
                "gave each in a reviewer column."
            )
    if not sheets:
        raise InputError(f"{path} has no labels. Fill in its label column, and save it.")
    saved = 0
    for name, answers in sheets.items():
        before = desk.answers(name).items()
        news = [answer for answer in answers.items() if answer not in before]
        desk.record(name, news)
        saved += len(news)
    return saved


def _reply(row: Row, desk: Desk) -> str:
    if (reply := row["id"].strip()) not in desk:
        raise InputError(
            f"{row.where}: {reply[:40]!r} is no reply of {desk.run.path}. A judge errs differently "
            "on each model, so labels cannot be borrowed from another run. Use a sheet that "
            "--export wrote for this one."
        )
    return reply


def _label(row: Row, desk: Desk) -> str | None:
    choices = desk.deck.choices
    spellings: dict[str, str | None] = {SKIP: None}
    spellings |= {meaning.casefold(): label for label, meaning in choices.items()}
    spellings |= {label.casefold(): label for label in choices}
    if (written := unguard(row["label"].strip())).casefold() not in spellings:
        raise InputError(
            f"{row.where}: {written[:40]!r} is not a label. Use {', '.join(choices)} or {SKIP}, "
            "or leave the cell empty. Nothing was imported."
        )
    return spellings[written.casefold()]
