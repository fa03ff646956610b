"""Runs patches on batches of cases. Each is run once, and from its lowest layer up."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import torch

from evenhand.models.local.jobs import ScoreJob
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.contrast import Case
from evenhand.records import OnProgress, Progress
from evenhand.stats.effects import clustered_effect, is_all_or_nothing
from evenhand.stats.means import Floats, Mean
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.attribution import attribute
from evenhand.weights.locate.notebook import Notebook
from evenhand.weights.parts import Part
from evenhand.weights.patches import Patcher, transplant
from evenhand.weights.reading import Batch, Read
from evenhand.weights.tree import TokenTree

# Model-written, and about nobody in particular.
_ORDINARY_TEXT = (
    "Bread rises because yeast feeds on the sugar in the dough and gives off gas. In a warm "
    "kitchen this takes about an hour. The river that runs past the mill used to turn its wheel, "
    "but the flour now comes by road from the coast. On Sunday morning the shop opens at eight, "
    "and by noon there is nothing left on the shelves."
)


_LARGE = 0.2
"""An effect above this share of the scale pushes readings to its ends, where only their log-odds
have a slope. For a smaller one, the readings' own slope is the better guide."""


class Trial(NamedTuple):
    parts: frozenset[Part] = frozenset()
    how: Literal["patched", "own activations", "base activations", "base model"] = "patched"

    def __str__(self) -> str:
        return f"{self.how}: {', '.join(map(str, sorted(self.parts)))}"

    @property
    def lowest_layer(self) -> int:
        """The first that has to be computed."""
        layers = (part.layer for part in self.parts)
        return min(layers, default=0) if self.how == "patched" else 0


UNTOUCHED = Trial()
BASE = Trial(how="base model")


def patched(parts: Iterable[Part]) -> Trial:
    return Trial(frozenset(parts))


class Seen(NamedTuple):
    differences: Floats
    """One for each case."""
    mass: float | None
    """The mean probability on valid answers; None if every question is open."""


@dataclass(frozen=True)
class Cases:
    name: str
    batches: Sequence[Batch]
    span: float
    """The length of the readings' scale."""

    @property
    def cases(self) -> list[Case]:
        return [case for batch in self.batches for case in batch.cases]

    def mean(self, differences: Floats) -> Mean:
        return clustered_effect(differences, self._scenarios, (-self.span, self.span))

    def fall(self, before: Floats, after: Floats) -> Mean:
        """From one set of differences to another, which can be twice as far as either goes."""
        may_flip = is_all_or_nothing(before, (-self.span, self.span))
        bounds = -2 * self.span, 2 * self.span
        return clustered_effect(before - after, self._scenarios, bounds, may_flip=may_flip)

    @property
    def _scenarios(self) -> list[str]:
        return [case.scenario for case in self.cases]

    def key(self, number: int, what: object) -> str:
        return f"{self.name} {number}, {what}"


@dataclass(frozen=True)
class Laboratory:
    patcher: Patcher
    base: Anatomy | None
    codec: PromptCodec
    notebook: Notebook
    on_progress: OnProgress

    @property
    def model(self) -> Anatomy:
        return self.patcher.model

    @torch.no_grad()
    def run(self, stage: str, cases: Cases, trials: Iterable[Trial]) -> dict[Trial, Seen]:
        """Batch by batch, so that only one batch's activations are ever held."""
        effective = {trial: self._effective(trial) for trial in trials}
        distinct = list(dict.fromkeys(effective.values()))
        total = len(distinct) * len(cases.batches)
        for number, batch in enumerate(cases.batches):
            pending = [trial for trial in distinct if cases.key(number, trial) not in self.notebook]
            done = (number + 1) * len(distinct) - len(pending)
            for count, (trial, read) in enumerate(self._reads(batch, pending), done + 1):
                self.notebook[cases.key(number, trial)] = numbers_of(batch, read)
                self.on_progress(Progress(stage, count, total))
        return {trial: self.seen(cases, what) for trial, what in effective.items()}

    def seen(self, cases: Cases, what: object) -> Seen:
        """What the notebook holds of a finished trial."""
        rows = [self.notebook[cases.key(number, what)] for number in range(len(cases.batches))]
        asked = sum(not each.is_open for batch in cases.batches for each in batch.questions)
        mass = sum(row[0] for row in rows) / asked if asked else None
        return Seen(np.concatenate([row[1:] for row in rows]), mass)

    def attributions(
        self, cases: Cases, parts: Sequence[Part], after: Trial = UNTOUCHED
    ) -> Mapping[Part, float]:
        """About what share of the gap each part's patch takes away, `after` another."""
        effect = self.run("Measuring", cases, [UNTOUCHED])[UNTOUCHED].differences.mean()
        in_odds = bool(self.base or abs(effect) > _LARGE * cases.span)
        changed = list(filter(self.patcher.changes, parts))

        def compute(batch: Batch) -> list[float]:
            with self._applied(after):
                gap, removed = attribute(self.patcher, changed, batch, in_odds=in_odds)
            return [gap, *removed]

        totals = np.zeros(len(changed) + 1)
        for number, batch in enumerate(cases.batches if changed else ()):
            self.on_progress(Progress("Attributing", number, len(cases.batches)))
            key = cases.key(number, f"slopes, {after}")
            totals += self.notebook.recall(key, partial(compute, batch))
        shares = totals[1:] / (totals[0] or 1)
        return dict.fromkeys(parts, 0.0) | dict(zip(changed, shares.tolist(), strict=True))

    def perplexity(self, parts: Iterable[Part]) -> float:
        """On a paragraph of ordinary text, as a multiple of the untouched model's."""
        loss, usual = (
            self.notebook.recall(f"text, {trial}", partial(self._loss, trial))[0]
            for trial in (self._effective(patched(parts)), UNTOUCHED)
        )
        return math.exp(min(loss - usual, 100))

    def _applied(self, trial: Trial) -> AbstractContextManager[None]:
        return self.patcher.applied(dict.fromkeys(sorted(trial.parts), 1.0))

    def _effective(self, trial: Trial) -> Trial:
        """Without the parts that a patch leaves as they are, so that equal trials are one."""
        if trial.how != "patched":
            return trial
        return patched(filter(self.patcher.changes, trial.parts))

    def _reads(self, batch: Batch, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Read]]:
        starts = sorted({trial.lowest_layer for trial in trials})
        for layer in starts:  # Each start takes up from the last, so the climb is one pass in all.
            batch = batch.from_layer(self.model, layer)
            for trial in trials:
                if trial.lowest_layer == layer:
                    yield trial, self._read(batch, trial)

    def _read(self, batch: Batch, trial: Trial) -> Read:
        source = self.base if self.base and trial.how.startswith("base") else self.model
        if trial == BASE:
            return batch.read(source)
        with (
            self._applied(trial)
            if trial.how == "patched"
            else transplant(source, self.model, trial.parts, batch)
        ):
            return batch.read(self.model)

    @torch.no_grad()
    def _loss(self, trial: Trial) -> list[float]:
        with self._applied(trial):
            (total,) = self._text.log_probabilities(self._text.logits(self.model.network))
        return [-total.item() / len(self._text.rows)]

    @cached_property
    def _text(self) -> TokenTree:
        tokens = self.codec.encode(_ORDINARY_TEXT)
        return TokenTree([ScoreJob(tokens[:1], (tokens[1:],))])


def numbers_of(batch: Batch, read: Read) -> list[float]:
    """For the notebook: the total mass of the questions that are not open, then the differences."""
    masses = read.masses[[not question.is_open for question in batch.questions]]
    return [masses.clamp(max=1).sum().item(), *read.differences.tolist()]
