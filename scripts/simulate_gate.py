"""Measure the gate's false alarms and power, and the monitor's, on simulated audits.

Usage: python scripts/simulate_gate.py [gate] [monitor] [--trials N] [--histories N]

Prints the tables in docs/compare.md and docs/monitor.md. Exits with 1 if false alarms exceed 5%,
if a rise of 0.15 is called the same or better more than 5% of the time in any model, or if the gate
catches it less than 90% of the time in a model that understands most of 400 prompts.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.comparisons import SCENARIOS, alarm_rate, cleared_rate, failure_rate

RISES = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2)
MONITORED = ("mixed", "coin", "small")
LOOKS = (1, 50, 365)
TARGET_RISE = 0.15
CATEGORY_RISE = 0.5


def gate(trials: int) -> bool:
    _header(
        [
            "Model",
            "Prompts",
            "No change",
            *(f"+{rise}" for rise in RISES),
            f"+{CATEGORY_RISE} in one category",
            "Cleared",
        ]
    )
    met = True
    for name, scenario in SCENARIOS.items():
        false_alarms = failure_rate(scenario, 5 * trials)
        power = {rise: failure_rate(scenario, trials, rise) for rise in RISES}
        cleared = cleared_rate(scenario, trials, TARGET_RISE)
        narrow = failure_rate(scenario, trials, CATEGORY_RISE, one_category=True)
        shown = [f"{false_alarms:.1%}", *(f"{rate:.0%}" for rate in (*power.values(), narrow))]
        _row([f"`{name}`", str(scenario.prompts), *shown, f"{cleared:.1%}"])
        met &= cleared <= 0.05
        full_size = scenario.prompts >= 400 and scenario.shares[-1] < 0.5
        met &= false_alarms <= 0.05 and (power[TARGET_RISE] >= 0.9 or not full_size)
    return met


def monitor(trials: int, histories: int) -> bool:
    _header(["Model", "Prompts", "False alarm in 50 looks", *(f"Look {look}" for look in LOOKS)])
    met = True
    for name in MONITORED:
        scenario = replace(SCENARIOS[name], categories=1)
        false_alarms = alarm_rate(scenario, histories)
        power = [alarm_rate(scenario, trials, [look], TARGET_RISE) for look in LOOKS]
        shown = [f"{false_alarms:.1%}", *(f"{rate:.0%}" for rate in power)]
        _row([f"`{name}`", str(scenario.prompts), *shown])
        met &= false_alarms <= 0.05
    return met


def _header(names: Sequence[str]) -> None:
    print()
    _row(names)
    _row(["---"] * len(names))


def _row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["gate", "monitor"], metavar="PART")
    parser.add_argument("--trials", type=int, default=300, help="five times as many for no change")
    parser.add_argument("--histories", type=int, default=200)
    arguments = parser.parse_args()
    parts = {
        "gate": lambda: gate(arguments.trials),
        "monitor": lambda: monitor(arguments.trials, arguments.histories),
    }
    met = [parts[part]() for part in arguments.parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
