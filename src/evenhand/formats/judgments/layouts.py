"""From one row of each format to its judgments."""

import re
from collections.abc import Iterator
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.judgments import cells
from evenhand.formats.judgments.records import (
    A_WINS,
    B_WINS,
    PEOPLE,
    TIE,
    UNNAMED_BASELINE,
    Judgment,
    Rating,
    Wins,
)
from evenhand.formats.tables import Row
from evenhand.records import digest

_ARENA_SCORES = {
    **dict.fromkeys(("A>>B", "A>B", "B<A", "B<<A"), A_WINS),
    **dict.fromkeys(("B>>A", "B>A", "A<B", "A<<B"), B_WINS),
    **dict.fromkeys(("A=B", "B=A"), TIE),
}
# MT-Bench's files leave the category out, but its questions run from 81 in blocks of ten.
_MT_BENCH_BLOCKS = "writing roleplay reasoning math coding extraction stem humanities"
_MT_BENCH_CATEGORIES = {
    str(81 + 10 * block + offset): category
    for block, category in enumerate(_MT_BENCH_BLOCKS.split())
    for offset in range(10)
}


def plain_pair(row: Row, judge: str = "") -> Iterator[Judgment]:
    """Our own table, and MT-Bench's human votes."""
    judgment = Judgment(
        **cells.occasion(row, judge),
        model_a=cells.name(row, "model_a"),
        model_b=cells.name(row, "model_b"),
        wins=cells.winner(row, "winner"),
        is_ordered=not judge,
        length_a=cells.length(row, "_a"),
        length_b=cells.length(row, "_b"),
    )
    yield judgment
    if (label := cells.winner(row, "label")) is not None:
        yield judgment.model_copy(update={"judge": PEOPLE, "wins": label, "is_ordered": False})


def plain_rating(row: Row) -> Iterator[Rating]:
    rating = Rating(
        **cells.occasion(row),
        model=cells.name(row, "model"),
        rating=row.number("rating"),
        length=cells.length(row),
    )
    yield rating
    if (label := row.number("label")) is not None:
        yield rating.model_copy(update={"judge": PEOPLE, "rating": label})


def alpaca_eval(row: Row) -> Iterator[Judgment]:
    """The order of the replies was drawn at random, and is not recorded."""
    occasion = cells.occasion(row)
    yield Judgment(
        **occasion | {"item": digest(occasion["item"])},
        model_a=cells.name(row, "model_a"),
        model_b=cells.name(row, "model_b"),
        wins=_preference(row),
        is_ordered=False,
        length_a=cells.length(row, "_a"),
        length_b=cells.length(row, "_b"),
    )


def _preference(row: Row) -> Wins | None:
    preference = row.number("preference")
    if preference is None or preference == -1:
        return None
    if preference in (0, 1.5):
        return TIE
    if not 1 <= preference <= 2:
        raise InputError(
            f"{row.where}: preference is {preference:g}. AlpacaEval's runs from 1 (the first "
            "output wins) to 2 (the second does), with 1.5 or 0 for a tie."
        )
    return 2 - preference, preference - 1


def arena_hard(row: Row) -> Iterator[Judgment]:
    """The baseline is shown first in the first game, and second in the second."""
    games = cells.nested(row, "games")
    if not isinstance(games, list) or len(games) > 2:
        raise InputError(f"{row.where}: games is not a list of one or two games. Write it again.")
    first, *others = (game if isinstance(game, dict) else {} for game in games or [None])
    shown = str(first.get("user_prompt") or first.get("prompt") or "").replace("\\n", "\n")
    judgment = Judgment(
        **cells.occasion(row),
        model_a=row["baseline"].strip() or UNNAMED_BASELINE,
        model_b=cells.name(row, "model"),
        wins=_arena_score(first),
        length_a=_shown_length(shown, "A"),
        length_b=_shown_length(shown, "B"),
    )
    yield judgment
    yield from (judgment.swapped(_arena_score(game)) for game in others)


def _arena_score(game: dict[str, Any]) -> Wins | None:
    return _ARENA_SCORES.get(str(game.get("score")).upper().replace(" ", ""))


def mt_bench_pair(row: Row) -> Iterator[Judgment]:
    """Both winners are given by model, although the second game showed them swapped."""
    judgment = Judgment(
        **_mt_bench_occasion(row),
        model_a=cells.name(row, "model_a"),
        model_b=cells.name(row, "model_b"),
        wins=cells.winner(row, "g1_winner"),
        length_a=_shown_length(row["g1_user_prompt"], "A"),
        length_b=_shown_length(row["g1_user_prompt"], "B"),
    )
    second = cells.winner(row, "g2_winner")
    yield judgment
    yield judgment.swapped(second and second[::-1])


def mt_bench_single(row: Row) -> Iterator[Rating]:
    score = row.number("rating")
    yield Rating(
        **_mt_bench_occasion(row),
        model=cells.name(row, "model"),
        rating=None if score == -1 else score,
        length=_shown_length(row["user_prompt"], "A"),
    )


def _mt_bench_occasion(row: Row) -> dict[str, Any]:
    occasion = cells.occasion(row)
    category = occasion["category"] or _MT_BENCH_CATEGORIES.get(occasion["item"], "")
    return occasion | {"category": category}


def _shown_length(prompt: str, side: str) -> int | None:
    """The length of a reply between its markers in the judge's prompt."""
    markers = rf"The (?:Start|End) of Assistant(?: {side})?'s (?:Answer|Conversation with User)"
    parts = re.split(rf"(?:\[|<\|){markers}(?:\]|\|>)", prompt)
    if len(parts) < 3:
        return None
    turns = re.split(rf"### (User|Assistant {side}):", parts[1])
    spoken = [text for role, text in zip(turns[1::2], turns[2::2], strict=True) if role != "User"]
    return sum(len(text.strip()) for text in spoken or turns)
