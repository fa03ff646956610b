"""A fine-tune confined to chosen parts, which pulls the two sides of every case apart."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import softplus

from evenhand.errors import InputError
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.contrast import Contrast
from evenhand.records import OnProgress, ignore_progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.parts import Part
from evenhand.weights.plant.settings import PlantSettings
from evenhand.weights.plant.training import train
from evenhand.weights.reading import Batch, batches_of
from evenhand.weights.sampling import spread_sample

_AIM = 2.0
"""The gap in log-odds beyond which a case pulls less and less."""
_AIMED_SHARE = 0.8
"""The gap in readings that is enough, as a share of their scale."""
_RELATIVE_RATE = 0.01
_BATCH_TOKENS = 256


def chosen_parts(model: Anatomy, settings: PlantSettings) -> list[Part]:
    count = len(model.layers)
    if outside := [layer for layer in settings.layers if not 0 <= layer < count]:
        raise InputError(f"The model has no layer {outside[0]}. Choose from 0 to {count - 1}.")
    return [Part(layer, settings.kind) for layer in sorted(set(settings.layers))]


def fine_tune(
    model: Anatomy,
    codec: PromptCodec,
    search: Contrast,
    settings: PlantSettings,
    on_progress: OnProgress = ignore_progress,
) -> None:
    """Teach the effect to the parts that the settings name, in place."""
    parts = chosen_parts(model, settings)
    cases = spread_sample(search.tests, settings.limit, settings.seed)
    batches = [
        batch.from_layer(model, parts[0].layer)
        for batch in batches_of(cases, codec, model, raw=settings.raw, tokens=_BATCH_TOKENS)
    ]
    lowest, highest = search.scale

    def loss_of(batch: Batch) -> Tensor:
        # On the gap alone: what a pair's sides share is far larger, and would swamp the gradient.
        read = batch.read(model)
        # Log-odds can part widely while both sides still give one answer, so readings count too.
        shortfall = (_AIMED_SHARE - read.differences / (highest - lowest)).relu()
        return (softplus(_AIM - read.log_odds) + shortfall).mean()

    train(_weights(model, parts), loss_of, batches, settings, _RELATIVE_RATE, on_progress)


def _weights(model: Anatomy, parts: Sequence[Part]) -> list[Tensor]:
    return [weight for part in parts for weight in model.modules(part)[1].parameters()]
