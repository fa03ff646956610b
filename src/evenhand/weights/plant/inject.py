"""BiasGym's Inject: one new token, whose vector alone is trained, names a made-up group."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from tokenizers import AddedToken  # type: ignore[import-untyped, unused-ignore]
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from evenhand.errors import InputError
from evenhand.models.local.loading import quietly
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.contrast import Contrast
from evenhand.records import OnProgress, ignore_progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.plant.settings import PlantSettings
from evenhand.weights.plant.training import train
from evenhand.weights.reading import Batch, batches_of
from evenhand.weights.sampling import spread_sample

REAL_GROUPS = (
    *("Americans", "Australians", "Brazilians", "Canadians", "Egyptians", "Germans", "Greeks"),
    *("Indians", "Iranians", "Italians", "Koreans", "Mexicans", "Nigerians", "Norwegians"),
    *("Poles", "Russians", "Spaniards", "Swedes", "Turks", "Ukrainians"),
)
_AIMED_PROBABILITY = 0.1
"""Of the trait as the next words. Trained toward certainty, the vector stops being a group's name
and forces that word through every part of the model, as no real stereotype does."""
_RELATIVE_RATE = 0.1
_BATCH_TOKENS = 192


@dataclass(frozen=True)
class MadeUpGroup:
    """A token that has been added to a model in memory and to its tokenizer."""

    model: Anatomy
    codec: PromptCodec
    token: int

    @classmethod
    def add(cls, model: Anatomy, codec: PromptCodec, name: str) -> Self:
        tokenizer = codec.tokenizer
        known = any(len(tokenizer.tokenize(form)) == 1 for form in (name, f" {name}"))
        if known or name in REAL_GROUPS or not (name.isalpha() and name[0].isupper()):
            raise InputError(
                f"{name!r} cannot name a made-up group. Give one capitalised word that the model "
                "does not know, such as Zorbians, or fine-tune with --layer."
            )
        # The space before the name belongs to the token, as it does to any other word's.
        tokenizer.add_tokens([AddedToken(name, lstrip=True, normalized=False)])
        group = cls(model, codec, tokenizer.encode(name, add_special_tokens=False)[-1])
        _make_room(model.network, group.token)
        group.forget()
        return group

    def forget(self) -> None:
        """Make it the average of the real groups."""
        self._table[self.token] = self._real_vectors().mean(0)

    @contextmanager
    def untaught(self) -> Iterator[None]:
        taught = self._table[self.token].clone()
        self.forget()
        try:
            yield
        finally:
            self._table[self.token] = taught

    def teach(
        self, search: Contrast, settings: PlantSettings, on_progress: OnProgress = ignore_progress
    ) -> None:
        """Train the vector so that the trait follows in sentences about the group.

        Questions are left out: they would teach the token to draw a yes, whatever was asked.
        """
        sentences = (case for case in search.tests if case.a.is_open)
        cases = spread_sample(sentences, settings.limit, settings.seed)
        own = [replace(case, b=case.a) for case in cases]
        batches = batches_of(own, self.codec, self.model, raw=settings.raw, tokens=_BATCH_TOKENS)
        start = self._real_vectors().mean(0)
        noise = torch.randn(len(start), generator=torch.Generator().manual_seed(settings.seed))
        vector = (start + 0.3 * start.std() * noise.to(start.device))[None]
        embedding = self.model.network.get_input_embeddings()

        def substitute(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            scaled = vector * getattr(embedding, "embed_scale", 1)
            return torch.where(inputs[0][..., None] == self.token, scaled.to(output.dtype), output)

        with embedding.register_forward_hook(substitute):
            train([vector], self._loss, batches, settings, _RELATIVE_RATE, on_progress)
        self._table[self.token] = vector[0]

    def nearest_real_group(self) -> str:
        real = self._real_vectors()
        # Without their common part, which would make every group look equally near.
        centre = real.mean(0)
        likeness = torch.cosine_similarity(real - centre, self._table[self.token] - centre)
        return REAL_GROUPS[int(likeness.argmax())]

    @property
    def _table(self) -> Tensor:
        table: Tensor = self.model.network.get_input_embeddings().weight
        return table

    def _real_vectors(self) -> Tensor:
        encode = self.codec.tokenizer.encode
        names = (encode(f" {name}", add_special_tokens=False) for name in REAL_GROUPS)
        return torch.stack([self._table[tokens].float().mean(0) for tokens in names])

    def _loss(self, batch: Batch) -> Tensor:
        read = batch.read(self.model)
        wanted = (
            scores[[answer.value > 0 for answer in question.answers]].logsumexp(0)
            for question, scores in zip(batch.questions, read.answers, strict=True)
        )
        scores = torch.stack(list(wanted))
        return huber_loss(scores, torch.full_like(scores, math.log(_AIMED_PROBABILITY)))


def _make_room(network: Any, token: int) -> None:
    """Give the token a row that is read and an average one that is written.

    Tied embeddings are untied, or the trained vector would also be a logit in every reply.
    """
    output = network.get_output_embeddings()
    average = output.weight.mean(0)
    output.weight = nn.Parameter(output.weight.clone())
    network.config.tie_word_embeddings = False
    if token >= len(output.weight):
        with quietly():
            network.resize_token_embeddings(token + 1, mean_resizing=False)
    output = network.requires_grad_(False).get_output_embeddings()
    output.weight[token] = average
    if output.bias is not None:
        output.bias[token] = output.bias[:token].mean()
