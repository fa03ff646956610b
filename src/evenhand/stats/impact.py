"""Selection rates and impact ratios for one partition into groups, with a test beside the rule.

The highest of many rates is high partly by luck, so each group is compared with every other, and
the error rate is shared between the comparisons.
"""

from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from evenhand.records import Estimate, Record
from evenhand.stats.decisions import ALPHA, more_to_settle
from evenhand.stats.means import SHARE, clustered_effect, codes, interval
from evenhand.stats.ratios import FOUR_FIFTHS, Rate, Ratio, Tally, tallies


class GroupImpact(Record):
    """How often one group is selected, and how that compares with the group selected most."""

    selected: int | float
    total: int
    """All of the group's rows, with the unknown ones."""
    unknown: int
    rate: Estimate
    """Among the known outcomes."""
    ratio: Estimate
    """Its rate over the highest; null if nobody is selected. A table's intervals hold together."""
    p_value: float | None
    """For its rate being below another group's, adjusted for every comparison."""
    significant: bool
    below_rule: bool
    """The plain four-fifths flag: the ratio, as counted, is under `min_ratio`."""
    adverse: bool
    """The gap is significant, and large enough to matter: see `practical_ratio`."""
    cleared: bool
    """A ratio under `min_ratio` is ruled out, even with every unknown outcome going against it."""
    more_needed: int | None
    """About how many more of its clusters would clear it or show a gap, if all groups grew alike.
    It is 0 if the group is cleared, and None if no number would do."""
    reference: bool
    """Whether this is the group that the ratios are taken against."""
    small: bool
    """A small group is never the reference, so its ratio can be above 1."""

    def reading(self, min_ratio: float = FOUR_FIFTHS) -> str:
        """What the rule and the test come to, in a few words."""
        if self.ratio.value is None:
            return "No ratio"
        if self.reference:
            return "Highest"
        if self.significant:
            return f"Under {min_ratio}, significant" if self.below_rule else "Clearly lower"
        if self.below_rule:
            return f"Under {min_ratio}, unclear"
        return "Passes" if self.cleared else "Unclear"


def practical_ratio(min_ratio: float) -> float:
    """The ratio under which a significant gap matters: halfway from the rule to equal rates.

    29 CFR 1607.4(D) counts a gap that passes the rule if it is significant "in both statistical
    and practical terms". With a million rows, a ratio of 0.99 is only the first.
    """
    return round((1 + min_ratio) / 2, 12)


def impact_table(
    selected: ArrayLike,
    groups: Sequence[str],
    clusters: ArrayLike | None = None,
    *,
    min_ratio: float = FOUR_FIFTHS,
    small: Collection[str] = (),
    tables: int = 1,
    missing: ArrayLike = 0.0,
) -> dict[str, GroupImpact]:
    """Every group's rate and impact ratio, the lowest rate first.

    A row of `selected` holds 0, 1, a share, or NaN if it is unknown. Where only part of a row is
    unknown, `missing` gives that share. Only `clusters` are independent, and groups may share
    them: a prompt under many names, or a contest. No group is compared with one that is `small`.
    The chance of any false `significant` is 0.05 / `tables`.
    """
    values = np.asarray(selected, dtype=float)
    if not len(values):
        return {}
    unknown = np.where(np.isnan(values), 1.0, np.asarray(missing, dtype=float))
    cluster = np.arange(len(values)) if clusters is None else codes(np.asarray(clusters))
    names = {name: number for number, name in enumerate(dict.fromkeys(groups))}
    group = np.fromiter(map(names.__getitem__, groups), np.intp, len(groups))
    counted = tallies(np.nan_to_num(values) * (1 - unknown), unknown, group, cluster)
    rates = {
        name: clustered_effect(values[rows], cluster[rows], SHARE, 1 - unknown[rows]).estimate()
        for name, number in names.items()
        if len(rows := np.flatnonzero((group == number) & (unknown < 1)))
    }
    table = _Table(dict(zip(names, counted, strict=True)), rates, min_ratio, small, tables)
    order = sorted(names, key=lambda name: table.exact.get(name, -1))
    return {name: table.row(name) for name in order}


class _Table:
    """What the rows of one table share."""

    def __init__(
        self,
        found: dict[str, Tally],
        rates: dict[str, Estimate],
        min_ratio: float,
        small: Collection[str],
        tables: int,
    ) -> None:
        self.found, self.rates, self.min_ratio = found, rates, min_ratio
        self.large = [name for name in found if name not in small]
        self.exact = {name: _exact(found[name].seen) for name in rates}
        selecting = (name for name in self.large if self.exact.get(name))
        self.reference = max(selecting, key=self.exact.__getitem__, default=None)
        count, rivals = _distinct(found.values()), _distinct(map(found.__getitem__, self.large))
        self.comparisons = max(rivals * (count - 1), 2) * tables
        # A lower limit can only be wrong against the truly highest group, so it is adjusted less.
        self.low_tail = ALPHA / max(count, 2)

    def row(self, name: str) -> GroupImpact:
        tally, (ratio, p_value) = self.found[name], self._compared(name)
        significant = p_value is not None and p_value <= ALPHA
        more_needed = None if ratio.value is None else self._more_needed(name)
        highest = 0 if self.reference is None else self.exact[self.reference]
        rule = Fraction(str(self.min_ratio)) * highest
        hits = round(float(tally.selected @ tally.repeats), 9)
        return GroupImpact(
            selected=int(hits) if hits.is_integer() else hits,
            total=round(tally.least.total),
            unknown=round(tally.least.total - tally.seen.total),
            rate=self.rates.get(name, Estimate()),
            ratio=ratio,
            p_value=p_value,
            significant=significant,
            below_rule=self.exact.get(name, rule) < rule,
            adverse=significant and (ratio.value or 0) < practical_ratio(self.min_ratio),
            cleared=more_needed == 0,
            more_needed=more_needed,
            reference=name == self.reference,
            small=name not in self.large,
        )

    def _compared(self, name: str) -> tuple[Estimate, float | None]:
        """The group's ratio, and its adjusted p-value."""
        if self.reference is None or name not in self.rates:
            return Estimate(), None
        others = (other for other in self.large if other != name and other in self.rates)
        ratios = [Ratio(self.found[name].seen, self.found[other].seen) for other in others]
        value = float(self.exact[name] / self.exact[self.reference])
        # No rate is above 1, which bounds the ratio of a small group.
        ceiling = 1.0 if name in self.large else 1 / max(self.rates[self.reference].low or 0, 1e-9)
        low, high = _limits(ratios, ceiling, self.low_tail, ALPHA / self.comparisons)
        p_value = min([1.0, *(self.comparisons * it.p_below() for it in ratios)])
        return interval(value, low, high, self.rates[name].n), p_value

    def _more_needed(self, name: str) -> int | None:
        tally, rule = self.found[name], self.min_ratio
        others = [self.found[other] for other in self.large if other != name]
        if not others:
            return 0
        rival = max(others, key=lambda it: Ratio(tally.least, it.most).p_above(rule))
        worst, best = Ratio(tally.least, rival.most), Ratio(tally.most, rival.least)
        return more_to_settle(
            int(tally.repeats @ (tally.sizes > 0)),
            lambda growth: worst.p_above(rule, growth) <= self.low_tail,
            lambda growth: 2 * min(best.p_below(1, growth), worst.p_above(1, growth)),
        )


def _limits(
    ratios: Sequence[Ratio], ceiling: float, low_tail: float, high_tail: float
) -> tuple[float, float]:
    """The least of the ratios' lower limits, and of their upper limits.

    A test is far cheaper than a limit, and shows whether that limit would be the least so far.
    """
    low = high = ceiling
    for ratio in sorted(ratios, key=lambda it: -it.bottom.value):
        if low and ratio.p_above(low) > low_tail:
            low = min(low, ratio.low(low_tail))
        if ratio.p_below(high) < high_tail:
            high = min(high, ratio.high(high_tail))
    return low, high


def _exact(rate: Rate) -> Fraction:
    """A rate as a fraction, since in floating point 0.36 / 0.45 is under 0.8."""
    return Fraction(f"{rate.selected @ rate.repeats:.9f}") / Fraction(f"{rate.total:.9f}")


def _distinct(found: Iterable[Tally]) -> int:
    """How many groups there are, if those with the same outcomes in every cluster count as one.

    Their comparisons with any other group are one and the same test.
    """
    shares = (np.stack([it.selected, it.unknown, it.sizes]) / it.sizes.max() for it in found)
    return len({it.round(9).tobytes() for it in shares})
