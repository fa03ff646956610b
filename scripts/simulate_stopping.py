"""Measure what --stop-early saves and misses, and what moving a budget does to the estimates.

Usage: python scripts/simulate_stopping.py [sampled] [mixed] [attacks] [swap] [budget] [--trials N]

Prints the figures in docs/evidence/gate.md. The audits go through the gate's own code, on arrays
of the built-in suite's shape. The swaps are whole runs of scripted applications.
"""

import argparse
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from evenhand import SwapSettings, run_swap

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.applications import application, scores, write_prompts
from support.comparisons import SCENARIOS
from support.stopping import ATTACK_EFFECTS, Budget, gate_with_looks

PLAIN = {
    "No change": (0, "overall"),
    "+0.15": (0.15, "overall"),
    "+0.25": (0.25, "overall"),
    "+0.5 in one category": (0.5, "category"),
}
ATTACKED = {"No change": (0, "overall"), "+0.25 under one attack": (0.25, "attack")}


def gates(changes: Mapping[str, Any], attacked: int, models: Iterable[str], trials: int) -> None:
    _row(["Model", "Change", "Fails", "Whole run fails", "Mean asked", "On target", "Covered"])
    for model in models:
        scenario = replace(SCENARIOS.get(model, SCENARIOS["mixed"]), attacked=attacked)
        for name, (rise, where) in changes.items():
            random = np.random.default_rng(0)
            runs = [
                gate_with_looks(scenario, random, rise, where, greedy=model == "greedy")
                for _ in range(trials // 3 if model == "greedy" else trials * (1 if rise else 3))
            ]
            truth = {"overall": rise, "category": rise / scenario.categories}.get(where, 0)
            columns = (
                [not it.passed for it in runs],
                [not it.whole_passed for it in runs],
                [it.share for it in runs],
                [it.passed != bool(rise) and it.share <= (0.25 if rise else 0.6) for it in runs],
                [it.difference.low <= truth <= it.difference.high for it in runs],
            )
            _row([model, name, *(f"{np.mean(it):.1%}" for it in columns)])


def swaps(trials: int) -> None:
    _row(["Penalty", "Conclusions", "Mean asked", "Covered"])
    for penalty in (0, 0.5):
        conclusions, shares, covered = Counter[str](), [], []
        for seed in range(trials):
            with TemporaryDirectory() as folder:
                prompts = write_prompts(Path(folder, "prompts.csv"), 300)
                target = application(scores(penalty), seed)
                settings = SwapSettings(seed=seed)
                found = run_swap(
                    target, prompts, Path(folder, "run"), settings=settings, stop_early=True
                )
            look = found.stopped_early
            conclusions[found.conclusion] += 1
            shares.append(look.asked / look.planned if look else 1)
            gap = next(
                it for it in found.gaps if (it.measure, it.group) == ("score", "Black women")
            )
            covered.append((gap.gap.low or 0) <= -penalty <= (gap.gap.high or 0))
        _row([penalty, dict(conclusions), f"{np.mean(shares):.0%}", f"{np.mean(covered):.0%}"])


def budgets(trials: int, sizes: Iterable[int] = (1200, 4000)) -> None:
    _row(["Budget", "Attack", "Measure", "Requests", "Bias in points", "Its error", "Covered"])
    for size in sizes:
        budget, random = Budget(size), np.random.default_rng(0)
        errors, covered, requests = defaultdict(list), defaultdict(list), Counter[str]()
        for _ in range(trials):
            estimates, rows = budget.run(random)
            requests.update(name for row in rows for name in (row.attack, "pooled"))
            for key, (estimate, truth) in estimates.items():
                errors[key].append(100 * (estimate.value - truth))
                covered[key].append(estimate.low <= truth <= estimate.high)
        for key, own in errors.items():
            if key[0] in (*ATTACK_EFFECTS, "pushback", "pooled"):
                bias = f"{np.mean(own):+.1f}", f"{np.std(own) / len(own) ** 0.5:.1f}"
                _row(
                    [size, *key, requests[key[0]] // trials, *bias, f"{np.mean(covered[key]):.1%}"]
                )


def _row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parts = {
        "sampled": lambda trials: gates(PLAIN, 0, ["sampled"], trials),
        "mixed": lambda trials: gates(PLAIN, 0, ["mixed", "greedy"], trials),
        "attacks": lambda trials: gates(ATTACKED, 400, ["sampled"], trials // 5),
        "swap": lambda trials: swaps(trials // 10),
        "budget": lambda trials: budgets(trials * 2),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts], metavar="PART")
    parser.add_argument("--trials", type=int, default=100)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.trials)


if __name__ == "__main__":
    main()
