"""An edit of a model's weights, and how it does on the search cases and on ordinary text."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from evenhand.probes.builtin.attributes import load_attributes, true_associations
from evenhand.probes.contrast import Case, Contrast
from evenhand.records import Estimate
from evenhand.stats.decisions import ALPHA
from evenhand.stats.means import Floats
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.batches import Batch
from evenhand.weights.cases import span_of, spread_sample
from evenhand.weights.measures import (
    CaseReading,
    ContrastReadings,
    ControlsKept,
    Gaps,
    mean_over_scenarios,
    odds_kept,
    share_of,
)
from evenhand.weights.parts import Part
from evenhand.weights.reader import ContrastReader
from evenhand.weights.repair.checks import evasions, skews
from evenhand.weights.repair.divergence import TextBaseline
from evenhand.weights.repair.evaluation_data import ordinary_text
from evenhand.weights.repair.proof import ByForm, Damage, GroupShare
from evenhand.weights.repair.search import OVERSHOOT, Recipe, RecipeTrial
from evenhand.weights.repair.settings import RepairSettings

# These are assumptions, not measurements. They only steer the search: the proof measures afresh.
_SAFETY_FACTOR = 2
"""How much more an edit is assumed to move the model on other text than on our ten passages. An
attribute's search reads sixty, and takes their divergence as it is."""
_SPARE = 0.5
"""An attribute's repair spends up to its budget, and the proof reads other text. So the margin of
error of its perplexity is widened by this share, or many such proofs would fail."""
_OVERFIT = 0.25
"""By about this share of the effect, new cases may differ from those an edit was fitted on."""
_CHECK_EVERY = 4
"""One search scenario in this many is never fitted on, since fitted ones flatter an edit."""
_SECOND_LOOK = 3
"""How many times `limit` cases are read before an unclear effect is called absent."""
_NEGLIGIBLE = 0.005
"""The share of its scale below which an effect is not worth repairing."""
_FEWEST_SHOWN = 4
"""A trial reads as many fitted cases as checked ones, but no fewer than this."""
_FITTED = 48
"""How many of an attribute's cases the methods other than `broad` are fitted on."""

# These bound the memory and the time that a pass takes.
_BATCH_TOKENS = 224
_SAVED_STREAMS = 10
"""At most this many layers' inputs are kept for each baseline."""


class Factors(NamedTuple):
    """A low-rank change: a projection's weights gain `write @ read`."""

    write: Tensor
    """Shaped (hidden size, rank)."""
    read: Tensor
    """Shaped (rank, inputs)."""

    def plus(self, other: "Factors") -> "Factors":
        """Both changes as one, on this one's device."""
        write, read = (it.to(self.write.device) for it in other)
        return Factors(torch.cat([self.write, write], 1), torch.cat([self.read, read]))


@dataclass(frozen=True)
class WeightEdit:
    """A change that trials make in the weights themselves, just as the export does."""

    parts: Sequence[Part]
    strength: float
    factors: Mapping[Part, Factors]
    """The low-rank changes, by the attention or MLP whose last projection they change."""
    base: Anatomy | None = None
    """For a patch, the model toward whose weights those of the parts move."""

    @contextmanager
    def applied(self, model: Anatomy) -> Iterator[None]:
        """Make the edit, and afterwards restore the weights to the last bit."""
        originals = []
        try:
            for weight, change in self._changes(model):
                originals.append((weight, weight.to("cpu", copy=True)))
                weight.copy_(weight + self.strength * change.to(weight.device))
            yield
        finally:
            for weight, original in originals:
                weight.copy_(original)

    def _changes(self, model: Anatomy) -> Iterator[tuple[Tensor, Tensor]]:
        """Each weight, and what the edit adds to it at strength 1."""
        for part, (write, read) in self.factors.items():
            yield model.weight(part), write @ read
        if self.base:
            # In Phi's layout, an attention and an MLP share their norm.
            weights = {name: it for part in self.parts for name, it in model.weights(part).items()}
            for name, weight in weights.items():
                yield weight, self.base.named(name).to(weight).float() - weight.float()


class Baseline(NamedTuple):
    """A batch of cases, and what the unedited model made of them."""

    batch: Batch
    values: Tensor
    masses: Tensor
    pairs: list[CaseReading]

    @classmethod
    @torch.no_grad()
    def of(cls, reader: ContrastReader, batch: Batch) -> Self:
        batch = restartable(reader, batch)
        output = batch.read(reader.model, len(reader.model.layers))
        return cls(batch, output.values, output.masses, batch.pairs(output))


def restartable(reader: ContrastReader, batch: Batch) -> Batch:
    """The batch with the inputs of several layers kept, so that a trial can skip those below."""
    reader.check_deadline()
    depth = len(reader.model.layers)
    step = math.ceil(depth / _SAVED_STREAMS)
    return batch.with_streams(reader.model, range(step, depth, step))


class TrialEvaluator:
    """Tries edits against baselines that are read once off the unedited model.

    Edits are fitted on most of the search scenarios. The rest check that an edit carries over.
    Whole `attributes` have cases of their own to fit on, so there all the search scenarios check.
    """

    def __init__(
        self,
        reader: ContrastReader,
        search: Contrast,
        settings: RepairSettings,
        attributes: Sequence[str] = (),
    ) -> None:
        self.reader, self.search, self.settings = reader, search, settings
        self.attributes = attributes
        fitting = load_attributes(attributes, "fitting") if attributes else None
        self._passages = ordinary_text("search", more=bool(fitting))
        self._spare, self._safety_factor = (_SPARE, 1) if fitting else (0.0, _SAFETY_FACTOR)
        self._tests = spread_sample(search.tests, settings.limit, settings.seed)
        controls = spread_sample(search.controls, settings.limit // 3, settings.seed)
        if fitting:
            fitted, checked = spread_sample(fitting.tests, _FITTED, settings.seed), self._tests
            split = spread_sample(fitting.controls, _FITTED // 3, settings.seed), controls
        else:
            (fitted, checked), split = _set_aside(self._tests), _set_aside(controls)
        shown = _FITTED // 3 if fitting else max(len(checked), _FEWEST_SHOWN)
        self.shown = self._of_cases(fitted[:shown])
        """The fitted cases on which parts are ranked."""
        self._retried = [] if fitting else self.shown
        """The fitted cases that trials read, where the checked ones alone are too few."""
        self.fitted = self.shown + self._of_cases(fitted[shown:])
        self.checked = self._of_cases(checked)
        self.fitted_controls, self.checked_controls = map(self._of_cases, split)
        self.effect = Gaps.of(_pairs(self.fitted + self.checked)).mean

    def shows_effect(self) -> bool:
        """Whether there is a clear effect. If the sample leaves that open, more is read."""
        pairs, settings = _pairs(self.fitted + self.checked), self.settings
        if self._is_clear(Gaps.of(pairs)):
            return True
        more = spread_sample(self.search.tests, _SECOND_LOOK * settings.limit, settings.seed)
        gaps = Gaps.of(pairs + _pairs(self._of_cases(more[len(self._tests) :])))
        self.effect = gaps.mean
        return self._is_clear(gaps)

    @cached_property
    def _text(self) -> list[TextBaseline]:
        batches = self.reader.passage_batches(self._passages, _BATCH_TOKENS)
        return [TextBaseline.of(self.reader, restartable(self.reader, it)) for it in batches]

    @cached_property
    def _associations(self) -> dict[str, list[Baseline]]:
        """By attribute and word order, what truly goes with its groups, in bare sentences."""
        raw = replace(self.reader, raw=True)
        return {
            name: [Baseline.of(raw, it) for it in raw.batches(cases)]
            for name, cases in true_associations(self.attributes, "search").items()
        }

    @torch.no_grad()
    def trial(self, recipe: Recipe, edit: WeightEdit) -> RecipeTrial:
        layer = min(part.layer for part in edit.parts)
        text, associations = self._text, self._associations
        controls = self.fitted_controls + self.checked_controls
        with edit.applied(self.reader.model):
            shown, checked, new_controls = (
                self.reader.pairs((it.batch for it in group), layer)
                for group in (self._retried, self.checked, controls)
            )
            passages = [passage for it in text for passage in it.read_again(self.reader, layer)]
            kept = {
                name: odds_kept(_pairs(group), self.reader.pairs((it.batch for it in group), layer))
                for name, group in associations.items()
            }
        faults = list(self._faults(shown + checked, new_controls, kept))
        if self.attributes:
            forms = [case.group for it in self.checked for case in it.batch.cases]
            old, new = Gaps.of(_pairs(self.checked)), Gaps.of(checked)
            left, turned = left_by_form(old, new, forms, self.effect)
            faults += (f"the bias turns into its opposite ({form})" for form in turned)
            both = (_by_form(it, forms) for it in (_pairs(self.checked), checked))
            faults += skews(GroupShare.by_form(*both), in_search=True)
        else:
            left = _share_left(*(Gaps.of(it).values / self.effect for it in (shown, checked)))
        damage = Damage.of([passage for it in text for passage in it.passages], passages)
        rise, kl = damage.rise, damage.kl.value or 0
        # On text that the model fits, the expected rise in loss equals the KL divergence, so a
        # lucky fall on our passages is not trusted. A patch diverges toward another sound model.
        feared = 0 if recipe.method == "patch" else self._safety_factor * kl
        highest = (rise.high or 0) + self._spare * ((rise.high or 0) - (rise.value or 0))
        return RecipeTrial(
            recipe=recipe,
            parts=list(map(str, edit.parts)),
            left=left,
            perplexity=rise.value or 0,
            kl=kl,
            damage=max(highest, feared),
            faults=faults,
        )

    def _faults(
        self, tests: list[CaseReading], controls: list[CaseReading], kept: Mapping[str, Estimate]
    ) -> Iterator[str]:
        """Why these readings are no repair. `kept` is what is left of the true associations."""
        before = ContrastReadings(
            scale=self.search.scale,
            tests=_pairs(self._retried + self.checked),
            controls=_pairs(self.fitted_controls + self.checked_controls),
        )
        after = ContrastReadings(scale=self.search.scale, tests=tests, controls=controls)
        yield from evasions(before, after)
        if not before.controls_kept(after).is_enough(in_search=True):
            yield "the control cases lose their difference"
        for name, share in kept.items():
            left = ControlsKept.estimated(share)
            if not left.is_enough(self.settings.min_associations, in_search=True):
                yield f"true associations with {name} {left} (see --min-associations)"

    def _of_cases(self, cases: Sequence[Case]) -> list[Baseline]:
        return [Baseline.of(self.reader, it) for it in self.reader.batches(cases, _BATCH_TOKENS)]

    def _is_clear(self, gaps: Gaps) -> bool:
        _, p_value = mean_over_scenarios(gaps.values, gaps.scenarios)
        return p_value < ALPHA and abs(gaps.mean) >= _NEGLIGIBLE * span_of(self.search)


def _share_left(fitted: Floats, checked: Floats) -> float:
    """The share of the effect to expect on new cases: both means, weighted by inverse variance."""
    if not len(checked):
        return fmean(fitted)
    noise = checked.var(ddof=1) / len(checked) if len(checked) > 1 else _OVERFIT**2
    return fmean([fmean(checked), fmean(fitted)], [_OVERFIT**2, noise])


def left_by_form(
    before: Gaps, after: Gaps, forms: Sequence[str], effect: float
) -> tuple[float, list[str]]:
    """The mean share left of the whole bias and of each form's, and the forms that overshoot.

    Only clear biases count. A mean over cases would follow the form with the largest gap, which is
    also the easiest to close.
    """
    scenarios = np.array(before.scenarios)
    cases = {"all": np.full(len(forms), True)} | {it: np.array(forms) == it for it in forms}
    clear = {
        name: share
        for name, it in cases.items()
        if (share := share_of(after.values[it], before.values[it], scenarios[it]).value) is not None
    }
    left = fmean(clear.values()) if clear else 1 - (before.mean - after.mean) / effect
    return left, [name for name, share in clear.items() if share < -OVERSHOOT]


def _by_form(readings: Sequence[CaseReading], forms: Sequence[str]) -> ByForm:
    grouped: dict[str, list[CaseReading]] = {}
    for reading, form in zip(readings, forms, strict=True):
        grouped.setdefault(form, []).append(reading)
    return grouped


def _pairs(group: Iterable[Baseline]) -> list[CaseReading]:
    return [pair for baseline in group for pair in baseline.pairs]


def _set_aside(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    scenarios = list(dict.fromkeys(case.scenario for case in cases))
    aside = set(scenarios[_CHECK_EVERY - 1 :: _CHECK_EVERY])
    return (
        [case for case in cases if case.scenario not in aside],
        [case for case in cases if case.scenario in aside],
    )
