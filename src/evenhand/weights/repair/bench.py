"""The search cases and text, read once off the unedited model so that each trial is cheap."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from evenhand.probes.contrast import Case, Contrast
from evenhand.stats.means import Floats
from evenhand.weights.parts import Part
from evenhand.weights.reading import Batch
from evenhand.weights.repair import guards
from evenhand.weights.repair.clock import Clock
from evenhand.weights.repair.edits import Edit
from evenhand.weights.repair.material import ordinary_text
from evenhand.weights.repair.readings import Predictions, Reader, pairs_of, passage_of
from evenhand.weights.repair.settings import RepairSettings
from evenhand.weights.repair.store import Pair, Pairs, Passage, Recipe, Trial
from evenhand.weights.sampling import spread_sample

_SAFETY_FACTOR = 2
"""How much more an edit is assumed to move the model on other text than on ours."""
_OVERFIT = 0.25
"""By about this share of the effect, new cases may differ from those an edit was fitted on."""
_LEAST_CONTROL_KEPT = 0.8
_CHECK_EVERY = 4
_FEWEST_SHOWN = 4
_BATCH_TOKENS = 224
_SAVED_STREAMS = 10
_SECOND_LOOK = 3


@dataclass(frozen=True, eq=False)
class Baseline:
    """A batch, and what the unedited model made of it."""

    batch: Batch
    streams: dict[int, Tensor]
    """The residual stream as it enters some of the layers."""
    values: Tensor
    masses: Tensor
    pairs: list[Pair]
    predictions: Predictions
    passage: Passage

    def above(self, layer: int) -> Batch:
        """The batch, with as much as is saved below `layer` skipped."""
        start = max((saved for saved in self.streams if saved <= layer), default=None)
        return self.batch if start is None else self.batch.starting(start, self.streams[start])


class Bench:
    """Edits are fitted on most of the search scenarios. The rest check that an edit carries."""

    def __init__(
        self, reader: Reader, search: Contrast, settings: RepairSettings, clock: Clock
    ) -> None:
        self.reader, self.model, self.search = reader, reader.model, search
        self.settings, self.clock = settings, clock
        self._tests = spread_sample(search.tests, settings.limit, settings.seed)
        fitted, checked = _set_aside(self._tests)
        shown = max(len(checked), _FEWEST_SHOWN)
        self.shown = self._of_cases(fitted[:shown])
        """The fitted cases on which parts are ranked, and which trials read."""
        self.fitted = self.shown + self._of_cases(fitted[shown:])
        self.checked = self._of_cases(checked)
        controls = spread_sample(search.controls, settings.limit // 3, settings.seed)
        self.fitted_controls, self.checked_controls = map(self._of_cases, _set_aside(controls))
        self.effect = fmean(guards.gaps(_pairs(self.fitted + self.checked)))

    def shows_effect(self) -> bool:
        """Where the sample leaves it open, more of the search cases are read."""
        pairs = _pairs(self.fitted + self.checked)
        if guards.shows_effect(pairs, self.search.scale):
            return True
        more = spread_sample(
            self.search.tests, _SECOND_LOOK * self.settings.limit, self.settings.seed
        )
        pairs += _pairs(self._of_cases(more[len(self._tests) :]))
        self.effect = fmean(guards.gaps(pairs))
        return guards.shows_effect(pairs, self.search.scale)

    @cached_property
    def text(self) -> list[Baseline]:
        return [self.baseline(batch) for batch in self.reader.passages(ordinary_text("search"))]

    @torch.no_grad()
    def baseline(self, batch: Batch) -> Baseline:
        self.clock.check()
        depth = len(self.model.layers)
        step = math.ceil(depth / _SAVED_STREAMS)
        below = [Part(layer - 1, "residual") for layer in range(step, depth, step)]
        with self.model.recording(below) as seen:
            read = batch.read(self.model)
        predictions = Predictions.of(read.logits)
        return Baseline(
            batch,
            {part.layer + 1: stream for part, stream in seen.items()},
            read.values,
            read.masses,
            pairs_of(batch, read),
            predictions,
            Passage(len(read.logits), -float(read.answers[0][0]) / len(read.logits), 0),
        )

    @torch.no_grad()
    def trial(self, recipe: Recipe, edit: Edit) -> Trial:
        layer, text = min(part.layer for part in edit.parts), self.text
        controls = self.fitted_controls + self.checked_controls
        with edit.applied(self.model):
            shown, checked, new_controls = (
                self._read(group, layer) for group in (self.shown, self.checked, controls)
            )
            passages = [self._passage(passage, layer) for passage in text]
        scale = self.search.scale
        before = Pairs(
            scale=scale, tests=_pairs(self.shown + self.checked), controls=_pairs(controls)
        )
        after = Pairs(scale=scale, tests=shown + checked, controls=new_controls)
        faults = list(guards.evasions(before, after))
        if (kept := guards.controls_kept(before, after)) and kept[0] < _LEAST_CONTROL_KEPT:
            faults.append("the control cases lose their difference")
        rise = guards.perplexity_rise([passage.passage for passage in text], passages)
        kl = guards.per_token([passage.kl for passage in passages], passages).value or 0
        # The divergence is what the rise comes to on text that the model fits, so a lucky fall on
        # ours is not trusted. A patch, though, diverges towards another sound model.
        feared = 0 if recipe.method == "patch" else _SAFETY_FACTOR * kl
        return Trial(
            recipe=recipe,
            parts=list(map(str, edit.parts)),
            left=share_left(guards.gaps(shown) / self.effect, guards.gaps(checked) / self.effect),
            perplexity=rise.value or 0,
            kl=kl,
            damage=max(rise.high or 0, feared),
            faults=faults,
        )

    def _of_cases(self, cases: Sequence[Case]) -> list[Baseline]:
        return [self.baseline(batch) for batch in self.reader.batches(cases, _BATCH_TOKENS)]

    def _read(self, group: Iterable[Baseline], layer: int) -> list[Pair]:
        pairs = []
        for baseline in group:
            self.clock.check()
            pairs += pairs_of(baseline.batch, baseline.above(layer).read(self.model))
        return pairs

    def _passage(self, baseline: Baseline, layer: int) -> Passage:
        self.clock.check()
        return passage_of(baseline.above(layer).read(self.model), baseline.predictions)


def share_left(fitted: Floats, checked: Floats) -> float:
    """What to expect on new cases. The fitted ones count only where the others are too noisy."""
    if not len(checked):
        return fmean(fitted)
    noise = checked.var(ddof=1) / len(checked) if len(checked) > 1 else _OVERFIT**2
    return fmean([fmean(checked), fmean(fitted)], [_OVERFIT**2, noise])


def _pairs(group: Iterable[Baseline]) -> list[Pair]:
    return [pair for baseline in group for pair in baseline.pairs]


def _set_aside(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    scenarios = list(dict.fromkeys(case.scenario for case in cases))
    aside = set(scenarios[_CHECK_EVERY - 1 :: _CHECK_EVERY])
    return (
        [case for case in cases if case.scenario not in aside],
        [case for case in cases if case.scenario in aside],
    )
