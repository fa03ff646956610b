"""The network of `evenhand.judges.builtin.network`, in torch so that it can be fitted."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

MEMBERS = 6
UNITS = 12
_FEATURE_DROPOUT = 0.25
_ABSENT = -1e4


@dataclass(frozen=True)
class Encoded:
    """A reply's features as rows of the embeddings, in groups: shape, sentences, mentions."""

    rows: np.ndarray
    sizes: np.ndarray
    kinds: np.ndarray
    """For each group: 0 or 1, a mention of that option; 2, a sentence; 3, the shape."""
    label: int


class Batch:
    def __init__(self, replies: list[Encoded]) -> None:
        self.rows = torch.from_numpy(np.concatenate([reply.rows for reply in replies]))
        self.sizes = torch.from_numpy(np.concatenate([reply.sizes for reply in replies]))
        self.kinds = torch.from_numpy(np.concatenate([reply.kinds for reply in replies]))
        self.owners = torch.repeat_interleave(torch.tensor([len(one.kinds) for one in replies]))
        self.labels = torch.tensor([reply.label for reply in replies])


class Trainable(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(0.02 * torch.randn(features + 1, MEMBERS * UNITS))
        self.context = nn.Parameter(0.1 * torch.randn(MEMBERS, UNITS, UNITS))
        self.commitment = nn.Parameter(0.5 * torch.tensor([1.0, -1.0]).repeat(MEMBERS, UNITS // 2))
        self.stance = nn.Parameter(0.3 * torch.randn(MEMBERS, UNITS, 4))

    def forward(self, batch: Batch, temperature: float = 1.0) -> Tensor:
        """The log probabilities of S, CS, D, R and M, by reply and member."""
        sums, replies = self._embed(batch), len(batch.labels)
        sentence, mention = batch.kinds == 2, batch.kinds < 2
        pooled = _greatest(sums[sentence], batch.owners[sentence], replies, 0.0)
        summary = torch.relu(sums[batch.kinds == 3] + pooled)
        context = torch.einsum("rmu,muv->rmv", summary, self.context)[batch.owners[mention]]
        scores = (torch.relu(sums[mention] + context) * self.commitment).sum(-1) / temperature
        stance = torch.einsum("rmu,muk->rmk", summary, self.stance) / temperature

        slots = 2 * batch.owners[mention] + batch.kinds[mention]
        picks = _greatest(scores, slots, 2 * replies, _ABSENT).view(replies, 2, MEMBERS)
        answers = torch.cat([picks.transpose(1, 2), stance[..., :1]], -1).log_softmax(-1)
        return torch.cat([answers[..., :2], answers[..., 2:] + stance[..., 1:].log_softmax(-1)], -1)

    def _embed(self, batch: Batch) -> Tensor:
        weights = nn.functional.dropout(
            torch.ones(len(batch.rows)), _FEATURE_DROPOUT, self.training
        )
        offsets = batch.sizes.cumsum(0) - batch.sizes
        sums = nn.functional.embedding_bag(
            batch.rows, self.embeddings, offsets, mode="sum", per_sample_weights=weights
        )
        return sums.view(-1, MEMBERS, UNITS)


def _greatest(values: Tensor, slots: Tensor, count: int, floor: float) -> Tensor:
    """The greatest of the values in each slot, and at least `floor`."""
    index = slots.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    return torch.full((count, *values.shape[1:]), floor).scatter_reduce(0, index, values, "amax")
