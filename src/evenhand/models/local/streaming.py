"""A model whose weights stay in their files: each is read when it is used, and then let go."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import init_empty_weights  # type: ignore[import-untyped, unused-ignore]
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization
from transformers import AutoModelForCausalLM

from evenhand.errors import InputError
from evenhand.models.interface import Precision
from evenhand.models.local.checkpoint import Checkpoint
from evenhand.models.local.loading import attention_kernel, explained, load_configuration


class _Place(NamedTuple):
    file: Path
    key: str
    shape: list[int]


class _Stored(nn.Module):
    """Stands in for a weight. An empty tensor carries its device and precision."""

    def __init__(self, place: _Place) -> None:
        super().__init__()
        self._place = place

    def forward(self, empty: Tensor) -> Tensor:
        # A file that stayed open would keep every page that was read.
        with safe_open(self._place.file, "pt") as tensors:
            weight: Tensor = tensors.get_tensor(self._place.key)
        return weight.to(empty)


def stream_network(
    checkpoint: Checkpoint, device: torch.device, precision: Precision, *, trust_remote_code: bool
) -> Any:
    """Its weights are attributes of their modules as usual, but `parameters()` holds none."""
    if checkpoint.adapter:
        raise InputError(f"{checkpoint.name} is an adapter. Merge it, or give a whole model.")
    dtype = getattr(torch, precision)
    with explained(checkpoint):
        config = load_configuration(checkpoint, trust_remote_code=trust_remote_code)
        places = _places(checkpoint.base)
        with init_empty_weights(include_buffers=False):
            network = AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
                config,
                attn_implementation=attention_kernel(config),
                dtype=dtype,
                trust_remote_code=trust_remote_code,
            )
    for name, weight in list(network.named_parameters(remove_duplicate=False)):
        place = next((places[key] for key in _keys(network, name) if key in places), None)
        if place is None or place.shape != [*weight.shape]:
            raise InputError(
                f"{checkpoint.name} lacks its weight {name}, or holds it in another shape. "
                "Save the whole language model again, unquantised."
            )
        path, _, attribute = name.rpartition(".")
        module = network.get_submodule(path)
        setattr(module, attribute, nn.Parameter(torch.empty(0, dtype=dtype), requires_grad=False))
        register_parametrization(module, attribute, _Stored(place), unsafe=True)
        module.register_forward_pre_hook(_follow_input)
    return network.to(device).train(False)


def _places(folder: Path) -> dict[str, _Place]:
    places = {}
    for file in sorted(folder.glob("model*.safetensors")):
        with safe_open(file, "pt") as tensors:
            for key in tensors.keys():  # noqa: SIM118
                places[key] = _Place(file, key, tensors.get_slice(key).get_shape())
    return places


def _keys(network: Any, name: str) -> list[str]:
    """What a file may call a weight: some leave out the first word, and tied ones are kept once."""
    names = [name]
    owner = network.get_submodule(name.rpartition(".")[0])
    if network.config.tie_word_embeddings and owner is network.get_output_embeddings():
        embedding = network.get_input_embeddings()
        names += [f"{path}.weight" for path, it in network.named_modules() if it is embedding]
    return [*names, *(it.removeprefix(f"{network.base_model_prefix}.") for it in names)]


def _follow_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """It may stand in for a part of a model that is spread over several devices."""
    module.to(inputs[0].device)
