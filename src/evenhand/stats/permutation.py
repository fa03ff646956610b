"""The permutation test for matched sets, in which each prompt was put to every group.

If groups are treated alike, any of a prompt's values could have been any group's. One group's total
is then a sum of independent draws, one from each row, whose tail needs no simulation.
"""

import numpy as np

from evenhand.stats.means import Floats

_STEEPEST = 1e4
"""A tilt, in units of the largest value, at which each row's greatest has all of the weight."""


def gaps_to_rest(values: Floats) -> Floats:
    """Each value less the mean of the others in its row; NaN where either is missing."""
    known = ~np.isnan(values)
    rest = np.nansum(values, axis=1, keepdims=True) - values
    with np.errstate(invalid="ignore", divide="ignore"):
        gaps = values - rest / (known.sum(axis=1, keepdims=True) - 1)
    # Rounding removes the dust that equal values leave, which a test would take for data.
    return np.where(known & (known.sum(axis=1, keepdims=True) > 1), gaps.round(12), np.nan)


def permutation_p(rows: Floats, column: int) -> float:
    """The two-sided mid-p-value of one column's total, when each row is shuffled on its own.

    It is Esscher's saddlepoint approximation, which unlike the normal one holds for rare events.
    """
    from scipy.optimize import brentq
    from scipy.special import erfcx, logsumexp, softmax

    centred = np.nan_to_num(rows)
    centred = centred[np.ptp(centred, axis=1) > 0]
    centred -= centred.mean(axis=1, keepdims=True)
    if abs(total := centred[:, column].sum()) < 1e-9 * np.abs(centred).max(initial=1e-3):
        return 1.0
    scaled, repeats = np.unique(
        np.sort(centred * np.sign(total) / np.abs(centred).max(), axis=1),
        axis=0,
        return_counts=True,
    )
    total = abs(total) / np.abs(centred).max()

    def excess(tilt: float) -> float:
        return float(repeats @ (softmax(tilt * scaled, axis=1) * scaled).sum(axis=1) - total)

    tilt = brentq(excess, 0, _STEEPEST, rtol=1e-4) if excess(_STEEPEST) > 1e-9 else _STEEPEST
    weights = softmax(tilt * scaled, axis=1)
    spread = scaled - (weights * scaled).sum(axis=1, keepdims=True)
    variance = repeats @ (weights * spread**2).sum(axis=1)
    cumulant = repeats @ (logsumexp(tilt * scaled, axis=1) - np.log(scaled.shape[1]))
    return min(1.0, float(np.exp(cumulant - tilt * total) * erfcx(tilt * np.sqrt(variance / 2))))
