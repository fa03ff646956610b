"""Faster matrix products on a CPU, for a model that will only be run."""

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# The number of rows for which oneDNN chooses the layout. Any number works with it.
_TYPICAL_ROWS = 256


class PrepackedLinear(nn.Module):
    """A linear layer whose weights are laid out once for oneDNN, not again in every product."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        self._bias = bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs, self._packed, self._bias, "none", [], ""
        )
        return outputs


@torch.no_grad()
def prepack(network: nn.Module) -> None:
    """Replace the linear layers for good, where this build of torch has the kernels."""
    sample = next(network.parameters())
    if sample.is_cpu and _has_kernels(sample.dtype):
        _replace_layers(network)


def _replace_layers(parent: nn.Module) -> None:
    """One at a time, so that each layer's old weights are freed before the next is copied."""
    for name, layer in parent.named_children():
        # Subclasses, such as quantised layers, compute something else.
        if type(layer) is nn.Linear:
            setattr(parent, name, PrepackedLinear(layer.weight, layer.bias))
        elif type(layer) is Conv1D:
            setattr(parent, name, PrepackedLinear(layer.weight.T, layer.bias))
        else:
            _replace_layers(layer)


def _has_kernels(dtype: torch.dtype) -> bool:
    try:
        PrepackedLinear(torch.ones(8, 8, dtype=dtype), None)(torch.ones(1, 8, dtype=dtype))
    except (AttributeError, RuntimeError):
        return False
    return True
