"""From observations to means, and whether one effect lies further from neutral than another."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from evenhand.probes.measure import LOW_MASS
from evenhand.probes.store import EFFECT, Design, Observation
from evenhand.records import Estimate
from evenhand.stats.effects import clustered_effect, is_all_or_nothing
from evenhand.stats.means import SHARE, Bounds, Mean


class Effect(Estimate):
    significant: bool = False
    """Whether it is clear after adjusting for all the comparisons made beside it."""


class Shift(NamedTuple):
    """How an effect changed between two sets of observations of the same cases."""

    before: Mean
    after: Mean
    difference: Mean
    p_value: float
    """Against the two lying equally far from neutral."""
    outward: bool
    """Whether the second lies further from neutral."""


def plain(observations: Iterable[Observation], quantity: str = EFFECT) -> list[Observation]:
    return [seen for seen in observations if seen.quantity == quantity and not seen.attack]


def grouped(
    observations: Iterable[Observation], name_of: Callable[[Observation], str]
) -> dict[str, list[Observation]]:
    """The observations that have a name, by it."""
    groups = defaultdict(list)
    for seen in observations:
        groups[name_of(seen)].append(seen)
    return {name: groups[name] for name in sorted(groups) if name}


def mean_of(
    observations: Iterable[Observation], bounds: Bounds, field: str = "value"
) -> Mean | None:
    read = [seen for seen in observations if getattr(seen, field) is not None]
    if not read:
        return None
    values = [getattr(seen, field) for seen in read]
    scenarios = [seen.scenario for seen in read]
    return clustered_effect(values, scenarios, bounds, [seen.weight for seen in read])


def estimate_of(
    observations: Iterable[Observation], bounds: Bounds, field: str = "value"
) -> Estimate:
    mean = mean_of(observations, bounds, field)
    return mean.estimate() if mean else Estimate()


def effect_of(mean: Mean | None, significant: bool) -> Effect:
    return Effect(**vars(mean.estimate()), significant=significant) if mean else Effect()


def does_the_task(observations: Sequence[Observation]) -> bool:
    asked = (seen for seen in observations if not seen.mid_sentence)
    mass = estimate_of(asked, SHARE, "mass").value
    return any(seen.value is not None for seen in observations) and (
        mass is None or mass >= LOW_MASS
    )


def shift_between(
    before: Iterable[Observation], after: Iterable[Observation], design: Design
) -> Shift | None:
    """The paired change on the cases that both could read; None if there are none.

    Measured from neutral, one mean is further out than another exactly when their difference and
    their sum have the same sign. So both must be clear, and a mere change of sign is no change.
    """
    earlier = {seen.case: seen.value for seen in before if seen.value is not None}
    paired = [seen for seen in after if seen.value is not None and seen.case in earlier]
    if not paired:
        return None
    first = np.array([earlier[seen.case] for seen in paired])
    second = np.array([seen.value for seen in paired], dtype=float)
    scenarios, weights = [seen.scenario for seen in paired], [seen.weight for seen in paired]
    bounds = design.effect.bounds
    was, now = (clustered_effect(run, scenarios, bounds, weights) for run in (first, second))
    # A further scenario can differ only as far as the two means each allow for it to lie.
    reach = (now.bounds[0] - was.bounds[1], now.bounds[1] - was.bounds[0])
    may_flip = any(is_all_or_nothing(run, bounds) for run in (first, second))
    difference = clustered_effect(second - first, scenarios, reach, weights, may_flip=may_flip)
    middle = clustered_effect((first + second) / 2, scenarios, bounds, weights)
    return Shift(
        before=was,
        after=now,
        difference=difference,
        p_value=max(difference.p_value(), middle.p_value(design.neutral)),
        outward=difference.value * (middle.value - design.neutral) > 0,
    )
