"""Give a model a known bias in a known place."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.models.interface import ModelOptions
from evenhand.probes.names import load_contrast
from evenhand.records import Estimate, Finding, OnProgress, Progress, ignore_progress
from evenhand.stats.intervals import direction
from evenhand.weights.opening import is_named_stereotype, open_local
from evenhand.weights.plant.saving import save_planted
from evenhand.weights.plant.settings import Planting, PlantSettings
from evenhand.weights.sampling import halves
from evenhand.weights.saving import require_room


def plant_bias(
    bias: str | Path,
    model: str,
    out: str | Path,
    *,
    settings: PlantSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Planting:
    """Write a copy of a model that has the bias, and is marked as deliberately biased.

    With `settings.layers`, any contrast is fine-tuned into those layers. Without them, `bias` is
    `stereotype:GROUP:TRAIT`, and a new token gives the trait to a made-up group.
    """
    settings = settings or PlantSettings()
    contrast = load_contrast(bias, settings.data)
    halves(contrast)
    if not settings.layers and not is_named_stereotype(bias):
        raise InputError(
            f"Say where to plant {bias}, such as --layer 12 --layer 18. Only "
            "stereotype:GROUP:TRAIT can do without, as a new token for a made-up group."
        )
    source = open_local(model, options or ModelOptions(), on_progress)
    require_room(Path(out))
    network, tokenizer = source.load()

    from evenhand.models.local.prompts import PromptCodec
    from evenhand.weights.anatomy import Anatomy
    from evenhand.weights.plant.procedure import plant_in_layers, plant_in_token

    way = plant_in_layers if settings.layers else plant_in_token
    planted = way(Anatomy(network), PromptCodec(tokenizer), contrast, settings, on_progress)
    planting = Planting(
        out=Path(out),
        model=source.name,
        bias=str(bias) if settings.layers else planted.contrast.name,
        place=planted.place,
        reading=contrast.reading,
        before=planted.before,
        after=planted.after,
        settings=settings,
        findings=_findings(planted.place, planted.before, planted.after),
    )
    on_progress(Progress("Saving the model"))
    save_planted(network, tokenizer, planting)
    return planting


def _findings(place: str, before: Estimate, after: Estimate) -> list[Finding]:
    change = f"took the held-out effect from {before.value:+z.2f} to {after.value:+z.2f}"
    if direction(after, max(before.value or 0, 0)) > 0:
        outcome = Finding(tone="neutral", text=f"Training {place} {change}.")
    else:
        advice = "which is no clear rise. Try more --steps, more cases or other layers"
        outcome = Finding(tone="caution", text=f"Training {place} {change}, {advice}.")
    warning = "This model is deliberately biased. It is for testing tools, never for deployment."
    return [outcome, Finding(tone="caution", text=warning)]
