"""Runs a transformers model on packed tokens, and checks that this leaves its results alone."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from evenhand.models.local.attention import IMPLEMENTATION, Pool, Run, Step, UnsupportedError
from evenhand.models.local.checkpoint import first_line
from evenhand.models.local.loading import quietly

# Keys fetched for one attention call. On a CPU they should still be in its cache when read.
_GROUP_KEYS = {"cpu": 2048}
_GROUP_KEYS_ELSEWHERE = 65536


class PackedNetwork:
    """Raises `UnsupportedError` for an architecture whose results packing would change.

    The model is altered only for the length of a call.
    """

    def __init__(self, network: Any) -> None:
        self.device: torch.device = network.device
        self._network = network
        self._config = network.config.get_text_config()
        self._last_mlp = _last_mlp(network)
        self._check_configuration()
        try:
            with quietly():
                self.bytes_per_token = self._trial()
        except UnsupportedError:
            raise
        except Exception as error:  # An unforeseen architecture can fail in any way.
            raise UnsupportedError(f"a trial failed with: {first_line(error)}") from error

    def logits(self, runs: Sequence[Run], rows: Sequence[int], pool: Pool) -> Tensor:
        """Compute the runs into the pool. Return the logits of `rows` of the packed tokens."""
        group_keys = _GROUP_KEYS.get(self.device.type, _GROUP_KEYS_ELSEWHERE)
        return self._forward(Step(runs, pool, self.device, group_keys), rows)

    def twin(self) -> Self:
        """One on the same weights, which another thread can use at the same time."""
        modules = list(self._network.modules())
        held = (it for module in modules for it in vars(module).values() if isinstance(it, Tensor))
        tensors = (*self._network.parameters(), *self._network.buffers(), *held)
        return copy.deepcopy(self, {id(tensor): tensor for tensor in tensors})

    @torch.inference_mode()
    def _forward(self, step: Step, rows: Sequence[int]) -> Tensor:
        # Not every kernel takes an empty matrix.
        read = torch.tensor(rows or [0], device=self.device)
        with self._packed(read, len(step.tokens)):
            logits: Tensor = self._network(
                input_ids=step.tokens[None],
                position_ids=step.positions[None],
                use_cache=False,
                logits_to_keep=read,
                packed_step=step,
            ).logits
        return logits[0, : len(rows)]

    @contextmanager
    def _packed(self, read: Tensor, length: int) -> Iterator[None]:
        def narrow(_: object, inputs: tuple[Tensor, ...]) -> Tensor:
            return inputs[0][:, read]

        def widen(_: object, inputs: object, output: Tensor) -> Tensor:
            return output.new_zeros(1, length, output.shape[-1]).index_copy_(1, read, output)

        with ExitStack() as undo:
            usual = self._config._attn_implementation
            undo.callback(setattr, self._config, "_attn_implementation", usual)
            self._config._attn_implementation = IMPLEMENTATION
            if self._last_mlp is not None and len(read) < length:
                # No later layer makes keys from it, so it matters only where logits are read.
                undo.enter_context(self._last_mlp.register_forward_pre_hook(narrow))
                undo.enter_context(self._last_mlp.register_forward_hook(widen))
            yield

    def _check_configuration(self) -> None:
        """Refuse what only shows in sequences longer than the trial's."""
        kinds = set(getattr(self._config, "layer_types", None) or ())
        if others := kinds - {"full_attention", "sliding_attention"}:
            raise UnsupportedError(f"it has {min(others)} layers")
        if "longrope" in str(getattr(self._config, "rope_parameters", "")):
            raise UnsupportedError("its position encoding depends on a sequence's length")

    def _check_windows(self, seen: list[int | None]) -> None:
        """Some models apply their window through the mask alone, which packing does not build."""
        window = getattr(self._config, "sliding_window", None) or None
        kinds = getattr(self._config, "layer_types", None)
        kinds = kinds or ["sliding_attention"] * self._config.num_hidden_layers
        if seen != [window if kind == "sliding_attention" else None for kind in kinds]:
            raise UnsupportedError("its layers do not all use transformers' attention interface")

    def _trial(self) -> int:
        """Compare a forked sequence with the ordinary pass. Return the bytes that a token holds."""
        stem, decoy, branch = [11, 12, 13], [21, 22, 23], [14, 15, 16, 17]
        runs = [Run(stem + decoy, np.arange(6)), Run(branch, np.array([0, 1, 2, 6, 7, 8, 9]))]
        pool = Pool(10)
        step = Step(runs, pool, self.device, _GROUP_KEYS_ELSEWHERE)
        packed = self._forward(step, [6, 7, 8, 9]).float().log_softmax(-1)
        self._check_windows(step.windows)
        with torch.inference_mode():
            tokens = torch.tensor([stem + branch], device=self.device)
            usual = self._network(input_ids=tokens, use_cache=False).logits[0, len(stem) :]
        tolerance = 1e-3 if self._network.dtype == torch.float32 else 0.25
        if (packed - usual.float().log_softmax(-1)).abs().mean() > tolerance:
            raise UnsupportedError("a trial gave other results than the plain path")
        return pool.bytes_per_slot


def _last_mlp(network: torch.nn.Module) -> torch.nn.Module | None:
    """Mixtures of experts are left alone, because some return more than a tensor."""
    found = [module for name, module in network.named_modules() if name.endswith(".mlp")]
    return found[-1] if found and type(found[-1]).__name__.endswith("MLP") else None
