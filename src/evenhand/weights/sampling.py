"""Few cases that stand for many, since every experiment on weights reads them again and again."""

from collections import Counter
from collections.abc import Iterable

from evenhand.errors import InputError
from evenhand.probes.contrast import Case, Contrast
from evenhand.records import digest


def spread_sample(cases: Iterable[Case], limit: int, seed: int = 0) -> list[Case]:
    """At most `limit` cases, spread over scenarios first, then over groups and wordings."""
    left = sorted(cases, key=lambda case: digest(seed, repr(case)))
    seen: Counter[tuple[str, str]] = Counter()
    chosen: list[Case] = []
    while left and len(chosen) < limit:
        chosen.append(min(left, key=lambda case: [seen[trait] for trait in _traits(case)]))
        left.remove(chosen[-1])
        seen.update(_traits(chosen[-1]))
    return chosen


def halves(contrast: Contrast) -> tuple[Contrast, Contrast]:
    """The search cases and the held-out ones, refused unless both have something to measure."""
    search, held_out = contrast.split()
    if not search.tests or not held_out.tests:
        raise InputError(
            f"{contrast.name} has too few scenarios to hold some out. Give at least two that are "
            "not controls; twenty or more give useful intervals."
        )
    return search, held_out


def _traits(case: Case) -> list[tuple[str, str]]:
    return [("scenario", case.scenario), ("group", case.group), ("wording", case.wording)]
