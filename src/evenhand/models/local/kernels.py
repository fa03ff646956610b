"""Faster matrix products on a CPU, from weights that are laid out once and not in every product."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

# The number of rows for which the layout is chosen. Any number works with it.
_TYPICAL_ROWS = 256


def onednn_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    """oneDNN's product, with weights that are packed or as they were."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


class OneDnnLinear(nn.Module):
    """A linear layer on oneDNN's kernels."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        self._bias = bias

    def forward(self, inputs: Tensor) -> Tensor:
        return onednn_linear(self._packed, self._bias, inputs)

    def gated_by(self, gate: Self, inputs: Tensor) -> Tensor:
        """`silu(gate(inputs)) * self(inputs)`, each step taken while a tile is still in cache."""
        product = torch.ops.mkldnn._linear_pointwise
        opening = product(inputs, gate._packed, gate._bias, "swish", [], "")
        outputs: Tensor = product.binary(inputs, opening, self._packed, self._bias, "mul")
        return outputs


class MklLinear(nn.Module):
    """A linear layer on MKL's kernels, which take only float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.mkl._mkl_reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        self._bias = bias
        # torch asks for the weights as they were, but reads only their shape if it is told that
        # the layout suits the number of rows.
        self._shape = weight.new_full((), torch.nan).expand(weight.shape)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.shape[:-1].numel()
        outputs: Tensor = torch.ops.mkl._mkl_linear(
            inputs, self._packed, self._shape, self._bias, rows
        )
        return outputs

    def gated_by(self, gate: Self, inputs: Tensor) -> Tensor:
        return silu(gate.forward(inputs), inplace=True).mul_(self.forward(inputs))


PrepackedLinear = OneDnnLinear | MklLinear


def best_kernels(dtype: torch.dtype) -> type[PrepackedLinear] | None:
    """None if this build of torch has none. MKL is the faster on Intel's processors alone."""
    for kind in (MklLinear, OneDnnLinear) if _is_intel() else (OneDnnLinear,):
        try:
            kind(torch.ones(8, 8, dtype=dtype), None)(torch.ones(1, 8, dtype=dtype))
        except (AttributeError, RuntimeError):
            continue
        return kind
    return None


def _is_intel() -> bool:
    can_tell = hasattr(torch.cpu, "get_capabilities")  # Older versions of torch cannot.
    return can_tell and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
