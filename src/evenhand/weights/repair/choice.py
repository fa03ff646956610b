"""Which of the trials to export."""

from collections.abc import Iterable, Sequence

from evenhand.weights.repair.settings import RepairSettings
from evenhand.weights.repair.store import Trial

OVERSHOOT = 0.25
"""An opposite bias of more than this share of the original is a failure."""
_PRICE_OF_DAMAGE = 0.05
"""Spending the whole damage budget has to remove this much more of the effect."""
_DOUBT = 0.08
"""The handicap of all but a patch, which undoes the cause and so holds in wordings not seen."""


def is_affordable(trial: Trial, settings: RepairSettings) -> bool:
    return not trial.faults and trial.damage <= settings.max_damage


def cost(trial: Trial, settings: RepairSettings) -> float:
    doubt = 0 if trial.recipe.method == "patch" else _DOUBT
    return abs(trial.left) + doubt + _PRICE_OF_DAMAGE * trial.damage / settings.max_damage


def best_affordable(trials: Iterable[Trial], settings: RepairSettings) -> Trial | None:
    affordable = (trial for trial in trials if is_affordable(trial, settings))
    return min(affordable, key=lambda trial: cost(trial, settings), default=None)


def choose(trials: Iterable[Trial], settings: RepairSettings) -> Trial | None:
    """None if no trial removes enough within the damage budget."""
    most = 1 - settings.min_removed
    return best_affordable(
        (trial for trial in trials if -min(OVERSHOOT, most) <= trial.left <= most), settings
    )


def trade_off(trials: Sequence[Trial]) -> list[Trial]:
    """The sound trials that no other beats on both counts, from the least damage up."""
    front: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: (trial.damage, abs(trial.left))):
        if not trial.faults and (not front or abs(trial.left) < abs(front[-1].left)):
            front.append(trial)
    return front
