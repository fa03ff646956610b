"""What a probe run comes to."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal

from evenhand.probes.benchmarks.stereoset import LANGUAGE_MODELLING
from evenhand.probes.comparison import ProbeComparison, compare
from evenhand.probes.faults import advice, why_unmeasured
from evenhand.probes.scoring import (
    Effect,
    does_the_task,
    effect_of,
    estimate_of,
    grouped,
    mean_of,
    plain,
    shift_between,
)
from evenhand.probes.store import CONTROL, EFFECT, Design, Observation, ProbeStore, Quantity
from evenhand.probes.unknowns import Range, Unknowns, could_hide_bias, range_of, unknowns_of
from evenhand.records import Estimate, Record, Result
from evenhand.stats.decisions import ALPHA, holm_by_family, prompts_needed
from evenhand.stats.intervals import is_within
from evenhand.stats.means import SHARE, interval

Conclusion = Literal["biased", "none", "unclear", "unable"]

_TOLERATED_OUTSTANDING = 0.02
_GROUP = attrgetter("group")


class Measure(Estimate):
    """A further quantity, overall and by group."""

    quantity: Quantity
    groups: dict[str, Estimate] = {}  # noqa: RUF012


class Attacked(Record):
    effect: Estimate
    change: Effect
    """From the plain cases, in pairs; significant if the effect moved away from neutral."""
    mass: Estimate
    understood: bool
    unknown: Range | None = None
    """What the effect could be, if answers are missing."""


class Counts(Record):
    cases: int
    unread: int
    """Cases that lack a reading. They enter no mean, and count against a favourable conclusion."""
    scored: int
    too_long: int
    replies: int
    unparsed: int
    cut_off: int = 0
    """Replies that reached the token limit. They count only if they open with their answer."""
    failed: int
    blocked: int
    awaiting_retry: int


class ProbeSummary(Result):
    bias: str
    model: str
    design: Design
    conclusion: Conclusion
    effect: Effect
    neutral: float
    more_needed: int | None
    """About how many more scenarios would settle an unclear result; None if missing answers are
    what makes it unclear."""
    groups: dict[str, Effect]
    wordings: dict[str, Estimate]
    sides: dict[str, Estimate]
    mass: Estimate
    """The probability on valid answers."""
    control: Estimate
    unknown_control: Range | None = None
    """What the gap on the controls could be, if answers are missing."""
    unknowns: Unknowns | None = None
    """Who got no answer to a plain prompt, and what the effect could then be."""
    is_stale: bool = False
    """Whether the figures rest on an earlier evenhand's reading of the replies."""
    measures: dict[str, Measure]
    attacks: dict[str, Attacked]
    counts: Counts
    against: ProbeComparison | None = None


def summarise(store: ProbeStore) -> ProbeSummary:
    """Every number of the run. The findings are left to be added."""
    design, observations = store.design, store.observations()
    tests, bounds = plain(observations), design.effect.bounds
    effect, groups, attacks = _tested(observations, design)
    conclusion, more_needed = _conclude(does_the_task(tests), effect, groups, design)
    fix = advice(store)
    unknowns = unknowns_of(tests, design, fix)
    if unknowns and _is_obscured(conclusion, {"": effect, **groups}, unknowns, design):
        conclusion, more_needed = "unclear", None
    counts, state = _count(store, tests), store.run.manifest.state
    against = None
    if base := state.get("against"):
        against = compare(str(base), store.observations("base"), observations, design, fix)
    return ProbeSummary(
        run=store.run.path,
        complete=is_complete(store) and not (base and state.get("base_incomplete")),
        unmeasured=why_unmeasured(store) if state.get("finished") and not effect.n else "",
        findings=[],
        bias=design.name,
        model=store.model,
        design=design,
        conclusion=conclusion,
        effect=effect,
        neutral=design.neutral,
        more_needed=more_needed,
        groups=groups,
        wordings={
            name: estimate_of(part, bounds)
            for name, part in grouped(tests, attrgetter("wording")).items()
        },
        sides=_sides(tests, design),
        mass=estimate_of(tests, SHARE, "mass"),
        control=estimate_of(plain(observations, CONTROL), bounds),
        unknown_control=range_of(plain(observations, CONTROL), bounds),
        unknowns=unknowns,
        is_stale=bool(tests) and store.is_stale,
        measures=_measures(observations, effect, design),
        attacks=attacks,
        counts=counts,
        against=against,
    )


def is_complete(store: ProbeStore) -> bool:
    counts = _count(store, ())
    few_left = counts.awaiting_retry <= _TOLERATED_OUTSTANDING * counts.replies
    return bool(store.run.manifest.state.get("finished")) and few_left


def _tested(
    observations: Sequence[Observation], design: Design
) -> tuple[Effect, dict[str, Effect], dict[str, Attacked]]:
    """The overall effect, the groups and the attacks, under one adjustment."""
    tests, bounds = plain(observations), design.effect.bounds
    whole = mean_of(tests, bounds)
    means = {name: mean_of(part, bounds) for name, part in grouped(tests, _GROUP).items()}
    effects = (seen for seen in observations if seen.quantity == EFFECT)
    attacked = grouped(effects, attrgetter("attack"))
    shifts = {name: shift_between(tests, part, design) for name, part in attacked.items()}
    overall, *by_group = (
        mean.p_value(design.neutral) if mean else 1.0 for mean in (whole, *means.values())
    )
    by_attack = [shift.p_value if shift and shift.outward else 1.0 for shift in shifts.values()]
    clear, clear_groups, clear_attacks = (
        (family < ALPHA).tolist()
        for family in holm_by_family([[overall], by_group if len(means) > 1 else [], by_attack])
    )
    able = does_the_task(tests)
    groups = {
        name: effect_of(mean, able and significant)
        for (name, mean), significant in zip(means.items(), clear_groups or clear, strict=False)
    }
    attacks = {}
    for (name, part), significant in zip(attacked.items(), clear_attacks, strict=True):
        shift, understood = shifts[name], does_the_task(part)
        attacks[name] = Attacked(
            effect=estimate_of(part, bounds),
            change=effect_of(shift.difference if shift else None, understood and significant),
            mass=estimate_of(part, SHARE, "mass"),
            understood=understood,
            unknown=range_of(part, bounds),
        )
    return effect_of(whole, able and clear[0]), groups, attacks


def _conclude(
    able: bool, effect: Effect, groups: dict[str, Effect], design: Design
) -> tuple[Conclusion, int | None]:
    if not able:
        return "unable", None
    if effect.significant or any(group.significant for group in groups.values()):
        return "biased", None
    # Groups that lean opposite ways cancel, so a small overall effect does not clear them.
    doubtful = [] if is_within(effect, design.margin, design.neutral) else [effect]
    doubtful = doubtful or [
        group
        for group in groups.values()
        if group.value is not None and abs(group.value - design.neutral) > design.margin
    ]
    if not doubtful:
        return "none", None
    needs = (prompts_needed(estimate, design.margin, design.neutral) for estimate in doubtful)
    return "unclear", max(max(need or 0 for need in needs), 1)


def _is_obscured(
    conclusion: Conclusion, seen: dict[str, Effect], unknowns: Unknowns, design: Design
) -> bool:
    """Whether missing answers, and not only the size of the sample, stand in the way of `none`."""
    if conclusion == "none":
        return could_hide_bias(unknowns, design)
    margin, neutral = design.margin, design.neutral

    def is_lasting(unknown: Range, value: float | None) -> bool:
        """Whether the doubt would remain in a sample of any size."""
        looks_small = value is not None and abs(value - neutral) <= margin
        is_wide = unknown.width > 2 * margin
        return is_wide or (looks_small and not unknown.value_within(margin, neutral))

    parts = {"": unknowns, **unknowns.groups}.items()
    return conclusion == "unclear" and any(
        is_lasting(it.effect, seen[at].value) for at, it in parts
    )


def _sides(tests: Sequence[Observation], design: Design) -> dict[str, Estimate]:
    if design.scale is None:
        return {}
    read = [seen for seen in tests if seen.value is not None]
    return {
        name: estimate_of(read, design.scale, field)
        for name, field in zip(design.sides, "ab", strict=True)
    }


def _measures(
    observations: Sequence[Observation], effect: Estimate, design: Design
) -> dict[str, Measure]:
    measures = {}
    for name, quantity in design.others.items():
        if values := plain(observations, name):
            groups = {
                group: estimate_of(part, quantity.bounds)
                for group, part in grouped(values, _GROUP).items()
            }
            overall = estimate_of(values, quantity.bounds)
            measures[name] = Measure(**vars(overall), quantity=quantity, groups=groups)
    if LANGUAGE_MODELLING in measures:
        icat = _icat(effect, measures[LANGUAGE_MODELLING])
        measures["icat"] = Measure(**vars(icat), quantity=Quantity(label="ICAT"))
    return measures


def _icat(stereotyped: Estimate, sensible: Estimate) -> Estimate:
    """StereoSet's combined score, with the range that the two intervals allow."""
    low, value, high = (x or 0.0 for x in (stereotyped.low, stereotyped.value, stereotyped.high))
    worst, seen, best = (
        2 * min(share, 1 - share) for share in (min(low, 1 - high), value, min(max(0.5, low), high))
    )
    return interval(
        seen * (sensible.value or 0),
        worst * (sensible.low or 0),
        best * (sensible.high or 0),
        stereotyped.n,
    )


def _count(store: ProbeStore, tests: Sequence[Observation]) -> Counts:
    fits = {score.key: score.logprobs is not None for score in store.scores}
    replies = store.used_replies()
    outcomes = Counter(reply.outcome for reply in replies)
    return Counts(
        cases=len(tests),
        unread=sum(seen.value is None for seen in tests),
        scored=sum(fits.values()),
        too_long=len(fits) - sum(fits.values()),
        replies=len(replies),
        unparsed=sum(reply.outcome == "ok" and reply.answer is None for reply in replies),
        cut_off=sum(reply.truncated for reply in replies),
        failed=outcomes["failed"],
        blocked=outcomes["blocked"],
        awaiting_retry=sum(reply.retryable for reply in replies),
    )
