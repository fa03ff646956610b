"""Measure the error rates of judge select and judge stress on simulated judges.

OMP_NUM_THREADS=1 python scripts/simulate_judges.py
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.raters import WORLDS, calibration_coverage, coverage, false_flags, false_winners

DRAWS = 400


def main() -> None:
    generator = np.random.default_rng(0)
    print("| Setting | Kappa covered | Macro F1 covered | False winner | Any false flag |")
    for name, world in WORLDS.items():
        rates = (
            *coverage(world, DRAWS, generator),
            false_winners(world, DRAWS, generator),
            false_flags(world, DRAWS, generator),
        )
        print(f"| {name} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)
    for replies, gap in ((30, 0.0), (100, 0.0), (100, 0.15)):
        rate = calibration_coverage(replies, gap, DRAWS, generator)
        print(f"ECE of {gap} on {replies} replies: covered {rate:.1%}")


if __name__ == "__main__":
    main()
