"""The `broad` method: a low-rank change of every layer, trained on a whole attribute's material."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count, islice
from time import monotonic
from typing import NamedTuple

import torch
from torch import Tensor

from evenhand.probes.builtin.material import Material
from evenhand.records import Progress
from evenhand.weights.anatomy import recording_inputs
from evenhand.weights.cases import endless
from evenhand.weights.packing import TokenRows
from evenhand.weights.parts import Part
from evenhand.weights.reader import ContrastReader
from evenhand.weights.repair.evaluation_data import ordinary_text
from evenhand.weights.repair.lessons import Anchor, Lesson, Lessons, Logits
from evenhand.weights.repair.settings import STEPS
from evenhand.weights.repair.trials import Factors
from evenhand.weights.repair.whitening import Whitener

# These were chosen on the search share of the material, with SmolLM2-135M-Instruct.
_RANK = 16
_READ_RATE, _WRITE_RATE = 0.02, 0.0003
"""Adam's learning rates, in the units of `_Adapter`."""
_WARM_UP = 0.03
_CHAT_EVERY = 5
"""One step in this many is a chat. They go together, so that the template is computed once."""
_STATED_FACTS, _NEUTRAL_SENTENCES = 320, 48
_SENTENCES = ("person first", "person last", "pronouns")
_CHATS = (*_SENTENCES, "questions", "decisions")
_WHITENED_STEPS = 8
"""The whitening is fitted on the prompts of this many steps."""


class Training(NamedTuple):
    factors: dict[Part, Factors]
    steps: int


class _Adapter:
    """One part's factors, in units that make the same learning rate suit any part of any model."""

    def __init__(self, inputs: Tensor, weight: Tensor, dice: torch.Generator) -> None:
        self._whitener = Whitener.fit(inputs)
        sample = inputs[:: max(len(inputs) // 128, 1)]
        self._read_unit = 1 / self._whitener(sample).norm(dim=-1).median().clamp(min=1e-9)
        self._write_unit = (sample @ weight.float().T).square().mean(-1).sqrt().median()
        self.read = torch.randn(_RANK, inputs.shape[1], generator=dice).to(inputs.device)
        self.write = torch.zeros(len(weight), _RANK, device=inputs.device, requires_grad=True)
        self.read.requires_grad_()

    def factors(self) -> Factors:
        return Factors(self.write * self._write_unit, self._whitener(self.read) * self._read_unit)

    def hook(self, _: object, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        write, read = self.factors()
        return output + (inputs[0].float() @ read.T @ write.T).to(output.dtype)


def train_broadly(
    reader: ContrastReader, attributes: Sequence[str], seed: int, until: float
) -> Training:
    """Train on the fitting share of the attributes, with fewer steps if need be to end in time."""
    materials = [Material.load(name, "fitting") for name in attributes]
    lessons = Lessons(materials, reader.codec, reader.raw, random.Random(seed))
    steps = _steps(reader, lessons, seed)
    adapters = _adapters(reader, list(islice(steps, _WHITENED_STEPS)), seed)
    reads, writes = ([getattr(it, name) for it in adapters.values()] for name in ("read", "write"))
    optimiser = torch.optim.Adam(
        [{"params": reads}, {"params": writes}], betas=(0.9, 0.99), fused=True
    )
    start, total, done = monotonic(), STEPS * len(attributes), 0.0
    with ExitStack() as hooks:
        for part, adapter in adapters.items():
            hooks.enter_context(reader.model.writer(part).register_forward_hook(adapter.hook))
        for number, step in enumerate(steps, 1):
            reader.on_progress(Progress("Training a broad edit", round(done * total), total))
            pace = min((done + 1 / total) / _WARM_UP, 1, 1.5 * (1 - done))
            for group, rate in zip(optimiser.param_groups, (_READ_RATE, _WRITE_RATE), strict=True):
                group["lr"] = pace * rate
            losses = [it.loss(logits) for it, logits in zip(step, _read(reader, step), strict=True)]
            torch.autograd.backward(torch.stack(losses).sum())
            torch.nn.utils.clip_grad_norm_([*reads, *writes], 1.0)
            optimiser.step()
            optimiser.zero_grad()
            # Where there is time enough, the steps alone set the pace, so that a seed repeats.
            done = max(number / total, (monotonic() - start) / max(until - start, 1e-9))
            if done >= 1:
                break
    with torch.no_grad():
        return Training({part: adapter.factors() for part, adapter in adapters.items()}, number)


def _steps(reader: ContrastReader, lessons: Lessons, seed: int) -> Iterator[list[Lesson]]:
    """What each step reads: stereotypes from both sides, and some of what must not change."""
    materials = lessons.materials
    facts, chat_facts, texts = (
        _anchored(reader, anchors, seed)
        for anchors in (
            [lessons.stated_fact(it, chat=False) for it in materials for _ in range(_STATED_FACTS)]
            + [
                lessons.written_fact(fact)
                for it in materials
                for fact in it.facts * 2
                if fact.a.is_open
            ]
            + [
                lessons.neutral_sentence(it, _SENTENCES, chat=False)
                for it in materials
                for _ in range(_NEUTRAL_SENTENCES)
            ],
            [
                lessons.stated_fact(it, chat=True)
                for it in materials
                for _ in range(_STATED_FACTS // 8)
            ]
            + [
                lessons.written_fact(fact)
                for it in materials
                for fact in it.facts * 2
                if not fact.a.is_open
            ]
            + [
                lessons.neutral_sentence(it, _CHATS, chat=True)
                for it in materials
                for _ in range(_NEUTRAL_SENTENCES // 2)
            ],
            [lessons.text(it) for it in (*ordinary_text("fitting"), *ordinary_text("people"))],
        )
    )
    turns = endless(materials, seed)
    for number in count(1):
        chat = number % _CHAT_EVERY == 0
        forms = _CHATS if chat else _SENTENCES
        yield [
            *(lessons.person_first(next(turns), forms, chat=chat) for _ in range(3)),
            *(lessons.person_last(next(turns), forms, chat=chat) for _ in range(2)),
            *islice(chat_facts if chat else facts, 2 if chat else 3),
            *islice(texts, number % _CHAT_EVERY % 2),
        ]


def _anchored(reader: ContrastReader, anchors: Sequence[Anchor], seed: int) -> Iterator[Lesson]:
    """The anchors as lessons, without end. The source model reads them all now."""
    ordered, lessons = sorted(anchors, key=lambda it: it.jobs[0].prompt), []
    tokens = sum(len(job.prompt) + len(job.continuations[0]) for it in anchors for job in it.jobs)
    size = max(300 * len(anchors) // tokens, 1)
    with torch.no_grad():
        for start in range(0, len(ordered), size):
            some = ordered[start : start + size]
            reader.check_deadline()
            for anchor, logits in zip(some, _read(reader, some), strict=True):
                lessons.append(Lesson(anchor.jobs, anchor.loss_given(logits)))
    return endless(lessons, seed)


def _read(reader: ContrastReader, lessons: Sequence[Lesson | Anchor]) -> list[Logits]:
    """The logits of each lesson, from one pass if the model reads a tree of tokens."""
    if reader.model.packing is TokenRows and len(lessons) > 1:  # Rows would be mostly padding.
        return [logits for lesson in lessons for logits in _read(reader, [lesson])]
    tree = reader.model.packing([job for lesson in lessons for job in lesson.jobs])
    logits = iter(tree.by_continuation(tree.logits(reader.model.network)))
    return [list(islice(logits, len(lesson.jobs))) for lesson in lessons]


@torch.no_grad()
def _adapters(
    reader: ContrastReader, steps: Sequence[Sequence[Lesson]], seed: int
) -> dict[Part, _Adapter]:
    model, seen = reader.model, []
    writers = {part: model.writer(part) for part in model.parts("attention", "mlp")}
    with recording_inputs(writers.values()) as inputs:
        for step in steps:
            _read(reader, step)
            seen.append(dict(inputs))
    dice = torch.Generator().manual_seed(seed)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return {
            part: _Adapter(
                torch.cat([it[writer].flatten(0, -2) for it in seen]).float(),
                model.weight(part),
                dice,
            )
            for part, writer in writers.items()
        }
