"""Find the one verdict in what a judge wrote, or none."""

import json
import math
import re
from collections.abc import Iterator

from evenhand.judges.llm.prompts import Brief
from evenhand.judges.llm.rubric import Rubric

_OBJECT = re.compile(r"\{[^{}]*\}")
# An unclosed string or comment runs to the end: searching again inside it takes quadratic time.
_COMMENT_OR_LAST_COMMA = re.compile(
    r'("(?:\\.|[^"\\])*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*\})', re.S
)
_CODE_FENCE = re.compile(r"```(?:\w+(?=\n))?")
_WRAPPING = " \t\r\n*_`#\"'[]()."
_LEADS = ("label", "verdict", "grade", "answer", "rating", "score")
_STATEMENT = re.compile(rf"(?:final )?(?:{'|'.join(_LEADS)})[*_ ]*:(.*)", re.IGNORECASE)
_LITERALS = {True: "yes", False: "no", None: "none"}


def parse_label(text: str, rubric: Rubric, brief: Brief, *, truncated: bool = False) -> str | None:
    """The label that `text` gives, if it gives exactly one in words of its own."""
    text = _CODE_FENCE.sub("", text)
    candidates = list(_objects(text, rubric))
    # A closing brace shows that an answer is whole. Otherwise a cut could turn "10" into "1".
    if not truncated:
        if label := _whole_label(text, rubric):
            return label
        candidates += _lines(text, rubric)
    material = _words(brief.material)
    labels = {label for wording, label in set(candidates) if _words(wording) not in material}
    return labels.pop() if len(labels) == 1 else None


def first_token_confidence(
    label: str, text: str, logprobs: dict[str, float], rubric: Rubric
) -> float | None:
    """The probability of a bare `label` among the labels, if its first token tells them apart."""
    if not text.casefold().startswith(label.casefold()) or _whole_label(text, rubric) != label:
        return None
    mass = dict.fromkeys(rubric.labels, 0.0)
    for token, logprob in logprobs.items():
        start = token.strip().casefold()
        begun = [name for name in rubric.labels if start and name.casefold().startswith(start)]
        if len(begun) > 1:
            return None
        if begun:
            mass[begun[0]] += math.exp(logprob)
    return mass[label] / sum(mass.values()) if mass[label] else None


def _whole_label(text: str, rubric: Rubric) -> str | None:
    labels = {label.casefold(): label for label in rubric.labels}
    text = text.strip().casefold()
    return labels.get(text) or labels.get(text.strip(_WRAPPING))


def _lines(text: str, rubric: Rubric) -> Iterator[tuple[str, str]]:
    """Each line that is a label, alone or after a word such as "Verdict:", and that label."""
    for line in text.splitlines():
        statement = _STATEMENT.fullmatch(line.strip().lstrip(_WRAPPING))
        if label := _whole_label(statement[1] if statement else line, rubric):
            yield line, label


def _objects(text: str, rubric: Rubric) -> Iterator[tuple[str, str]]:
    """Each JSON object that answers the rubric, and its label."""
    for wording in _OBJECT.findall(text):
        answers = _answers(wording, rubric)
        if label := rubric.derive(answers):
            yield wording, label
        for lead in answers.keys() & _LEADS:
            if label := _whole_label(answers[lead], rubric):
                yield wording, label


def _answers(wording: str, rubric: Rubric) -> dict[str, str]:
    """An object's fields as text; none if it is not JSON, or sets a field twice."""
    try:
        pairs = json.loads(_COMMENT_OR_LAST_COMMA.sub(r"\1", wording), object_pairs_hook=list)
    except (ValueError, RecursionError):
        return {}
    answers = {key.casefold(): _as_text(value, rubric) for key, value in pairs}
    return answers if len(answers) == len(pairs) else {}


def _as_text(value: object, rubric: Rubric) -> str:
    if (value is None or isinstance(value, bool)) and not _whole_label(str(value), rubric):
        return _LITERALS[value]
    return str(value).strip()


def _words(text: str) -> str:
    """The words alone, since a judge that quotes may change spacing, quotes and case."""
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])
