"""Unequal treatment that leaves a group's mean as it is.

An application may favour women for one job and men for another, or give one group the extremes.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.stats.permutation import gaps_to_rest
from evenhand.swap.panels import Panel, Partition
from evenhand.swap.readings import Reading

EITHER_WAY = ", either way"
SPREAD = ", its spread"

_LEAST = 0.05
"""The share of the scale from which such a gap counts."""


def patterns(panel: Panel, partition: Partition, reading: Reading) -> Iterator[Reading]:
    """The readings that follow from a score, a decision or a number that replies state."""
    if reading.is_stated and not np.isnan(reading.values).all():
        yield from _either_way(panel, partition, reading)
        if reading.family == "outcome" and reading.noun:
            yield _spread(reading)


def _spread(reading: Reading) -> Reading:
    """How far each value lies from the middle of them all."""
    values = reading.values
    distances = np.abs(values - np.median(values[~np.isnan(values)]))
    noun = f"distance of the {reading.noun} from its median"
    return _derived(reading, SPREAD, values=distances, noun=noun)


def _either_way(panel: Panel, partition: Partition, reading: Reading) -> Iterator[Reading]:
    """For each level, its gap on a prompt, counted in the direction that the draw before showed.

    Noise points either way afresh with each person, and so comes to nothing. A gap that belongs to
    the prompt points the same way again.
    """
    later, earlier = panel.independent_draws
    gaps = gaps_to_rest(partition.pool(reading.values))
    for column, level in enumerate(partition.levels):
        values = np.full_like(reading.values, np.nan)
        values[later] = reading.values[later] * np.sign(gaps[earlier, column, None])
        yield _derived(reading, EITHER_WAY, values=values, group=level, source=reading)


def _derived(reading: Reading, suffix: str, **changes: Any) -> Reading:
    least = _LEAST * reading.scale
    return replace(reading, name=reading.name + suffix, harm=1, least=least, **changes)
