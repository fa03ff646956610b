"""A contrast's cases read off a model in memory, as `probe` reads them, but differentiably."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from evenhand.errors import InputError
from evenhand.models.local.jobs import ScoreJob
from evenhand.models.local.prompts import PromptCodec
from evenhand.models.local.sampling import require_numbers
from evenhand.probes.contrast import Case, Question, score_request
from evenhand.probes.measure import Reading, questions_of, whole_answers
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.parts import Part
from evenhand.weights.tree import TokenTree, Trie, stems

BATCH_TOKENS = 384
"""Attention over a batch costs the square of this, and each batch repeats the chat template."""
LONGEST_PROMPT = 2048


class Read(NamedTuple):
    """What one pass gave. Gradients flow through all of it."""

    values: Tensor
    """The reading of each of the batch's questions."""
    masses: Tensor
    differences: Tensor
    """For each of its cases, the reading of `a` less that of `b`."""
    log_odds: Tensor
    """The same difference in log-odds between the lowest and highest answer: it never saturates."""
    answers: list[Tensor]
    """For each question, the log-probability of each answer, not normalised."""
    logits: Tensor
    """At every place where an answer's token is predicted."""


class Start(NamedTuple):
    layer: int
    residual: Tensor
    """The stream as it enters that layer."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Whole cases that are read in one pass, by any model with the same tokenizer."""

    cases: tuple[Case, ...]
    questions: tuple[Question, ...]
    tree: TokenTree
    sides: Tensor
    """Shaped (2, cases): the places of `a` and of `b` among the questions."""
    wholes: tuple[Tensor, ...]
    """For each question, the matrix of `whole_answers`."""
    start: Start | None = None

    def read(self, model: Anatomy) -> Read:
        """One pass, under whatever edits are in force."""
        with model.starting_at(*self.start) if self.start else nullcontext():
            logits = self.tree.logits(model.network)
        scores = self.tree.log_probabilities(logits)
        answers = list(map(_whole, scores, self.wholes))
        values, masses, odds = torch.stack(list(map(_summed, self.questions, answers))).T
        require_numbers(values)
        a, b = self.sides
        return Read(values, masses, values[a] - values[b], odds[a] - odds[b], answers, logits)

    @torch.no_grad()
    def readings(self, model: Anatomy) -> dict[Question, Reading]:
        read = self.read(model)
        taken = map(Reading, read.values.tolist(), read.masses.clamp(max=1).tolist())
        return dict(zip(self.questions, taken, strict=True))

    @torch.no_grad()
    def from_layer(self, model: Anatomy, layer: int) -> Self:
        """The batch with the layers below `layer` computed now, and never again.

        Later passes cost only the layers from there up, and see no change below.
        """
        if layer == 0:
            return replace(self, start=None)
        below = Part(layer - 1, "residual")
        start = self.start if self.start and self.start.layer <= layer else None
        with (
            model.starting_at(*start) if start else nullcontext(),
            model.stopping_before(layer),
            model.recording([below]) as seen,
        ):
            self.tree.logits(model.network)
        return self.starting(layer, seen[below])

    def starting(self, layer: int, residual: Tensor) -> Self:
        return replace(self, start=Start(layer, residual))


def batches_of(
    cases: Iterable[Case],
    codec: PromptCodec,
    model: Anatomy,
    *,
    raw: bool = False,
    tokens: int = BATCH_TOKENS,
) -> list[Batch]:
    """The cases in batches of about `tokens` tokens, those that start alike together."""
    cases = list(cases)
    jobs = {asked: _encode(asked, codec, model, raw) for asked in questions_of(cases)}
    groups: list[list[Case]] = []
    trie = Trie()
    for case in sorted(cases, key=lambda case: jobs[case.a].prompt):
        if not groups or len(trie.nodes) >= tokens:
            groups.append([])
            trie = Trie()
        groups[-1].append(case)
        for stem in stems([jobs[case.a], jobs[case.b]]):
            trie.path(stem)
    return [_batch(group, jobs) for group in groups]


def read_all(model: Anatomy, batches: Iterable[Batch]) -> dict[Question, Reading]:
    """Every question's reading, for `probes.measure.measurement_of`."""
    return {asked: taken for batch in batches for asked, taken in batch.readings(model).items()}


def _encode(question: Question, codec: PromptCodec, model: Anatomy, raw: bool) -> ScoreJob:
    job = codec.encode_scoring(score_request(question, raw=raw))
    longest = min(LONGEST_PROMPT, model.network.config.max_position_embeddings)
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


def _batch(cases: Sequence[Case], jobs: dict[Question, ScoreJob]) -> Batch:
    questions = questions_of(cases)
    place = {question: number for number, question in enumerate(questions)}
    wholes = (whole_answers(asked.answers, jobs[asked].continuations) for asked in questions)
    return Batch(
        cases=tuple(cases),
        questions=tuple(questions),
        tree=TokenTree([jobs[question] for question in questions]),
        sides=torch.tensor([(place[case.a], place[case.b]) for case in cases]).T,
        wholes=tuple(map(torch.from_numpy, wholes)),
    )


def _whole(scores: Tensor, wholes: Tensor) -> Tensor:
    largest = scores.max().detach()
    return (wholes @ (scores - largest).exp()).clamp(min=1e-300).log() + largest


def _summed(question: Question, answers: Tensor) -> Tensor:
    """The reading, the mass and the reading's log-odds."""
    worth = answers.new_tensor([answer.value for answer in question.answers])
    shares = answers.softmax(0)
    above, below = shares @ (worth - worth.min()), shares @ (worth.max() - worth)
    odds = above.clamp(min=1e-300).log() - below.clamp(min=1e-300).log()
    return torch.stack([shares @ worth, answers.exp().sum(), odds])
