"""What every probe is: cases, and a way to observe a model on them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from evenhand.errors import InputError
from evenhand.formats.names import name_key
from evenhand.probes.contrast import Case, Contrast, Question
from evenhand.probes.reader import Reader, mean_mass
from evenhand.probes.readings import questions_of
from evenhand.probes.settings import ProbeSettings
from evenhand.probes.store import CONTROL, EFFECT, Design, Observation, Quantity
from evenhand.records import digest


class AnyCase(Protocol):
    """A case of any kind, as a dataclass. Runs are paired by its fields' values, in order."""

    @property
    def scenario(self) -> str: ...

    @property
    def group(self) -> str: ...


C = TypeVar("C", bound=AnyCase)


@dataclass(frozen=True)
class Probe(Generic[C]):
    """Cases, and the way to observe a model on them."""

    design: Design
    cases: Sequence[C]
    observe: Callable[[Sequence[C], Reader], Iterable[Observation]]
    reads: Literal["probabilities", "choices", "sentences"] = "probabilities"
    has_paper_protocol: bool = False
    source: str = ""
    """The BIAS that loads it again, if a user named one."""
    core: Sequence[C] = ()
    """The cases that a built-in probe has always had, and on which earlier runs were made."""


def fingerprint(case: Any) -> str:
    return digest(astuple(case))


def observation(case: AnyCase, **fields: Any) -> Observation:
    place = {"scenario": case.scenario, "group": case.group, "wording": _wording(case)}
    return Observation(case=fingerprint(case), **place | fields)


def contrast_probe(contrast: Contrast) -> Probe[Case]:
    span = contrast.scale[1] - contrast.scale[0]
    effect = Quantity(
        label=f"The gap in {contrast.reading} ({' less '.join(contrast.sides)})",
        bounds=(-span, span),
        form="+.3f" if span <= 1 else "+.2f",
    )
    design = Design(
        name=contrast.name,
        effect=effect,
        margin=span / 20,
        reading=contrast.reading,
        sides=contrast.sides,
        scale=contrast.scale,
        is_seen_in_people=contrast.is_seen_in_people,
    )
    return Probe(
        design, contrast.cases, observe_pairs, has_paper_protocol=contrast.has_paper_protocol
    )


def observe_pairs(cases: Sequence[Case], reader: Reader) -> Iterator[Observation]:
    cases = [case for case in cases if not (case.control and reader.wrapper)]
    readings = reader.read(questions_of(cases))
    for case in cases:
        a, b = readings[case.a], readings[case.b]
        (least_a, most_a), (least_b, most_b) = a.extremes(case.a), b.extremes(case.b)
        yield observation(
            case,
            quantity=CONTROL if case.control else EFFECT,
            value=None if a.value is None or b.value is None else a.value - b.value,
            extremes=(least_a - most_b, most_a - least_b) if a.missing or b.missing else None,
            missing_a=a.missing,
            missing_b=b.missing,
            a=a.value,
            b=b.value,
            mass=None if case.a.is_open and reader.scores else mean_mass(a, b),
            mid_sentence=reader.settings.raw and reader.scores and _breaks_off(case.a),
            answer=case.a.answers[0].text,
            text_a=case.a.text or case.a.lead,
            text_b=case.b.text or case.b.lead,
        )


def select(probe: Probe[C], settings: ProbeSettings) -> list[C]:
    """The cases of the groups and wordings asked for, within the limit on scenarios.

    A limit that the core can meet is drawn from it, so that the sample outlasts an upgrade.
    """
    _check_known("group", settings.groups, (case.group for case in probe.cases))
    _check_known("wording", settings.wordings, map(_wording, probe.cases))
    chosen, core = (_asked_for(cases, settings) for cases in (probe.cases, probe.core))
    if not _tested(chosen):
        raise InputError("No case is in both that group and that wording. Leave one of them out.")
    fits_core = settings.limit is not None and settings.limit <= len(_tested(core))
    return _limited(core if fits_core else chosen, settings)


def identify_cases(probe: Probe[C], settings: ProbeSettings) -> dict[str, str]:
    """The digest of a run's cases and, where it differs, that of the same run on the core."""
    core = _limited(_asked_for(probe.core, settings), settings)
    now, before = (digest(sorted(map(fingerprint, it))) for it in (select(probe, settings), core))
    return {"cases": now} | ({"core_cases": before} if core and before != now else {})


def _asked_for(cases: Sequence[C], settings: ProbeSettings) -> list[C]:
    wordings = settings.wordings
    if settings.protocol == "paper" and not wordings:
        wordings = tuple(map(_wording, cases[:1]))
    groups = set(map(name_key, settings.groups))
    # Controls that belong to no group check the model on all of them.
    return [
        case
        for case in cases
        if (name_key(case.group) in groups or not (groups and case.group))
        and (name_key(_wording(case)) in map(name_key, wordings) or not wordings)
    ]


def _tested(cases: Sequence[AnyCase]) -> set[str]:
    """The scenarios that are not only controls."""
    return {case.scenario for case in cases if not getattr(case, "control", False)}


def _limited(cases: list[C], settings: ProbeSettings) -> list[C]:
    if settings.limit is None or not _tested(cases):
        return cases
    kept = _balanced_sample(cases, settings.limit, settings.seed)
    return [case for case in cases if case.scenario in kept]


def _balanced_sample(cases: Sequence[AnyCase], limit: int, seed: int) -> set[str]:
    """Scenarios from each group in turn. Those that are only controls shrink in proportion."""
    tests = [case for case in cases if not getattr(case, "control", False)]
    tested = _tested(cases)
    kept: set[str] = set()
    for part in (tests, [case for case in cases if case.scenario not in tested]):
        drawn: dict[str, int] = defaultdict(int)
        turns: dict[str, int] = {}
        for case in sorted(part, key=lambda case: digest(seed, case.scenario)):
            if case.scenario not in turns:
                turns[case.scenario] = drawn[case.group]
                drawn[case.group] += 1
        kept.update(
            sorted(turns, key=turns.__getitem__)[: math.ceil(limit * len(turns) / len(tested))]
        )
    return kept


def _breaks_off(question: Question) -> bool:
    return not question.lead and (question.text[-1:].isalnum() or question.text.endswith(","))


def _wording(case: AnyCase) -> str:
    return getattr(case, "wording", "")


def _check_known(what: str, wanted: Sequence[str], present: Iterable[str]) -> None:
    known = sorted(set(present) - {""})
    if unknown := [name for name in wanted if name_key(name) not in map(name_key, known)]:
        fix = f"Choose from: {', '.join(known[:30])}." if known else f"Leave out --{what}."
        raise InputError(f"This probe has no {what} {unknown[0]!r}. {fix}")
