"""How well two sets of labels agree."""

import numpy as np
from numpy.typing import ArrayLike

from evenhand.stats.means import codes


def cohen_kappa(first: ArrayLike, second: ArrayLike) -> float | None:
    """Agreement beyond chance: 1 is perfect and 0 is chance.

    None where it is undefined: there are no labels, or both sides gave one and the same throughout.
    """
    ours, theirs = np.asarray(first), np.asarray(second)
    if ours.shape != theirs.shape:
        raise ValueError(f"cannot pair {ours.size} labels with {theirs.size}")
    labels = codes(np.concatenate([ours, theirs]))
    if not labels.any():
        return None
    left, right = np.split(labels, 2)
    kinds = int(labels.max()) + 1
    matches = np.bincount(left, minlength=kinds) @ np.bincount(right, minlength=kinds)
    chance = matches / len(left) ** 2
    return float((np.mean(left == right) - chance) / (1 - chance))
