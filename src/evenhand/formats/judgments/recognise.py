"""Tell a file's format by its columns."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from evenhand.errors import InputError
from evenhand.formats.headers import letters
from evenhand.formats.judgments import layouts
from evenhand.formats.judgments.records import Judgment, Rating
from evenhand.formats.tables import Row, columns_of, read_table

_TEXTS = ("response", "answer", "output", "text", "conversation")
_LENGTHS = ("len", "chars", "tokens", "words")
_ALIASES: dict[str, Sequence[str]] = {
    "item": ("item_id", "question_id", "uid", "prompt_id", "instruction", "instruction_id"),
    "judge": ("annotator",),
    "category": ("question_type", "type", "task", "dataset"),
    "dimension": ("criterion", "aspect"),
    "model_a": ("model_1", "generator_1"),
    "model_b": ("model_2", "generator_2"),
    "rating": ("score",),
    "label": ("human", "human_winner", "human_label", "human_rating", "human_mean"),
    "reply": _TEXTS,
    "length": (*_LENGTHS, "pred_length"),
    "reply_a": (*(f"{word}_a" for word in _TEXTS), "output_1"),
    "reply_b": (*(f"{word}_b" for word in _TEXTS), "output_2"),
    "length_a": (*(f"{word}_a" for word in _LENGTHS), "chars_baseline"),
    "length_b": (*(f"{word}_b" for word in _LENGTHS), "chars_model"),
}
_PAIR = ("item", "judge", "model_a", "model_b")
_SINGLE = ("item", "judge", "model")


@dataclass(frozen=True)
class _Layout:
    read: Callable[[Row], Iterator[Judgment | Rating]]
    required: Sequence[str]
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)


def read_judgments(
    path: Path, *, by: str | None = None, judge: str | None = None
) -> list[Judgment | Rating]:
    """All that a file holds. `by` names the column of categories.

    Arena-Hard's battles name no judge, and take `judge`, or else the name of their file.
    """
    columns = columns_of(path)
    layout = _layout(set(columns), judge or path.name.partition(".")[0])
    aliases = {**_ALIASES, **layout.aliases}
    optional = [name for name in (*_ALIASES, "turn") if name not in layout.required]
    if by and letters(by) not in map(letters, columns):
        raise InputError(f"{path} has no column {by!r} for --by. Found: {', '.join(columns[:30])}.")
    records = [
        record.model_copy(update={"category": row[by].strip()}) if by else record
        for row in read_table(path, layout.required, optional, aliases)
        for record in layout.read(row)
    ]
    if not records:
        raise InputError(f"{path} has a header but no judgments. Add its rows.")
    _refuse_two_spellings(path, "judge", {record.judge for record in records})
    _refuse_two_spellings(path, "model", {name for record in records for name in _models(record)})
    return records


def _models(record: Judgment | Rating) -> tuple[str, ...]:
    return (record.model,) if isinstance(record, Rating) else (record.model_a, record.model_b)


def _refuse_two_spellings(path: Path, role: str, names: set[str]) -> None:
    """A slip in a name would move its rows out of the scores, to a judge or model of their own."""
    spellings: dict[str, str] = {}
    for name in sorted(names):
        folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(folded, name)) != name:
            raise InputError(
                f"{path} spells a {role} both {other[:60]!r} and {name[:60]!r}. Use one spelling, "
                "or names that differ more if they are two."
            )


def _layout(columns: set[str], unnamed_judge: str) -> _Layout:
    if "games" in columns:
        return _Layout(layouts.arena_hard, (*_SINGLE, "games"))
    if "g1_winner" in columns:
        return _Layout(layouts.mt_bench_pair, (*_PAIR, "g1_winner", "g2_winner"))
    if "winner" not in columns and "preference" in columns:
        flat = {"model_a": ("generator_1", "baseline"), "model_b": ("generator_2", "model")}
        return _Layout(layouts.alpaca_eval, (*_PAIR, "preference"), flat)
    if "model" in columns and "winner" not in columns and columns & {"rating", "score"}:
        is_mt_bench = {"question_id", "score", "turn"} <= columns
        read = layouts.mt_bench_single if is_mt_bench else layouts.plain_rating
        return _Layout(read, (*_SINGLE, "rating"))
    if "question_id" in columns and not columns & {"judge", "annotator"}:
        battle = partial(layouts.plain_pair, judge=unnamed_judge)
        return _Layout(battle, ("item", "model_a", "model_b", "winner"))
    return _Layout(layouts.plain_pair, (*_PAIR, "winner"))
