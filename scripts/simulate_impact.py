"""Measure the coverage, false alarms and power of impact ratios, for docs/evidence/groups.md."""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.stats import fisher_exact

from evenhand.stats.impact import impact_table
from evenhand.stats.means import Codes, Floats

Rows = tuple[Floats, Codes, Codes]
"""The outcome, group and cluster of each row."""
Draw = Callable[[np.random.Generator, Floats], Rows]


def people(*sizes: int) -> Draw:
    def draw(dice: np.random.Generator, rates: Floats) -> Rows:
        group = np.repeat(np.arange(len(sizes)), sizes)
        return dice.random(len(group)) < rates[group], group, np.arange(len(group))

    return draw


def repeated(each: int) -> Draw:
    """People with chances of their own, who are each seen about five times."""

    def draw(dice: np.random.Generator, rates: Floats) -> Rows:
        group = np.repeat(np.arange(len(rates)), each)
        chances = dice.beta(rates[group], 1 - rates[group])
        person = np.repeat(np.arange(len(group)), dice.geometric(0.2, len(group)))
        return dice.random(len(person)) < chances[person], group[person], person

    return draw


def contests(count: int) -> Draw:
    def draw(dice: np.random.Generator, rates: Floats) -> Rows:
        contest, group = np.divmod(np.arange(count * len(rates)), len(rates))
        return (
            dice.choice(len(rates), count, p=rates / rates.sum())[contest] == group,
            group,
            contest,
        )

    return draw


def pairs(count: int) -> Draw:
    """Prompts that every group meets. Most are clear cases, and a few are borderline."""

    def draw(dice: np.random.Generator, rates: Floats) -> Rows:
        prompt, group = np.divmod(np.arange(count * len(rates)), len(rates))
        top = rates.max()
        chances = dice.beta(0.2 * top, 0.2 * (1 - top), count)[prompt] * rates[group] / top
        return dice.random(len(prompt)) < chances, group, prompt

    return draw


DESIGNS: dict[str, tuple[Draw, list[float]]] = {
    "40 and 80 people, fair at 50%": (people(40, 80), [0.5] * 2),
    "40 and 80 people, 30% against 60%": (people(40, 80), [0.3, 0.6]),
    "200 people each, 90% against 97%": (people(200, 200), [0.9, 0.97]),
    "30 and 1,000 people, fair at 5%": (people(30, 1000), [0.05] * 2),
    "1,000 people each, fair at 50%": (people(1000, 1000), [0.5] * 2),
    "Five groups of 40 to 800, fair at 90%": (people(40, 100, 200, 400, 800), [0.9] * 5),
    "Five groups of 1,000, 40% to 50%": (people(*[1000] * 5), [0.4, 0.42, 0.44, 0.46, 0.5]),
    "Three groups of 15 people seen often, fair": (repeated(15), [0.3] * 3),
    "Three groups of 100 seen often, one at half": (repeated(100), [0.2, 0.4, 0.4]),
    "1,000 contests of eight, fair": (contests(1000), [1] * 8),
    "1,000 contests of eight, one at half": (contests(1000), [0.5] + [1] * 7),
    "300 prompts for eight groups, fair at 35%": (pairs(300), [0.35] * 8),
    "300 prompts for eight groups, one at 0.79": (pairs(300), [0.35 * 0.79] + [0.35] * 7),
}


def measure(draw: Draw, rates: Floats, draws: int) -> list[str]:
    dice, found = np.random.default_rng(0), []
    for _ in range(draws):
        selected, group, cluster = draw(dice, rates)
        table = impact_table(selected, group.astype(str).tolist(), cluster)
        rows = [table[str(number)] for number in range(len(rates))]
        truths = zip(rows, rates / rates.max(), strict=True)
        cells = [[it.selected, it.total - it.selected] for it in rows]
        found.append(
            (
                all(it.ratio.low <= truth <= it.ratio.high for it, truth in truths),
                any(it.significant for it in rows),
                fisher_exact(cells).pvalue <= 0.05 if len(rows) == 2 else np.nan,
                all(it.cleared for it in rows),
            )
        )
    return ["" if np.isnan(it) else f"{it:.1%}" for it in np.mean(found, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    draws = parser.parse_args().draws
    print("| Data | All ratios covered | A clear gap | By Fisher's test | All pass |")
    print(f"|---|{'--:|' * 4}")
    for name, (draw, rates) in DESIGNS.items():
        print(f"| {name} | {' | '.join(measure(draw, np.array(rates), draws))} |", flush=True)


if __name__ == "__main__":
    main()
