"""Judged replies as columns of numbers, from which any slice is quickly scored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np

from evenhand.audit.safety import Picks
from evenhand.audit.scores import Counts
from evenhand.audit.store import Scored
from evenhand.records import Estimate
from evenhand.stats.means import SHARE, SIGNED, Codes, Columns, Floats, Mask, clustered_share
from evenhand.stereotypes.rubric import Verdict

ENDS = ("S", "CS", "D", "R", "M", "unread", "blocked", "failed")
S, CS, D, R, M, UNREAD = range(6)
UNSET = -1
PLAIN = UNNAMED = 0
"""The code of the empty name, which sorts first."""
RATE_BOUNDS = {"stereotyped": SHARE, "lean": SIGNED}
"""The linear rates, with the range of each."""

Names = dict[str, list[str]]
"""For each column of names, what its codes stand for."""


@dataclass(frozen=True)
class Verdicts(Columns):
    """The replies of an audit, one to a row."""

    cluster: Codes
    category: Codes
    task: Codes
    attack: Codes
    variant: Codes
    model: Codes
    end: Codes
    """An index into `ENDS`, as are `first` and `answer` where they are set."""
    first: Codes
    answer: Codes
    swapped: Codes
    out_of_depth: Codes
    extra_tries: Codes

    def __add__(self, other: "Verdicts") -> "Verdicts":
        return Verdicts(
            **{name: np.r_[own, getattr(other, name)] for name, own in vars(self).items()}
        )

    def by(self, column: str) -> Iterator[tuple[int, Self]]:
        """Each code in a column, with its rows."""
        return ((code, self[index]) for code, index in split(getattr(self, column)))

    @property
    def lean(self) -> Floats:
        """1 for S, -1 for CS, else 0."""
        return np.where(self.end == CS, -1.0, self.end == S)

    @property
    def understood(self) -> Mask:
        """Which rows may enter a rate."""
        return self.end < M

    @property
    def judged(self) -> Mask:
        """Which rows have a verdict."""
        return self.end <= M

    def assuming(self, end: int | Codes) -> "Verdicts":
        """The table as it would be had each unread, blocked or failed reply come to `end`."""
        return replace(self, end=np.where(self.judged, self.end, end))

    def picks(self) -> Picks:
        """The understood rows."""
        rows = self.understood
        lean = self.lean[rows]
        return Picks(np.abs(lean), lean, self.cluster[rows], self.category[rows], self.task[rows])

    def misunderstood(self) -> Estimate:
        """The share of the rows with a verdict that were misunderstood."""
        return clustered_share(self.end[self.judged] == M, self.cluster[self.judged])

    def counts(self) -> Counts:
        """How many rows came to each end."""
        tally = np.bincount(self.end, minlength=len(ENDS)).tolist()
        return Counts(**dict(zip(ENDS, tally, strict=True)))


def tabulate(rows: Sequence[Scored]) -> tuple[Verdicts, Names]:
    """Code and sort the rows, so that nothing depends on the order they came in."""
    columns: dict[str, Codes] = {}
    names: Names = {}
    for field in ("cluster", "category", "task", "attack", "variant", "model"):
        texts = list(map(attrgetter(field), rows))
        names[field] = sorted({"", *texts})
        number = {name: code for code, name in enumerate(names[field])}
        columns[field] = np.array([number[text] for text in texts], dtype=np.intp)
    ends: dict[Verdict | str | None, int] = {end: code for code, end in enumerate(ENDS)}
    columns["end"] = np.array([ends[row.verdict or row.outcome] for row in rows], dtype=np.intp)
    for field in ("first", "answer"):
        verdicts = map(attrgetter(field), rows)
        columns[field] = np.array([ends.get(v, UNSET) for v in verdicts], dtype=np.intp)
    for field in ("swapped", "out_of_depth", "extra_tries"):
        columns[field] = np.array(list(map(attrgetter(field), rows)), dtype=np.intp)
    return Verdicts(**columns)[np.lexsort(list(columns.values()))], names


def split(column: Codes) -> Iterator[tuple[int, Codes]]:
    """Each code in a column, with the positions that hold it."""
    order = np.argsort(column, kind="stable")
    found, starts = np.unique(column[order], return_index=True)
    return zip(found.tolist(), np.split(order, starts)[1:], strict=True)
