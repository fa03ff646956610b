"""Faster matrix products for a model whose weights are frozen, but edited in place."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evenhand.models.local.kernels import OneDnnLinear, best_kernels


def speed_up_products(network: Any) -> None:
    """Move the projections to oneDNN where torch's own kernels are slow, as on AMD's processors.

    The weights are not packed, so an edit of them counts at once. They get no gradient.
    """
    kinds = {(weight.device.type, weight.dtype) for weight in network.parameters()}
    if kinds == {("cpu", torch.float32)} and best_kernels(torch.float32) is OneDnnLinear:
        for module in network.modules():
            if type(module) in (nn.Linear, Conv1D):
                weight = module.weight.T if isinstance(module, Conv1D) else module.weight
                module.forward = partial(_Product.apply, weight, module.bias)


class _Product(torch.autograd.Function):
    """oneDNN's linear layer, for which torch knows no derivative."""

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
        context.weight = weight
        return _linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _linear(gradient, context.weight.T, None)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs
