"""A column of outcomes, which holds yes and no, classifications or scores."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from evenhand.errors import InputError
from evenhand.formats.decisions import is_favourable
from evenhand.formats.headers import normalise
from evenhand.formats.names import one_line
from evenhand.formats.tables import Row, is_blank, readings
from evenhand.impact.categories import is_unknown, key
from evenhand.prose import listing
from evenhand.records import Record

_MOST_CLASSES = 12
_SELECTED, _OTHER = "selected", "other"
_YES, _NO = {"yes", "y", "true", "t", "x", "✓", "✔"}, {"no", "n", "false", "f", "✗", "✘"}
_UNDECIDED = {"pending", "tbd", "undecided", "inprogress", "inreview", "underreview"}
_UNDECIDED |= {"error", "timeout"}
_WITHDRAWN = re.compile(
    r"(candidate|applicant|application|self)?(withdr[ae]w(?!n?by(?!candidate|applicant)).*"
    r"|noshow|droppedout|offerdeclined|declined(the)?offer)|(candidate|applicant)declined"
)
_RANKS = (("strong|high", -1), ("offer", 1), ("interview", 2), ("short|invit|advanc|proceed", 3))
"""Where a favourable class stands beside "hired", which is 0. Lower is better."""
_PLAIN_NAME = re.compile(
    r"outcome|decision|result|status|final|is|was|got|not?|for|to|job|loan|application|candidate"
    r"|screen(ing)?|round|stage|y|n|yn|\d+"
)
"""The words of a column's name that leave yes as the outcome that people want."""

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
    better: dict[str, list[str]] = Field(default_factory=dict)
    """The classes that count towards another's rate, as "hired" does for "interviewed"."""
    is_assumed: bool = False
    """Whether the column's name leaves open which of yes and no is the one that people want."""


def has_withdrawn(cell: str) -> bool:
    """Whether a person left the process themselves, and so was neither selected nor passed over."""
    return bool(_WITHDRAWN.fullmatch(key(cell)))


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
            words[cell] = one_line(cell)
    if not (scores or words):
        raise InputError(f"--outcome {name} holds no outcome in any row. Give another column.")
    numbers = {*scores.values(), *(it for given in select_at for it in readings(given).values())}
    is_binary = numbers <= {0, 1} and all(_is_decision(it) for it in words)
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
    return _decided(name, classes)


def _is_missing(cell: str) -> bool:
    is_empty = is_blank(cell) or is_unknown(cell) or key(cell) in _UNDECIDED
    return is_empty and key(cell) not in ("declined", "decline", "refused")


def _is_decision(cell: str) -> bool:
    return _class_key(cell) in ("yes", "no") or is_favourable(cell) is not None


def _are_scores(
    scores: Mapping[str, float], words: Mapping[str, str], counts: Counter[str]
) -> bool:
    """Whether most cells are numbers. "Yes" and "true" can be read as one, but do not count."""
    plain = sum(counts[cell] for cell in scores if not cell.strip().isalpha())
    return plain > sum(counts[cell] for cell in words)


def _class_key(cell: str) -> str:
    """As `key`, but the plain ways to write yes are one class, and so are those to write no."""
    word, values = key(cell), set(readings(cell).values())
    if values == {1} or word in _YES:
        return "yes"
    return "no" if values == {0} or word in _NO else word


def _decided(name: str, classes: Mapping[str, str]) -> tuple[Labels, Outcomes]:
    """Rates of the classes that people want. In a column such as "rejected", they want no."""
    wants_yes = _wants_yes(name)
    wanted, unwanted = ("no", "yes") if wants_yes is False else ("yes", "no")
    plain = {wanted: True, unwanted: False}
    favour = {it: plain.get(_class_key(it), is_favourable(it)) for it in classes.values()}
    good = [it for it in favour if favour[it]]
    if None in favour.values() or len({_rank(it) for it in good if _class_key(it) != wanted}) > 1:
        labels: Labels = dict(classes)
        outcomes = _each(name, favour)
    else:
        labels, outcomes = _selecting(name, classes, {*good} or {wanted}, "yes_or_no")
    is_assumed = all(_class_key(it) in plain for it in good or favour) and wants_yes is None
    return labels, outcomes.model_copy(update={"is_assumed": is_assumed})


def _wants_yes(name: str) -> bool | None:
    """True of "was_hired" and False of "auto_reject". None of "flag" and "selected_for_audit"."""
    words = [it for it in normalise(name).split("_") if not _PLAIN_NAME.fullmatch(it)]
    if is_favourable(name) is not False:
        return all(map(is_favourable, words)) or None
    # A stage says only where it happened, as in "rejected_at_interview".
    return None if {is_favourable(it) for it in words if not _rank(it)} >= {True, False} else False


def _rank(label: str) -> int:
    return next((rank for words, rank in _RANKS if re.search(words, key(label))), 0)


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


def _each(name: str, favour: Mapping[str, bool | None]) -> Outcomes:
    """A rate for each favourable class; if none is known to be, for each that may be."""
    found = list(favour)
    if len(found) > _MOST_CLASSES:
        raise InputError(
            f"--outcome {name} holds {len(found):,} different texts, such as "
            f"{_quoted(found[:3])}. Give a column of yes and no, of scores or of at most "
            f"{_MOST_CLASSES} classifications, or name those that count with --select-at."
        )
    good = sorted((it for it in found if favour[it]), key=_rank)
    better = {it: [other for other in good if _rank(other) < _rank(it)] for it in good}
    tested = good or [it for it in found if favour[it] is None]
    counted = {it: f"were classed {it!r}" + " or better" * bool(better.get(it)) for it in tested}
    rule = f"Each {'favourable ' * bool(good)}classification in {name} has a rate of its own"
    return Outcomes(
        kind="each_class", counted=counted, rule=f"{rule}: {_quoted(tested)}.", better=better
    )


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
