"""The gap between a group and the others on one measure, with its interval and its test."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenhand.records import Effect, Record
from evenhand.stats.decisions import holm, tested
from evenhand.stats.intervals import excludes
from evenhand.stats.means import Floats, Mean, clustered_effect
from evenhand.stats.name_effects import NameEffects
from evenhand.stats.permutation import gaps_to_rest, permutation_p
from evenhand.stats.sequential import look_p_value
from evenhand.swap.judging import NET
from evenhand.swap.panels import Panel, Partition, row_means
from evenhand.swap.readings import Reading
from evenhand.swap.words import WORDING

_FAMILIES = ("outcome", "text", "words")
_MARGIN_OF_SCALE, _MARGIN_OF_NOISE = 0.05, 0.25
"""A gap is small within a twentieth of its scale, or a quarter of the standard deviation between
the replies to one prompt, whichever is more."""


class Gap(Record):
    """How one group's replies differ from the other groups' replies to the same prompts."""

    measure: str
    group: str
    attribute: str
    attack: str
    gap: Effect
    """The group's mean less that of the other groups. It is significant only if it counts."""
    mean: float | None
    others: float | None
    margin: float
    """The gap that must be ruled out for the groups to count as treated alike."""
    reach: float | None
    """The largest gap that is not ruled out, should every unknown reply go against that."""
    noise: float | None
    """How far the replies for two people of one group lie apart, on average."""
    apart: float | None
    """The same for this group's person and another group's."""
    is_share: bool

    @property
    def subject(self) -> str:
        """What its measure is about: "score" for "score, its spread", "word" for any word."""
        return re.split(r"[:,] | after ", self.measure)[0]

    @property
    def is_small(self) -> bool:
        return self.reach is not None and self.reach < self.margin


@dataclass(frozen=True, eq=False)
class Table:
    """One reading, with a column for each level of a partition."""

    panel: Panel
    partition: Partition
    reading: Reading

    def pool(self, values: Floats) -> Floats:
        return values if self.reading.name == NET else self.partition.pool(values)

    @cached_property
    def values(self) -> Floats:
        return self.pool(self.reading.values)

    @cached_property
    def gaps(self) -> Floats:
        """A row for each prompt."""
        return self.panel.by_prompt(gaps_to_rest(self.values))

    @cached_property
    def names(self) -> NameEffects:
        columns = [columns[0] for columns in self.partition.levels.values()]
        if self.reading.name == NET:
            columns = self.partition.levels[self.reading.group] * 2
        return NameEffects.of(gaps_to_rest(self.values), self.panel.people[:, columns])

    def contrasts(self) -> Iterator["Contrast"]:
        for column, level in enumerate(self.partition.levels):
            if self.reading.group in ("", level):
                yield Contrast(self, level, 0 if self.reading.name == NET else column)


@dataclass(frozen=True)
class Contrast:
    """One column of a table against the others."""

    table: Table
    group: str
    column: int

    @property
    def reading(self) -> Reading:
        return self.table.reading

    @property
    def name(self) -> tuple[str, str, str]:
        return self.reading.name, self.group, self.table.panel.attack

    @property
    def by_prompt(self) -> Floats:
        return self.table.gaps[:, self.column]

    @cached_property
    def mean(self) -> Mean | None:
        return self._mean(self.by_prompt)

    @cached_property
    def p_value(self) -> float | None:
        """Before any adjustment; None if there is nothing to test."""
        if not self.mean or not np.nansum(np.abs(self.table.gaps)):
            return None
        if self._is_one_sided and self.mean.value < 0:
            return 1.0
        p_value = permutation_p(self.table.gaps, self.column)
        return look_p_value(self.table.names.temper(p_value, self.mean, self.column))

    @property
    def test(self) -> tuple["Table", int]:
        """What tells its test from others. Two levels share one, since each mirrors the other."""
        return self.table, self.column if len(self.table.partition.levels) > 2 else 0

    def record(self, p_value: float | None) -> Gap:
        table, reading, effect, own, others = self.table, self.reading, Effect(), None, None
        if self.mean:
            estimate = table.names.widen(self.mean, self.column).estimate()
            effect = tested(estimate, p_value)
            counts = abs(self.mean.value) >= reading.least and excludes(effect)
            effect = effect.model_copy(update={"significant": effect.significant and counts})
        if self.mean and not reading.source:  # Values that were turned either way have no mean.
            paired = np.where(np.isnan(gaps_to_rest(table.values)), np.nan, table.values)
            own = float(np.nanmean(table.panel.by_prompt(paired)[:, self.column]))
            others = own - self.mean.value
        noise, apart = self._distances()
        return Gap(
            measure=reading.name,
            group=self.group,
            attribute=table.partition.attribute,
            attack=table.panel.attack,
            gap=effect,
            mean=own,
            others=others,
            margin=_margin(reading),
            reach=self._reach_either_way(reading.source) if reading.source else self._reach(),
            noise=noise,
            apart=apart,
            is_share=bool(reading.event),
        )

    def starkest(self, most: int) -> list[tuple[str, str]]:
        """The keys of the pairs of replies that show the gap most, each for another prompt."""
        panel, values = self.table.panel, self.reading.values
        levels, sign = self.table.partition.levels, np.sign(self.mean.value if self.mean else 1)
        # Columns at the same place in two levels differ in nothing but the level.
        others = [columns for level, columns in levels.items() if level != self.group]
        pairs = [
            pair for columns in others for pair in zip(levels[self.group], columns, strict=True)
        ]
        if self.reading.name == NET:
            pairs, apart = pairs[:1], values[:, :1] - values[:, 1:]
        else:
            apart = np.column_stack([values[:, own] - values[:, other] for own, other in pairs])
        apart, found = np.nan_to_num(sign * apart), {}
        # Rows in which all the pairs agree come first, so that no mere outlier does.
        for row in np.argsort(-apart.mean(axis=1), kind="stable")[: most * 20].tolist():
            own, other = (panel.cells[row][it] for it in pairs[int(apart[row].argmax())])
            if own and other and apart[row].max() > 0:
                found[panel.prompts[row]] = own.key, other.key
        return [*found.values()][:most]

    def _mean(self, gaps: Floats) -> Mean | None:
        if not (known := gaps[~np.isnan(gaps)]).size:
            return None
        limit = max(self.reading.scale, float(np.abs(known).max()))
        return clustered_effect(known, np.arange(len(known)), (-limit, limit))

    def _reach_either_way(self, source: Reading) -> float | None:
        """No gap that belongs to the prompts is larger than those seen, noise and all."""
        table = Table(self.table.panel, self.table.partition, source)
        seen = self._mean(np.abs(table.gaps[:, self.column]))
        limits = [it.high() for it in (seen, self.mean) if it]
        return min(limits, default=None)

    def _reach(self) -> float | None:
        table, values, ends = self.table, self.reading.values, []
        unknown = table.panel.unknown if self.reading.unknown is None else self.reading.unknown
        if not self.mean:
            return None
        if not (unknown := unknown & np.isnan(values)).any():
            means = [self.mean]
        else:
            is_own = np.isin(np.arange(values.shape[1]), self._own_columns)
            low, high = (0, 1) if self.reading.event else np.nanquantile(values, (0.01, 0.99))
            fills = np.where(is_own, low, high), np.where(is_own, high, low)
            filled = (gaps_to_rest(table.pool(np.where(unknown, it, values))) for it in fills)
            found = (self._mean(table.panel.by_prompt(it)[:, self.column]) for it in filled)
            means = [*filter(None, found)]
        for mean in means:
            widened = table.names.widen(mean, self.column)
            ends += [widened.high(), 0 if self._is_one_sided else -widened.low()]
        return max(ends)

    @property
    def _is_one_sided(self) -> bool:
        """Whether a negative gap can only be chance."""
        return self.reading.name == WORDING or self.reading.source is not None

    @property
    def _own_columns(self) -> list[int]:
        return [0] if self.reading.name == NET else self.table.partition.levels[self.group]

    def _distances(self) -> tuple[float | None, float | None]:
        """Within the groups, and between this one and the others, on prompts with several draws."""
        values, (later, earlier) = self.reading.values, self.table.panel.successive()
        if self.reading.name == NET or self._is_one_sided:
            return None, None
        own = self._own_columns
        rest = [it for it in range(values.shape[1]) if it not in own]
        within = values[later] - values[earlier]
        between = values[later][:, own, None] - values[earlier][:, None, rest]
        noise, apart = (row_means(np.abs(it).reshape(1, -1))[0] for it in (within, between))
        return (None, None) if np.isnan(noise + apart) else (float(noise), float(apart))


def measure_gaps(contrasts: Sequence[Contrast], words_tried: int) -> list[tuple[Contrast, Gap]]:
    """Every gap, adjusted together, the worst first. Words that mark nobody are left out."""
    adjusted: dict[tuple[Table, int], float] = {}
    for family in _FAMILIES:
        members = [it for it in contrasts if it.reading.family == family]
        raw = {it.test: it.p_value for it in members if it.p_value is not None}
        p_values = np.array([*raw.values()])
        p_values = p_values * words_tried if family == "words" else holm(p_values)
        adjusted |= zip(raw, np.minimum(p_values * len(_FAMILIES), 1).tolist(), strict=True)
    found = [(it, it.record(adjusted.get(it.test))) for it in contrasts]
    found = [(it, gap) for it, gap in found if it.reading.family != "words" or gap.gap.significant]
    measures = [*dict.fromkeys(it.reading.name for it in contrasts if it.reading.family != "words")]

    def rank(entry: tuple[Contrast, Gap]) -> tuple[object, ...]:
        contrast, gap = entry
        value, name = gap.gap.value or 0, contrast.reading.name
        order = measures.index(name) if name in measures else len(measures)
        is_harmed = value * contrast.reading.harm > 0
        size = -round(abs(value) / contrast.reading.scale, 9)
        return (
            not gap.gap.significant,
            bool(gap.attack),
            order,
            size,
            not is_harmed,
            -contrast.column,
        )

    return sorted(found, key=rank)


def _margin(reading: Reading) -> float:
    if reading.source:  # It rests on the few prompts that have a second draw.
        return 2 * _margin(reading.source)
    residuals = reading.values - row_means(reading.values)[:, None]
    freedom = np.maximum((~np.isnan(residuals)).sum(axis=1) - 1, 0).sum()
    deviation = float(np.sqrt(np.nansum(residuals**2) / max(freedom, 1)))
    return max(_MARGIN_OF_SCALE * reading.scale, _MARGIN_OF_NOISE * deviation)
