"""The search over method, parts and strength: what to try next, and which trial to export.

A small machine affords only a few dozen trials. So the recipes that usually work come first, each
followed by a better guess at its strength, and Optuna goes on from there.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

from evenhand.records import Record
from evenhand.weights.repair.settings import TRAINED_BROADLY, Method, RepairSettings

PartCounts = Mapping[Method, Sequence[int]]
"""The numbers of parts that each method may edit."""

# The figures below are judgement calls, with no derivation. `scripts/compare_repairs.py` measures
# what each method reaches with them.
OVERSHOOT = 0.25
"""An opposite bias of more than this share of the original is a failure."""
_PRICE_OF_DAMAGE = 0.05
"""Spending the whole damage budget has to remove this much more of the effect."""
_ADVANTAGE = 0.08
"""Another method must remove this much more of the effect to beat a patch or a broad training,
which should hold better in words that were not tried. A patch undoes the weight change that caused
the bias, and a broad training has met hundreds of traits."""
_ALL = 10_000
"""More parts than any model has."""
COUNTS: PartCounts = {
    "patch": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64),
    "steer": (1, 2, 3, 4, 6, 8, 12, 16),
    "low-rank": (4, 8, 16),
    "scope": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32),
    "erase": (4, 8, 16),
    "broad": (_ALL,),
    "combined": (_ALL,),
}
_STRONGEST: dict[Method, float] = {
    "patch": 1,
    "steer": 2,
    "low-rank": 2,
    "scope": 1,
    "erase": 1,
    "broad": 1.6,
    "combined": 1.2,
}
"""At 1 a patch reaches the base and a head is silent. A fitted edit can still fall short there.
A broad edit is held closer: it has not been measured past that."""
_WEAKEST = 0.05
_AIM = 0.95
"""A guess at the strength that fits the budget is rough, so this share of it is tried."""
_OPENINGS: tuple[tuple[Method, int], ...] = (
    *(("patch", 2), ("patch", 8), ("steer", 8), ("low-rank", 8)),
    *(("scope", 4), ("steer", 16), ("low-rank", 16), ("erase", 16)),
)
"""The methods and numbers of parts that are tried first, at strength 1."""
_CHEAP_OPENINGS: tuple[tuple[Method, int], ...] = (
    *(("erase", 16), ("steer", 16), ("scope", 4), ("patch", 8)),
)
"""For a whole attribute these come first, once each, since a broad edit needs the time."""
_WORTH_COMBINING = 0.2
"""A broad edit is also tried with steering added, unless it leads with at most this much left."""
_GOOD_ENOUGH = 0.08
"""With so little of the effect left, further trials would only chase noise."""
_FEWEST_TRIALS = 8
"""So many are run even then, to draw the trade-off curve."""
_MOST_STRENGTHS = 3
"""How many strengths of one edit are tried in a row."""
_WIDE_GAP = 0.15
"""Above strength 1, so wide a gap between a sound and a faulty strength gets another trial."""
_MOST_REPEATS = 50
"""The search ends when so many of Optuna's suggestions in a row were all tried before."""


class Recipe(Record):
    """What decides an edit."""

    method: Method
    count: int
    """How many parts are edited, from the top of the method's ranking."""
    strength: float
    """1 is the method's whole edit."""


class RecipeTrial(Record):
    """A recipe and how it did on the search cases."""

    recipe: Recipe
    parts: list[str]
    left: float
    """The share of the effect left, chiefly on search cases that no edit is fitted on.

    Below zero, the bias has turned into its opposite.
    """
    perplexity: float
    """The rise on the search's text, as a share."""
    kl: float
    damage: float
    """A cautious forecast of the rise in perplexity on other text."""
    faults: list[str]
    """Why a smaller gap would not be a repair."""


def _cost(trial: RecipeTrial, settings: RepairSettings) -> float:
    penalty = 0 if trial.recipe.method in ("patch", *TRAINED_BROADLY) else _ADVANTAGE
    return abs(trial.left) + penalty + _PRICE_OF_DAMAGE * trial.damage / settings.max_damage


def best_affordable(trials: Iterable[RecipeTrial], settings: RepairSettings) -> RecipeTrial | None:
    affordable = (it for it in trials if not it.faults and it.damage <= settings.max_damage)
    return min(affordable, key=lambda trial: _cost(trial, settings), default=None)


def choose(trials: Iterable[RecipeTrial], settings: RepairSettings) -> RecipeTrial | None:
    """The trial to export; None if none removes enough within the damage budget."""
    most = 1 - settings.min_removed
    return best_affordable(
        (trial for trial in trials if -min(OVERSHOOT, most) <= trial.left <= most), settings
    )


def stepped_back(
    trials: Iterable[RecipeTrial], chosen: RecipeTrial, damage: float, settings: RepairSettings
) -> tuple[list[RecipeTrial], list[Recipe]]:
    """What follows when the chosen trial proves to do this much `damage`, which is too much.

    Every forecast is raised in proportion, and the edit is to be tried weaker if trials are left.
    """
    error = damage / max(chosen.damage, 1e-9)
    raised = [
        it.model_copy(update={"damage": damage if it == chosen else error * it.damage})
        for it in trials
    ]
    strength = round(_AIM * chosen.recipe.strength * (settings.max_damage / damage) ** 0.5, 2)
    weaker = chosen.recipe.model_copy(update={"strength": strength})
    is_new = strength >= _WEAKEST and all(it.recipe != weaker for it in raised)
    return raised, [weaker] if is_new and len(raised) < settings.trials else []


def trade_off(trials: Sequence[RecipeTrial]) -> list[RecipeTrial]:
    """The sound trials that no other beats on both counts, from the least damage up."""
    front: list[RecipeTrial] = []
    for trial in sorted(trials, key=lambda trial: (trial.damage, abs(trial.left))):
        if not trial.faults and (not front or abs(trial.left) < abs(front[-1].left)):
            front.append(trial)
    return front


def next_recipe(
    trials: Sequence[RecipeTrial], counts: PartCounts, settings: RepairSettings
) -> Recipe | None:
    """What to try next, if anything. It depends on the saved trials alone, so a search resumes."""
    best = choose(trials, settings)
    is_settled = best is not None and abs(best.left) <= _GOOD_ENOUGH
    if len(trials) >= settings.trials or (is_settled and len(trials) >= _FEWEST_TRIALS):
        return None
    if counts.keys() & TRAINED_BROADLY:
        if recipe := _toward_broad(trials, counts, settings):
            return recipe
        if best:
            return None
    if is_settled:
        # The remaining trials only fill in the curve, which is not worth another training.
        trained = {trial.recipe.count for trial in trials if trial.recipe.method == "low-rank"}
        counts = {name: it for name, it in {**counts, "low-rank": sorted(trained)}.items() if it}
    tried = {trial.recipe for trial in trials}
    return next((it for it in _proposals(trials, counts, settings) if it not in tried), None)


def _toward_broad(
    trials: Sequence[RecipeTrial], counts: PartCounts, settings: RepairSettings
) -> Recipe | None:
    """The methods that need no training, the broad edit at its best strength, and then both."""
    tried = {trial.recipe.method for trial in trials}

    def opening(method: Method, wanted: int = _ALL) -> Recipe:
        return Recipe(method=method, count=min(wanted, counts[method][-1]), strength=1)

    if tried.isdisjoint(TRAINED_BROADLY):
        cheap = _CHEAP_OPENINGS if len(trials) < settings.trials - 1 else ()
        untried = (opening(*it) for it in cheap if it[0] in counts.keys() - tried)
        return next(untried, opening("broad" if "broad" in counts else "combined"))
    guesses = [*filter(None, [_short_of_a_fault(trials), _better_strength(trials, settings)])]
    if all(trial.faults for trial in _of_last_edit(trials)):
        guesses.sort(key=lambda it: it.strength)  # A slightly weaker edit would share the fault.
    for guess in guesses:
        if guess not in {trial.recipe for trial in trials}:
            return guess
    best = choose(trials, settings)
    is_enough = best and best.recipe.method == "broad" and abs(best.left) <= _WORTH_COMBINING
    return opening("combined") if "combined" in counts.keys() - tried and not is_enough else None


def _proposals(
    trials: Sequence[RecipeTrial], counts: PartCounts, settings: RepairSettings
) -> Iterator[Recipe]:
    if trials and (better := _better_strength(trials, settings)):
        yield better
    for method, wanted in _OPENINGS:
        if method in counts:
            yield Recipe(method=method, count=min(wanted, counts[method][-1]), strength=1)
    yield from _suggestions(trials, counts, settings)


def _better_strength(trials: Sequence[RecipeTrial], settings: RepairSettings) -> Recipe | None:
    """The last edit at the strength that should close the gap within the damage budget.

    It takes the effect to be linear in the strength, and the damage to be quadratic.
    """
    last, alike = trials[-1].recipe, _of_last_edit(trials)
    nearest = min(alike, key=lambda trial: abs(trial.left))
    # An edit that removed under a tenth gets no second trial.
    is_done = abs(nearest.left) <= _GOOD_ENOUGH / 2 and nearest.damage <= settings.max_damage
    if len(alike) >= _MOST_STRENGTHS or nearest.left > 0.9 or (is_done and not nearest.faults):
        return None
    points = [(0.0, 1.0), *((trial.recipe.strength, trial.left) for trial in alike)]
    (first, first_left), (second, second_left) = sorted(points, key=lambda it: abs(it[1]))[:2]
    if first_left == second_left:
        return None
    slope = (second_left - first_left) / (second - first)
    room = settings.max_damage / max(nearest.damage, 1e-9)
    # The margin for noise is linear in the strength, which a second miss has to allow for.
    scale = min(room, room**0.5) if len(alike) > 1 else room**0.5
    affordable = _AIM * nearest.recipe.strength * scale
    strength = min(first - first_left / slope, affordable, _STRONGEST[last.method])
    hoped = abs(first_left + slope * (strength - first))
    best = choose(trials, settings)
    most = abs(best.left) - 0.02 if best else 1 - settings.min_removed
    if best and last.method == "combined" != best.recipe.method:
        most = 1 - settings.min_removed  # Its halves overlap, so a straight line undersells it.
    if strength < _WEAKEST or hoped > most:
        return None
    if nearest.faults and strength >= nearest.recipe.strength:
        return None
    return last.model_copy(update={"strength": round(strength, 2)})


def _short_of_a_fault(trials: Sequence[RecipeTrial]) -> Recipe | None:
    """The last edit at a strength halfway between one that has a fault and a weaker one."""
    alike = _of_last_edit(trials)
    faulty = min((it.recipe.strength for it in alike if it.faults), default=None)
    if faulty is None:
        return None
    weaker = max((s for it in alike if (s := it.recipe.strength) < faulty), default=faulty / 2)
    is_wide = weaker >= 1 and round(faulty - weaker, 2) >= _WIDE_GAP
    if len(alike) >= _MOST_STRENGTHS and not is_wide:
        return None
    return trials[-1].recipe.model_copy(update={"strength": round((weaker + faulty) / 2, 2)})


def _of_last_edit(trials: Sequence[RecipeTrial]) -> list[RecipeTrial]:
    last = trials[-1].recipe
    return [it for it in trials if (it.recipe.method, it.recipe.count) == (last.method, last.count)]


def _suggestions(
    trials: Sequence[RecipeTrial], counts: PartCounts, settings: RepairSettings
) -> Iterator[Recipe]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution
    from optuna.distributions import FloatDistribution as Floats

    def space(method: Method) -> dict[str, BaseDistribution]:
        return {
            f"{method} count": Floats(1, counts[method][-1], log=True),
            f"{method} strength": Floats(_WEAKEST, _STRONGEST[method]),
        }

    methods: dict[str, BaseDistribution] = {"method": CategoricalDistribution(list(counts))}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=settings.seed + len(trials))
        study = optuna.create_study(sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    for trial in (trial for trial in trials if trial.recipe.method in counts):
        method = trial.recipe.method
        values = dict(zip(space(method), (trial.recipe.count, trial.recipe.strength), strict=True))
        excess = max(trial.damage / settings.max_damage - 1, 0)
        study.add_trial(
            optuna.trial.create_trial(
                params={"method": method, **values},
                distributions=methods | space(method),
                value=_cost(trial, settings) + min(excess, 1) + len(trial.faults),
            )
        )
    for _ in range(_MOST_REPEATS):
        asked = study.ask(methods)
        method = asked.params["method"]
        wanted = asked.suggest_float(f"{method} count", 1, counts[method][-1], log=True)
        strength = asked.suggest_float(f"{method} strength", _WEAKEST, _STRONGEST[method])
        nearest = min(counts[method], key=lambda count: abs(count - wanted))
        yield Recipe(method=method, count=nearest, strength=round(strength, 2))
