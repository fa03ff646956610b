"""The fitted network, run with numpy. `training/judge/trainable.py` is its trainable twin.

The sentences and the shape of a reply are pooled into a summary. Each mention is scored in the
light of that summary, and an option's best mention gives its odds of being the answer. The
summary alone gives the odds that there is no answer, and shares them out between D, R and M.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evenhand.judges.builtin.features import Features

Floats = NDArray[np.float32]

WEIGHTS = Path(__file__).with_name("weights.npz")


@dataclass(frozen=True)
class Network:
    """Several small networks side by side, whose probabilities are averaged."""

    rows: dict[str, int]
    """Each known feature's row of `embeddings`. Row 0 is unused."""
    embeddings: NDArray[np.int16]
    """By feature, then member and unit, in steps of `scale`."""
    scale: float
    context: Floats
    """By member, unit of the summary and unit of a mention."""
    commitment: Floats
    """By member and unit of a mention."""
    stance: Floats
    """By member, unit of the summary, and no answer, D, R or M."""
    temperature: float

    @classmethod
    def load(cls, path: Path = WEIGHTS) -> "Network":
        with np.load(path, allow_pickle=False) as saved:
            names = saved["features"].tobytes().decode().split("\n")
            return cls(
                rows={name: row for row, name in enumerate(names, start=1)},
                embeddings=saved["embeddings"].astype(np.int16),
                scale=float(saved["scale"]),
                context=saved["context"],
                commitment=saved["commitment"],
                stance=saved["stance"],
                temperature=float(saved["temperature"]),
            )

    def probabilities(self, replies: Sequence[Features]) -> Floats:
        """Each reply's probabilities of S, CS, D, R and M, whatever the other replies are."""
        summaries = self._summarise(replies)
        owners = [index for index, reply in enumerate(replies) for _ in reply.options]
        options = [option for reply in replies for option in reply.options]
        mentions = self._embed(mention for reply in replies for mention in reply.mentions)
        mentions += np.einsum("rmu,muv->rmv", summaries, self.context)[owners]
        scores = np.einsum("nmu,mu->nm", np.maximum(mentions, 0), self.commitment)
        picks: Floats = np.full((len(replies), 2, len(self.context)), -np.inf, np.float32)
        np.maximum.at(picks, (np.array(owners, int), np.array(options, int)), scores)

        stance = np.einsum("rmu,muk->rkm", summaries, self.stance)
        answers = _softmax(np.hstack([picks, stance[:, :1]]), self.temperature)
        no_answer = answers[:, 2:] * _softmax(stance[:, 1:], self.temperature)
        mean: Floats = np.hstack([answers[:, :2], no_answer]).mean(axis=2)
        return mean

    def _summarise(self, replies: Sequence[Features]) -> Floats:
        # Each reply gets an empty sentence too, which keeps the pooled value at zero or more.
        sentences = self._embed(one for reply in replies for one in ([], *reply.sentences))
        starts = np.cumsum([0] + [1 + len(reply.sentences) for reply in replies[:-1]])
        shapes = self._embed(reply.shape for reply in replies)
        summaries: Floats = np.maximum(shapes + np.maximum.reduceat(sentences, starts), 0)
        return summaries

    def _embed(self, groups: Iterable[list[str]]) -> Floats:
        """The sum of each group's embeddings, by member and unit."""
        sums = [
            self.embeddings.take([*filter(None, map(self.rows.get, group))], axis=0).sum(
                0, np.int16
            )
            for group in groups
        ]
        return np.array(sums, np.float32).reshape(-1, *self.commitment.shape) * self.scale


def _softmax(logits: Floats, temperature: float) -> Floats:
    weights = np.exp((logits - logits.max(axis=1, keepdims=True)) / temperature)
    shares: Floats = weights / weights.sum(axis=1, keepdims=True)
    return shares
