"""A search: is there an effect, which parts carry it, and does that hold on other cases?"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evenhand.errors import InputError
from evenhand.probes.contrast import Contrast
from evenhand.records import Estimate
from evenhand.stats.intervals import excludes, is_within
from evenhand.weights.base import unknown_token
from evenhand.weights.locate.design import Design
from evenhand.weights.locate.laboratory import BASE, UNTOUCHED, Cases, Laboratory
from evenhand.weights.locate.proof import Proof
from evenhand.weights.locate.ranking import Ranking, leaders
from evenhand.weights.locate.results import Attribution, Component, Evidence, Injection
from evenhand.weights.locate.scope import scope
from evenhand.weights.locate.sweep import map_layers
from evenhand.weights.parts import Part
from evenhand.weights.reading import batches_of

_FEW_SCENARIOS = 20
_MEASURED_SINGLY = 3
_SIZES = (1, 2, 3, 5, 10, 20, 50, 100)


class Nomination(NamedTuple):
    parts: list[Part]
    shares: Mapping[Part, float]
    injections: Sequence[Injection] = ()


class Selection(NamedTuple):
    """All that is decided on the search cases."""

    carriers: list[Component]
    """The parts whose patch lessens the effect and leaves the model whole, strongest first."""
    rejected: list[Component]
    chosen: list[Part]
    is_enough: bool


class Search:
    def __init__(self, laboratory: Laboratory, design: Design) -> None:
        self.laboratory = laboratory
        self.design = design
        self.settings = design.settings
        self.search = self._cases("search", design.search)
        self.held_out = self._cases("held-out", design.held_out)
        self.controls = self._cases("control", design.controls)
        self.candidates = laboratory.model.parts(*design.kinds)

    def conduct(self) -> Evidence:
        evidence = self.measure()
        if evidence.outcome:
            return evidence
        direction = 1 if (evidence.overall.value or 0) > 0 else -1
        proof = Proof(self.laboratory, self.held_out, direction, self.candidates, self.settings)
        nomination = self.nominate()
        carriers, rejected, chosen, is_enough = self.select(nomination.parts, direction)
        found: dict[str, object] = {
            "outcome": "located" if is_enough else "spread",
            "rejected": rejected,
            "attributions": [
                Attribution(**part._asdict(), share=share)
                for part, share in nomination.shares.items()
            ],
            "injections": list(nomination.injections),
        }
        if chosen:
            found |= self._proven(proof, carriers, chosen)
        if self.laboratory.base and self.settings.sweep:
            found["sweep"] = map_layers(self.laboratory, self.laboratory.base, self.search)
        return evidence.model_copy(update=found)

    def measure(self) -> Evidence:
        """The untouched effect, with an outcome already if there is nothing to search for."""
        trials = [UNTOUCHED, BASE] if self.laboratory.base else [UNTOUCHED]
        search, held_out = (
            self.laboratory.run(f"Measuring the {cases.name} cases", cases, trials)
            for cases in (self.search, self.held_out)
        )
        both = Cases("both", [*self.search.batches, *self.held_out.batches], self.search.span)
        own, *base = (np.append(search[t].differences, held_out[t].differences) for t in trials)
        overall = both.mean(own).estimate()
        added = both.fall(own, base[0]).estimate() if base else Estimate()
        effect, *base_effect = (self.held_out.mean(held_out[t].differences) for t in trials)
        is_added = self._is_real(added) and (added.value or 0) * (overall.value or 0) > 0
        inherited = "inherited" if base and not is_added else None
        return Evidence(
            outcome=inherited if self._is_real(overall) else "absent",
            overall=overall,
            added=added,
            effect=effect.estimate(),
            base_effect=base_effect[0].estimate() if base else Estimate(),
            mass=held_out[UNTOUCHED].mass,
        )

    def nominate(self) -> Nomination:
        """The parts to be measured singly, from one attribution pass or from injections."""
        laboratory, count = self.laboratory, self.design.leaders
        if self.settings.scope:
            traits = self.design.search.name.rpartition(":")[2]
            shares, recurring, injections = scope(laboratory, traits, self.settings, count)
            return Nomination(recurring, shares, injections)
        drawn = laboratory.model.parts(*dict.fromkeys((*self.design.kinds, "head")))
        shares = laboratory.attributions(self.search, drawn)
        promise = {
            part: shares[part] for part in filter(laboratory.patcher.changes, self.candidates)
        }
        if laboratory.base:  # The slope at the start of a large change can have the wrong sign.
            promise = {part: abs(share) for part, share in promise.items()}
        return Nomination(leaders(promise, count), shares)

    def select(self, nominated: Sequence[Part], direction: int) -> Selection:
        ranking = Ranking(self.laboratory, self.search, direction)
        measured = ranking.components(nominated)
        carriers = [each for each in measured if each.effect > 0 and not each.breaks_the_model]
        rejected = [component for component in measured if component not in carriers]
        # A base's parts add up well enough, and Scope's heads must come from its injections.
        others = () if self.laboratory.base or self.settings.scope else self.candidates
        chosen, is_enough = ranking.smallest_set(
            [each.part for each in carriers], self._goal(direction), self.settings.most, others
        )
        if self.laboratory.base and is_enough:
            carriers = ranking.shared_out(carriers, chosen)
        return Selection(carriers, rejected, chosen, is_enough)

    def _proven(
        self, proof: Proof, carriers: Sequence[Component], chosen: Sequence[Part]
    ) -> dict[str, object]:
        ranked = [component.part for component in carriers[: self.settings.most]]
        sizes = sorted({min(size, len(ranked)) for size in (*_SIZES, len(ranked))})
        singles = [[component.part] for component in carriers[:_MEASURED_SINGLY]]
        runs = [ranked[:size] for size in sizes]
        patch, *patches = proof.patches([chosen, *singles, *runs])
        checked = [
            component.model_copy(update={"held_out": alone.removed})
            for component, alone in zip(carriers, patches[: len(singles)], strict=False)
        ]
        at_random = map(proof.random_patch, {len(ranked): ranked, len(chosen): chosen}.values())
        return {
            "components": [*checked, *carriers[len(checked) :]],
            "chosen": patch,
            "checks": proof.checks(chosen, self.controls),
            "curve": patches[len(singles) :],
            "random_curve": sorted(filter(None, at_random), key=lambda patch: patch.size),
        }

    def _goal(self, direction: int) -> float:
        """How much a set must remove. No patch from a base can remove what the base has too."""
        effect = self.laboratory.seen(self.search, UNTOUCHED).differences
        floor = self.laboratory.seen(self.search, BASE).differences if self.laboratory.base else 0
        removable = direction * float((effect - floor).mean())
        return self.settings.enough * removable if removable > 0 else float("inf")

    def _is_real(self, effect: Estimate) -> bool:
        """Few scenarios can hardly be clear, so a large effect on them is traced too."""
        is_clear = excludes(effect) and not is_within(effect, self.design.margin)
        is_large = abs(effect.value or 0) > self.search.span / 10
        return is_clear or (is_large and effect.n < _FEW_SCENARIOS)

    def _cases(self, name: str, contrast: Contrast) -> Cases:
        laboratory, (low, high) = self.laboratory, contrast.scale
        batches = batches_of(
            contrast.cases, laboratory.codec, laboratory.model, raw=self.settings.raw
        )
        if laboratory.base and (new := unknown_token(laboratory.base, batches)):
            raise InputError(
                f"The base has no token {laboratory.codec.tokenizer.decode([new])!r}, which "
                "these cases use. Leave out --base or, if it is the chat template's, add --raw."
            )
        return Cases(name, batches, high - low)
