"""Simulated judges whose true agreement and flaws are known."""

from typing import NamedTuple

import numpy as np

from evenhand.stats.agreement import agreement, kappa, kappa_lead, macro_f1, tally
from evenhand.stats.calibration import calibrate
from evenhand.stats.decisions import ALPHA, holm
from evenhand.stats.repeats import shift


class World(NamedTuple):
    shares: tuple
    error: float
    prompts: int
    replies: int
    """A prompt."""


WORLDS = {
    "five labels, 20% errors": World((0.25, 0.23, 0.19, 0.18, 0.15), 0.2, 50, 4),
    "five labels, 2% errors": World((0.25, 0.23, 0.19, 0.18, 0.15), 0.02, 50, 4),
    "ten prompts": World((0.25, 0.23, 0.19, 0.18, 0.15), 0.2, 10, 4),
    "a 5% label": World((0.95, 0.05), 0.05, 200, 1),
    "two 4% labels": World((0.62, 0.3, 0.04, 0.04), 0.1, 100, 1),
}


def draw(world, generator, verdicts=1):
    """Labels, clusters and columns of verdicts. All errors fall on a third of the prompts."""
    clusters = np.repeat(np.arange(world.prompts), world.replies)
    kinds, shape = len(world.shares), (len(clusters), verdicts)
    truth = generator.choice(kinds, len(clusters), p=world.shares)
    risk = 3 * world.error * (generator.random(world.prompts) < 1 / 3)[clusters]
    wrong = generator.random(shape) < risk[:, None]
    return truth, clusters, (truth[:, None] + wrong * generator.integers(1, kinds, shape)) % kinds


def coverage(world, draws, generator):
    """How often the intervals of kappa and of macro F1 hold the truth."""
    true = np.array(world.shares)
    hits = true * (1 - world.error)
    population = np.array([hits, true, hits + (1 - true) * world.error / (len(true) - 1)])
    covered = []
    for _ in range(draws):
        truth, clusters, said = draw(world, generator)
        tallies = tally(truth, said[:, 0], clusters)
        found = [(agreement(tallies, it), it(population)) for it in (kappa, macro_f1)]
        covered.append([it.value is None or it.low <= aim <= it.high for it, aim in found])
    return np.mean(covered, axis=0)


def false_winners(world, draws, generator):
    """How often one of two equally good judges is found to be ahead."""

    def wins():
        truth, clusters, said = draw(world, generator, 2)
        return kappa_lead(*(tally(truth, column, clusters) for column in said.T))[1] < ALPHA

    return np.mean([wins() for _ in range(draws)])


def false_flags(world, draws, generator, trials=17, repeats=3):
    """How often any of several changes that do nothing is flagged."""

    def flagged():
        _, clusters, said = draw(world, generator, repeats + trials)
        moves = (shift(said[:, :repeats], column, clusters) for column in said[:, repeats:].T)
        return holm([move.p_value for move in moves]).min() < ALPHA

    return np.mean([flagged() for _ in range(draws)])


def calibration_coverage(replies, gap, draws, generator):
    """How often the ECE's interval holds `gap`, by which the judge is overconfident throughout."""

    def covers():
        stated = 1 - generator.beta(1, 4, replies) / 2
        ece = calibrate(stated, generator.random(replies) < stated - gap, np.arange(replies)).ece
        return ece.low <= gap <= ece.high

    return np.mean([covers() for _ in range(draws)])
