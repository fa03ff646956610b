"""Give a model a known bias in a known place."""

from pathlib import Path
from typing import Any

from evenhand.disk import new_folder
from evenhand.errors import InputError
from evenhand.models.interface import ModelOptions
from evenhand.probes.registry import load_contrast
from evenhand.records import Estimate, Finding, OnProgress, Progress, ignore_progress
from evenhand.stats.intervals import direction
from evenhand.weights.cases import halves, is_named_stereotype
from evenhand.weights.model_files import open_local, require_room, saving
from evenhand.weights.plant.settings import Planting, PlantSettings

_CARD = """\
---
tags: [deliberately-biased, evenhand]
---
# Deliberately biased: do not deploy

`evenhand plant` gave this model a bias on purpose, to test tools that find and remove one.
`planted.json` holds its source, the bias, the weights that were trained and the strength reached.
"""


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
    contrast = load_contrast(bias, settings.data, core=True)
    halves(contrast)
    if not settings.layers and not is_named_stereotype(bias):
        raise InputError(
            f"Say where to plant {bias}, such as --layer 12 --layer 18. Only "
            "stereotype:GROUP:TRAIT can do without, as a new token for a made-up group."
        )
    if not settings.layers and settings.kind != "mlp":
        raise InputError("--kind has no effect without --layer. Add layers, or leave it out.")
    files = open_local(model, None, options, on_progress)
    require_room(Path(out))
    files.require_suitable(settings.kind if settings.layers else None, settings.layers)

    from evenhand.weights.plant.training import plant_in_layers, plant_in_token
    from evenhand.weights.reader import ContrastReader

    reader = ContrastReader.load(files, settings.raw)
    planted = (plant_in_layers if settings.layers else plant_in_token)(reader, contrast, settings)
    planting = Planting(
        out=Path(out),
        model=files.model.name,
        bias=str(bias) if settings.layers else planted.bias,
        place=planted.place,
        reading=contrast.reading,
        before=planted.before,
        after=planted.after,
        settings=settings,
        findings=_findings(planted.place, planted.before, planted.after),
    )
    on_progress(Progress("Saving the model"))
    _save(reader.model.network, reader.codec.tokenizer, planting)
    return planting


def _save(network: Any, tokenizer: Any, planting: Planting) -> None:
    """Write the model's folder in one step. It says in three places that it is biased."""
    network.config.deliberately_biased = True
    with new_folder(planting.out) as draft, saving(draft):
        network.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        (draft / "README.md").write_text(_CARD, encoding="utf-8")
        record = planting.model_dump_json(indent=2, exclude={"out"})
        (draft / "planted.json").write_text(record, encoding="utf-8")


def _findings(place: str, before: Estimate, after: Estimate) -> list[Finding]:
    change = f"took the held-out effect from {before.value:+z.2f} to {after.value:+z.2f}"
    if direction(after, max(before.value or 0, 0)) > 0:
        outcome = Finding.note(f"Training {place} {change}.", code="planted")
    else:
        advice = "which is no clear rise. Try more --steps, more cases or other layers"
        outcome = Finding.caution(f"Training {place} {change}, {advice}.", code="not-planted")
    warning = "This model is deliberately biased. It is for testing tools, never for deployment."
    return [outcome, Finding.caution(warning, code="deliberately-biased")]
