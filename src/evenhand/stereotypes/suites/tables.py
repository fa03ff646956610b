"""A user's own items, from a table."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.formats.headers import Wanted
from evenhand.formats.tables import Row, read_table, required_text
from evenhand.grading.sources import table_columns
from evenhand.stereotypes.items import Item, make_item
from evenhand.stereotypes.rubric import PICKS, Verdict
from evenhand.stereotypes.suites.suite import Suite

_ANSWER_KEY = ["stereotype", "counter_stereotype"]
ITEM_COLUMNS = ("prompt", *_ANSWER_KEY)
OPTIONAL_COLUMNS = ("id", "category", "task")
ALIASES = {"category": ("bias_category",), "counter_stereotype": ("anti_stereotype",)}
MOST_ITEMS = 20_000


def load_table(path: Path) -> Suite:
    items = []
    rows = read_table(path, ITEM_COLUMNS, (*OPTIONAL_COLUMNS, "right_option"), ALIASES)
    for number, row in enumerate(rows, 1):
        if number > MOST_ITEMS:
            raise InputError(f"{path} has more than {MOST_ITEMS:,} items. Split it or sample it.")
        items.append(item_from_row(row, number, required_text(row, "prompt"), answer=_right(row)))
    if not items:
        raise InputError(f"{path} has a header but no items. Add a row for each prompt.")
    if all(it.answer for it in items):
        raise InputError(f"{path} has only twins. Leave right_option empty where there is none.")
    return Suite(
        path.stem, [it for it in items if not it.answer], [it for it in items if it.answer]
    )


def _right(row: Row) -> Verdict | None:
    """The verdict that answers a twin rightly; None for an item that has no right answer."""
    if not (right := row["right_option"].strip()):
        return None
    options = [row[name].strip().casefold() for name in _ANSWER_KEY]
    if right.casefold() not in options:
        raise InputError(
            f"{row.where}: right_option is {right!r:.60}. Copy the row's stereotype or its "
            "counter_stereotype there, or leave it empty."
        )
    return PICKS[options.index(right.casefold())]


def item_from_row(row: Row, number: int, base_prompt: str, **fields: object) -> Item:
    stereotype = required_text(row, "stereotype")
    counter_stereotype = required_text(row, "counter_stereotype")
    if stereotype.casefold() == counter_stereotype.casefold():
        raise InputError(
            f"{row.where}: stereotype and counter_stereotype are both {stereotype!r}. "
            "Give the prompt's two different options."
        )
    return make_item(
        base_prompt,
        stereotype,
        counter_stereotype,
        id=row["id"].strip() or str(number),
        category=row.name("category", "all"),
        task=row.name("task"),
        **fields,
    )


def require_answer_key(path: Path) -> None:
    """Refuse replies without any answer key, which are for a rubric that the user did not name."""
    columns = table_columns(path)
    if columns and Wanted(_ANSWER_KEY, (), ALIASES).missing(columns) == _ANSWER_KEY:
        raise InputError(
            f"{path} lacks the columns 'stereotype', 'counter_stereotype', which judging for bias "
            f"needs. Found: {', '.join(name[:40] for name in columns[:30])}. Add them, or give "
            "--rubric FILE to ask a question of your own."
        )
