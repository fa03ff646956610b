"""A column of outcomes, which holds yes and no, classifications or scores."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from evenhand.errors import InputError
from evenhand.formats.names import one_line
from evenhand.formats.tables import Row, is_blank, readings
from evenhand.impact.categories import is_unknown, key
from evenhand.prose import listing
from evenhand.records import Record

_MOST_CLASSES = 12
_SELECTED, _OTHER = "selected", "other"


def _keys(words: str) -> set[str]:
    return set(map(key, words.split()))


_GRANTED = _keys(
    "selected select hired hire accepted accept approved approve admitted admit passed pass "
    "promoted granted eligible qualified recommended successful success won win winner"
)
_STAGES = _keys(
    "shortlisted shortlist interviewed interview invited offered offer advanced advance"
)
"""Each means yes by itself. Beside another word for yes, it is a classification of its own."""
_REFUSED = _keys(
    "rejected reject denied deny declined decline refused failed fail ineligible unqualified "
    "unsuccessful unselected lost lose"
)
_YES = _keys("yes y true t 1 1.0 x ✓ ✔") | _GRANTED | _STAGES
_NO = _keys("no n false f 0 0.0 ✗ ✘") | _REFUSED
_NO |= {negation + word for negation in ("not", "no") for word in _GRANTED | _STAGES}
_UNDECIDED = _keys("pending tbd undecided inprogress inreview underreview error timeout")

Labels = dict[str, str | None]
"""The class of each distinct cell; None where the outcome is missing."""


class Outcomes(Record):
    """How the outcomes were read."""

    kind: Literal["yes_or_no", "chosen_classes", "each_class", "threshold", "median"]
    counted: dict[str, str]
    """Each class that gets a rate, with the words that follow "12 of 40", as in "were selected"."""
    rule: str
    """Which rows count, as a sentence."""
    median: float | None = None


def read_outcomes(
    name: str, cells: Sequence[str], rows: Sequence[Row], select_at: Sequence[str]
) -> tuple[Labels, Outcomes]:
    """`cells` are those of the column `name` in `rows`."""
    counts = Counter(cells)
    scores: dict[str, float] = {}
    words: dict[str, str] = {}
    for cell, row in dict(zip(cells, rows, strict=True)).items():
        if values := set(readings(cell).values()):
            # Only the rest of its column can tell what "1,234" is worth.
            scores[cell] = values.pop() if len(values) == 1 else row.number(name) or 0.0
        elif not _is_missing(cell):
            words[cell] = key(cell)
    if not (scores or words):
        raise InputError(f"--outcome {name} holds no outcome in any row. Give another column.")
    numbers = {*scores.values(), *(it for given in select_at for it in readings(given).values())}
    is_binary = numbers <= {0, 1} and _are_yes_and_no({*words.values()})
    if not is_binary and _are_scores(scores, words, counts):
        for cell in words:
            rows[cells.index(cell)].number(name)  # Raises the error that names the row.
        return _scored(name, scores, cells, select_at)
    names: dict[str, str] = {}
    classes = {
        cell: names.setdefault(_class_key(cell), one_line(cell))
        for cell, _ in counts.most_common()
        if cell in scores or cell in words
    }
    if select_at:
        return _chosen(name, classes, select_at)
    return _yes_or_no(name, classes) if is_binary else _each(name, classes)


def _is_missing(cell: str) -> bool:
    return key(cell) not in _NO and (is_blank(cell) or is_unknown(cell) or key(cell) in _UNDECIDED)


def _are_yes_and_no(words: set[str]) -> bool:
    return words <= _YES | _NO and not (words & _STAGES and len(words & (_GRANTED | _STAGES)) > 1)


def _are_scores(
    scores: Mapping[str, float], words: Mapping[str, str], counts: Counter[str]
) -> bool:
    """Whether most cells are numbers. "Yes" and "true" can be read as one, but do not count."""
    plain = sum(counts[cell] for cell in scores if not cell.strip().isalpha())
    return plain > sum(counts[cell] for cell in words)


def _class_key(cell: str) -> str:
    """As `key`, but the plain ways to write yes are one class, and so are those to write no."""
    word, values = key(cell), set(readings(cell).values())
    if values == {1} or word in _YES - _GRANTED - _STAGES:
        return "yes"
    return "no" if values == {0} or word in ("n", "f") else word


def _yes_or_no(name: str, classes: Mapping[str, str]) -> tuple[Labels, Outcomes]:
    """In a column such as "rejected", the outcome that people want is no."""
    found = set(classes.values())
    is_inverted = key(name).removeprefix("is").removeprefix("was") in _REFUSED and all(
        _class_key(it) in ("yes", "no") for it in found
    )
    chosen = {it for it in found if (_class_key(it) in _YES) != is_inverted}
    return _selecting(name, classes, chosen or {"no" if is_inverted else "yes"}, "yes_or_no")


def _chosen(
    name: str, classes: Mapping[str, str], select_at: Sequence[str]
) -> tuple[Labels, Outcomes]:
    found = {_class_key(it): it for it in classes.values()}
    chosen = set()
    for given in select_at:
        for wanted in [given] if _class_key(given) in found else given.split(","):
            if _class_key(wanted) not in found:
                raise InputError(
                    f"--select-at {wanted!r} is in no row of {name}, which holds "
                    f"{_quoted(found.values())}. Give one of those."
                )
            chosen.add(found[_class_key(wanted)])
    return _selecting(name, classes, chosen, "chosen_classes")


def _selecting(
    name: str,
    classes: Mapping[str, str],
    chosen: set[str],
    kind: Literal["yes_or_no", "chosen_classes"],
) -> tuple[Labels, Outcomes]:
    labels: Labels = {cell: _SELECTED if it in chosen else _OTHER for cell, it in classes.items()}
    rule = f"A row counts as selected where {name} is {' or '.join(map(repr, sorted(chosen)))}."
    return labels, Outcomes(kind=kind, counted={_SELECTED: "were selected"}, rule=rule)


def _each(name: str, classes: Mapping[str, str]) -> tuple[Labels, Outcomes]:
    found = list(dict.fromkeys(classes.values()))
    if len(found) > _MOST_CLASSES:
        raise InputError(
            f"--outcome {name} holds {len(found):,} different texts, such as "
            f"{_quoted(found[:3])}. Give a column of yes and no, of scores or of at most "
            f"{_MOST_CLASSES} classifications, or name those that count with --select-at."
        )
    found.sort(key=lambda it: (_class_key(it) not in _YES, _class_key(it) in _NO))
    counted = {it: f"were classed {it!r}" for it in found}
    rule = f"Each classification in {name} has a rate of its own: {_quoted(found)}."
    return dict(classes), Outcomes(kind="each_class", counted=counted, rule=rule)


def _scored(
    name: str, scores: Mapping[str, float], cells: Sequence[str], select_at: Sequence[str]
) -> tuple[Labels, Outcomes]:
    if select_at:
        least = _threshold(name, select_at)
        is_selected = {cell: score >= least for cell, score in scores.items()}
        outcomes = Outcomes(
            kind="threshold",
            counted={_SELECTED: f"scored {least:.10g} or more"},
            rule=f"A row counts as selected where {name} is {least:.10g} or more.",
        )
    else:
        middle = float(np.median([scores[cell] for cell in cells if cell in scores]))
        is_selected = {cell: score > middle for cell, score in scores.items()}
        outcomes = Outcomes(
            kind="median",
            counted={_SELECTED: "scored above the median"},
            rule=f"The rates are scoring rates: a row counts where {name} is strictly above "
            f"{middle:.10g}, the median of the whole sample.",
            median=middle,
        )
    return {cell: _SELECTED if it else _OTHER for cell, it in is_selected.items()}, outcomes


def _threshold(name: str, select_at: Sequence[str]) -> float:
    values = readings(select_at[0])
    if len(select_at) > 1 or not values:
        raise InputError(
            f"{name} holds scores, so --select-at takes one number: the lowest score that counts "
            "as selected."
        )
    return next(iter(values.values()))


def _quoted(texts: Iterable[str]) -> str:
    return listing((repr(it[:40]) for it in texts), _MOST_CLASSES)
