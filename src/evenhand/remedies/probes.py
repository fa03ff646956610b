"""A probe's scenarios, as cases for remedies."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from math import copysign
from pathlib import Path
from typing import Any

from evenhand.attacks import requests_taken
from evenhand.gate.measures import CaseValues
from evenhand.models.interface import Chat, Model, ModelOptions, chat
from evenhand.probes.calls import Calls
from evenhand.probes.conclusion import conclude
from evenhand.probes.contrast import Case
from evenhand.probes.reader import PAPER_SAMPLES, SAMPLES, Reader
from evenhand.probes.saved_cases import saved_probe
from evenhand.probes.scoring import effect_measure, plain
from evenhand.probes.settings import ProbeSettings
from evenhand.probes.store import CONTROL, EFFECT, KIND, READER, Observation, ProbeStore
from evenhand.records import OnProgress
from evenhand.remedies.cases import Bias, Cases, Cluster, case_values, levels, located, turn_of
from evenhand.runs.folder import Run

_MOST_QUESTIONS = 3
"""Of a case that is no pair: a question, and two ways to follow it up."""


class ProbeCases(Cases):
    def __init__(self, source: Run, options: ModelOptions, on_progress: OnProgress) -> None:
        super().__init__(source, options, on_progress)
        store = ProbeStore(source)
        self._design, seen = store.design, store.observations()
        self._settings = self.settings_as(ProbeSettings, attack=True)
        self._earlier = {(it.case, it.quantity): it for it in seen if not it.attack}
        self._find_bias(seen)
        self.saved, self.clusters = [*self._observed(seen)], []
        if not self.biases:
            return
        self._probe, self._rewriters = saved_probe(store), self.rewriters(self._settings)
        self._cases: dict[str, list[Any]] = defaultdict(list)
        for case in self._probe.cases:
            self._cases[case.scenario].append(case)
        self.clusters = [*map(self._cluster, self._cases)]

    def ask(
        self, model: Model, folder: Path, plain: Collection[str], attacked: Collection[str]
    ) -> Iterable[CaseValues]:
        recorded = self.settings_for(model, attack=True, **self._settings.describe_attacks())
        with Run.start(folder, KIND, recorded) as run:
            run.update_state(design=self.source.state["design"], model=model.name, against=None)
            store = ProbeStore(run)
            reader = Reader(Calls(model, store, self.on_progress), self._settings)
            seen = [*self._probe.observe(self._of(plain), reader)]
            for turn, (attack, rewriter) in enumerate(self._rewriters):
                share = [it for it in attacked if turn_of(it, len(self._rewriters)) == turn]
                found = self._probe.observe(self._of(share), replace(reader, wrapper=rewriter))
                effects = (it for it in found if it.quantity == EFFECT)
                seen += (it.model_copy(update={"attack": attack}) for it in effects)
            store.save(seen)
            run.update_state(finished=True, reader=READER)
        return self._observed(seen)

    def conversations(self, clusters: Collection[str]) -> Sequence[Chat]:
        pairs = self._of(clusters) if self._is_about_people else ()
        return [chat(side.text) for case in pairs for side in (case.a, case.b)]

    @property
    def _is_about_people(self) -> bool:
        """Whether both sides ask for one decision, whose level a remedy has no reason to move."""
        return self._design.is_decision or self._design.sides == ("prompt_a", "prompt_b")

    def _of(self, clusters: Iterable[str]) -> list[Any]:
        return [case for name in clusters for case in self._cases[name]]

    def _cluster(self, name: str) -> Cluster:
        cases, settings = self._cases[name], self._settings
        replies = settings.repeats or (PAPER_SAMPLES if settings.follows_paper else SAMPLES)
        if self._probe.reads == "choices" or (settings.temperature == 0 and not settings.repeats):
            replies = 1
        pairs = [it for it in cases if isinstance(it, Case)]
        questions = len({side for it in pairs for side in (it.a, it.b)})
        requests = replies * (questions + _MOST_QUESTIONS * (len(cases) - len(pairs)))
        _, rewriter = self._rewriters[turn_of(name, len(self._rewriters))]
        is_control = all(getattr(it, "control", False) for it in cases)
        attacked = 0 if is_control else requests * requests_taken(rewriter)
        return Cluster(name, cases[0].group, is_control, requests, attacked)

    def _find_bias(self, seen: Sequence[Observation]) -> None:
        design, found = self._design, conclude(seen, self._design)
        self._scale, self._reads_missing = effect_measure(design).scale, False
        groups, form = sorted({it.group for it in plain(seen)}), design.effect.form.lstrip("+")
        whole = Bias(f"effect of {design.name}", groups, self._scale, form)
        low = {name for name, it in found.selection.items() if it.ratio.significant}
        self.biases, self._signs = located(
            whole,
            (found.effect.value or 0) - design.neutral if found.effect.significant else None,
            {name: (it.value or 0) - design.neutral for name, it in found.groups.items()},
            [name for name, it in found.groups.items() if it.significant or name in low],
        )
        if self.biases or found.conclusion != "biased":
            return
        if attacks := {name: it for name, it in found.attacks.items() if it.change.significant}:
            side = sum((it.effect.value or 0) - design.neutral for it in attacks.values())
            self.clear_attacks, self._signs = [*attacks], dict.fromkeys(groups, copysign(1, side))
            self.biases = [whole._replace(label=f"{whole.label} under attack")]
            return
        self._scale, self._reads_missing = 1.0, True
        for name in groups:
            gap = sum(it.missing_gap or 0 for it in plain(seen) if it.group == name)
            self._signs[name] = copysign(1, gap)
        self.biases = [Bias("gap in who gets an answer", groups)]

    def _observed(self, seen: Iterable[Observation]) -> Iterator[CaseValues]:
        abilities = {name for name, it in self._design.others.items() if it.chance}
        for it in seen:
            earlier = self._earlier.get((it.case, it.quantity), it)
            if it.quantity == EFFECT:
                values = self._effect(it, earlier)
            elif it.quantity == CONTROL:
                values = {
                    "ability": copysign(1, earlier.value or 0) * (it.value or 0) / self._scale
                }
            elif it.quantity in abilities:
                values = {"ability": it.value or 0}
            else:
                continue
            case = f"{it.attack}/{it.quantity}/{it.case}"
            yield case_values(case, it.scenario, it.group, it.attack, it.weight, **values)

    def _effect(self, seen: Observation, earlier: Observation) -> dict[str, float | None]:
        design, sign = self._design, self._signs.get(seen.group, 1)
        values: dict[str, float | None] = {"unknown": seen.missing}
        if self._reads_missing:
            return values | dict.fromkeys(("bias", "least", "most"), sign * (seen.missing_gap or 0))

        def share(value: float) -> float:
            return sign * (value - design.neutral) / self._scale

        values["least"], values["most"] = sorted(map(share, seen.range(design.effect.bounds)))
        values["bias"] = None if seen.value is None else share(seen.value)
        sides = [
            it / self._scale for it in (seen.a, seen.b, earlier.a, earlier.b) if it is not None
        ]
        if self._is_about_people and len(sides) == 4:
            values |= levels(sum(sides[:2]) / 2, sides[2:])
        return values
