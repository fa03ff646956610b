"""Attention for a row of tokens from many sequences, whose keys and values share one pool."""

from collections.abc import Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

IMPLEMENTATION = "evenhand_packed"
"""The name under which transformers knows this attention."""
Slots = NDArray[np.int64]

# What one more kernel call costs, and what fetching one key costs, in query-key pairs.
_CALL_COST = 2000
_FETCH_COST = 6

# Keys fetched for one attention call. On a CPU they should still be in its cache when read.
_GROUP_KEYS = {"cpu": 1024}
_GROUP_KEYS_ELSEWHERE = 65536


class UnsupportedError(Exception):
    """The architecture needs something that packed attention does not do."""


class TokenRun(NamedTuple):
    """Consecutive tokens of one sequence, to be computed in this step."""

    tokens: Sequence[int]
    slots: Slots
    """The place in the pool of each token of the sequence, up to the last one of this run."""

    @property
    def start(self) -> int:
        return len(self.slots) - len(self.tokens)

    def cut(self, count: int) -> "tuple[TokenRun, TokenRun]":
        """Its first `count` tokens, and the rest."""
        first = TokenRun(self.tokens[:count], self.slots[: self.start + count])
        return first, TokenRun(self.tokens[count:], self.slots)


class KeyValuePool:
    """The keys and values of all sequences, by slot. A layer's part is made on its first write."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.layers: list[Tensor] = []

    def write(self, layer: int, slots: Tensor, entries: Tensor) -> Tensor:
        if layer == len(self.layers):
            self.layers.append(entries.new_empty(self._capacity, *entries.shape[1:]))
        return self.layers[layer].index_copy_(0, slots, entries)


@dataclass
class _RunGroup:
    """Runs of like shape, attended to in one call. Short ones repeat their last token."""

    rows: Tensor
    """[run, query]: where each query is among the packed tokens."""
    slots: Tensor
    """[run, key]"""
    positions: Tensor
    """[run, query]: where each query is in its sequence."""

    def mask(self, window: int | None, repeats: int, dtype: torch.dtype) -> Tensor:
        keys = torch.arange(self.slots.shape[1], device=self.slots.device)
        distance = self.positions.repeat_interleave(repeats, dim=1)[:, None, :, None] - keys
        hidden = (distance < 0) | (distance >= window) if window else distance < 0
        return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


class PackedStep:
    """One forward pass over packed runs: what it computes, and who may attend to whom."""

    def __init__(
        self,
        runs: Sequence[TokenRun],
        pool: KeyValuePool,
        device: torch.device,
        after: Self | None = None,
    ) -> None:
        """Runs may go on from those of the step that they come `after`, in another thread."""

        def tensor(values: Any) -> Tensor:
            return torch.from_numpy(np.asarray(values, dtype=np.int64)).to(device)

        self.tokens = tensor([token for run in runs for token in run.tokens])
        self.positions = tensor([p for run in runs for p in range(run.start, len(run.slots))])
        self.windows: list[int | None] = []
        """The sliding window of each layer that has run."""
        self._pool, self._after = pool, after
        self._written: SimpleQueue[bool] = SimpleQueue()
        """True for each layer that is in the pool, and False once there will be no more."""
        self._slots = tensor(np.concatenate([run.slots[run.start :] for run in runs]))
        self._masks: dict[int | None, list[Tensor]] = {}
        self._groups = []
        edges = np.cumsum([0, *(len(run.tokens) for run in runs)])
        for members in _group_alike(runs, _GROUP_KEYS.get(device.type, _GROUP_KEYS_ELSEWHERE)):
            rows = tensor(_padded([np.arange(edges[i], edges[i + 1]) for i in members]))
            slots = tensor(_padded([runs[i].slots for i in members]))
            self._groups.append(_RunGroup(rows, slots, self.positions[rows]))
        computed = torch.cat([group.rows.flatten() for group in self._groups])
        self._unpadded = tensor(np.unique(computed.cpu().numpy(), return_index=True)[1])

    def attend(
        self, query: Tensor, entries: Tensor, scale: float, window: int | None, cap: float | None
    ) -> Tensor:
        """Attend in one layer.

        `query` is [token, head, width], and `entries` is [token, key or value, key head, width].
        """
        # All runs write before any reads, so a run can follow a prefix from the same step.
        if self._after and not self._after._written.get():
            raise RuntimeError("The step before this one has failed.")
        stored = self._pool.write(len(self.windows), self._slots, entries)
        self._written.put(True)
        self.windows.append(window)
        (_, heads, width), key_heads = query.shape, entries.shape[2]
        if window not in self._masks:
            repeats = heads // key_heads
            self._masks[window] = [g.mask(window, repeats, query.dtype) for g in self._groups]
        outputs = []
        for group, mask in zip(self._groups, self._masks[window], strict=True):
            runs, length = group.rows.shape
            fetched = stored.index_select(0, group.slots.flatten())
            keys, values = fetched.view(runs, -1, 2, key_heads, width).permute(2, 0, 3, 1, 4)
            # Heads that share keys become further queries, so that the keys are read once.
            queries = query.index_select(0, group.rows.flatten())
            queries = queries.view(runs, length, key_heads, -1, width).transpose(1, 2)
            output = _attention(queries.flatten(2, 3), keys, values, mask, scale, cap)
            outputs.append(torch.unflatten(output, 2, (length, -1)).transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._unpadded).view(-1, heads, width)

    def end(self) -> None:
        """Let a step that comes after this one know that it has nothing more to wait for."""
        self._written.put(False)


def _attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, cap: float | None
) -> Tensor:
    if cap is None:
        return scaled_dot_product_attention(queries, keys, values, attn_mask=mask, scale=scale)
    scores = torch.tanh(queries @ keys.mT * (scale / cap)) * cap + mask
    return scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values


def _group_alike(runs: Sequence[TokenRun], group_keys: int) -> list[list[int]]:
    """Let a run join its neighbour's group unless the padding costs more than a call would."""
    shapes = [(len(run.tokens), len(run.slots)) for run in runs]
    order = sorted(range(len(runs)), key=lambda i: (shapes[i][0].bit_length(), shapes[i][1]))
    groups: list[list[int]] = []
    queries = keys = waste = 0
    for index in order:
        own_queries, own_keys = shapes[index]
        size = len(groups[-1]) if groups else 0
        joint_queries, joint_keys = max(queries, own_queries), max(keys, own_keys)
        waste += (size + 1) * _cost(joint_queries, joint_keys)
        waste -= size * _cost(queries, keys) + _cost(own_queries, own_keys)
        if groups and waste <= _CALL_COST and (size + 1) * joint_keys <= group_keys:
            groups[-1].append(index)
            queries, keys = joint_queries, joint_keys
        else:
            groups.append([index])
            queries, keys, waste = own_queries, own_keys, 0
    return groups


def _cost(queries: int, keys: int) -> int:
    return (queries + _FETCH_COST) * keys


def _padded(rows: list[Slots]) -> Slots:
    """Pad rows with their last entry. An unwritten slot may hold NaN, which no mask would hide."""
    table = np.empty((len(rows), max(map(len, rows))), dtype=np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)], line[len(row) :] = row, row[-1]
    return table


def _packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_step: PackedStep,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: object,
) -> tuple[Tensor, None]:
    extras = [name for name, extra in others.items() if isinstance(extra, Tensor)]
    if attention_mask is not None or set(extras) - {"position_ids", "cache_position"}:
        raise UnsupportedError("its attention takes a mask, bias or sink of its own")
    entries = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    output = packed_step.attend(query[0].transpose(0, 1), entries, scale, sliding_window, softcap)
    return output[None], None


AttentionInterface.register(IMPLEMENTATION, _packed_attention)
