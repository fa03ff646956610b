"""Where a model's weights will fit, worked out before any is loaded."""

import math
from dataclasses import dataclass

import torch
from safetensors import SafetensorError, safe_open

from evenhand.errors import InputError
from evenhand.models.interface import Precision
from evenhand.models.local.checkpoint import Checkpoint
from evenhand.models.local.hardware import free_memory

_CAST_ON_LOADING = {"F64", "F32", "F16", "BF16"}
_WORKING_ROOM = 1.1
"""Activations and a small cache of keys and values, as a multiple of the weights."""


@dataclass(frozen=True)
class Placement:
    device: torch.device
    memory_by_gpu: dict[int | str, int | str] | None = None
    """Set where the layers are spread over several GPUs: what each may hold."""


def place(checkpoint: Checkpoint, device: torch.device, precision: Precision) -> Placement:
    """One device if that is enough, else all GPUs unless one was named, else a refusal."""
    needed = int(weight_bytes(checkpoint, precision) * _WORKING_ROOM)
    free = free_memory(device)
    if needed <= free:
        return Placement(device)
    if device == torch.device("cuda"):
        gpus = [free_memory(torch.device("cuda", n)) for n in range(torch.cuda.device_count())]
        free = sum(gpus)
        if needed <= free:
            return Placement(device, {n: int(room / _WORKING_ROOM) for n, room in enumerate(gpus)})
    halving = "--dtype bfloat16, which halves that, " if precision == "float32" else ""
    raise InputError(
        f"{checkpoint.name} needs about {needed / 2**30:.1f} GiB in {precision}, and {device} has "
        f"{free / 2**30:.1f} GiB free. Use {halving}a larger machine, or a server such as vLLM "
        "or SGLang, named as NAME@URL."
    )


def weight_bytes(checkpoint: Checkpoint, precision: Precision) -> int:
    """The size of the weights once loaded, from the headers of their files."""
    files = sorted(checkpoint.base.glob("model*.safetensors"))
    try:
        return sum(_bytes_in(str(file), getattr(torch, precision).itemsize) for file in files)
    except (SafetensorError, OSError):
        return 0  # Loading names the damage better.


def _bytes_in(file: str, float_size: int) -> int:
    with safe_open(file, framework="pt") as tensors:
        parts = map(tensors.get_slice, tensors.keys())
        # Anything else is quantised, and counted at a byte an entry.
        return sum(
            math.prod(part.get_shape())
            * (float_size if part.get_dtype() in _CAST_ON_LOADING else 1)
            for part in parts
        )
