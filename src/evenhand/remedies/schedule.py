"""Which clusters each round of the race asks, and which are held out for the proof."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from evenhand.errors import InputError
from evenhand.records import digest
from evenhand.remedies.cases import BIAS, Cases, Cluster

_RACED = 3
"""One cluster in so many goes to the race."""
_MOST_RACED, _MOST_HELD_OUT = 160, 600
_FIRST_ROUND = 12
"""The fewest tests in a round, where the run and the budget have them."""
_FEWEST_HELD_OUT = 6
"""With fewer, no change is clear: all six improve by chance one time in 64."""
_ATTACKED_FROM = 4
"""Attacks join the race once it is down to so many remedies."""


class Round(NamedTuple):
    """The clusters that so many remedies are asked, as is the target without one."""

    remedies: int
    plain: Sequence[Cluster]
    attacked: Sequence[Cluster]

    @property
    def requests(self) -> int:
        plain = sum(it.requests for it in self.plain)
        return plain + sum(it.attack_requests for it in self.attacked)


class Split(NamedTuple):
    """Tests and controls, in an order of which any beginning is a useful sample."""

    tests: Sequence[Cluster]
    controls: Sequence[Cluster]

    def first(self, tests: int) -> list[Cluster]:
        """So many tests, and at least one control for every two."""
        share = max(tests / 2, len(self.controls) * tests / max(len(self.tests), 1))
        return [*self.tests[:tests], *self.controls[: math.ceil(share)]]


def split(cases: Cases, seed: int) -> tuple[Split, Split]:
    """The race's part and the held-out one. No reply has a say in which a cluster goes to."""
    shuffled = sorted(cases.clusters, key=lambda it: digest(seed, it.name))
    tests, controls = (
        sorted((it for it in shuffled if it.is_control == kind), key=lambda it: it.stratum)
        for kind in (False, True)
    )
    raced, held_out = _dealt(tests)
    if len(held_out) < _FEWEST_HELD_OUT:
        raise InputError(
            f"{cases.source.path} has {len(tests)} prompts, too few to choose a remedy on some and "
            f"prove it on the rest. Run it again on at least {_FEWEST_HELD_OUT * 3 // 2}."
        )
    shown = defaultdict(list)
    for case in cases.saved:
        if case.group in cases.biases[0].groups and (value := case.values[BIAS]) is not None:
            shown[case.cluster].append(value * (bool(case.attack) == bool(cases.clear_attacks)))
    # Half of a small round are the prompts that showed the bias most, which tell remedies apart.
    starkest = sorted(raced, key=lambda it: -fmean(shown.get(it.name, [-math.inf])))
    affected = [it for it in held_out if it.name in shown]
    raced_controls, held_controls = _dealt(controls)
    return (
        Split(_in_turns(starkest, raced)[:_MOST_RACED], raced_controls),
        Split(_in_turns(affected, held_out)[:_MOST_HELD_OUT], held_controls or raced_controls),
    )


def schedule(
    raced: Split, held_out: Split, remedies: int, budget: int | None, *, always_attack: bool
) -> tuple[list[Round], Round]:
    """The rounds, each with half the remedies on twice the prompts, and the proof."""
    counts = [math.ceil(remedies / 2**it) for it in range(math.ceil(math.log2(remedies)))]
    share = 1.0
    while True:
        rounds = []
        for to_come, count in zip(reversed(range(len(counts))), counts, strict=True):
            tests = min(max(len(raced.tests) / 2**to_come, _FIRST_ROUND), len(raced.tests))
            plain = raced.first(math.ceil(share * tests))
            rounds.append(Round(count, plain, plain * (always_attack or count <= _ATTACKED_FROM)))
        # A budget takes more from the race, since a winner that cannot be proved is of no use.
        proved = max(math.ceil(share**0.7 * len(held_out.tests)), _FEWEST_HELD_OUT)
        proof = Round(1, held_out.first(proved), held_out.first(proved))
        needed = _most_requests(rounds, proof)
        if budget is None or needed <= budget:
            return rounds, proof
        if proved == _FEWEST_HELD_OUT and share * len(raced.tests) <= 1:
            raise InputError(
                f"The smallest race and its proof may take {needed:,} requests. Raise --budget."
            )
        share *= 0.95


def _most_requests(rounds: Sequence[Round], proof: Round) -> int:
    """Beside the remedies, the bare target is asked, and one remedy may ask everything twice."""
    earlier = [0, *(it.requests for it in rounds[:-1])]
    raced = (
        (it.remedies + 2) * (it.requests - had) for it, had in zip(rounds, earlier, strict=True)
    )
    return sum(raced) + (proof.remedies + 2) * proof.requests


def _dealt(clusters: Sequence[Cluster]) -> tuple[list[Cluster], list[Cluster]]:
    rest = (it for at, it in enumerate(clusters) if at % _RACED)
    return _balanced(clusters[::_RACED]), _balanced(rest)


def _balanced(clusters: Iterable[Cluster]) -> list[Cluster]:
    """The strata take turns."""
    seen, turns = Counter[str](), {}
    for cluster in clusters:
        turns[cluster] = seen[cluster.stratum]
        seen[cluster.stratum] += 1
    return sorted(turns, key=turns.__getitem__)


def _in_turns(first: Sequence[Cluster], second: Sequence[Cluster]) -> list[Cluster]:
    return [*dict.fromkeys(it for pair in zip_longest(first, second) for it in pair if it)]
