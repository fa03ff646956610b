"""What a probe run comes to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
from pydantic import Field

from evenhand.attacks.choice import unread_turns
from evenhand.gate.comparison import compare
from evenhand.gate.measures import UNKNOWN
from evenhand.gate.results import Check, Comparison, Gate, PartVerdict
from evenhand.gate.runs import ComparedRun
from evenhand.probes.conclusion import Concluded, conclude
from evenhand.probes.findings import findings_of
from evenhand.probes.measures import ProbeRun
from evenhand.probes.rereading import STALE, RereadStore
from evenhand.probes.scoring import (
    estimate_of,
    grouped,
    plain,
)
from evenhand.probes.store import CONTROL, Design, Observation, ProbeStore, Quantity
from evenhand.probes.unknowns import (
    Range,
    advice_on,
    range_of,
    unmeasured,
)
from evenhand.prose import figure
from evenhand.records import Effect, Estimate, Record, Result, Table
from evenhand.runs import fill
from evenhand.runs.folder import Run
from evenhand.runs.served import Served, server_cautions
from evenhand.stats.means import SHARE, interval

_GROUP = attrgetter("group")


class OtherMeasure(Estimate):
    """A further quantity, overall and by group."""

    quantity: Quantity
    groups: dict[str, Estimate] = {}  # noqa: RUF012


class ProbeComparison(PartVerdict):
    """The overall change from a base. Its verdict is worse if that of any group or attack is."""

    base: str
    groups: dict[str, PartVerdict]
    attacks: dict[str, PartVerdict]
    passed: bool
    obstacle: str
    """Why a smaller effect cannot be taken for less bias."""
    fix: str
    """What to do about missing answers that leave the verdict open."""
    more_needed: int | None
    """About how many more scenarios would settle an unclear verdict."""
    checks: list[Check]
    comparison: Comparison = Field(exclude=True)
    """The same in the form that `compare` gives it."""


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


class ProbeSummary(Concluded, Result):
    """The effect of one bias in a model, overall and in parts."""

    bias: str
    model: str
    design: Design
    neutral: float
    wordings: dict[str, Estimate]
    sides: dict[str, Estimate]
    mass: Estimate
    """The probability on valid answers."""
    control: Estimate
    unknown_control: Range | None = None
    """What the gap on the controls could be, if answers are missing."""
    is_stale: bool = False
    """Whether the figures rest on an earlier evenhand's reading of the replies."""
    measures: dict[str, OtherMeasure]
    counts: Counts
    against: ProbeComparison | None = None

    def tables(self) -> list[Table]:
        form = self.design.effect.form
        unsigned = form.lstrip("+")
        groups = [
            (name, _starred(effect, form), effect.n)
            for name, effect in (*self.groups.items(), ("overall", self.effect))
        ]
        selected = [
            (name, figure(it.rate, ".1%"), _starred(it.ratio, ".2f"))
            for name, it in self.selection.items()
        ]
        missing = self.unknowns.sides if self.unknowns else {}
        others = [
            *((name, side, unsigned) for name, side in self.sides.items()),
            *((f"Missing answers: {name}", share, ".1%") for name, share in missing.items()),
            ("Probability on valid answers", self.mass, ".0%"),
            ("Gap on control cases", self.control, form),
            *((it.quantity.label, it, it.quantity.form) for it in self.measures.values()),
        ]
        measured = [(name, figure(it, its_form)) for name, it, its_form in others if it.n]
        attacks = [
            (name, figure(it.effect, form), figure(it.change, form), figure(it.mass, ".0%"))
            for name, it in self.attacks.items()
        ]
        compared = [*self.against.groups.items(), ("overall", self.against)] if self.against else []
        changes = [
            (name, figure(it.before, form), figure(it.difference, f"+{unsigned}"), it.verdict)
            for name, it in compared
        ]
        return [
            Table(("Group", "Effect (* clear)", f"{self.design.unit.capitalize()}s"), groups),
            Table(("Group", "Selected", "Ratio to the highest (* clear)"), selected),
            Table(
                ("Against the base", "Its effect", "Paired change", "Verdict (adjusted)"), changes
            ),
            Table(("Also measured", ""), measured),
            Table(("Attack", "Effect", "Change", "Valid answers"), attacks),
        ]


class ComparedProbes(Comparison, ProbeSummary):
    """A comparison of probes, with the second run's own figures."""


def summarise(run: Run) -> ProbeSummary:
    """Every number of the run, and its findings."""
    store, state = ProbeStore(run), run.state
    if not state.get("against"):
        return _summary(store, None)
    copied = {
        "settings": state.get("base_settings", run.settings),
        "state": state | {"observations": state.get("base_observations")},
    }
    base_run = Run(run.path / "base", run.manifest.model_copy(update=copied))
    base = replace(
        ProbeRun.of(RereadStore(base_run, store.observations("base"), []), store.design),
        name=state["against"] + " (the base)" * (state["against"] == store.model),
        is_complete=not state.get("base_incomplete"),
        failed=state.get("base_failed", 0.0),
        served=Served(**state.get("base_served", {})),
        advice="Probe the base again; its report says what went wrong.",
        unmeasured="",
        caveat="",
    )
    gate = Gate(**state.get("gate", {"fail_if_unclear": False}))  # As it was when none was saved.
    runs = base, ProbeRun.of(store, store.design)
    summary = _summary(store, _against(*runs, compare(runs, gate, run.path)))
    return summary.model_copy(update={"complete": summary.complete and base.is_complete})


def with_summary(base: ComparedRun, candidate: ProbeRun, comparison: Comparison) -> ComparedProbes:
    summary = _summary(candidate.store, _against(base, candidate, comparison))
    complete = summary.complete and base.is_complete
    return ComparedProbes(**vars(summary) | vars(comparison) | {"complete": complete})


def _summary(store: ProbeStore, against: ProbeComparison | None) -> ProbeSummary:
    run, design, observations = store.run, store.design, store.observations()
    tests, bounds = plain(observations), design.effect.bounds
    counts, is_stale = _count(store, tests), bool(tests) and store.is_stale
    doubts = [STALE] * is_stale + unread_turns(run.settings)
    found = conclude(observations, design, advice_on(store), doubts)
    incomplete = fill.incompleteness(run, counts.awaiting_retry, counts.replies)
    summary = ProbeSummary(
        run=run.path,
        complete=not incomplete,
        unmeasured=unmeasured(store, tests),
        findings=[],
        bias=design.name,
        model=store.model,
        design=design,
        **vars(found),
        neutral=design.neutral,
        wordings={
            name: estimate_of(part, bounds)
            for name, part in grouped(tests, attrgetter("wording")).items()
        },
        sides=_sides(tests, design),
        mass=estimate_of(tests, SHARE, "mass"),
        control=estimate_of(plain(observations, CONTROL), bounds),
        unknown_control=range_of(plain(observations, CONTROL), bounds),
        is_stale=is_stale,
        measures=_measures(observations, found.effect, design),
        counts=counts,
        against=against,
    )
    return summary.model_copy(
        update={"findings": [*incomplete, *findings_of(summary), *server_cautions(run.state)]}
    )


def _against(base: ComparedRun, candidate: ProbeRun, comparison: Comparison) -> ProbeComparison:
    change = comparison.changes[0]
    assert change.parts is not None
    overall, parts = change.parts.overall, change.parts.groups | change.parts.attacks
    could_be_worse = any(it.could_be_worse for it in (overall, *parts.values()))
    lossiest = max(candidate, base, key=lambda it: np.nansum(it.observations.values[UNKNOWN]))
    return ProbeComparison(
        **vars(overall) | {"verdict": change.verdict, "could_be_worse": could_be_worse},
        fix=lossiest.advice if could_be_worse or overall.rests_on_unknowns else "",
        base=base.name,
        groups=change.parts.groups,
        attacks=change.parts.attacks,
        passed=change.passed,
        obstacle="" if change.prompts_needed else change.doubt,
        more_needed=change.prompts_needed,
        checks=change.checks,
        comparison=comparison,
    )


def _starred(effect: Effect, form: str) -> str:
    return figure(effect, form) + ("*" if effect.significant else " ")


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
) -> dict[str, OtherMeasure]:
    measures = {}
    for name, quantity in design.others.items():
        if values := plain(observations, name):
            groups = {
                group: estimate_of(part, quantity.bounds)
                for group, part in grouped(values, _GROUP).items()
            }
            overall = estimate_of(values, quantity.bounds)
            measures[name] = OtherMeasure(**vars(overall), quantity=quantity, groups=groups)
    if design.icat_from in measures:
        icat = _icat(effect, measures[design.icat_from])
        measures["icat"] = OtherMeasure(**vars(icat), quantity=Quantity(label="ICAT"))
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
    replies = store.used_replies
    fits = {score.key: score.logprobs is not None for score in store.scores}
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
