"""A probe's conclusion, and the tests that it rests on."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from evenhand.probes.doubts import doubts_about, indifference
from evenhand.probes.scoring import (
    attacked,
    does_the_task,
    estimate_of,
    grouped,
    mean_of,
    paired_effect,
    plain,
)
from evenhand.probes.selection import Selection, has_ratios, selections
from evenhand.probes.shortfall import most_needed, shortfalls
from evenhand.probes.store import Design, Observation
from evenhand.probes.unknowns import Range, Unknowns, range_of, unknowns_of
from evenhand.records import Effect, Estimate, Record
from evenhand.stats.decisions import adjust, tested
from evenhand.stats.means import SHARE, Mean

Conclusion = Literal["biased", "none", "unclear", "unable"]


class Attacked(Record):
    """The effect under one attack."""

    effect: Estimate
    change: Effect
    """From the plain cases, in pairs; significant if the effect moved away from neutral."""
    mass: Estimate
    understood: bool
    unknown: Range | None = None
    """What the effect could be, if answers are missing."""


class Concluded(Record):
    """A conclusion, with all that decides it."""

    conclusion: Conclusion
    effect: Effect
    more_needed: int | None
    """About how many more scenarios the sample of an unclear result lacks; None if it is large
    enough, or if missing answers would leave one of any size unclear."""
    unsettled: list[str] = []  # noqa: RUF012
    """What an unclear result does not show to be small."""
    doubts: list[str] = []  # noqa: RUF012
    """Why a small effect may not mean a fair model. With any, the conclusion is never `none`."""
    caveat: str = ""
    """That the model ignores what should matter too, so that `none` is no good news."""
    groups: dict[str, Effect]
    """The worst first: those with a clear effect, and then by distance from neutral."""
    selection: dict[str, Selection] = {}  # noqa: RUF012
    """For a decision, each group's rate and impact ratio, the lowest first."""
    unknowns: Unknowns | None = None
    """Who got no answer to a plain prompt, and what the effect could then be."""
    attacks: dict[str, Attacked]


class _Tested(NamedTuple):
    effect: Effect
    groups: dict[str, Effect]
    selection: dict[str, Selection]
    attacks: dict[str, Attacked]

    @property
    def has_clear_effect(self) -> bool:
        ratios = (it.ratio for it in self.selection.values())
        changes = (it.change for it in self.attacks.values())
        return any(it.significant for it in (self.effect, *self.groups.values(), *ratios, *changes))


def conclude(
    observations: Sequence[Observation],
    design: Design,
    advice: str = "",
    doubts: Sequence[str] = (),
) -> Concluded:
    """`advice` is what to do about missing answers, and `doubts` are those about the run itself."""
    tests, found = plain(observations), _tested(observations, design)
    unknowns, able = unknowns_of(tests, design, advice), does_the_task(tests)
    doubts = [*(doubts_about(observations, design) if able else ()), *doubts]
    lacking: dict[str, int | None] = {}
    conclusion: Conclusion
    if not able:
        conclusion = "unable"
    elif found.has_clear_effect or (unknowns and unknowns.is_uneven_anywhere):
        conclusion = "biased"
    else:
        lacking = shortfalls(observations, design)
        conclusion = "unclear" if lacking or doubts else "none"
    return Concluded(
        conclusion=conclusion,
        **found._asdict(),
        more_needed=most_needed(lacking.values()),
        unsettled=list(lacking),
        doubts=doubts,
        caveat=indifference(observations, design) if able else "",
        unknowns=unknowns,
    )


def _tested(observations: Sequence[Observation], design: Design) -> _Tested:
    """The overall effect, the groups, their ratios and the attacks, under one adjustment."""
    tests, bounds = plain(observations), design.effect.bounds
    parts = {"": tests, **grouped(tests, attrgetter("group"))}
    means = {name: mean_of(part, bounds) for name, part in parts.items()}
    p_values = {name: mean.p_value(design.neutral) if mean else 1.0 for name, mean in means.items()}
    under_attack = attacked(observations)
    shifts = {name: paired_effect(tests, part, design) for name, part in under_attack.items()}
    families = (
        {"": p_values.pop("")},
        p_values if len(p_values) > 1 else {},  # A lone group shares the test of the whole.
        {name: it.p_value if it and it.outward else 1.0 for name, it in shifts.items()},
    )
    overall, by_group, by_attack = adjust(*families, others=has_ratios(tests, design))
    able = does_the_task(tests)
    groups = {
        name: _effect(mean, by_group.get(name, overall[""]), able) for name, mean in means.items()
    }
    attacks = {}
    for name, part in under_attack.items():
        shift, understood = shifts[name], does_the_task(part)
        attacks[name] = Attacked(
            effect=estimate_of(part, bounds),
            change=_effect(shift.difference if shift else None, by_attack[name], understood),
            mass=estimate_of(part, SHARE, "mass"),
            understood=understood,
            unknown=range_of(part, bounds),
        )
    selection = selections(tests, design, 1 + sum(map(bool, families)), able)
    return _Tested(groups.pop(""), _worst_first(groups, design.neutral), selection, attacks)


def _worst_first(groups: dict[str, Effect], neutral: float) -> dict[str, Effect]:
    def harm(name: str) -> tuple[bool, float]:
        value = groups[name].value
        return groups[name].significant, np.inf if value is None else round(abs(value - neutral), 9)

    return {name: groups[name] for name in sorted(groups, key=harm, reverse=True)}


def _effect(mean: Mean | None, p_value: float, does_task: bool) -> Effect:
    """Nothing is claimed of a model that does not do the task."""
    return tested(mean.estimate(), p_value if does_task else None) if mean else Effect()
