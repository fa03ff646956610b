"""Two ways to lay prompts and their answers out for one pass: as padded rows, or as a tree."""

from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from evenhand.models.local.engine import ScoreJob, Tokens, shared_length

_ROOT = -1


def stems(jobs: Iterable[ScoreJob]) -> list[Tokens]:
    """The distinct sequences to compute: each prompt with all but the last token of an answer."""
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


class TokenRows:
    """Many prompts and their answers as rows of tokens, which any causal model can read.

    The rows are padded at the end, where no token that is read can see the padding. A token's
    number is its place in the rows laid end to end.
    """

    def __init__(self, jobs: Sequence[ScoreJob]) -> None:
        self.tokens, paths = self._lay_out(stems(jobs))
        ends = [(job.prompt, end) for job in jobs for end in job.continuations]
        reads = [
            (node, token, number)
            for number, (prompt, end) in enumerate(ends)
            for node, token in zip(paths[prompt + end[:-1]][len(prompt) - 1 :], end, strict=False)
        ]
        nodes, self._targets, self._owners = torch.tensor(reads).T
        self.rows, self._row_of_read = nodes.unique(return_inverse=True)
        """The tokens whose logits are read."""
        self.prompt_ends = torch.tensor(
            [paths[job.prompt + job.continuations[0][:-1]][len(job.prompt) - 1] for job in jobs]
        )
        """For each job, the last token of its prompt."""
        self._counts = [len(job.continuations) for job in jobs]

    @staticmethod
    def size(sequences: Collection[Tokens]) -> int:
        """About how many tokens a pass over these sequences computes."""
        return sum(map(len, sequences))

    @property
    def last_token(self) -> int:
        """The highest token id that is read or predicted."""
        return int(max(self.tokens.max(), self._targets.max()))

    def logits(self, network: Any) -> Tensor:
        """One pass. The logits of `rows`, shaped (rows, vocabulary)."""

        def keep_read(_: object, inputs: tuple[Tensor, ...]) -> Tensor:
            return inputs[0].flatten(0, 1)[None, self.rows]

        with network.get_output_embeddings().register_forward_pre_hook(keep_read):
            logits: Tensor = network(**self._inputs(network), use_cache=False).logits
        return logits[0].float()

    def by_continuation(self, logits: Tensor) -> tuple[Tensor, ...]:
        """For each continuation in turn, the logits that predict its tokens."""
        rows = logits.index_select(0, self._row_of_read.to(logits.device))
        return torch.split(rows, self._owners.bincount().tolist())

    def log_probabilities(self, logits: Tensor) -> tuple[Tensor, ...]:
        """For each job, the log-probability of each whole continuation, on the CPU."""
        rows = self._row_of_read.to(logits.device)
        reads = logits[rows, self._targets.to(logits.device)] - logits.logsumexp(-1)[rows]
        totals = torch.zeros(sum(self._counts), dtype=torch.float64)
        return torch.split(totals.index_add(0, self._owners, reads.cpu().double()), self._counts)

    def _lay_out(self, sequences: list[Tokens]) -> tuple[Tensor, dict[Tokens, list[int]]]:
        """The tokens, shaped (rows, length), and the numbers of each sequence's own."""
        rows: list[Tokens] = []
        paths, width = {}, max(map(len, sequences))
        # In this order, a sequence that starts another comes right after one that it starts.
        for sequence in sorted(sequences, reverse=True):
            if not rows or rows[-1][: len(sequence)] != sequence:
                rows.append(sequence + sequence[-1:] * (width - len(sequence)))
            paths[sequence] = [(len(rows) - 1) * width + place for place in range(len(sequence))]
        return torch.tensor(rows), paths

    def _inputs(self, network: Any) -> dict[str, object]:
        return {"input_ids": self.tokens.to(network.device)}


class TokenTree(TokenRows):
    """The same as one row of tokens, in which a shared prefix occurs once.

    Each token attends to its ancestors alone, so the row needs no padding.
    """

    @staticmethod
    def size(sequences: Collection[Tokens]) -> int:
        ordered = [(), *sorted(sequences)]
        return sum(len(it) - shared_length(before, it) for before, it in pairwise(ordered))

    def _lay_out(self, sequences: list[Tokens]) -> tuple[Tensor, dict[Tokens, list[int]]]:
        trie = Trie()
        paths = {sequence: trie.path(sequence) for sequence in sequences}
        self._parents = [parent for parent, _ in trie.nodes]
        self.positions = torch.zeros(len(trie.nodes), dtype=torch.long)
        for path in paths.values():
            self.positions[path] = torch.arange(len(path))
        return torch.tensor([[token for _, token in trie.nodes]]), paths

    def _inputs(self, network: Any) -> dict[str, object]:
        positions = self.positions[None].to(network.device)
        masks = self._masks(network)
        return super()._inputs(network) | {"position_ids": positions, "attention_mask": masks}

    def _masks(self, network: Any) -> Tensor | dict[str, Tensor]:
        """The attention mask, with any sliding window: transformers adds none to a 4D mask."""
        ancestors = torch.eye(len(self.positions), dtype=torch.bool).numpy()
        for node, parent in enumerate(self._parents):
            if parent != _ROOT:
                ancestors[node] |= ancestors[parent]
        visible = torch.from_numpy(ancestors)
        config = network.config.get_text_config()
        window = getattr(config, "sliding_window", None)
        if not window or self.positions.max() < window:
            return _additive(visible, network)
        near = _additive(visible & (self.positions[:, None] - self.positions < window), network)
        if not getattr(config, "layer_types", None):
            return near
        return {"full_attention": _additive(visible, network), "sliding_attention": near}


def _additive(visible: Tensor, network: Any) -> Tensor:
    mask = torch.zeros(visible.shape, dtype=network.dtype)
    return mask.masked_fill_(~visible, torch.finfo(mask.dtype).min)[None, None].to(network.device)
