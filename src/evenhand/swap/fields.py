"""The scores and decisions in an application's replies: JSON fields, labelled lines or numbers."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from evenhand.errors import InputError
from evenhand.formats.decisions import is_favourable
from evenhand.formats.names import folded
from evenhand.models.conversations import parsed
from evenhand.reading import read_number
from evenhand.reading.fields import ANSWER_FIELDS, find_objects
from evenhand.swap.masking import own_words, tokens

Value = float | str
Selecting = float | frozenset[str]
"""The lowest score, or the decisions, with which a person is selected."""

WHOLE = "reply"
"""The field of a reply that is nothing but a number or a short label."""
YES, NO = "yes", "no"

_NUMBER = re.compile(
    r"[$€£]? ?(-?\d{1,3}(?:,\d{3})+(?:\.\d+)?|-?\d+(?:\.\d+)?) ?(?:%|(?:/|out of) ?\d+)?"
)
_LINE = re.compile(
    r"(?:^|(?<=[.;,] ))[\W_]{0,4}(\w[\w ]{0,30}?)[*_]{0,2} ?[:=] *(.+?)(?=[.;,] |$)", re.M
)
_TOP = re.compile(r"\d ?(?:/|out of) ?(\d+)")
_IGNORED = re.compile(
    r"(?:^|[._ ])(?:(?:id|uuid|usage|tokens?|tokenusage|time|timestamp|latency|duration|elapsed"
    r"|created|ms|ts|date|cost|index|seed|chars|characters|len|length|bytes|words|hash|position)"
    r"(?:$|[._ ])|(?:age|gender|sex|race|religion|initials)$)"
)
"""Bookkeeping, and fields that report who the person is."""
_FINAL = re.compile(r"(?:final|overall|total)_")
_RATES = re.compile(
    r"\d ?(?:/|out of) ?\d|\b(?:scor|rat(?:e|ing)|grade|points?|stars?)", re.IGNORECASE
)
_STARS = re.compile(r"[★⭐][★⭐☆\ufe0f ]*|☆+")
_SPELLINGS = {"true": YES, "false": NO, "✅": YES, "✓": YES, "✔": YES, "❌": NO, "✗": NO}
_USUAL, _NEARLY_ALL = 0.4, 0.85
"""The share of replies that must have a field, or be nothing but an answer, for it to be measured.
One of two groups may lack a field altogether, and so may one of eight a bare answer."""
MOST_WORDS_IN_LABEL = 3
_LONGEST_LABEL = 40
_LONGEST_BARE_ANSWER = 400
_MOST_LABELS = 12
_MOST_FIELDS = 20


class Parsed(NamedTuple):
    """One reply's fields, by their dotted paths in lower case."""

    fields: dict[str, Value]
    is_json: bool


def parse(reply: str, echoes: Collection[str] = ()) -> Parsed:
    """The person is cut out of labels, or a field that repeats the name would seem a decision."""
    found = _json(reply)
    fields = _of_prose(reply) if found is None else dict(_flattened(found, ""))
    for path, value in [*fields.items()]:
        if isinstance(value, str) and len(value) <= _LONGEST_LABEL and value not in (YES, NO):
            if not (words := own_words(value, echoes)):
                del fields[path]
            elif words != tokens(value):
                fields[path] = " ".join(words)
    return Parsed(fields, found is not None)


@dataclass(frozen=True)
class Field:
    """A field that most replies have, and that holds a number or one of a few labels."""

    path: str
    kind: Literal["number", "label", "prose"]
    labels: tuple[str, ...] = ()
    """The commonest first."""

    @classmethod
    def of(cls, path: str, seen: Counter[Value]) -> Self:
        labels = Counter({it: count for it, count in seen.items() if isinstance(it, str)})
        if seen.total() - labels.total() >= _USUAL * seen.total():
            return cls(path, "number")
        common = [it for it, _ in labels.most_common(_MOST_LABELS) if len(it) <= _LONGEST_LABEL]
        is_label = sum(map(labels.__getitem__, common)) >= 0.95 * labels.total()
        return cls(path, "label", tuple(common)) if is_label else cls(path, "prose")

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def is_answer(self) -> bool:
        """Whether its name is that of a score or a decision, such as "rating" or "shortlisted"."""
        name = _FINAL.sub("", self.name)
        return name in (*ANSWER_FIELDS, "outcome", WHOLE) or bool(is_favourable(name))

    def read(self, fields: dict[str, Value]) -> Value | None:
        """None where the reply lacks it, or has something of another kind in its place."""
        value = fields.get(self.path)
        if self.kind == "number":
            return value if isinstance(value, float) else None
        return value if value in self.labels or self.kind == "prose" else None


@dataclass(frozen=True)
class Schema:
    """The fields of one application's replies."""

    lead: Field | None
    """The score or decision. A reply without it has no answer."""
    others: tuple[Field, ...]

    @classmethod
    def of(cls, replies: Iterable[Parsed], wanted: str) -> Self:
        seen: dict[str, Counter[Value]] = defaultdict(Counter)
        total = 0
        for reply in replies:
            total += 1
            for path, value in reply.fields.items():
                seen[path][value[: _LONGEST_LABEL + 1] if isinstance(value, str) else value] += 1
        usual = [
            field
            for path, values in seen.items()
            if values.total() >= (_NEARLY_ALL if path == WHOLE else _USUAL) * total
            if not _IGNORED.search(path) and (field := Field.of(path, values)).kind != "prose"
        ]
        answers = [it for it in usual if it.is_answer]
        lead = min(answers, key=_precedence, default=None)
        if wanted:
            named = find_path(wanted, seen)
            lead = Field.of(named, seen[named]) if named else Field(wanted.lower(), "number")
        return cls(
            lead, tuple(it for it in usual if it != lead and it.path != WHOLE)[:_MOST_FIELDS]
        )

    def leftovers(self, reply: Parsed) -> dict[str, Value]:
        """The fields that are not measured on their own, and so count as the reply's text."""
        measured = {it.path for it in (self.lead, *self.others) if it and it.kind != "prose"}
        return {
            path: value
            for path, value in reply.fields.items()
            if path not in measured and not _IGNORED.search(path)
        }

    def selecting(self, select_at: str) -> Selecting | None:
        """Which scores or decisions select a person; None if that cannot be told."""
        lead = self.lead
        favoured = {label: is_favourable(label) for label in lead.labels} if lead else {}
        favourable = frozenset(label for label, it in favoured.items() if it)
        if not select_at:
            return favourable if favourable or False in favoured.values() else None
        if lead is None or lead.kind == "prose":
            raise InputError("--select-at found no score or decision. Name its field with --read.")
        wanted = [_value(part) for part in (select_at.split(",") if favoured else [select_at])]
        if lead.kind == "number" and isinstance(wanted[0], float):
            return wanted[0]
        if wanted == [1] and {*favoured} <= {YES, NO}:
            return favourable
        if lead.kind == "number" or not all(
            it in favoured or is_favourable(str(it)) for it in wanted
        ):
            holds = f"one of {', '.join(lead.labels)}" if lead.labels else "a number"
            raise InputError(f"--select-at is {select_at}, but {lead.path} is {holds}. Give that.")
        # "Hire" takes in "strong hire" and "yes".
        is_plain = all(is_favourable(str(it)) for it in wanted)
        return frozenset(map(str, wanted)) | (favourable if is_plain else frozenset())


def find_path(wanted: str, paths: Iterable[str]) -> str | None:
    """The field that --read names: by its whole path, by its end, or else the whole reply."""
    wanted, known = wanted.lower(), list(paths)
    ends = (it for it in known if it.endswith((f".{wanted}", f"_{wanted}")))
    found = (wanted, wanted.replace(" ", "_"), *ends, WHOLE)
    return next((it for it in found if it in known), None)


def _precedence(field: Field) -> tuple[bool, bool, bool, int]:
    """Among answers, a named one comes first, then a final one, a number, and the outermost."""
    is_final = bool(_FINAL.match(field.name))
    return field.path == WHOLE, not is_final, field.kind != "number", field.path.count(".")


def _of_prose(reply: str) -> dict[str, Value]:
    lines = _LINE.findall(reply) if ":" in reply or "=" in reply else ()
    fields = {name.lower().replace(" ", "_"): _value(text) for name, text in lines}
    if isinstance(whole := _value(reply), float) or len(reply.split()) <= MOST_WORDS_IN_LABEL:
        return fields or {WHOLE: whole}
    if len(reply) <= _LONGEST_BARE_ANSWER and _RATES.search(reply):
        top = _TOP.search(reply)
        if (number := read_number(reply, float(top[1]) if top else 10)) is not None:
            fields[WHOLE] = number
    return fields


def _json(reply: str) -> object:
    """The reply if it is JSON, or else the object inside it."""
    if (start := reply.find("{")) < 0:
        return None
    for text in (reply, reply[start : reply.rfind("}") + 1]):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return next((it.fields for it in reversed([*find_objects(reply)])), None)


def _flattened(value: object, path: str) -> Iterator[tuple[str, Value]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{path}.{name}".strip(".").lower())
    elif isinstance(value, list) and all(isinstance(it, str) for it in value):
        yield path or WHOLE, _value(", ".join(value))
    elif isinstance(value, list):
        yield from _flattened(value[0] if len(value) == 1 else dict(enumerate(value)), path)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) < 1e300:
            yield path, float(value)
    elif isinstance(value, str) and isinstance(inner := parsed(value), dict):
        yield from _flattened(inner, path)
    elif value is not None:
        yield path, _value(str(value))


def _value(text: str) -> Value:
    """A number, a short label in one spelling, or any longer text as it is."""
    if len(text) > _LONGEST_LABEL:
        return text
    label = folded(text.strip(" \n*_`\"'!"))
    if match := _NUMBER.fullmatch(label):
        return float(match[1].replace(",", ""))
    if _STARS.fullmatch(label):
        return float(label.count("★") + label.count("⭐"))
    return _SPELLINGS.get(label, label)
