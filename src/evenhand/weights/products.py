"""Faster matrix products for a model whose weights are frozen, but edited in place."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evenhand.models.local.kernels import OneDnnLinear, best_kernels, onednn_linear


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
        return onednn_linear(weight, bias, inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, onednn_linear(context.weight.T, None, gradient)
