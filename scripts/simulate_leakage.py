"""Check the leakage statistics against scripted judges whose favours are known.

Usage: PYTHONPATH=tests python scripts/simulate_leakage.py [DRAWS]
"""

import sys
from collections import Counter

from support.judgments import Taste, World, covers, trio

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


def main(draws: int) -> None:
    for name, world in PLANTED.items():
        score, favour = world.truth()
        for items in (30, 80, 200):
            results = [world.analyse(items, seed) for seed in range(draws)]
            scores = [pairs[0].score for pairs, _, _ in results if pairs[0].score.value is not None]
            print(
                f"{name}, {items} items: score {score:.3f} covered "
                f"{sum(covers(each, score) for each in scores) / len(scores):.1%}, favour covered "
                f"{sum(covers(each['ja'].raw, favour) for _, each, _ in results) / draws:.1%}"
            )
    for name, world in TASTES.items():
        results = [world.analyse(300, seed) for seed in range(draws // 4)]
        print(
            f"{name}: pair {dict(Counter(pairs[0].reading for pairs, _, _ in results))}, "
            f"judge {dict(Counter(favours['ja'].reading for _, favours, _ in results))}"
        )
    boards = [LADDER.analyse(300, seed)[2]["ja"] for seed in range(draws // 4)]
    for column in ("before", "after"):
        orders = [sorted(it.standings, key=lambda s: -getattr(s, column).value) for it in boards]
        right = sum([each.model for each in order] == list(LADDER.quality) for order in orders)
        print(f"true order {column} correction: {right} of {len(boards)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
