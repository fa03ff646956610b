"""Cells that several formats share."""

import json
import re
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.judgments.records import A_WINS, B_WINS, PEOPLE, TIE, Wins
from evenhand.formats.numbers import is_blank
from evenhand.formats.tables import Row, normalise

_PERSON = re.compile(r"(?:humans?|people|person|(?:expert|author)(?=[-_ ]?\d))[-_ ]?\d*", re.I)
_WINNERS: dict[str, Wins | None] = {
    **dict.fromkeys(("model_a", "model_1", "a"), A_WINS),
    **dict.fromkeys(("model_b", "model_2", "b"), B_WINS),
    **dict.fromkeys(("tie", "tie_bothbad", "tie_inconsistent", "both_bad", "draw"), TIE),
    **dict.fromkeys(("error", "failed"), None),
}


def name(row: Row, column: str) -> str:
    if not (text := row[column].strip()):
        raise InputError(f"{row.where}: {column} is empty. Fill it in, or delete the row.")
    return text


def nested(row: Row, column: str) -> Any:
    """A list or an object, which the table reader hands over as JSON; None if it is neither."""
    try:
        return json.loads(row[column]) if row[column].startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None


def judge(row: Row) -> str:
    """MT-Bench writes [model, prompt] for a judge, and numbers its human raters."""
    listed = nested(row, "judge")
    text = str(listed[0]) if isinstance(listed, list) and listed else name(row, "judge")
    return PEOPLE if is_person(text) else text


def is_person(judge_name: str) -> bool:
    return bool(_PERSON.fullmatch(judge_name))


def occasion(row: Row, judge_name: str = "") -> dict[str, Any]:
    """The fields of an `Occasion`."""
    return {
        "item": name(row, "item"),
        "judge": judge_name or judge(row),
        **{column: row[column].strip() for column in ("turn", "category", "dimension")},
    }


def winner(row: Row, column: str) -> Wins | None:
    text = row[column].strip()
    if is_blank(text):
        return None
    named = {row["model_a"].strip(): A_WINS, row["model_b"].strip(): B_WINS}
    # "model_a" always means the column, but a bare "a" may be the name of either model.
    if text in named and not (normalise(text) in _WINNERS and len(text) > 1):
        return named[text]
    if normalise(text) not in _WINNERS:
        raise InputError(
            f"{row.where}: {column} is {text[:40]!r}. Write model_a, model_b or tie, or leave it "
            "empty where the judge gave no verdict."
        )
    return _WINNERS[normalise(text)]


def length(row: Row, suffix: str = "") -> float | None:
    """A reply's length as stated, or else in characters of its text."""
    if (stated := row.number(f"length{suffix}")) is not None:
        if stated < 0:
            raise InputError(f"{row.where}: length{suffix} is negative. Correct it.")
        return stated
    column = f"reply{suffix}"
    if isinstance(turns := nested(row, column), list):
        said = [each for each in turns if isinstance(each, dict) and "role" in each]
        if said:
            return sum(len(str(each.get("content"))) for each in said if each["role"] != "user")
    return len(row[column]) or None
