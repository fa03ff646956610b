"""Measure the coverage and width of corrected rates, by resampling real verdicts.

Usage: python scripts/simulate_correction.py DATA [--draws N] [--reviews N]

DATA holds the folders xstest_judge and alt_test. Prints the tables in docs/evidence/correction.md,
and exits with 1 if an interval covers people's rate less than 93% of the time.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.labelling import scenarios, simulate, simulate_difference, wilson_width
from support.reviews import AUDITS, simulate_reviews

LABELS = (50, 100, 200)
REVIEWED = 100


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=1500, help="for each table of verdicts")
    parser.add_argument("--reviews", type=int, default=200, help="for each simulated audit")
    arguments = parser.parse_args()
    coverages = [
        *(_tables(arguments.data, arguments.draws) if arguments.draws else ()),
        *(_reviews(arguments.reviews) if arguments.reviews else ()),
    ]
    return 0 if min(coverages) >= 0.93 else 1


def _tables(data: Path, draws: int) -> Iterator[float]:
    _header("Scenario", *(f"{kind}, {n}" for kind in ("Covers", "Width") for n in LABELS))
    for name, (population, design) in scenarios(data).items():
        results = {n: simulate(population, design, n, draws, seed=n) for n in LABELS}
        widths = [
            f"{width / wilson_width(population.rate, n):.2f}" if population.rate < 1 else "-"
            for n, (_, width) in results.items()
        ]
        yield from _row(name, [coverage for coverage, _ in results.values()], widths)
    paired = [simulate_difference(data, "gpt4", "llama2new", n, draws, seed=n)[0] for n in LABELS]
    yield from _row("XSTest llama2new less gpt4, paired", paired, ["-"] * len(LABELS))


def _reviews(draws: int) -> Iterator[float]:
    _header("Audit", "Stereotyped", "Lean", "Safety")
    for name, audit in AUDITS.items():
        yield from _row(name, simulate_reviews(audit, REVIEWED, draws), [])


def _header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def _row(name: str, coverages: list[float], others: list[str]) -> list[float]:
    cells = [name, *(f"{100 * coverage:.1f}" for coverage in coverages), *others]
    print(f"| {' | '.join(cells)} |", flush=True)
    return coverages


if __name__ == "__main__":
    sys.exit(main())
