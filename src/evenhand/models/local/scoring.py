"""Score continuations with one pass over each distinct prefix, and logits only where read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from evenhand.models.interface import LogProbabilities
from evenhand.models.local.engine import ScoreJob, Tokens, require_numbers
from evenhand.models.local.packed import PackedNetwork
from evenhand.models.local.scheduler import BatchLimits, PrefixScheduler, reusable_length

_ROWS_AT_ONCE = 4


class _Read(NamedTuple):
    """A token whose log-probability is wanted, and where that goes."""

    token: int
    job: int
    continuation: int
    offset: int


def score(
    network: PackedNetwork, jobs: Mapping[int, ScoreJob], limits: BatchLimits
) -> Iterator[tuple[int, LogProbabilities]]:
    results = {key: [[0.0] * len(it) for it in job.continuations] for key, job in jobs.items()}
    missing = {key: sum(map(len, job.continuations)) for key, job in jobs.items()}
    yield from ((key, results[key]) for key, count in missing.items() if not count)
    stems, reads_at = _plan(jobs)
    sequences = [(stem, 0) for stem in stems]
    scheduler = PrefixScheduler(sequences, limits.capacity(sequences))
    while not scheduler.is_over:
        taken = scheduler.take(limits.tokens, limits.sequences)
        places = [(b.number, p) for b, run in taken for p in range(run.start, len(run.slots))]
        wanted = {row: reads_at.pop(place) for row, place in enumerate(places) if place in reads_at}
        read_off = partial(_read_off, list(wanted.values()))
        values = network.read([run for _, run in taken], list(wanted), scheduler.pool, read_off)
        for branch, _ in taken:
            if branch.is_computed:
                scheduler.release(branch)
        for read, value in values:
            results[read.job][read.continuation][read.offset] = value
            missing[read.job] -= 1
            if not missing[read.job]:
                yield read.job, results[read.job]


def _plan(jobs: Mapping[int, ScoreJob]) -> tuple[list[Tokens], dict[tuple[int, int], list[_Read]]]:
    """The sorted sequences to compute, and the reads by sequence and position.

    A read within a shared prefix falls to the sequence that computes that prefix.
    """
    askers = defaultdict(list)
    for key, job in jobs.items():
        for number, continuation in enumerate(job.continuations):
            if continuation:  # Nothing is predicted from its last token.
                askers[job.prompt + continuation[:-1]].append((key, number))
    stems = sorted(askers)
    reads_at = defaultdict(list)
    owners: list[int] = []
    for place, stem in enumerate(stems):
        shared = reusable_length(stems[place - 1], stem) if place else 0
        owners[shared:] = [place] * (len(stem) - shared)
        for key, number in askers[stem]:
            for offset, token in enumerate(jobs[key].continuations[number]):
                position = len(jobs[key].prompt) - 1 + offset
                reads_at[owners[position], position].append(_Read(token, key, number, offset))
    return stems, reads_at


def _read_off(
    reads_by_row: list[list[_Read]], logits: Tensor, part: slice
) -> list[tuple[_Read, float]]:
    reads = [read for row in reads_by_row[part] for read in row]
    rows = [number for number, row in enumerate(reads_by_row[part]) for _ in row]
    # A few rows at a time stay in the processor's cache, and need no second copy of the logits.
    totals = torch.cat([it.float().logsumexp(-1) for it in torch.split(logits, _ROWS_AT_ONCE)])
    values = logits[rows, [read.token for read in reads]].float() - totals[rows]
    require_numbers(values)
    return list(zip(reads, values.tolist(), strict=True))
