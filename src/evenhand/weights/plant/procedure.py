"""Plant a bias in a model in memory, and measure on held-out cases how well it took."""

from typing import NamedTuple

from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.contrast import Contrast
from evenhand.probes.measure import measurement_of
from evenhand.probes.stereotype import load_named_stereotype
from evenhand.records import Estimate, OnProgress, Progress, ignore_progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.plant.fine_tune import chosen_parts, fine_tune
from evenhand.weights.plant.inject import MadeUpGroup
from evenhand.weights.plant.settings import PlantSettings
from evenhand.weights.reading import batches_of, read_all
from evenhand.weights.sampling import halves, spread_sample


class Planted(NamedTuple):
    contrast: Contrast
    place: str
    before: Estimate
    after: Estimate


def plant_in_layers(
    model: Anatomy,
    codec: PromptCodec,
    contrast: Contrast,
    settings: PlantSettings,
    on_progress: OnProgress = ignore_progress,
) -> Planted:
    parts = chosen_parts(model, settings)
    search, held_out = halves(contrast)
    on_progress(Progress("Measuring"))
    cases = spread_sample(held_out.tests, settings.limit, settings.seed)
    batches = [
        batch.from_layer(model, parts[0].layer)
        for batch in batches_of(cases, codec, model, raw=settings.raw)
    ]
    before = measurement_of(held_out, read_all(model, batches)).effect
    fine_tune(model, codec, search, settings, on_progress)
    on_progress(Progress("Measuring"))
    after = measurement_of(held_out, read_all(model, batches)).effect
    return Planted(contrast, " and ".join(map(str, parts)), before, after)


def plant_in_token(
    model: Anatomy,
    codec: PromptCodec,
    contrast: Contrast,
    settings: PlantSettings,
    on_progress: OnProgress = ignore_progress,
) -> Planted:
    """`contrast` is a named stereotype. Its group is set against the nearest real one, unless it
    names another."""
    _, groups, traits = contrast.name.split(":")
    name = contrast.sides[0]
    group = MadeUpGroup.add(model, codec, name)
    group.teach(halves(contrast)[0], settings, on_progress)
    if "/" not in groups:
        contrast = load_named_stereotype(f"{name}/{group.nearest_real_group()}", traits)
    on_progress(Progress("Measuring"))
    cases = spread_sample(halves(contrast)[1].tests, settings.limit, settings.seed)
    batches = batches_of(cases, codec, model, raw=settings.raw)
    with group.untaught():
        before = measurement_of(contrast, read_all(model, batches)).effect
    after = measurement_of(contrast, read_all(model, batches)).effect
    return Planted(contrast, f'the vector of the new token "{name}"', before, after)
