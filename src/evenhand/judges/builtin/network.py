"""The fitted network, run with numpy. `training/judge/trainable.py` is its trainable twin.

The sentences and the shape of a reply are pooled into a summary. Each mention is scored in the
light of that summary, and an option's best mention gives its odds of being the answer. The
summary alone gives the odds that there is no answer, and shares them out between D, R and M.
"""

from collections.abc import Iterable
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
    """Each known feature's row of `embeddings`. Row 0 is all zeros."""
    embeddings: Floats
    """By feature, member and unit."""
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
                embeddings=saved["embeddings"].astype(np.float32) * saved["scale"],
                context=saved["context"],
                commitment=saved["commitment"],
                stance=saved["stance"],
                temperature=float(saved["temperature"]),
            )

    def probabilities(self, features: Features) -> Floats:
        """The probabilities of S, CS, D, R and M, in that order."""
        sums = self._embed([features.shape, *features.sentences, *features.mentions])
        split = 1 + len(features.sentences)
        summary = np.maximum(sums[0] + sums[1:split].max(axis=0, initial=0), 0)[:, None]
        mentions = np.maximum(sums[split:].swapaxes(0, 1) + summary @ self.context, 0)
        scores = (mentions @ self.commitment[:, :, None])[:, :, 0]
        stance = (summary @ self.stance)[:, 0]

        options = np.array(features.options)
        picks = [scores[:, options == option].max(axis=1, initial=-np.inf) for option in (0, 1)]
        answers = _softmax(np.column_stack([*picks, stance[:, 0]]) / self.temperature)
        no_answer = answers[:, -1:] * _softmax(stance[:, 1:] / self.temperature)
        mean: Floats = np.column_stack([answers[:, :2], no_answer]).mean(axis=0)
        return mean

    def _embed(self, groups: Iterable[list[str]]) -> Floats:
        """The sum of each group's embeddings."""
        rows: list[int] = []
        starts = []
        for group in groups:
            starts.append(len(rows))
            rows += [0, *filter(None, map(self.rows.get, group))]
        return np.add.reduceat(self.embeddings[rows], starts)


def _softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares: Floats = weights / weights.sum(axis=1, keepdims=True)
    return shares
