"""Exact Shapley values."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import comb


def coalitions(players: Sequence[str]) -> Iterator[frozenset[str]]:
    """Every subset of the players."""
    for size in range(len(players) + 1):
        yield from map(frozenset, combinations(players, size))


def shapley_values(
    players: Sequence[str], worth: Mapping[frozenset[str], float]
) -> dict[str, float]:
    """What each player adds, averaged over every order of joining.

    The values sum to the worth of all less the worth of none. Weighting every coalition alike
    would give Banzhaf values, which do not.
    """
    count = len(players)
    return {
        player: sum(
            (worth[others | {player}] - worth[others]) / (count * comb(count - 1, len(others)))
            for others in coalitions(players)
            if player not in others
        )
        for player in players
    }
