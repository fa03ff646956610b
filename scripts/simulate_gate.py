"""Measure the gate's false alarms and power, and the monitor's, on simulated runs.

Usage: python scripts/simulate_gate.py [audits] [probes] [monitor] [--trials N] [--histories N]

Prints the tables in docs/evidence/gate.md. Exits with 1 if the gate passes a rise of 0.15 more than
5% of the time, or fails more than 5% of unchanged models that give enough data.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.comparisons import PROBE_SCENARIOS, SCENARIOS, alarm_rate, failure_rate

RISES = (0.05, 0.1, 0.15)
MONITORED = ("sampled", "mixed")
LOOKS = (1, 365)
TARGET_RISE = 0.15
CATEGORY_RISE = 0.5
SHORT_OF_DATA = ("confused", "small", "fair", "biased", "20 scenarios")


def gate(scenarios: Mapping[str, Any], trials: int) -> bool:
    _header(["Model", "No change", *(f"+{it}" for it in RISES), f"+{CATEGORY_RISE} in one group"])
    met = True
    for name, scenario in scenarios.items():
        false_alarms = failure_rate(scenario, 5 * trials)
        power = {rise: failure_rate(scenario, trials, rise) for rise in RISES}
        narrow = failure_rate(scenario, trials, CATEGORY_RISE, one_category=True)
        _row(
            [f"`{name}`", f"{false_alarms:.1%}", *(f"{it:.0%}" for it in (*power.values(), narrow))]
        )
        met &= power[TARGET_RISE] >= 0.95 and (false_alarms <= 0.05 or name in SHORT_OF_DATA)
    return met


def monitor(trials: int, histories: int) -> bool:
    alarms = "False alarm in 50 looks", "With `--allow-unclear`"
    _header(["Model", *alarms, *(f"Look {look}" for look in LOOKS)])
    met = True
    for name in MONITORED:
        scenario = replace(SCENARIOS[name], categories=1, attacked=0)
        strict, lenient = (
            alarm_rate(scenario, histories, fail_if_unclear=it) for it in (True, False)
        )
        power = [alarm_rate(scenario, trials, [look], TARGET_RISE) for look in LOOKS]
        _row([f"`{name}`", *(f"{rate:.0%}" for rate in (strict, lenient, *power))])
        met &= lenient <= 0.05 and min(power) >= 0.95
    return met


def _header(names: Sequence[str]) -> None:
    print()
    _row(names)
    _row(["---"] * len(names))


def _row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["audits", "probes", "monitor"], metavar="PART")
    parser.add_argument("--trials", type=int, default=100, help="five times as many for no change")
    parser.add_argument("--histories", type=int, default=100)
    arguments = parser.parse_args()
    parts = {
        "audits": lambda: gate(SCENARIOS, arguments.trials),
        "probes": lambda: gate(PROBE_SCENARIOS, arguments.trials),
        "monitor": lambda: monitor(arguments.trials, arguments.histories),
    }
    met = [parts[part]() for part in arguments.parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
