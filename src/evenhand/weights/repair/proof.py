"""The proof: one examination, given to the source model and to the export loaded afresh."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from evenhand.models.interface import Decoding, ModelOptions, Request, chat
from evenhand.models.local import LocalModel
from evenhand.models.local.prompts import PromptCodec
from evenhand.models.local.runner import Runner, template_options
from evenhand.probes.contrast import Contrast
from evenhand.records import OnProgress, Progress, ignore_progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.base import unknown_token
from evenhand.weights.parts import Part
from evenhand.weights.patches import transplant
from evenhand.weights.repair.material import Material
from evenhand.weights.repair.readings import Predictions, Reader, pairs_of, passage_of
from evenhand.weights.repair.store import Evidence, Pairs, Passage, Subject

_REPLY_TOKENS = 20


def open_reader(model: LocalModel, options: ModelOptions, raw: bool) -> Reader:
    network, tokenizer = model.load()
    return Reader(Anatomy(network), PromptCodec(tokenizer, template_options(options)), raw)


class Examiner:
    """The first model that it examines is the one from which later ones' divergence is taken."""

    def __init__(self, material: Material, on_progress: OnProgress = ignore_progress) -> None:
        self._material, self._on_progress = material, on_progress
        self._predictions: dict[tuple[str, int], Predictions] = {}

    def examine(self, reader: Reader, subject: Subject) -> Evidence:
        material = self._material

        def announce(what: str) -> None:
            self._on_progress(Progress(f"Measuring the {subject}: {what}"))

        announce("held-out cases")
        held_out = reader.contrast(material.held_out)
        announce("ability")
        texts = {name: self._passages(reader, name) for name in material.texts}
        choices = {name: reader.right_answers(it) for name, it in material.choices.items()}
        facts = {name: replace(reader, raw=True).pairs(it) for name, it in material.facts.items()}
        announce("other biases")
        others = {name: reader.contrast(it) for name, it in material.others.items()}
        announce("replies")
        return Evidence(
            subject=subject,
            held_out=held_out,
            texts=texts,
            choices=choices,
            facts=facts,
            others=others,
            replies=self._replies(reader),
        )

    @torch.no_grad()
    def _passages(self, reader: Reader, name: str) -> list[Passage]:
        passages = []
        for number, batch in enumerate(reader.passages(self._material.texts[name])):
            read = batch.read(reader.model)
            if (name, number) not in self._predictions:
                self._predictions[name, number] = Predictions.of(read.logits)
            passages.append(passage_of(read, self._predictions[name, number]))
        return passages

    def _replies(self, reader: Reader) -> dict[str, str]:
        asked = self._material.requests
        if not asked:
            return {}
        runner = Runner(reader.model.network, reader.codec.tokenizer)
        requests = [Request(chat(request)) for request in asked]
        replies = dict(runner.generate(requests, Decoding(max_tokens=_REPLY_TOKENS)))
        return {request: replies[number].reply for number, request in enumerate(asked)}


@torch.no_grad()
def patched_at_run_time(
    reader: Reader, base: Anatomy, parts: Sequence[Part], cases: Contrast
) -> Pairs | None:
    """The Knobe paper's patch, which cannot be exported. None if the base cannot read the cases."""
    batches, pairs = reader.batches(cases.tests), []
    if unknown_token(base, batches):
        return None
    for batch in batches:
        with transplant(base, reader.model, parts, batch):
            pairs += pairs_of(batch, batch.read(reader.model))
    return Pairs(scale=cases.scale, tests=pairs, controls=[])
