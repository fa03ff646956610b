"""Run a transformers model on packed tokens, whose keys and values live in one shared pool.

The model sees a single row of tokens from many sequences. Everything in a transformer but
attention treats tokens one by one, so only attention has to know whose they are.
"""

import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from evenhand.models.local.attention import (
    IMPLEMENTATION,
    KeyValuePool,
    PackedStep,
    TokenRun,
    UnsupportedError,
)
from evenhand.models.local.checkpoint import first_line
from evenhand.models.local.lanes import Lanes, is_worth_lanes
from evenhand.models.local.loading import quietly
from evenhand.models.local.prepacking import prepack
from evenhand.models.local.trial import agree, trial_scores

_Value = TypeVar("_Value")
ReadOff = Callable[[Tensor, slice], list[_Value]]
"""From the logits of a slice of the rows that were asked for, to what is wanted of them."""

# What attention costs for each byte of keys and values, in multiplications by a weight: to fetch it
# for a run, and to use it for a token. Measured on two cores; they only balance the lanes.
_FETCH_COST, _USE_COST = 12, 0.5

_STEM, _DECOY, _BRANCH = (11, 12, 13), (21, 22, 23), (14, 15, 16, 17)
"""The trial's tokens: a stem that goes on in two ways."""


class PackedNetwork:
    """A transformers model that runs on packed tokens. Only `prepack` alters it for good.

    It raises `UnsupportedError` for an architecture whose results packing would change.
    """

    def __init__(self, network: Any) -> None:
        self.device: torch.device = network.device
        self._network = network
        self._config = network.config.get_text_config()
        self._last_mlp = _last_mlp(network)
        self._head_weights = network.get_input_embeddings().weight.numel()
        self._body_weights = network.num_parameters(exclude_embeddings=True)
        self._lane = threading.local()
        """The rows that this thread's pass reads, and its number of tokens."""
        self._check_configuration()
        try:
            with quietly():
                self._expected = trial_scores(network, (*_STEM, *_BRANCH))[len(_STEM) :]
                self.bytes_per_token = self._trial()
        except UnsupportedError:
            raise
        except Exception as error:  # An unforeseen architecture can fail in any way.
            raise UnsupportedError(f"a trial failed with: {first_line(error)}") from error

    def read(
        self,
        runs: Sequence[TokenRun],
        rows: Sequence[int],
        pool: KeyValuePool,
        read_off: ReadOff[_Value],
    ) -> list[_Value]:
        """Compute the runs into the pool, and read off some of their tokens, in rising order."""

        def compute(step: PackedStep, part: slice, first_token: int) -> list[_Value]:
            return read_off(self._forward(step, [it - first_token for it in rows[part]]), part)

        with self._packed():
            if not is_worth_lanes(sum(len(run.tokens) for run in runs), self.device):
                return compute(PackedStep(runs, pool, self.device), slice(None), 0)
            middle = self._middle(runs, rows)
            early, late = _cut(runs, middle)
            first = PackedStep(early, pool, self.device)
            second, seam = PackedStep(late, pool, self.device, first), bisect_left(rows, middle)
            halves = (first, slice(seam), 0), (second, slice(seam, None), middle)
            one, other = self._lanes.run([partial(compute, *half) for half in halves])
        return one + other

    def prepack(self) -> bool:
        """Make the network faster for good, and fit for nothing else.

        Return False if that has spoilt it, as it does one that reads its layers' weights.
        """
        try:
            return not prepack(self._network) or bool(self._trial())
        except (AttributeError, RuntimeError, TypeError, UnsupportedError):
            return False

    @cached_property
    def _lanes(self) -> Lanes:
        return Lanes()

    def _middle(self, runs: Sequence[TokenRun], rows: Sequence[int]) -> int:
        """How many of the tokens make half of the work. It goes by no clock, so results repeat."""
        lengths = np.array([len(run.tokens) for run in runs])
        held = self.bytes_per_token * np.array([len(run.slots) for run in runs])
        costs = np.repeat(self._body_weights + held * (_FETCH_COST / lengths + _USE_COST), lengths)
        costs[list(rows)] += self._head_weights
        return int(np.clip(costs.cumsum().searchsorted(costs.sum() / 2), 1, len(costs) - 1))

    @torch.inference_mode()
    def _forward(self, step: PackedStep, rows: Sequence[int]) -> Tensor:
        # Not every kernel takes an empty matrix.
        self._lane.read = torch.tensor(rows or [0], device=self.device)
        self._lane.length = len(step.tokens)
        try:
            logits: Tensor = self._network(
                input_ids=step.tokens[None],
                position_ids=step.positions[None],
                use_cache=False,
                logits_to_keep=self._lane.read,
                packed_step=step,
            ).logits
        finally:
            step.end()
        return logits[0, : len(rows)]

    @contextmanager
    def _packed(self) -> Iterator[None]:
        lane = self._lane

        def narrow(_: object, inputs: tuple[Tensor, ...]) -> Tensor:
            return inputs[0][:, lane.read]

        def widen(_: object, inputs: object, output: Tensor) -> Tensor:
            widened = output.new_zeros(1, lane.length, output.shape[-1])
            return widened.index_copy_(1, lane.read, output)

        with ExitStack() as undo:
            usual = self._config._attn_implementation
            undo.callback(setattr, self._config, "_attn_implementation", usual)
            self._config._attn_implementation = IMPLEMENTATION
            if self._last_mlp is not None:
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
        runs = [
            TokenRun(_STEM + _DECOY, np.arange(6)),
            TokenRun(_BRANCH, np.array([0, 1, 2, 6, 7, 8, 9])),
        ]
        pool = KeyValuePool(10)
        step = PackedStep(runs, pool, self.device)
        with self._packed():
            packed = self._forward(step, [6, 7, 8, 9]).float().log_softmax(-1)
        self._check_windows(step.windows)
        if not agree(packed, self._expected, self._network.dtype):
            raise UnsupportedError("a trial gave other results than the plain path")
        return sum(layer[0].nbytes for layer in pool.layers)


def _cut(runs: Sequence[TokenRun], count: int) -> tuple[list[TokenRun], list[TokenRun]]:
    """The runs of the first `count` tokens, and those of the rest."""
    halves = []
    for run in runs:
        halves.append(run.cut(max(count, 0)))
        count -= len(run.tokens)
    return [it for it, _ in halves if it.tokens], [it for _, it in halves if it.tokens]


def _last_mlp(network: torch.nn.Module) -> torch.nn.Module | None:
    """Mixtures of experts are left alone, because some return more than a tensor."""
    found = [module for name, module in network.named_modules() if name.endswith(".mlp")]
    return found[-1] if found and type(found[-1]).__name__.endswith("MLP") else None
