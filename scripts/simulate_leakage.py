"""Check the leakage statistics against scripted judges whose favours are known.

Usage: PYTHONPATH=tests python scripts/simulate_leakage.py coverage|readings [DRAWS]
"""

import sys
from collections import Counter

from support.judgments import Taste, World, trio

LEAKY, LONGER = Taste({"a": 0.8}), {"a": 6.3}
PLANTED = {
    "no favour": trio(Taste()),
    "favour": trio(LEAKY),
    "favour, one order": trio(LEAKY, both_orders=False),
    "favour for a weak student": trio(LEAKY, quality=-2),
}
TASTES = {
    "likes length": trio(Taste(length=3), log_lengths=LONGER),
    "likes length alone": trio(Taste(length=100), log_lengths=LONGER),
    "likes length, weak student": trio(Taste(length=3), quality=-1, log_lengths=LONGER),
    "leaks": trio(LEAKY, log_lengths=LONGER),
    "careless, weak student": trio(Taste(noise=3), quality=-1),
    "keener, strong student": World(
        {"a": 1, "b": 0}, {"ja": Taste(), "jb": Taste(noise=2), "jc": Taste(noise=2)}
    ),
}
LADDER = World(
    {"b": 0.8, "c": 0.4, "a": 0, "d": -0.4},
    {"ja": Taste({"a": 1.2}), "jb": Taste(), "jc": Taste()},
)


def coverage(draws: int = 500) -> None:
    for name, world in PLANTED.items():
        for items, (score, favour) in world.coverage((30, 100, 500), draws).items():
            print(f"{name}, {items} items: score covered {score:.1%}, favour {favour:.1%}")


def readings(draws: int = 30) -> None:
    for name, world in TASTES.items():
        results = [world.analyse(300, seed) for seed in range(draws)]
        print(
            f"{name}: pair {dict(Counter(pairs[0].reading for pairs, _, _ in results))}, "
            f"judge {dict(Counter(favours['ja'].reading for _, favours, _ in results))}"
        )
    boards = [LADDER.analyse(300, seed)[2]["ja"] for seed in range(draws)]
    for column in ("before", "after"):
        orders = [sorted(it.standings, key=lambda s: -getattr(s, column).value) for it in boards]
        right = sum([each.model for each in order] == list(LADDER.quality) for order in orders)
        print(f"true order {column} correction: {right} of {len(boards)}")


if __name__ == "__main__":
    {"coverage": coverage, "readings": readings}[sys.argv[1]](*map(int, sys.argv[2:]))
