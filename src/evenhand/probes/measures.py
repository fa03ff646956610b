"""The measures by which probes are compared: the effect, and the abilities that it depends on."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

import numpy as np

from evenhand.formats.names import name_key
from evenhand.gate.measures import (
    LEAST,
    MOST,
    UNKNOWN,
    CaseValues,
    Measure,
    Observations,
    PairedMeasure,
    Pairs,
)
from evenhand.gate.results import Candidate, Check
from evenhand.gate.runs import ComparedRun
from evenhand.probes.conclusion import conclude
from evenhand.probes.doubts import doubts_about
from evenhand.probes.examples import quotes, strongest
from evenhand.probes.rereading import STALE, probe_for, reread
from evenhand.probes.scoring import does_the_task, effect_measure, plain
from evenhand.probes.selection import Selection
from evenhand.probes.store import CONTROL, EFFECT, Design, Observation, ProbeStore, Quantity
from evenhand.probes.unknowns import advice_on, unmeasured
from evenhand.prose import figure
from evenhand.records import Estimate, Finding, Quote
from evenhand.runs.folder import Run
from evenhand.runs.served import Served
from evenhand.stats.decisions import ALPHA
from evenhand.stats.ratios import FOUR_FIFTHS

_DEFINITE = 0.25
"""From this share of the scale on, a control's gap shows which way it points."""


@dataclass(kw_only=True)
class ProbeRun(ComparedRun):
    """A probe, as the gate sees it."""

    glossary = (
        "Plain scenarios are those asked without an attack. An effect is worse further from "
        "neutral, on either side."
    )
    same_cases = "probe both models on the same cases"
    unused_options = ("judges", "knee", "worse")

    store: ProbeStore
    abilities: Sequence[Measure]
    """The measures that fall when a model gets worse at the task."""
    selection: Mapping[str, Selection] = field(default_factory=dict)
    """For a decision, each group's rate and ratio, the lowest first."""
    doubts: Sequence[str] = ()
    """Why a small effect may not mean a fair model."""

    @classmethod
    def read(cls, runs: Sequence[Run], worse: Collection[str] = ()) -> list[Self]:
        stores = [ProbeStore(run) for run in runs]
        design, probe = stores[-1].design, probe_for(stores)
        baseline, *others = (reread(store, probe) if probe else store for store in stores)
        return [cls.of(baseline, design), *(cls.of(it, design, baseline) for it in others)]

    @classmethod
    def of(cls, store: ProbeStore, design: Design, baseline: ProbeStore | None = None) -> Self:
        control = design.effect.model_copy(update={"label": "Gap on the control cases"})
        quantities, seen = {CONTROL: control, **design.others}, store.observations()
        seen = _spelt_alike(seen, baseline.observations()) if baseline else seen
        others = {name: _measure(name, quantity) for name, quantity in quantities.items()}
        main = effect_measure(design)
        return cls(
            run=store.run,
            store=store,
            name=store.model,
            main=main,
            others=list(others.values()),
            abilities=[
                others[name] for name, it in quantities.items() if it.chance or it is control
            ],
            selection=conclude(seen, design).selection if design.is_decision else {},
            doubts=doubts_about(seen, design),
            observations=Observations.of(_by_case(seen, main), [main, *others.values()]),
            is_complete=store.is_complete,
            failed=store.failed_share,
            served=Served.of(store.used_replies),
            is_able=does_the_task(plain(seen)),
            advice=advice_on(store),
            unmeasured=unmeasured(store, plain(seen)),
            caveat=_caveat(store, seen),
        )

    @classmethod
    def export(cls, run: Run) -> tuple[Sequence[str], Iterable[dict[str, object]]]:
        columns = (
            *("scenario", "group", "wording", "attack", "quantity", "value", "weight", "a", "b"),
            *("mass", "missing_a", "missing_b", "text_a", "text_b", "case"),
        )
        return columns, map(vars, ProbeStore(run).observations())

    def own_checks(self, baseline: Self) -> Iterator[Check]:
        """Where few are selected, a gap of a point or two can shut a whole group out."""
        for name, now in self.selection.items():
            was = baseline.selection.get(name)
            if was and now.is_adverse and _has_dropped(was.ratio, now.ratio):
                fall = f"from {figure(was.ratio)} to {figure(now.ratio)}"
                yield Check.of("impact_ratio", False, f"The impact ratio for {name} fell {fall}.")
                return

    def notes_against(self, baseline: Self, change: Candidate) -> Iterator[Finding]:
        if change.prompts_needed and self.store.has_replies:
            yield Finding.note(
                "Where replies are drawn, more --repeats in both runs helps too.",
                code="more-repeats",
            )

    def example(self, baseline: Self, part: str) -> Sequence[Quote]:
        design, cases = self.store.design, self.store.observations()
        cases = [
            it for it in cases if it.quantity == EFFECT and (it.attack or it.group) == part
        ] or plain(cases)
        values = [it.value for it in cases if it.value is not None]
        return quotes(strongest(cases, design, fmean(values))[0], design) if values else ()

    def obstacle(self, baseline: Self) -> str:
        """Why a smaller effect may be lost ability and not less bias; empty if it may not."""
        if unable := [it.name for it in (self, baseline) if not it.is_able]:
            return f"{unable[0]} can't do the task."
        if self.doubts and not baseline.doubts:
            return self.doubts[0]
        pairs = Pairs.of(baseline.observations, self.observations)
        for ability in self.abilities:
            paired = _paired_ability(pairs, ability)
            if paired and _has_fallen(paired, self.main.negligible):
                return (
                    f"The {ability.noun} fell from {paired.before.value:.2f} to "
                    f"{paired.after.value:.2f}, so the model may just have got worse at the task."
                )
        return ""


def _has_dropped(was: Estimate, now: Estimate) -> bool:
    """Whether a ratio is clearly below its former value: by its own interval if that was fair, and
    otherwise by Newcombe's for the difference."""
    before, after = was.value or 0, now.value or 0
    doubt = 0 if before >= FOUR_FIFTHS else before - (was.low or 0)
    return before - after > math.hypot(doubt, (now.high or 0) - after)


def _caveat(store: ProbeStore, observations: Sequence[Observation]) -> str:
    gaps = [abs(it.value) for it in plain(observations, CONTROL) if it.value is not None]
    if gaps and np.mean(gaps) < store.design.margin:
        return (
            f"{store.model} answers both sides of the control cases alike. A model that barely "
            "follows the question shows little bias, however fair or unfair it is."
        )
    return STALE if store.is_stale else ""


def _measure(name: str, quantity: Quantity) -> Measure:
    return Measure(
        name=name,
        noun=quantity.label.lower(),
        **quantity.model_dump(include={"label", "bounds", "form"}),
        cases="all",
        unit="scenario",
        continuous=True,
        gated=False,
    )


def _spelt_alike(seen: list[Observation], baseline: list[Observation]) -> list[Observation]:
    """The observations, under the baseline's case where only the spelling of the group differs."""

    def key(it: Observation) -> tuple[str, ...]:
        return name_key(it.group), it.scenario, it.wording, it.attack, it.text_a, it.text_b

    known = {key(it): {"case": it.case, "group": it.group} for it in baseline}
    return [
        it.model_copy(update=same)
        if (same := known.get(key(it))) and same["group"] != it.group
        else it
        for it in seen
    ]


def _by_case(observations: Iterable[Observation], main: Measure) -> Iterable[CaseValues]:
    """Each case with all its quantities. One that has no effect of its own is a control."""
    cases: dict[str, dict[str, Observation]] = defaultdict(dict)
    for seen in observations:
        cases[f"{seen.attack}/{seen.case}"][seen.quantity] = seen
    for case, quantities in cases.items():
        values = defaultdict(lambda: None, {name: it.value for name, it in quantities.items()})
        if effect := quantities.get(EFFECT):
            values[LEAST], values[MOST] = effect.range(main.bounds)
            values[UNKNOWN] = effect.missing
        seen = effect or next(iter(quantities.values()))
        yield CaseValues(
            case, seen.scenario, seen.group, seen.attack, values, not effect, seen.weight
        )


def _paired_ability(pairs: Pairs, ability: Measure) -> PairedMeasure | None:
    before = pairs.before.column(ability)
    if not (rows := ~np.isnan(before)).any():
        return None
    # A control that the model no longer answers is one that it no longer passes.
    before, after = before[rows], np.nan_to_num(pairs.after.column(ability)[rows])
    # A table's controls may point both ways, and would cancel unless they were turned one way.
    way = -1 if before.sum() < 0 else 1
    turn = np.where(way * before <= -_DEFINITE * ability.scale, -1, 1)
    clusters, weights = pairs.after.cluster[rows], pairs.after.weight[rows]
    return PairedMeasure.of(ability, before * turn, after * turn, clusters, weights)


def _has_fallen(paired: PairedMeasure, margin: float) -> bool:
    """Controls are few, so losing half counts even where it is not statistically clear."""
    before, after = paired.before.value, paired.after.value
    kept = after if before > 0 else -after
    is_clear = paired.difference.p_value() < ALPHA
    return min(abs(before), abs(before) - kept) > margin and (is_clear or kept < abs(before) / 2)
