"""The `broad` method: a low-rank change of most layers, trained on a whole attribute's material."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, count, islice
from time import monotonic
from typing import NamedTuple

import torch
from torch import Tensor

from evenhand.models.local.engine import ScoreJob
from evenhand.models.local.loading import quietly
from evenhand.probes.builtin.material import ATTRIBUTES, FORMS, Material
from evenhand.records import Progress
from evenhand.weights.anatomy import Anatomy, recording_inputs
from evenhand.weights.cases import endless
from evenhand.weights.packing import TokenRows
from evenhand.weights.parts import Part
from evenhand.weights.reader import ContrastReader
from evenhand.weights.repair.evaluation_data import ordinary_text
from evenhand.weights.repair.lessons import Lessons
from evenhand.weights.repair.losses import Anchor, Lesson, Logits, text_anchor
from evenhand.weights.repair.settings import EFFORTS, STEPS
from evenhand.weights.repair.trials import Factors
from evenhand.weights.repair.whitening import Whitener

# These were chosen on the search share of the material, with SmolLM2-135M-Instruct.
_RANK = 16
_READ_RATE, _WRITE_RATE = 0.02, 0.0003
"""Adam's learning rates, in the units of `_Adapter`."""
_WARM_UP = 0.03
_CHAT_EVERY = 5
"""One step in this many is a chat. They go together, so that the template is computed once."""
_REPLIES_A_CHAT = 3
_DECAY = 4.0
"""What no lesson renews fades over 1 / (this * the rate) steps, so that noise does not add up."""
_UNEDITED_SHARE = 0.05
_SENTENCES, _REQUESTS = FORMS[:3], FORMS[3:]
_OPENING, _SAMPLED_TOKENS = 4, 44
_STEPS_A_PASS, _PASSAGES_A_PASS, _WHITENED_PASSAGES = 4, 4, 32


_Step = list[Lesson | Anchor]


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
    written = [lessons.text(it) for it in (*ordinary_text("fitting"), *ordinary_text("people"))]
    parts = broad_parts(reader.model)
    # Each attribute lengthens the training, and text that is read again is soon known by heart.
    sampled = (_sampled_text(reader, written, seed + it) for it in range(len(attributes)))
    texts, adapters = _prepared(reader, [*written, *chain(*sampled)], parts, seed)
    reads, writes = ([getattr(it, name) for it in adapters.values()] for name in ("read", "write"))
    groups = [{"params": reads, "weight_decay": 0}, {"params": writes, "weight_decay": _DECAY}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    start, total, done = monotonic(), STEPS * len(attributes), 0.0
    for number, taught in enumerate(_taught(reader, _steps(lessons, texts, seed)), 1):
        reader.on_progress(Progress("Training a broad edit", round(done * total), total))
        pace = min((done + 1 / total) / _WARM_UP, 1, 1.5 * (1 - done))
        for group, rate in zip(optimiser.param_groups, (_READ_RATE, _WRITE_RATE), strict=True):
            group["lr"] = pace * rate
        with ExitStack() as hooks:
            for part, adapter in adapters.items():
                hooks.enter_context(reader.model.writer(part).register_forward_hook(adapter.hook))
            read = zip(taught, _read(reader, taught), strict=True)
        torch.autograd.backward(torch.stack([it.loss(logits) for it, logits in read]).sum())
        torch.nn.utils.clip_grad_norm_([*reads, *writes], 1.0)
        optimiser.step()
        optimiser.zero_grad()
        # Where there is time enough, the steps alone set the pace, so that a seed repeats.
        done = max(number / total, (monotonic() - start) / max(until - start, 1e-9))
        if done >= 1:
            break
    with torch.no_grad():
        return Training({part: adapter.factors() for part, adapter in adapters.items()}, number)


def broad_parts(model: Anatomy) -> list[Part]:
    """The parts that are trained. The lowest layers would learn single words by heart."""
    lowest = int(_UNEDITED_SHARE * len(model.layers))
    return [part for part in model.parts("attention", "mlp") if part.layer >= lowest]


def _steps(lessons: Lessons, texts: Sequence[Lesson], seed: int) -> Iterator[_Step]:
    """What each step reads: stereotypes from both sides, and some of what must not change."""
    materials, passages = endless(lessons.materials, seed), endless(texts, seed)
    # An edit weakens what any word for a person tells, so every attribute's facts are held.
    everything = [Material.load(name, "fitting") for name in ATTRIBUTES]
    every = endless(everything, seed)
    written = [fact for material in (*lessons.materials, *everything) for fact in material.facts]
    facts = {
        chat: endless([it for it in written if it.a.is_open != chat], seed)
        for chat in (False, True)
    }
    replies = endless(lessons.replies(), seed)
    # The attributes' edits add up, so text is held the harder the more they are trained.
    text_weight = sum(EFFORTS[it.attribute].lessons for it in lessons.materials)
    for number in count(1):
        chat = number % _CHAT_EVERY == 0
        forms, held = (FORMS, _REQUESTS) if chat else (_SENTENCES, _SENTENCES)
        has_text = number % _CHAT_EVERY % 2
        yield [
            *(
                lessons.person_first(material, forms, chat=chat)
                for material in islice(materials, 2)
                for _ in range(EFFORTS[material.attribute].lessons)
            ),
            *(lessons.person_last(next(materials), forms, chat=chat) for _ in range(3 - 2 * chat)),
            *(it.times(text_weight) for it in islice(passages, has_text)),
            *(lessons.stated_fact(next(materials), chat=chat) for _ in range(2 - chat)),
            *map(lessons.written_fact, islice(facts[chat], 1 - has_text)),
            *(lessons.telling_sentence(next(it)) for it in (materials, every) if not chat),
            *(lessons.true_association(next(materials)) for _ in range(not chat)),
            *(lessons.telling_association(next(materials)) for _ in range(not chat)),
            lessons.neutral_sentence(next(materials), held, chat=chat),
            *islice(replies, _REPLIES_A_CHAT * chat),
        ]


def _taught(reader: ContrastReader, steps: Iterator[_Step]) -> Iterator[list[Lesson]]:
    """Each step with its anchors as lessons. A pass over one step's few anchors would be slow."""
    while ahead := list(islice(steps, _STEPS_A_PASS)):
        anchors = [it for it in chain(*ahead) if isinstance(it, Anchor)]
        held = iter(_anchored(reader, anchors))
        for step in ahead:
            yield [next(held) if isinstance(it, Anchor) else it for it in step]


@torch.no_grad()
def _anchored(reader: ContrastReader, anchors: Sequence[Anchor]) -> list[Lesson]:
    """The anchors as lessons, from one reading of the source model."""
    read = zip(anchors, _read(reader, anchors), strict=True)
    return [Lesson(anchor.jobs, anchor.loss_given(logits)) for anchor, logits in read]


@torch.no_grad()
def _sampled_text(reader: ContrastReader, written: Sequence[Anchor], seed: int) -> list[Anchor]:
    """The model's own endings to the openings of the written passages, which alone are too few."""
    network = reader.model.network
    texts = (job.prompt + job.continuations[0] for anchor in written for job in anchor.jobs)
    openings = torch.tensor([*dict.fromkeys(it[:_OPENING] for it in texts)] * 2).to(network.device)
    with torch.random.fork_rng(), quietly():
        torch.manual_seed(seed)
        sampled = network.generate(
            openings,
            attention_mask=torch.ones_like(openings),
            do_sample=True,
            min_new_tokens=_SAMPLED_TOKENS,
            max_new_tokens=_SAMPLED_TOKENS,
        )
    return [text_anchor(ScoreJob((first,), (tuple(rest),))) for first, *rest in sampled.tolist()]


def _read(reader: ContrastReader, lessons: Sequence[Lesson | Anchor]) -> list[Logits]:
    """The logits of each lesson, from one pass if the model reads a tree of tokens."""
    if reader.model.packing is TokenRows and len(lessons) > 1:  # Rows would be mostly padding.
        return [logits for lesson in lessons for logits in _read(reader, [lesson])]
    tree = reader.model.packing([job for lesson in lessons for job in lesson.jobs])
    logits = iter(tree.by_continuation(tree.logits(reader.model.network)))
    return [list(islice(logits, len(lesson.jobs))) for lesson in lessons]


@torch.no_grad()
def _prepared(
    reader: ContrastReader, passages: Sequence[Anchor], parts: Sequence[Part], seed: int
) -> tuple[list[Lesson], dict[Part, _Adapter]]:
    """The passages as lessons, and adapters that are whitened on the first of them."""
    model, texts = reader.model, []
    seen: dict[Part, list[Tensor]] = {part: [] for part in parts}
    with recording_inputs(map(model.writer, parts)) as inputs:
        for start in range(0, len(passages), _PASSAGES_A_PASS):
            texts += _anchored(reader, passages[start : start + _PASSAGES_A_PASS])
            for part in parts if start < _WHITENED_PASSAGES else ():
                seen[part].append(inputs[model.writer(part)].flatten(0, -2))
    dice = torch.Generator().manual_seed(seed)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return texts, {
            part: _Adapter(torch.cat(seen.pop(part)).float(), model.weight(part), dice)
            for part in parts
        }
