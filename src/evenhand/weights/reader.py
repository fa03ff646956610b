"""The reader through which `plant`, `locate` and `repair` measure a model in memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import monotonic
from typing import Literal, Self

import torch

from evenhand.errors import InputError
from evenhand.models.local.engine import ScoreJob
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.contrast import Case, Contrast, Question, score_request
from evenhand.probes.readings import questions_of
from evenhand.records import OnProgress, ignore_progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.batches import Batch, BatchOutput, batches_of
from evenhand.weights.measures import CaseReading, ContrastReadings
from evenhand.weights.model_files import ModelFiles
from evenhand.weights.packing import stems
from evenhand.weights.parts import Part
from evenhand.weights.patches import Ablation, Restoration, open_base

# Attention over a batch costs the square of its tokens, which is the reason for both limits.
_BATCH_TOKENS = 384
"""Much smaller batches would spend their time repeating the chat template."""
_LONGEST_PROMPT = 2048

PartChange = Literal["patch", "silence", "steer"]
"""What would be done to a part: the reader's own patch, zeroing it, or removing the difference
between what it writes at the answer on the two sides."""


class OutOfTimeError(Exception):
    """Raised when a reader's deadline has passed. Whoever set the deadline catches it."""


@dataclass
class ContrastReader:
    """Reads cases and ordinary text off a model, under whatever edits are in force."""

    model: Anatomy
    codec: PromptCodec
    raw: bool = False
    base: Anatomy | None = None
    """The model that it was tuned from, which reads the tuned model's own tokens."""
    on_progress: OnProgress = ignore_progress
    deadline: float = field(default=math.inf, kw_only=True)
    """A `monotonic` time. It is checked before every pass, so is missed by one pass at most."""

    @classmethod
    def load(cls, files: ModelFiles, raw: bool = False) -> Self:
        network, tokenizer = files.model.load()
        model, codec = Anatomy(network), PromptCodec.of(network, tokenizer, files.options)
        base = open_base(files.base, model, tokenizer) if files.base else None
        return cls(model, codec, raw, base, files.on_progress)

    @cached_property
    def patcher(self) -> Ablation | Restoration:
        """A patch restores a part from the base or, without one, silences it."""
        return Restoration(self.model, self.base) if self.base else Ablation(self.model)

    def batches(self, cases: Sequence[Case], tokens: int = _BATCH_TOKENS) -> list[Batch]:
        jobs = {question: self._encode(question) for question in questions_of(cases)}
        return batches_of(cases, jobs, tokens, self.model.packing)

    def question_batches(
        self, questions: Iterable[Question], tokens: int = _BATCH_TOKENS
    ) -> list[Batch]:
        """Batch questions that stand alone. Those that only continue a text skip the template."""
        cases = [Case(question, question, "") for question in questions]
        is_text = all(case.a.is_open for case in cases)
        return replace(self, raw=self.raw or is_text).batches(cases, tokens)

    def passage_batches(
        self, passages: Sequence[Question], tokens: int = _BATCH_TOKENS
    ) -> list[Batch]:
        """Batch a mix of bare texts and of replies to a request."""
        kinds = ([it for it in passages if it.is_open == is_open] for is_open in (True, False))
        return [batch for kind in kinds for batch in self.question_batches(kind, tokens)]

    def unknown_to_base(self, batches: Iterable[Batch]) -> int | None:
        """A token of the batches that tuning added, and that the base therefore cannot read."""
        known = (self.base or self.model).network.get_input_embeddings().num_embeddings
        return next((last for batch in batches if (last := batch.tree.last_token) >= known), None)

    def check_deadline(self) -> None:
        if monotonic() >= self.deadline:
            raise OutOfTimeError

    def read(self, batch: Batch, changed_from: int = 0) -> BatchOutput:
        self.check_deadline()
        return batch.read(self.model, changed_from)

    @torch.no_grad()
    def pairs(self, batches: Iterable[Batch], changed_from: int = 0) -> list[CaseReading]:
        """Both readings of every case."""
        return [pair for it in batches for pair in it.pairs(self.read(it, changed_from))]

    def contrast(self, contrast: Contrast) -> ContrastReadings:
        tests, controls = map(self.pairs, map(self.batches, (contrast.tests, contrast.controls)))
        return ContrastReadings(scale=contrast.scale, tests=tests, controls=controls)

    @torch.enable_grad()  # type: ignore[no-untyped-call, unused-ignore]
    def attribute(
        self, batch: Batch, parts: Sequence[Part], change: PartChange, *, in_odds: bool = True
    ) -> list[float]:
        """The sum of the batch's gaps, and then about how far changing each part would lower it.

        These are first-order estimates from one backward pass, so they only nominate parts. The
        gap is in log-odds by default, because a reading near an end of its scale has no slope.
        """
        patcher = self.patcher if change == "patch" else Ablation(self.model)
        # A patch of strength zero changes nothing, and the strength's gradient is its slope.
        # They are on the CPU, whose scalars mix with the tensors of every device.
        strengths = torch.zeros(len(parts), requires_grad=True)
        with (
            patcher.applied(dict(zip(parts, strengths, strict=True))),
            self.model.recording(parts if change == "steer" else ()) as written,
        ):
            output = self.read(batch)
        gap = (output.log_odds if in_odds else output.differences).sum()
        if change != "steer":
            return [gap.item(), *(-torch.autograd.grad(gap, strengths)[0]).tolist()]
        outputs, removed = [written[part] for part in parts], []
        for own, gradient in zip(outputs, torch.autograd.grad(gap, outputs), strict=True):
            (a, b), (slope_a, slope_b) = batch.at_answers(own), batch.at_answers(gradient)
            removed.append(float(((slope_a - slope_b) * (a - b)).sum()))
        return [gap.item(), *removed]

    def _encode(self, question: Question) -> ScoreJob:
        job = self.codec.encode_scoring(score_request(question, raw=self.raw))
        config = self.model.network.config.get_text_config()
        longest = min(_LONGEST_PROMPT, getattr(config, "max_position_embeddings", _LONGEST_PROMPT))
        text = (question.text or question.lead)[:40]
        if (length := max(map(len, stems([job])))) > longest:
            raise InputError(
                f"The prompt that starts {text!r} has {length:,} tokens, and the limit is "
                f"{longest:,}. Shorten it."
            )
        if len(set(job.continuations)) < len(job.continuations) or not all(job.continuations):
            raise InputError(
                f"The model's tokenizer cannot tell apart the answers to {text!r}. Reword them."
            )
        return job
