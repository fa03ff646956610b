"""The tables of rates and ratios: one for each column of categories, and one for them crossed."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from evenhand.impact.sample import Cell, Sample
from evenhand.impact.settings import ImpactSettings
from evenhand.prose import listing
from evenhand.records import Record
from evenhand.stats.impact import GroupImpact, impact_table

SMALL_PERCENT = 2
"""New York City's rule lets an audit leave a category of under 2% of the data out of its ratios."""


class Breakdown(Record):
    """One table."""

    by: list[str]
    classification: str | None
    """Which class the rates are of, where each has a table of its own."""
    counted: str
    """What the rates count, as the words that follow "12 of 40"."""
    groups: dict[str, GroupImpact]
    """The lowest rate first."""
    unknown: int
    """The rows that are left out, since their category is unknown."""
    unknown_selected: int
    unknown_could_hide_gap: bool
    """Those rows fare clearly worse than the rest or outnumber them, and would take some group
    under the rule if the ones that were not selected belonged to it."""

    @property
    def title(self) -> str:
        return listing(self.by) + (f": {self.classification}" if self.classification else "")

    @property
    def reference(self) -> str | None:
        return next((name for name, it in self.groups.items() if it.reference), None)

    @property
    def uncleared(self) -> dict[str, GroupImpact]:
        """Small groups need not be cleared, unless no two others are left to compare."""
        large = {name: it for name, it in self.groups.items() if not it.small}
        needed = large if len(large) > 1 else self.groups
        return {name: it for name, it in needed.items() if not it.cleared}

    def favoured(self, min_ratio: float) -> list[str]:
        """The small groups against which every other would clearly break the rule."""
        return [name for name, it in self.groups.items() if (it.ratio.low or 0) * min_ratio > 1]

    def passes(self, min_ratio: float) -> bool:
        doubts = self.uncleared or self.unknown_could_hide_gap or self.favoured(min_ratio)
        return bool(self.groups) and not doubts


class Breakdowns:
    """Makes a sample's tables."""

    def __init__(self, sample: Sample, settings: ImpactSettings) -> None:
        self.cells, self.outcomes = sample.reading.cells, sample.reading.outcomes
        self.cell, self.cluster = sample.rows()
        self.settings = settings
        self.partitions = _partitions(self.cells, settings.by)

    def __iter__(self) -> Iterator[Breakdown]:
        for label in self.outcomes.counted:
            for by, names in self.partitions.items():
                yield self._breakdown(by, names, label, self._classes(label))

    def reversed(self) -> list[Breakdown]:
        """The tables as they would be if people wanted the other outcomes."""
        label = next(iter(self.outcomes.counted))
        others = {it.outcome for it in self.cells} - self._classes(label)
        return [self._breakdown(*it, label, others) for it in self.partitions.items()]

    def often_missing(self) -> dict[str, GroupImpact]:
        """The groups that have an outcome clearly less often than another, with that rate."""
        is_known = [float(it.outcome is not None) for it in self.cells]
        if all(is_known):
            return {}
        tables = (
            self._table(is_known, it, len(self.partitions)) for it in self.partitions.values()
        )
        return {name: it for table in tables for name, it in table.items() if it.significant}

    def _classes(self, label: str) -> set[str]:
        return {label, *self.outcomes.better.get(label, ())}

    def _breakdown(
        self, by: Sequence[str], names: list[str | None], label: str, hits: Collection[str | None]
    ) -> Breakdown:
        values = [np.nan if it.outcome is None else it.outcome in hits for it in self.cells]
        groups = self._table(values, names, len(self.partitions) * len(self.outcomes.counted))
        sides = ["unknown" if name is None else "known" for name in names]
        unknown = self._table(values, sides, 1)["unknown"] if None in names else None
        return Breakdown(
            by=list(by),
            classification=label if self.outcomes.kind == "each_class" else None,
            counted=self.outcomes.counted[label],
            groups=groups,
            unknown=unknown.total if unknown else 0,
            unknown_selected=int(unknown.selected) if unknown else 0,
            unknown_could_hide_gap=bool(unknown and self._could_hide_gap(unknown, groups)),
        )

    def _table(
        self, values: Sequence[float], names: Sequence[str | None], tables: int
    ) -> dict[str, GroupImpact]:
        """From the value and the group of each cell."""
        rows = np.array([name is not None for name in names])[self.cell]
        groups = np.array(names, dtype=object)[self.cell[rows]].tolist()
        return impact_table(
            np.array(values, dtype=float)[self.cell[rows]],
            groups,
            self.cluster[rows],
            min_ratio=self.settings.min_ratio,
            small=_small(Counter(groups)),
            tables=tables,
        )

    def _could_hide_gap(self, unknown: GroupImpact, groups: Mapping[str, GroupImpact]) -> bool:
        large = [it for it in groups.values() if not it.small]
        rule = self.settings.min_ratio * max((it.rate.value or 0 for it in large), default=0)
        passed_over = unknown.total - unknown.selected
        could = any(it.selected / (it.total + passed_over) < rule for it in large)
        return could and (unknown.adverse or 2 * unknown.total > len(self.cell))


def _small(sizes: Counter[str]) -> set[str]:
    """The groups of under 2%, but only the smallest of them if they make over a quarter of all.

    Otherwise a table of sixty equal groups would have nobody left to compare.
    """
    total = sizes.total()
    return {
        name
        for name, size in sizes.items()
        if 100 * size < SMALL_PERCENT * total
        and 4 * sum(it for it in sizes.values() if it <= size) <= total
    }


def _partitions(
    cells: Sequence[Cell], by: Sequence[str]
) -> dict[tuple[str, ...], list[str | None]]:
    """For each table's columns, the name of each cell's group. No two groups share a name."""
    places = [(place,) for place in range(len(by))] + [tuple(range(len(by)))]
    members = {it: [tuple(cell.categories[at] for at in it) for cell in cells] for it in places}
    plain = {
        it: {group: " ".join(map(str, group)) for group in groups if None not in group}
        for it, groups in members.items()
    }
    uses = Counter(name for names in plain.values() for name in names.values())
    partitions = {}
    for it, names in plain.items():
        columns = tuple(by[at] for at in it)
        for group, name in names.items():
            if uses[name] > 1:  # As with two columns of yes and no.
                names[group] = ", ".join(map("{}: {}".format, columns, group))
        partitions[columns] = [names.get(group) for group in members[it]]
    return partitions
