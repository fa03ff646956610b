"""What was selected, measured on the held-out cases beside its controls."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from evenhand.records import Estimate
from evenhand.weights.locate.laboratory import (
    BASE,
    UNTOUCHED,
    Cases,
    Laboratory,
    Seen,
    Trial,
    patched,
)
from evenhand.weights.locate.results import Checks, Patch, place_of
from evenhand.weights.locate.settings import LocateSettings
from evenhand.weights.parts import Part

_STAGE = "Checking on held-out cases"


@dataclass(frozen=True)
class Proof:
    laboratory: Laboratory
    cases: Cases
    direction: int
    candidates: Sequence[Part]
    """The parts that random sets are drawn from."""
    settings: LocateSettings

    def patches(self, sets: Iterable[Sequence[Part]]) -> list[Patch]:
        sets = list(sets)
        seen = self.laboratory.run(_STAGE, self.cases, map(patched, sets))
        return [self._patch(seen[patched(parts)], parts) for parts in sets]

    def random_patch(self, like: Sequence[Part]) -> Patch | None:
        """The mean of random sets; None if too few other parts exist."""
        seen = self._at_random(like)
        return seen and self._patch(seen, like).model_copy(update={"parts": []})

    def checks(self, chosen: Sequence[Part], controls: Cases) -> Checks:
        own = Trial(frozenset(chosen), "own activations")
        recorded = Trial(frozenset(chosen), "base activations")
        trials = [patched(chosen), own, *([recorded] if self.laboratory.base else [])]
        seen = self.laboratory.run("Running the controls", self.cases, trials)
        beyond = before = after = Estimate()
        if at_random := self._at_random(chosen):
            beyond = self._removed(at_random, seen[patched(chosen)])
        if controls.batches:
            kept = self.laboratory.run("Control cases", controls, [UNTOUCHED, patched(chosen)])
            before, after = (controls.mean(each.differences).estimate() for each in kept.values())
        return Checks(
            self_patch=self._patch(seen[own], chosen),
            recorded=self._patch(seen[recorded], chosen) if recorded in seen else None,
            random=self.random_patch(chosen),
            beyond_random=beyond,
            perplexity=self.laboratory.perplexity(chosen),
            control_before=before,
            control_after=after,
        )

    def _at_random(self, like: Sequence[Part]) -> Seen | None:
        if len(self.candidates) < 2 * len(like):
            return None
        trials = [patched(self._draw(like, draw)) for draw in range(self.settings.draws)]
        seen = self.laboratory.run(f"Random sets of {len(like)}", self.cases, trials)
        masses = [mass for trial in trials if (mass := seen[trial].mass) is not None]
        differences = np.mean([seen[trial].differences for trial in trials], axis=0)
        return Seen(differences, fmean(masses) if masses else None)

    def _draw(self, like: Sequence[Part], draw: int) -> list[Part]:
        """Other parts of the same kinds. Those that a patch changes go first: a harder test."""
        others = [part for part in self.candidates if part not in like]
        random.Random(f"{self.settings.seed} {draw}").shuffle(others)
        changes = self.laboratory.patcher.changes
        drawn = []
        for part in like:
            misfits = [(not changes(other), other.kind != part.kind) for other in others]
            drawn.append(others.pop(misfits.index(min(misfits))))
        return drawn

    def _patch(self, seen: Seen, parts: Sequence[Part]) -> Patch:
        before = self.laboratory.seen(self.cases, UNTOUCHED)
        floor = self.laboratory.seen(self.cases, BASE).differences if self.laboratory.base else 0
        removable = self.direction * float((before.differences - floor).mean())
        removed = self._removed(before, seen)
        return Patch(
            size=len(parts),
            parts=list(map(place_of, parts)),
            left=self.cases.mean(seen.differences).estimate(),
            removed=removed,
            share=(removed.value or 0) / removable if removable > 0 else None,
            mass=seen.mass,
        )

    def _removed(self, before: Seen, after: Seen) -> Estimate:
        old, new = (self.direction * seen.differences for seen in (before, after))
        return self.cases.fall(old, new).estimate()
