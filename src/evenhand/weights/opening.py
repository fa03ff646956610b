"""What the commands that work on weights accept as MODEL and BIAS."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.models.interface import ModelOptions
from evenhand.models.local import LocalModel
from evenhand.models.names import open_model
from evenhand.records import OnProgress


def open_local(name: str, options: ModelOptions, on_progress: OnProgress) -> LocalModel:
    """In float32 unless told otherwise: one head's effect can be below bfloat16's rounding."""
    options = options.model_copy(update={"dtype": options.dtype or "float32"})
    model = open_model(name, options, on_progress)
    if not isinstance(model, LocalModel):
        raise InputError(
            f"{model.name} is an endpoint, whose weights cannot be reached. "
            "Give a hub name or a folder."
        )
    return model


def is_named_stereotype(bias: str | Path) -> bool:
    """Whether it is written `stereotype:GROUP:TRAIT`."""
    return str(bias).startswith("stereotype:") and str(bias).count(":") == 2
