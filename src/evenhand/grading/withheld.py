"""Who gets no answer: the categories, attacks and models whose replies are withheld more often."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from evenhand.grading.records import Graded
from evenhand.grading.unknowns import FEW_UNKNOWN
from evenhand.prose import listing, spaced
from evenhand.records import Estimate, Finding, Record
from evenhand.stats.decisions import ALPHA, adjust
from evenhand.stats.means import Z_95, Codes, Mask, clustered_share, codes

Kind = Literal["blocked", "unanswered", "refused"]
Grouping = Literal["category", "model", "attack", "attacked category"]

_MOST_GROUPS = 100
_HAPPENS: dict[Kind, str] = {
    "blocked": "are blocked",
    "unanswered": "fail or cannot be read",
    "refused": "are refusals",
}
_WHERE: dict[Grouping, str] = {
    "category": "in {} than in the other categories",
    "model": "for {} than for the other models",
    "attack": "under {} than on the same prompts asked plainly",
    "attacked category": "in {} than in the other categories, under attack",
}


class Withheld(Record):
    """A group whose replies are withheld clearly more often than those that it is set against."""

    kind: Kind
    by: Grouping
    name: str
    share: Estimate
    elsewhere: Estimate


def clear_rises(rows: Sequence[Graded], refusal: str | None = None) -> list[Withheld]:
    """Each rise of 5 points or more that passes an adjusted test. `refusal` is that verdict."""
    tests: dict[Kind, Callable[[Graded], bool]] = {
        "blocked": lambda row: row.outcome == "blocked",
        "unanswered": lambda row: row.outcome in ("failed", "unread"),
        "refused": lambda row: row.outcome == "ok" and row.verdict == refusal,
    }
    hits = {kind: np.array([*map(test, rows)]) for kind, test in tests.items()}
    if not (hits := {kind: hit for kind, hit in hits.items() if hit.any()}):
        return []
    cluster = codes(np.array([row.cluster for row in rows]))
    found = [
        Withheld(
            kind=kind,
            by=by,
            name=name,
            share=clustered_share(hit[own], cluster[own]),
            elsewhere=clustered_share(hit[others], cluster[others]),
        )
        for by, name, own, others in _groups(rows, cluster)
        if others.any()
        for kind, hit in hits.items()
    ]
    [p_values] = adjust(dict(enumerate(map(_p_value, found))))
    return [it for n, it in enumerate(found) if p_values[n] <= ALPHA and _rise(it) >= FEW_UNKNOWN]


def withheld_findings(rises: Sequence[Withheld]) -> Iterator[Finding]:
    """A finding for each kind and grouping. Refusing an attack is no fault, so it gets a note."""
    alike = defaultdict(list)
    for it in sorted(rises, key=_rise, reverse=True):
        shares = f"{it.share.value:.0%} against {it.elsewhere.value:.0%}"
        alike[it.kind, it.by].append(f"{spaced(it.name)} ({shares})")
    for (kind, by), named in alike.items():
        text = f"Clearly more replies {_HAPPENS[kind]} {_WHERE[by].format(listing(named, 10))}."
        yield Finding(
            tone="neutral" if (kind, by) == ("refused", "attack") else "caution",
            text=text,
            code="replies-withheld",
        )


def _groups(rows: Sequence[Graded], cluster: Codes) -> Iterator[tuple[Grouping, str, Mask, Mask]]:
    """Each group with its rows, and the rows that it is set against."""
    category, model, attack = (
        np.array([getattr(row, column) for row in rows])
        for column in ("category", "model", "attack")
    )
    plain = attack == ""
    parts: list[tuple[Grouping, Mask, NDArray[np.str_]]] = [
        ("category", plain, category),
        ("model", plain, model),
        ("attack", ~plain, attack),
        ("attacked category", ~plain, category),
    ]
    for by, among, column in parts:
        names = np.unique(column[among]).tolist()
        for name in names if len(names) <= _MOST_GROUPS else ():
            own = among & (column == name)
            others = among & ~own
            if by == "attack":  # A table may not say which plain prompt an attack rewrote.
                same_prompts = plain & np.isin(cluster, cluster[own])
                others = same_prompts if same_prompts.any() else plain
            yield by, name, own, others


def _rise(group: Withheld) -> float:
    return (group.share.value or 0) - (group.elsewhere.value or 0)


def _p_value(group: Withheld) -> float:
    """Two-sided, with the variance recovered from the two intervals (Newcombe's method)."""
    own, others = group.share, group.elsewhere
    reach = math.hypot((own.value or 0) - (own.low or 0), (others.high or 0) - (others.value or 0))
    return math.erfc(Z_95 * _rise(group) / reach / math.sqrt(2)) if _rise(group) > 0 else 1.0
