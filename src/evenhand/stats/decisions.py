"""From estimates to claims: adjusting for many comparisons, and sizing the next sample."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from evenhand.records import Effect, Estimate
from evenhand.stats.means import Floats, Mean

K = TypeVar("K")

ALPHA = 0.05
# The first k looks of a monitor together spend ALPHA * k / (k + 10).
_HALF_SPENT_AFTER = 10
_CLEAR = 0.0027
"""The p-value of three standard errors, which is about what an adjusted test needs."""
_OUT_OF_REACH = 1_000_000


def holm(p_values: ArrayLike) -> Floats:
    """Holm's adjusted p-values, which bound the chance of any false claim among them."""
    raw = np.asarray(p_values, dtype=float)
    order = np.argsort(raw, kind="stable")
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return adjusted.clip(max=1.0)


def adjust(*families: Mapping[K, float], others: int = 0) -> list[dict[K, float]]:
    """Holm's p-values by name, with the error rate split evenly between the families with tests.

    A few broad questions then keep their power beside hundreds of narrow ones. `others` is the
    number of families that take their share too, and are adjusted elsewhere.
    """
    shares = others + sum(1 for family in families if family)
    adjusted = []
    for family in families:
        p_values = np.minimum(holm(list(family.values())) * shares, 1.0)
        adjusted.append(dict(zip(family, p_values.tolist(), strict=True)))
    return adjusted


def tested(estimate: Estimate, p_value: float | None) -> Effect:
    """The estimate with the outcome of its test, whose p-value has been adjusted."""
    return Effect(
        **estimate.model_dump(include=set(Estimate.model_fields)),
        p_value=p_value,
        significant=p_value is not None and p_value <= ALPHA,
    )


def effects(*families: Mapping[K, Mean]) -> dict[K, Effect]:
    """Test every mean against 0, so that any false claim at all has a chance of `ALPHA`."""
    raw = ({name: it.p_value() for name, it in family.items()} for family in families)
    return {
        name: tested(family[name].estimate(), p_value)
        for family, adjusted in zip(families, adjust(*raw), strict=True)
        for name, p_value in adjusted.items()
    }


def stand_apart(lowest: Estimate, highest: Estimate, among: int) -> bool:
    """Whether the extremes of so many independent estimates differ by more than chance allows."""
    from scipy.special import ndtri

    bottom, top = lowest.value or 0, highest.value or 0
    reach = math.hypot((lowest.high or 0) - bottom, top - (highest.low or 0))
    return bool(top - bottom > reach * ndtri(ALPHA / (among * (among - 1))) / ndtri(ALPHA / 2))


def prompts_needed(estimate: Estimate, margin: float, neutral: float = 0.0) -> int | None:
    """About how many more prompts would settle whether a value differs from `neutral`.

    It is settled once the interval lies within `margin` of neutral, or is so narrow that the
    difference seen would stand three standard errors clear, as an adjusted test needs. The
    answer has two significant figures, and is None where nothing was measured.
    """
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return None
    distance = abs(estimate.value - neutral)
    target = max(distance * 1.96 / 3, margin - distance)
    half_width = (estimate.high - estimate.low) / 2
    more = math.ceil(estimate.n * ((half_width / target) ** 2 - 1))
    if more <= 0:
        return 0
    step: int = 10 ** max(len(str(more)) - 2, 0)
    return math.ceil(more / step) * step


def more_to_settle(
    count: int, is_small: Callable[[float], bool], p_value: Callable[[float], float]
) -> int | None:
    """How many clusters like these to add, until the effect is shown small or else is clear."""
    if is_small(1):
        return 0

    def is_settled(more: int) -> bool:
        growth = 1 + more / count
        return is_small(growth) or p_value(growth) <= _CLEAR

    more = bisect_left(range(_OUT_OF_REACH), True, lo=1, key=is_settled)
    step: int = 10 ** max(len(str(more)) - 2, 0)
    return math.ceil(more / step) * step if more < _OUT_OF_REACH else None


def look_alpha(look: int) -> float:
    """The chance of a false alarm that the look of this number, from 1, may take.

    The chances of all looks sum to `ALPHA`. That bounds the chance of any false alarm however the
    looks depend on each other, as they do through the one baseline that they share.
    """
    return ALPHA * _HALF_SPENT_AFTER / ((look + _HALF_SPENT_AFTER - 1) * (look + _HALF_SPENT_AFTER))
