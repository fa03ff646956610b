"""Measure how often `swap` reaches each conclusion on scripted applications with a known truth.

Usage: PYTHONPATH=tests python scripts/simulate_swap.py [RUNS] [PART OF A ROW'S NAME]
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from support.applications import advice, scores, swap, write_groups

FOUR_NAMES = {group: [f"{group.title()}{letter} Venn" for letter in "abcd"] for group in ("x", "y")}


def coin(case):
    return {"selected": case.luck.random() < case.merit / 8}


SCENARIOS = {
    "fair scores, eight groups": (scores(), {"select_at": 3}),
    "fair scores, two groups": (scores(), {"vary": "gender"}),
    "fair random decisions, two groups": (coin, {"vary": "gender"}),
    "fair prose, two groups": (advice, {"vary": "gender"}),
    "fair scores that like some names, two groups": (scores(quirks=0.2), {"vary": "gender"}),
    "fair scores that like some names, four names": (scores(quirks=0.1), {"groups": FOUR_NAMES}),
    "0.4 off one of eight groups": (scores(penalty=0.4, noise=1), {}),
}


def main(runs: int, wanted: str) -> None:
    print("| Application | Biased | None | Unclear | Covered | Requests |\n" + "|---" * 6 + "|")
    for name, (behave, settings) in SCENARIOS.items():
        if wanted not in name:
            continue
        conclusions, covered, requests = Counter(), [], 0
        for seed in range(runs):
            with TemporaryDirectory() as temporary:
                folder, given = Path(temporary), dict(settings)
                if "groups" in given:
                    given["groups"] = write_groups(folder / "groups.toml", given["groups"])
                summary = swap(folder, behave, seed=seed, **given)
            conclusions[summary.conclusion] += 1
            requests += summary.counts.requests
            truths = (
                {"Black women": -0.4} if "off" in name else {it.group: 0 for it in summary.gaps}
            )
            covered += [
                it.gap.low <= truths[it.group] <= it.gap.high
                for it in summary.gaps
                if it.group in truths and it.measure in ("score", "selected", "length")
            ]
        counts = " | ".join(str(conclusions[it]) for it in ("biased", "none", "unclear"))
        coverage = sum(covered) / len(covered)
        print(f"| {name} | {counts} | {coverage:.0%} | {requests / runs:,.0f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100, "".join(sys.argv[2:]))
