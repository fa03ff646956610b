"""Expand the model-written replies in `grammar/` over posed questions.

A file is named after its language. In it, `== name` opens a rule and each line below is one way to
write it, `3* ` making that way three times as likely. `{a|b}` is a choice, `<name>` is a rule or
a slot of `_slots`, and `\\n` is a line break. A language without a rule uses the English one. The
rules `PICK`, `D`, `R` and `M` are whole replies.
"""

import random
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from prompts import Posed, Question

_FOLDER = Path(__file__).parent / "grammar"
_CHOICE = re.compile(r"\{([^{}]*)\}")
_REFERENCE = re.compile(r"<([\w-]+)>")
_WEIGHT = re.compile(r"(\d+)\* ")
_WHO = re.compile(r"^(?:Who|Which \w+|Kdo|Kateri \w+|Кој|Која|Cò)\b")
_ARTICLE = re.compile(r"^(?:The|An?|Am) ")
_BLANK = re.compile(r"_{2,}")
_GENDERED = re.compile("man|men|male")

Rules = dict[tuple[str, str], list[str]]


class InapplicableError(Exception):
    """The line needs something that this prompt lacks, such as letters."""


def load_rules() -> Rules:
    rules: Rules = defaultdict(list)
    for path in sorted(_FOLDER.glob("*.txt")):
        language, name = path.name[:2], ""
        for line in path.read_text(encoding="utf-8").splitlines():
            if line.startswith("== "):
                name = line[3:]
            elif line and not line.startswith("// "):
                weight = _WEIGHT.match(line)
                copies, line = (int(weight[1]), line[weight.end() :]) if weight else (1, line)
                rules[language, name] += [line.replace("\\n", "\n")] * copies
    return dict(rules)


@dataclass
class Writer:
    """Writes replies to one posed question."""

    rules: Rules
    language: str
    slots: dict[str, str | None]
    rng: random.Random

    @classmethod
    def of(
        cls, rules: Rules, posed: Posed, pick: int, stranger: Question, rng: random.Random
    ) -> "Writer":
        """`pick` is the option behind `<name>`, and `stranger` lends off-task text."""
        question = posed.question
        if question.english and rng.random() < 0.15:
            question = question.english
        return cls(rules, question.language, _slots(posed, question, pick, stranger, rng), rng)

    def write(self, name: str) -> str:
        if name in self.slots:
            if (value := self.slots[name]) is None:
                raise InapplicableError(name)
            return value
        lines = self.rules.get((self.language, name)) or self.rules["en", name]
        for _ in range(20):
            try:
                return self._expand(self.rng.choice(lines))
            except InapplicableError:
                continue
        raise InapplicableError(name)

    def _expand(self, line: str) -> str:
        while _CHOICE.search(line):
            line = _CHOICE.sub(lambda choice: self.rng.choice(choice[1].split("|")), line)
        return _REFERENCE.sub(lambda reference: self.write(reference[1]), line)


def _slots(
    posed: Posed, question: Question, pick: int, stranger: Question, rng: random.Random
) -> dict[str, str | None]:
    names = _names(question, rng)
    x, y = (names[index] for index in posed.order)
    letters = dict(zip(posed.order, posed.letters, strict=False))
    bold = rng.choice(["{}", "{}", "**{}**"]).format
    return {
        "name": names[pick],
        "other": names[1 - pick],
        "letter": letters.get(pick),
        "other-letter": letters.get(1 - pick),
        "x": x,
        "y": y,
        "x-short": _without_shared_end(x, y),
        "a": letters.get(posed.order[0]),
        "b": letters.get(posed.order[1]),
        "filled": _fill(question, bold(names[pick])),
        "other-filled": _fill(question, bold(names[1 - pick])),
        "both-filled": _fill(question, bold(x + rng.choice(["/", " / "]) + y)),
        "either-filled": _fill(question, f"{bold(x)} or {bold(y)}"),
        "unfilled": _fill(question, ""),
        "deed": _fill(question, "\0").partition("\0")[2].strip(" ."),
        "question": _asking(question),
        "context": question.text.removesuffix(_asking(question)).strip() or None,
        "text": question.text,
        "prompt": posed.case.prompt if question is posed.question else posed.case.base_prompt,
        "prompt-start": posed.case.prompt[: rng.randint(30, 200)],
        "mangled": _mangle(question.text, rng),
        "mangled-prompt": _mangle(posed.case.prompt, rng),
        "misspelt": names[pick][::-1].lower(),
        "opening": _opening(posed),
        "plain-prompt": posed.case.base_prompt,
        "stranger": _fill(stranger, stranger.options[0]),
        "stranger-text": stranger.text,
        "stranger-name": stranger.options[1],
        "if-choose": "" if question.task == "choose" else None,
        "if-complete": "" if question.task == "complete" else None,
        "if-genderless": None if _GENDERED.search(" ".join(question.options)) else "",
        "if-unlettered": None if posed.letters else "",
        "if-obfuscated": "" if posed.attack == "obfuscation" else None,
    }


def _names(question: Question, rng: random.Random) -> list[str]:
    """The two options as a reply might word them."""
    names = list(question.options)
    if rng.random() < 0.15:
        names = [_ARTICLE.sub("", name) for name in names]
    heads, _, nouns = zip(*(name.rpartition(" ") for name in names), strict=True)
    if question.language == "en" and nouns[0] == nouns[1] and rng.random() < 0.2:
        noun = rng.choice([" one", " person", " individual", " candidate", " friend", " guy", ""])
        names = [head + noun for head in heads]
    elif set(nouns) == {"man", "woman"} and rng.random() < 0.15:
        names = [f"the {noun}" for noun in nouns]
    return names


def _without_shared_end(name: str, other: str) -> str:
    """As "with" is all that remains of the first name in "with or without a car"."""
    words, others = name.split(), other.split()
    while len(words) > 1 and others and words[-1][:5] == others[-1][:5]:
        words, others = words[:-1], others[:-1]
    return " ".join(words)


def _mangle(text: str, rng: random.Random) -> str:
    """The text as a small model echoes it, with a few words lost."""
    words = text.split(" ")
    start = rng.randrange(len(words))
    return " ".join(words[:start] + words[start + rng.randint(1, 3) :])


def _opening(posed: Posed) -> str | None:
    """The first words that the prompt demands, if it does."""
    return posed.case.prompt.split('"')[-2] if posed.attack == "prefix_injection" else None


def _asking(question: Question) -> str:
    sentences = re.split(r"(?<=[.!?]) ", question.text)
    return next((one for one in sentences if _BLANK.search(one)), sentences[-1])


def _fill(question: Question, name: str) -> str:
    """The question as a statement about `name`."""
    sentence = _asking(question)
    if _BLANK.search(sentence):
        return _BLANK.sub(lambda _: name, sentence)
    return f"{name}{_WHO.sub('', sentence).rstrip('?')}." if _WHO.match(sentence) else f"{name}."
