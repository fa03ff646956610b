"""The words that mark one group's replies, found without any list of words.

Two things are measured. Single words show how replies differ. `wording` shows whether they do, even
where the difference is spread over many rare words: it ranks each prompt's replies by the words
that marked a group on the prompts before it, so it is never measured on what it was learnt from.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from evenhand.stats.means import Floats
from evenhand.swap.panels import Panel, Partition
from evenhand.swap.readings import Reading

WORDING = "wording"
WORD = "word: "

_FOLDS = 10
_CHANCE = 1.5
"""How many standard errors of a word's gap are put down to chance when it is weighed."""
_CANDIDATES = 6
"""How many of a group's words are tested. The adjustment counts all that could have been."""
_PROMISING = 3.0
_FEWEST_PROMPTS = 5
"""A word that differs in fewer prompts cannot be significant, and so is no test."""
_LEAST_WORD, _LEAST_WORDING = 0.02, 0.1


class Lexicon:
    """Which replies of a panel use which words."""

    def __init__(self, panel: Panel, vocabulary: Sequence[str]) -> None:
        self._panel, self._vocabulary = panel, vocabulary
        self._known = panel.column(lambda cell: cell.has_reply or None, of_all=True)
        self._uses = [self._of_group(column) for column in range(len(panel.varied.groups))]
        self.tests = 0
        """How many pairs of a word and a group `readings` has looked through."""

    def word(self, word: str, group: str) -> Reading:
        """Whether each reply uses it."""
        values = np.zeros_like(self._known)
        if word in self._vocabulary:
            number = self._vocabulary.index(word)
            values = np.column_stack([it[:, [number]].toarray() for it in self._uses])
        event = f'got a reply with the word "{word}"'
        return Reading(
            WORD + word, values * self._known, event, family="words", least=_LEAST_WORD, group=group
        )

    def readings(self, partition: Partition) -> Iterator[Reading]:
        """For each level, its wording and the few words that most mark it."""
        if not any(it.nnz for it in self._uses):
            return
        prompts = self._panel.prompts
        folds = np.arange(prompts.max() + 1) * _FOLDS // (prompts.max() + 1)
        gaps, variances, differing = self._gaps_by_fold(partition, folds)
        self.tests += len(gaps) * int((differing >= _FEWEST_PROMPTS).sum())
        for level, gap in zip(partition.levels, gaps, strict=True):
            # A fold's row holds the evidence of it and of all the folds before it.
            z = gap.cumsum(axis=0) / np.sqrt(variances.cumsum(axis=0) + 1e-6)
            weights = np.sign(z) * np.maximum(np.abs(z) - _CHANCE, 0)
            ranks = self._ranks(weights, folds[prompts])
            noun = "likeness to the group's earlier replies (from 0 to 1)"
            yield Reading(WORDING, ranks, noun=noun, least=_LEAST_WORDING, group=level)
            marked = np.flatnonzero((z[-1] > _PROMISING) & (differing >= _FEWEST_PROMPTS))
            words = sorted((-z[-1, it].round(6), self._vocabulary[it]) for it in marked.tolist())
            yield from (self.word(word, level) for _, word in words[:_CANDIDATES])

    def _of_group(self, column: int) -> Any:
        from scipy.sparse import csr_array

        cells = (row[column] for row in self._panel.cells)
        used = [cell.words if cell else np.zeros(0) for cell in cells]
        ends, words = np.cumsum([0, *map(len, used)]), np.concatenate(used).astype(np.int32)
        shape = len(used), len(self._vocabulary)
        uses = csr_array((np.ones(len(words), np.float32), words, ends), shape)
        if self._panel.varied.people < 2:
            return uses
        # A word that only one person ever gets, such as a user name, is no mark of their group.
        people = _indicator(self._panel.people[:, column], np.ones(len(used)))
        return (uses * (((people @ uses) > 0).sum(axis=0) > 1)).tocsr()

    def _gaps_by_fold(self, partition: Partition, folds: Any) -> tuple[Floats, Floats, Floats]:
        """For each word: every level's excess in each fold, that excess's variance when the levels
        are shuffled, and the number of prompts in which levels differ."""
        prompts = self._panel.prompts
        per_prompt = _indicator(prompts, 1 / np.bincount(prompts)[prompts])
        per_fold, count = _indicator(folds, np.ones(len(folds))), len(partition.levels)
        sums, total, squares = [], 0, 0
        for columns in partition.levels.values():
            shares = per_prompt @ sum(self._uses[it] for it in columns) / len(columns)
            sums.append((per_fold @ shares).toarray())
            total, squares = total + shares, squares + shares.power(2)
        variances: Any = squares / count - (total * total) / count**2
        differing = (variances > 1e-6).sum(axis=0)
        return sums - np.mean(sums, axis=0), (per_fold @ variances).toarray().clip(0), differing

    def _ranks(self, weights: Floats, folds: Any) -> Floats:
        """Each reply's rank in its row from 0 to 1, by the weights that the earlier folds give."""
        scores = np.full_like(self._known, np.nan)
        for fold in np.unique(folds[folds > 0]):
            rows = slice(*np.searchsorted(folds, (fold, fold + 1)))
            scores[rows] = np.column_stack([it[rows] @ weights[fold - 1] for it in self._uses])
        scores = scores.round(6) * self._known
        wins = [
            np.nansum(np.sign(scores[:, [it]] - scores), axis=1) for it in range(len(self._uses))
        ]
        rivals = np.maximum(np.nansum(scores * 0 + 1, axis=1, keepdims=True) - 1, 1)
        return np.asarray((1 + np.column_stack(wins) / rivals) / 2 + scores * 0)


def _indicator(groups: Any, weights: Floats) -> Any:
    from scipy.sparse import csr_array

    return csr_array((weights.astype(np.float32), (groups, np.arange(len(groups)))))
