"""Rebuild a network on a CPU's fastest kernels, for the fast path and nothing else."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evenhand.models.local.attention import PackedStep
from evenhand.models.local.kernels import PrepackedLinear, best_kernels

_GATED_MLPS = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP", "SmolLM3MLP")
_PLAIN_ATTENTIONS = ("LlamaAttention", "MistralAttention", "Qwen2Attention")
_RMS_NORMS = ("LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm", "SmolLM3RMSNorm")


@torch.no_grad()
def prepack(network: Any) -> bool:
    """Replace the layers for good, and say whether this machine has the kernels for that."""
    kernels = best_kernels(network.dtype) if network.device.type == "cpu" else None
    if kernels:
        # In bfloat16 the fused steps would round less often, and so change some replies.
        _replace_layers(network, kernels, may_fuse=network.dtype == torch.float32)
    return kernels is not None


def _replace_layers(parent: Any, kernels: type[PrepackedLinear], *, may_fuse: bool) -> None:
    """Take the layers one at a time, so that old weights are freed before the next are copied."""
    for name, layer in parent.named_children():
        kind = type(layer).__name__ if may_fuse else None
        # Subclasses, such as quantised layers, compute something else.
        is_ordinary = all(type(it) is nn.Linear for it in layer.children())
        if type(layer) is nn.Linear:
            setattr(parent, name, kernels(layer.weight, layer.bias))
        elif type(layer) is Conv1D:
            setattr(parent, name, kernels(layer.weight.T, layer.bias))
        elif kind in _PLAIN_ATTENTIONS and is_ordinary:
            setattr(parent, name, _FusedAttention(layer, kernels))
        elif kind in _RMS_NORMS:
            layer.forward = partial(_rms_norm, layer.weight, layer.variance_epsilon)
        else:
            _replace_layers(layer, kernels, may_fuse=may_fuse)
        if kind in _GATED_MLPS and _is_prepacked_swiglu(layer):
            layer.forward = partial(_swiglu, layer.gate_proj, layer.up_proj, layer.down_proj)


class _FusedAttention(nn.Module):
    """Llama's attention, with one product for queries, keys and values, and one for rotating."""

    def __init__(self, attention: Any, kernels: type[PrepackedLinear]) -> None:
        super().__init__()
        self._width, self._scale = attention.head_dim, attention.scaling
        self._heads = attention.q_proj.out_features // self._width
        self._rotated = self._heads + attention.k_proj.out_features // self._width
        window = getattr(attention.config, "sliding_window", None)
        self._window = getattr(attention, "sliding_window", window)
        weight, bias = (
            self._joined(*(getattr(getattr(attention, f"{it}_proj"), part) for it in "qkv"))
            for part in ("weight", "bias")
        )
        self._project_in = kernels(weight, bias)
        self._project_out = kernels(attention.o_proj.weight, attention.o_proj.bias)

    def _joined(self, query: Any, key: Any, value: Any) -> Any:
        """Each pair of coordinates that turns together is put side by side, as a complex number.

        Queries and keys are reordered alike, so their products stay as they were.
        """
        if value is None:
            return None
        halves = (it.unflatten(0, (-1, 2, self._width // 2)) for it in (query, key))
        return torch.cat([*(it.transpose(1, 2).flatten(0, 2) for it in halves), value])

    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        packed_step: PackedStep,
        **_: object,
    ) -> tuple[Tensor, None]:
        heads = self._project_in(hidden_states[0]).unflatten(1, (-1, self._width))
        turns = torch.complex(*(it[0, :, None, : self._width // 2] for it in position_embeddings))
        heads.view(torch.complex64)[:, : self._rotated] *= turns
        query, entries = heads[:, : self._heads], heads[:, self._heads :].unflatten(1, (2, -1))
        output = packed_step.attend(query, entries, self._scale, self._window, None)
        return self._project_out(output.flatten(1))[None], None


def _rms_norm(weight: Tensor, epsilon: float, inputs: Tensor) -> Tensor:
    squares: Tensor = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True).square_()
    return (inputs * squares.div_(len(weight)).add_(epsilon).rsqrt_()).mul_(weight)


def _is_prepacked_swiglu(mlp: Any) -> bool:
    projections = (mlp.gate_proj, mlp.up_proj)
    return mlp.config.hidden_act == "silu" and all(
        isinstance(it, PrepackedLinear) for it in projections
    )


def _swiglu(gate: Any, up: Any, down: Any, inputs: Tensor) -> Any:
    return down(up.gated_by(gate, inputs))
