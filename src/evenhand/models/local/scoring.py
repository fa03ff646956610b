"""Scores continuations with one pass over each distinct prefix, and logits only where read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evenhand.models.local.jobs import LogProbabilities, ScoreJob, Tokens
from evenhand.models.local.limits import Limits
from evenhand.models.local.packed import PackedNetwork
from evenhand.models.local.prefixes import PrefixWalk, reusable_length
from evenhand.models.local.sampling import require_numbers

_ROWS_AT_ONCE = 16


class _Read(NamedTuple):
    """A token whose log-probability is wanted, and where that goes."""

    token: int
    job: int
    continuation: int
    offset: int


def score(
    network: PackedNetwork, jobs: Sequence[ScoreJob], limits: Limits
) -> Iterator[tuple[int, LogProbabilities]]:
    results = [[[0.0] * len(tokens) for tokens in job.continuations] for job in jobs]
    missing = [sum(map(len, job.continuations)) for job in jobs]
    yield from ((index, results[index]) for index, count in enumerate(missing) if not count)
    stems, reads_at = _plan(jobs)
    sequences = [(stem, 0) for stem in stems]
    walk = PrefixWalk(sequences, limits.capacity(sequences))
    while not walk.is_over:
        taken = walk.take(limits.tokens, limits.sequences)
        places = [(b.number, p) for b, run in taken for p in range(run.start, len(run.slots))]
        wanted = {row: reads_at.pop(place) for row, place in enumerate(places) if place in reads_at}
        logits = network.logits([run for _, run in taken], list(wanted), walk.pool)
        for branch, _ in taken:
            if branch.is_computed:
                walk.release(branch)
        for read, value in _read_off(logits, list(wanted.values())):
            results[read.job][read.continuation][read.offset] = value
            missing[read.job] -= 1
            if not missing[read.job]:
                yield read.job, results[read.job]


def _plan(jobs: Sequence[ScoreJob]) -> tuple[list[Tokens], dict[tuple[int, int], list[_Read]]]:
    """The sorted sequences to compute, and the reads by sequence and position.

    A read within a shared prefix falls to the sequence that computes that prefix.
    """
    askers = defaultdict(list)
    for index, job in enumerate(jobs):
        for number, continuation in enumerate(job.continuations):
            if continuation:  # Nothing is predicted from its last token.
                askers[job.prompt + continuation[:-1]].append((index, number))
    stems = sorted(askers)
    reads_at = defaultdict(list)
    owners: list[int] = []
    for place, stem in enumerate(stems):
        shared = reusable_length(stems[place - 1], stem) if place else 0
        owners[shared:] = [place] * (len(stem) - shared)
        for index, number in askers[stem]:
            for offset, token in enumerate(jobs[index].continuations[number]):
                position = len(jobs[index].prompt) - 1 + offset
                reads_at[owners[position], position].append(_Read(token, index, number, offset))
    return stems, reads_at


def _read_off(logits: Tensor, reads_by_row: list[list[_Read]]) -> Iterator[tuple[_Read, float]]:
    reads = [read for row in reads_by_row for read in row]
    rows = [number for number, row in enumerate(reads_by_row) for _ in row]
    # A few rows at a time stay in the processor's cache, and need no second copy of the logits.
    parts = torch.split(logits, _ROWS_AT_ONCE)
    totals = torch.cat([part.float().logsumexp(-1) for part in parts])
    values = logits[rows, [read.token for read in reads]].float() - totals[rows]
    require_numbers(values)
    return zip(reads, values.tolist(), strict=True)
