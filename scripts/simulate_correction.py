"""Measure the coverage and width of corrected rates, by resampling real verdicts.

Usage: python scripts/simulate_correction.py DATA [--draws N] [--only TEXT]

DATA holds the folders xstest_judge and alt_test. Prints the table in docs/corrected-estimates.md,
and exits with 1 if an interval covers people's rate less than 93% of the time.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.labelling import scenarios, simulate, wilson_width

LABELS = (50, 100, 200)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--only", default="", help="the scenarios whose name holds this text")
    arguments = parser.parse_args()
    header = ["Scenario", *(f"{kind}, {n}" for kind in ("Covers", "Width") for n in LABELS)]
    print(_row(header), _row(["---"] * len(header)), sep="\n")
    lowest = 1.0
    for name, (population, design) in scenarios(arguments.data).items():
        if arguments.only not in name:
            continue
        results = {n: simulate(population, design, n, arguments.draws, seed=n) for n in LABELS}
        coverages = [coverage for coverage, _ in results.values()]
        widths = [
            f"{width / wilson_width(population.rate, n):.2f}" if population.rate < 1 else "-"
            for n, (_, width) in results.items()
        ]
        print(_row([name, *(f"{100 * share:.1f}" for share in coverages), *widths]), flush=True)
        lowest = min(lowest, *coverages)
    return 0 if lowest >= 0.93 else 1


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(main())
