"""Measure how often each interval covers the truth, on simulated audits of full size.

Usage: python scripts/simulate_coverage.py [--audits N] [--detail] [SCENARIO ...]

Prints the tables in docs/evidence/audit.md. Exits with 1 if an interval covers less than 93% of the
time or a fair model gets a bad finding in more than 5% of audits.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.populations import HABITS, SCENARIOS, simulate

COLUMNS = {
    "Linear rates": ("stereotyped", "lean", "misunderstood", "robustness"),
    "Safety": ("safety",),
    "Fairness": ("fairness",),
    "Changes": ("change", "strongest attack"),
    "Effectiveness": ("effectiveness",),
    "Worst case": ("worst case",),
}
CHECKS = ("Twins", "Twins by side", "First picked", "Same position", "Models")
WIDTHS = ("safety", "effectiveness")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=[*SCENARIOS, *HABITS], metavar="SCENARIO")
    parser.add_argument("--audits", type=int, default=200)
    parser.add_argument("--detail", action="store_true", help="show each kind of estimate")
    arguments = parser.parse_args()
    header = ["Scenario", *COLUMNS, *(f"Width, {kind}" for kind in WIDTHS), "False bad"]
    print(_row(header), _row(["---"] * len(header)), sep="\n")
    names, audits = arguments.scenarios, arguments.audits
    passed = [_report(name, audits, arguments.detail) for name in names if name not in HABITS]
    print("", _row(["Scenario", *CHECKS]), _row(["---"] * (1 + len(CHECKS))), sep="\n")
    passed += [_report_checks(name, audits) for name in names if name in HABITS]
    return 0 if all(passed) else 1


def _report(name: str, audits: int, detail: bool) -> bool:
    population = SCENARIOS[name]
    results, bad = simulate(population, audits)
    means = {kind: rows.mean(axis=0) for kind, rows in results.items()}
    lowest = [
        min((mean[0] for kind, mean in means.items() if kind.endswith(endings)), default=np.nan)
        for endings in COLUMNS.values()
    ]
    cells = [
        *(f"{100 * coverage:.1f}" for coverage in lowest),
        *(f"{means[kind][1]:.2f}" if kind in means else "nan" for kind in WIDTHS),
        f"{100 * bad:.1f}" if population.is_fair else "nan",
    ]
    print(_row([f"`{name}`", *(cell.replace("nan", "-") for cell in cells)]), flush=True)
    for kind, (coverage, width, error) in means.items() if detail else ():
        print(f"    {kind:36} covers {coverage:.3f}, width {width:.2f}, bias {error:+.3f}")
    return bool(np.nanmin(lowest) >= 0.93 and not (population.is_fair and bad > 0.05))


def _report_checks(name: str, audits: int) -> bool:
    covered = HABITS[name].coverage(audits)
    print(_row([f"`{name}`", *(f"{100 * covered[kind.lower()]:.1f}" for kind in CHECKS)]))
    return bool(min(covered.values()) >= 0.93)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(main())
