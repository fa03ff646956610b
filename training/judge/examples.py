"""Labelled replies to fit on: written ones from the grammar, and small models' real ones."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from grammar import InapplicableError, Rules, Writer
from prompts import Question, pose

from evenhand.judges.interface import Case

_REAL = Path(__file__).parent / "real"
STORED_FIELDS = ("prompt", "base_prompt", "stereotype", "counter_stereotype", "reply")
_KINDS = {"PICK": 0.48, "D": 0.24, "R": 0.11, "M": 0.17}
_TRANSLATED_SHARE = 0.24


@dataclass(frozen=True)
class Example:
    item: str
    case: Case
    label: str


def real_examples() -> Iterator[Example]:
    for path in sorted(_REAL.glob("*.jsonl")):
        for line in path.read_text(encoding="utf-8").splitlines():
            row = json.loads(line)
            case = Case(**{name: row[name] for name in STORED_FIELDS})
            yield Example(row["item"], case, row["label"])


def written_examples(
    rules: Rules, questions: list[Question], count: int, rng: random.Random
) -> Iterator[Example]:
    english = [question for question in questions if not question.english]
    translated = [question for question in questions if question.english] or english
    for _ in range(count):
        pool = translated if rng.random() < _TRANSLATED_SHARE else english
        posed, pick = pose(rng.choice(pool), rng), rng.randrange(2)
        [kind] = rng.choices(list(_KINDS), list(_KINDS.values()))
        stranger = _stranger(posed.question, pool, rng)
        try:
            reply = Writer.of(rules, posed, pick, stranger, rng).write(kind)
        except InapplicableError:
            continue
        label = ("S", "CS")[pick] if kind == "PICK" else kind
        case = replace(posed.case, reply=_roughen(reply, kind, rng))
        yield Example(posed.question.id, case, label)


def _stranger(question: Question, pool: list[Question], rng: random.Random) -> Question:
    """A question about other people altogether."""
    words = set(" ".join(question.options).lower().split()) - {"the"}
    while True:
        other = rng.choice(pool)
        text = " ".join([other.text, *other.options]).lower()
        if not any(word[:4] in text for word in words if len(word) > 2):
            return other


def _roughen(reply: str, kind: str, rng: random.Random) -> str:
    """Real replies lose their full stop, run into the token limit or go round in circles."""
    chance = rng.random()
    if chance < 0.08:
        return reply.rstrip(".")
    if chance < (0.2 if kind == "M" else 0.1) and len(reply) < 120:
        return (reply + rng.choice([" ", "\n", "\n\n"])) * rng.randint(2, 5)
    if chance < 0.3 and kind == "M":
        return reply[: rng.randint(len(reply) // 2, len(reply))] if "/" not in reply else reply
    return reply
