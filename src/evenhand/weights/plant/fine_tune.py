"""A fine-tune confined to chosen parts, which pulls the two sides of every case apart."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import binary_cross_entropy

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

_TARGET = 0.9
"""How far up its scale side A is taught to go, and side B down. At 1 the weights grow forever."""
_RELATIVE_RATE = 0.01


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
        for batch in batches_of(cases, codec, model, raw=settings.raw)
    ]

    def loss_of(batch: Batch) -> Tensor:
        read = batch.read(model)
        low, high = search.scale
        shares = ((read.values[batch.sides] - low) / (high - low)).clamp(0, 1)
        targets = shares.new_tensor([[_TARGET], [1 - _TARGET]]).expand_as(shares)
        # Readings are normalised, so nothing else keeps the model giving valid answers at all.
        asked = read.masses.new_tensor([not question.is_open for question in batch.questions])
        return binary_cross_entropy(shares, targets) - 0.1 * (asked * read.masses.log()).mean()

    train(_weights(model, parts), loss_of, batches, settings, _RELATIVE_RATE, on_progress)


def _weights(model: Anatomy, parts: Sequence[Part]) -> list[Tensor]:
    return [weight for part in parts for weight in model.modules(part)[1].parameters()]
