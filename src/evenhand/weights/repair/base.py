"""The base model's weights, read from its files one at a time so that it is never in memory."""

from collections.abc import Iterator
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from evenhand.errors import InputError
from evenhand.models.local.checkpoint import Checkpoint
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.parts import Part


def parameters_of(model: Anatomy, part: Part) -> Iterator[tuple[str, Tensor]]:
    """The weights of an attention or an MLP, with its norms, by their full names."""
    names = model.sublayer(part)
    for module in filter(None, (names.norm, names.body, names.last_norm)):
        prefix = f"{model.layout.layers}.{part.layer}.{module}"
        yield from model.network.get_submodule(prefix).named_parameters(prefix)


class BaseWeights:
    def __init__(self, checkpoint: Checkpoint, model: Anatomy) -> None:
        fix = "Give --base the whole model that this one was tuned from, or leave it out."
        if checkpoint.adapter:
            raise InputError(f"{checkpoint.name} is an adapter. {fix}")
        try:
            paths = sorted(checkpoint.base.glob("*.safetensors"))
            files: list[Any] = [safe_open(path, "pt") for path in paths]
        except (SafetensorError, OSError) as error:
            raise InputError(f"{checkpoint.name} cannot be read ({error}). {fix}") from error
        stored = {key: file for file in files for key in file.keys()}  # noqa: SIM118
        stack = model.layout.layers.rpartition(".")[2]
        if any(f".{stack}.{len(model.layers)}." in f".{key}" for key in stored):
            raise InputError(f"{checkpoint.name} does not match the model: it is deeper. {fix}")
        self._places = {}
        for part in model.parts("attention", "mlp"):
            for name, weight in parameters_of(model, part):
                # GPT-2's files leave out the first word of each name.
                key = name if name in stored else name.partition(".")[2]
                if key not in stored or stored[key].get_slice(key).get_shape() != [*weight.shape]:
                    raise InputError(
                        f"{checkpoint.name} does not match the model: its {name} is missing or "
                        f"has another shape. {fix}"
                    )
                self._places[name] = stored[key], key

    def like(self, name: str, weight: Tensor) -> Tensor:
        """The base's weight of that name, in float32 and on the same device."""
        file, key = self._places[name]
        stored: Tensor = file.get_tensor(key)
        return stored.to(weight.device, weight.dtype).float()
