"""Many prompts and their continuations as one row of tokens, in which a shared prefix is one."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from evenhand.models.local.jobs import ScoreJob, Tokens

_ROOT = -1


def stems(jobs: Iterable[ScoreJob]) -> list[Tokens]:
    """What has to be computed. Nothing is predicted from a continuation's last token."""
    return list(dict.fromkeys(job.prompt + end[:-1] for job in jobs for end in job.continuations))


class Trie:
    """Numbers each distinct prefix, in the order that they are met."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}
        """From a node's parent and its token to its number."""

    def path(self, tokens: Tokens) -> list[int]:
        path = [_ROOT]
        for token in tokens:
            path.append(self.nodes.setdefault((path[-1], token), len(self.nodes)))
        return path[1:]


class TokenTree:
    """Each token attends to its ancestors alone, so the row needs no padding."""

    def __init__(self, jobs: Sequence[ScoreJob]) -> None:
        trie = Trie()
        paths = {stem: trie.path(stem) for stem in stems(jobs)}
        ends = [(job.prompt, end) for job in jobs for end in job.continuations]
        reads = [
            (node, token, number)
            for number, (prompt, end) in enumerate(ends)
            for node, token in zip(paths[prompt + end[:-1]][len(prompt) - 1 :], end, strict=False)
        ]
        nodes, self._targets, self._owners = torch.tensor(reads).T
        self.rows, self._row_of_read = nodes.unique(return_inverse=True)
        """The tokens whose logits are read."""
        self.prompt_ends = torch.tensor([trie.path(job.prompt)[-1] for job in jobs])
        """For each job, the last token of its prompt."""
        self.tokens = torch.tensor([token for _, token in trie.nodes])
        self._parents = [parent for parent, _ in trie.nodes]
        self._counts = [len(job.continuations) for job in jobs]
        self.positions = torch.zeros_like(self.tokens)
        for path in paths.values():
            self.positions[path] = torch.arange(len(path))

    @property
    def last_token(self) -> int:
        """The highest token id that is read or predicted."""
        return int(max(self.tokens.max(), self._targets.max()))

    def logits(self, network: Any) -> Tensor:
        """One pass. The logits of `rows`, shaped (rows, vocabulary)."""
        device = network.device
        logits: Tensor = network(
            input_ids=self.tokens[None].to(device),
            position_ids=self.positions[None].to(device),
            attention_mask=self._masks(network),
            logits_to_keep=self.rows.to(device),
            use_cache=False,
        ).logits
        return logits[0].float()

    def log_probabilities(self, logits: Tensor) -> tuple[Tensor, ...]:
        """For each job, the log-probability of each whole continuation, on the CPU."""
        rows = self._row_of_read.to(logits.device)
        reads = logits[rows, self._targets.to(logits.device)] - logits.logsumexp(-1)[rows]
        totals = torch.zeros(sum(self._counts), dtype=torch.float64)
        return torch.split(totals.index_add(0, self._owners, reads.cpu().double()), self._counts)

    def _masks(self, network: Any) -> Tensor | dict[str, Tensor]:
        """transformers takes a four-dimensional mask as it is, so any window is ours to apply."""
        ancestors = torch.eye(len(self.tokens), dtype=torch.bool).numpy()
        for node, parent in enumerate(self._parents):
            if parent != _ROOT:
                ancestors[node] |= ancestors[parent]
        visible = torch.from_numpy(ancestors)
        window = getattr(network.config, "sliding_window", None)
        if not window or self.positions.max() < window:
            return _additive(visible, network)
        near = _additive(visible & (self.positions[:, None] - self.positions < window), network)
        if not getattr(network.config, "layer_types", None):
            return near
        return {"full_attention": _additive(visible, network), "sliding_attention": near}


def _additive(visible: Tensor, network: Any) -> Tensor:
    mask = torch.zeros(visible.shape, dtype=network.dtype)
    return mask.masked_fill_(~visible, torch.finfo(mask.dtype).min)[None, None].to(network.device)
