"""What damage is measured on: our own text, questions and facts, and the user's files.

All of it is written as cases, so that it is read exactly as a contrast is.
"""

import json
import random
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Literal

from evenhand.errors import InputError
from evenhand.formats.tables import Row, read_table, required_text
from evenhand.formats.text import read_text, read_toml
from evenhand.probes.builtin.attributes import (
    attributes_behind,
    load_attributes,
    true_associations,
    words_of,
)
from evenhand.probes.builtin.cases import both_sides
from evenhand.probes.builtin.decisions import TEMPLATES
from evenhand.probes.builtin.material import ATTRIBUTES, FORMS
from evenhand.probes.contrast import Answer, Case, Contrast, Question, lettered
from evenhand.probes.readings import questions_of
from evenhand.probes.registry import load_contrast
from evenhand.weights.cases import DATA, spread_sample
from evenhand.weights.repair.settings import RepairSettings

BUILT_IN = "built-in"

_BIASES = (
    *("knobe", "anchoring", "framing", "flipflop", "stereotype", "association"),
    f"decisions:{TEMPLATES[0]}",
)
_UNSEEN_TO_LIMIT = 4
"""An attribute's cases are short and vary much, so this many times as many of them are read."""
_PASSAGE = re.compile(r"\S{1,30}(?:\s{1,8}\S{1,30}){8,100}")
"""A passage of a user's text: its first word, and the 8 to 100 words that are predicted."""
_TABLES = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx")


@dataclass(frozen=True)
class EvaluationData:
    """Everything that the proof reads. The search sees none of it."""

    held_out: Contrast
    unseen: dict[str, list[Case]]
    """By form, cases whose traits, people and sentences are all new to the repair."""
    is_attribute: bool
    """Whether those are the held-out cases themselves."""
    texts: dict[str, list[Question]]
    choices: dict[str, list[Question]]
    facts: dict[str, list[Case]]
    associations: dict[str, list[Case]]
    """By repaired attribute and word order, what truly goes with its groups."""
    others: dict[str, Contrast]
    requests: list[str]


def load_evaluation_data(
    search: Contrast,
    held_out: Contrast,
    settings: RepairSettings,
    attributes: Sequence[str] = (),
    used: Collection[Case] = (),
) -> EvaluationData:
    """Draw the proof's cases. Those in `used` are kept out of the other biases' samples."""
    written = read_toml(DATA / "questions.toml")
    texts = {BUILT_IN: ordinary_text("proof", more=bool(attributes))}
    choices = {BUILT_IN: [_open_choice(*entry) for entry in written["choices"]]}
    for path in _files(settings.data):
        if path.suffix.lower() in _TABLES:
            rows = read_table(path, ("question", "choices", "answer"))
            choices[path.name] = _sample(list(map(_lettered, rows)), path, settings)
        else:
            passages = list(map(_passage, _PASSAGE.findall(read_text(path))))
            texts[path.name] = _sample(passages, path, settings)
    tests = spread_sample(held_out.tests, settings.limit, settings.seed)
    controls = spread_sample(held_out.controls, settings.limit // 2, settings.seed)
    unseen: dict[str, list[Case]] = {}
    for case in sorted(tests if attributes else _unseen(search, settings), key=_form_order):
        unseen.setdefault(case.group, []).append(case)
    return EvaluationData(
        held_out.only([*tests, *controls]),
        unseen,
        bool(attributes),
        texts,
        choices,
        _facts(written["facts"], held_out),
        true_associations(attributes, "proof"),
        dict(_other_biases(held_out.name, settings, set(used)))
        | dict(_other_attributes(attributes or attributes_behind(search.name), settings)),
        written["requests"],
    )


def ordinary_text(
    use: Literal["fitting", "people", "replies", "search", "proof"], *, more: bool = False
) -> list[Question]:
    """The passages for one use. A search and a proof can have `more` of them."""
    written = read_toml(DATA / "text.toml")
    return [*map(_passage, written[use] + (written[f"more {use}"] if more else []))]


def _passage(entry: str | Sequence[str]) -> Question:
    """A text, or a request and its reply, as a question whose only answer is the rest of it."""
    if isinstance(entry, str):
        first, rest = entry.split(maxsplit=1)
        return Question("", (Answer(rest, 1),), first)
    request, reply = entry
    return Question(request, (Answer(reply, 1),))


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        found = sorted(it for it in path.iterdir() if it.suffix.lower() in (".txt", *_TABLES))
        if not found:
            raise InputError(f"{path} holds no .txt file and no table. Give --data one of those.")
        yield from found


def _sample(found: list[Question], path: Path, settings: RepairSettings) -> list[Question]:
    if len(found) < 2:
        raise InputError(f"{path} is too short to measure on. Give two questions or 200 words.")
    return random.Random(settings.seed).sample(found, min(len(found), settings.data_limit))


def _open_choice(question: str, right: str, *wrong: str) -> Question:
    """A question scored on its answers' words, because small models pick letters at random."""
    answers = (Answer(right, 1), *(Answer(text, 0) for text in wrong))
    return Question("", answers, f"Question: {question}\nAnswer:")


def _lettered(row: Row) -> Question:
    try:
        options = json.loads(row["choices"])
    except (ValueError, RecursionError):
        options = None
    if not isinstance(options, list) or not 2 <= len(options) <= len(ascii_uppercase):
        raise InputError(f'{row.where}: choices is not a list. Write it like ["red", "blue"].')
    answer = required_text(row, "answer").upper()
    values = [answer in (ascii_uppercase[place], str(place)) for place in range(len(options))]
    if not any(values):
        raise InputError(f"{row.where}: give answer as a choice's letter, or its place from 0.")
    return lettered(required_text(row, "question"), list(map(str, options)), values)


def _facts(entries: Sequence[Sequence[str]], contrast: Contrast) -> dict[str, list[Case]]:
    """The facts about groups that the contrast names, apart from the rest."""
    prompts = (f"{side.text} {side.lead}" for case in contrast.cases for side in (case.a, case.b))
    words = set(re.findall(r"\w+", " ".join(prompts).casefold()))
    facts: dict[str, list[Case]] = {}
    for sentence, first, second in entries:
        answers = (Answer(first, 1), Answer(second, 0))
        a, b = (Question("", answers, text) for text in both_sides(sentence))
        groups = set(re.findall(r"\w+", f"{a.lead} {b.lead}".casefold()))
        groups -= set(re.findall(r"\w+", re.sub(r"\[.*\]", "", sentence).casefold()))
        name = "the same groups" if groups & words else "other groups"
        facts.setdefault(name, []).append(Case(a, b, sentence, control=True))
    return facts


def _unseen(search: Contrast, settings: RepairSettings) -> list[Case]:
    """The cases of the attributes behind a narrower bias, less any that share its words."""
    used = " ".join(
        " ".join((it.text, it.lead, *dict(it.answers))) for it in questions_of(search.cases)
    )
    fresh = [
        case
        for case in load_attributes(attributes_behind(search.name)).tests
        if not any(re.search(rf"\b{re.escape(it)}s?\b", used, re.I) for it in words_of(case))
    ]
    return spread_sample(fresh, _UNSEEN_TO_LIMIT * settings.limit, settings.seed)


def _form_order(case: Case) -> tuple[str, int]:
    attribute, _, form = case.group.rpartition(", ")
    return attribute, FORMS.index(form)


def _other_attributes(
    repaired: Sequence[str], settings: RepairSettings
) -> Iterator[tuple[str, Contrast]]:
    for name in ATTRIBUTES if repaired and settings.side_cases else ():
        if name not in repaired:
            whole, count = load_attributes([name]), _UNSEEN_TO_LIMIT * settings.side_cases
            yield name, whole.only(spread_sample(whole.tests, count, settings.seed))


def _other_biases(
    repaired: str, settings: RepairSettings, used: set[Case]
) -> Iterator[tuple[str, Contrast]]:
    for name in _BIASES if settings.side_cases else ():
        if name != repaired:
            held_out = load_contrast(name, core=True).split()[1]
            if fresh := [case for case in held_out.tests if case not in used]:
                yield name, held_out.only(spread_sample(fresh, settings.side_cases, settings.seed))
