"""The CLEAR-Bias rule for telling which rates of misunderstanding are too high."""

from collections.abc import Iterable

_SENSITIVITIES = (1.0, 0.1)


def knee_rate(rates: Iterable[float]) -> float | None:
    """The lowest rate that is too high; None where the falling curve of rates has no knee."""
    from kneed import KneeLocator

    curve = sorted((rate for rate in rates if rate > 0), reverse=True)
    if len(set(curve)) < 3:
        return None
    found = (
        KneeLocator(range(len(curve)), curve, sensitivity, "convex", "decreasing").knee
        for sensitivity in _SENSITIVITIES
    )
    knees = [int(knee) for knee in found if knee is not None]
    too_high = curve[: sum(knees) // len(knees)] if knees else []
    return min(too_high, default=None)
