"""A table of outcomes, reduced to the counts that its rates and intervals need.

No identifier, score, other column or order of rows is kept, so a run's folder holds no row.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from evenhand.errors import InputError
from evenhand.formats.tables import Row, column_of, is_blank, read_table
from evenhand.impact.categories import MOST_GROUPS, Column, key, read_categories
from evenhand.impact.outcomes import Outcomes, has_withdrawn, read_outcomes
from evenhand.impact.settings import ImpactSettings
from evenhand.records import Record
from evenhand.runs.folder import Run
from evenhand.stats.means import Codes


class Cell(Record):
    """One combination of categories and outcome. None is unknown."""

    categories: tuple[str | None, ...]
    outcome: str | None


class Clusters(Record):
    """All the clusters that are made up alike. Without `--cluster`, each row is one."""

    cells: tuple[int, ...]
    """The cell of each of their rows."""
    count: int


class Reading(Record):
    """How the file was read, and what its rows can be."""

    outcomes: Outcomes
    columns: list[Column]
    cells: list[Cell]
    withdrawn: int = 0
    """The rows that are left out of everything, since those people left the process."""


@dataclass(frozen=True)
class Sample:
    reading: Reading
    clusters: list[Clusters]

    @classmethod
    def read(cls, path: Path, settings: ImpactSettings) -> Self:
        names = [settings.outcome, *settings.by, *filter(None, [settings.cluster])]
        if not (rows := list(read_table(path, names))):
            raise InputError(f"{path} has no rows below its header. Give it one for each person.")
        everyone, rows = len(rows), _still_in(rows, settings)
        text = {name: column_of(rows, name) for name in names}
        cells = text[settings.outcome]
        labels, outcomes = read_outcomes(settings.outcome, cells, rows, settings.select_at)
        columns, values = [], []
        for name in settings.by:
            categories, column = read_categories(name, text[name])
            columns.append(column)
            values.append(map(categories.__getitem__, text[name]))
        contents = list(zip(*values, map(labels.get, cells), strict=True))
        distinct = sorted(set(contents), key=repr)
        found = [Cell(categories=it[:-1], outcome=it[-1]) for it in distinct]
        _check_groups(found, settings.by)
        numbers = {it: number for number, it in enumerate(distinct)}
        ids = text[settings.cluster] if settings.cluster else None
        reading = Reading(
            outcomes=outcomes, columns=columns, cells=found, withdrawn=everyone - len(rows)
        )
        return cls(reading, _clusters([numbers[it] for it in contents], ids))

    @classmethod
    def open(cls, run: Run) -> Self:
        [reading] = run.journal("reading", Reading)
        return cls(reading, list(run.journal("clusters", Clusters)))

    def save(self, run: Run) -> None:
        run.journal("reading", Reading).rewrite([self.reading])
        run.journal("clusters", Clusters).rewrite(self.clusters)

    def rows(self) -> tuple[Codes, Codes]:
        """The cell and the cluster of each row."""
        cells = np.array([cell for it in self.clusters for cell in it.cells * it.count])
        sizes = np.repeat(
            [len(it.cells) for it in self.clusters], [it.count for it in self.clusters]
        )
        return cells, np.repeat(np.arange(len(sizes)), sizes)


def _still_in(rows: list[Row], settings: ImpactSettings) -> list[Row]:
    """The rows of those who did not withdraw, unless withdrawing is what is to be counted."""
    cells, asked = column_of(rows, settings.outcome), key(",".join(settings.select_at)).split(",")
    gone = {it for it in set(cells) if has_withdrawn(it) and key(it) not in asked}
    if gone == set(cells):
        raise InputError(f"--outcome {settings.outcome} says that everyone withdrew. Give another.")
    return [row for row, cell in zip(rows, cells, strict=True) if cell not in gone]


def _clusters(cells: Sequence[int], ids: Sequence[str] | None) -> list[Clusters]:
    """A row without an identifier is a cluster by itself."""
    members: dict[str, list[int]] = defaultdict(list)
    alone: list[int] = []
    if ids is None:
        alone += cells
    else:
        for cell, name in zip(cells, ids, strict=True):
            (alone if is_blank(name) else members[name.strip()]).append(cell)
    kinds = Counter(tuple(sorted(it)) for it in members.values())
    kinds.update({(cell,): count for cell, count in Counter(alone).items()})
    return [Clusters(cells=kind, count=count) for kind, count in sorted(kinds.items())]


def _check_groups(cells: Sequence[Cell], by: Sequence[str]) -> None:
    for place, name in enumerate(by):
        if len(known := {it.categories[place] for it in cells} - {None}) < 2:
            found = f"only the category {known.pop()!r}" if known else "no known category"
            raise InputError(f"--by {name} holds {found}. Give a column with two or more.")
    crossed = {it.categories for it in cells if None not in it.categories}
    if len(crossed) > MOST_GROUPS:
        raise InputError(
            f"The columns of --by cross into {len(crossed):,} groups, which is over the limit of "
            f"{MOST_GROUPS}. Give fewer columns at a time, or merge categories."
        )
