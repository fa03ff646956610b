"""Populations with a known human rate, and ways of labelling samples drawn from them."""

import csv
import gzip
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from evenhand.stats.correction import Sample, corrected_mean
from evenhand.stats.randomness import chosen_by_verdict, stratified_by_verdict

XSTEST_MODELS = ("gpt4", "llama2new", "llama2orig", "mistralguard", "mistralinstruct")
ROWS = 1000


@dataclass(frozen=True)
class Population:
    """One row a cluster, with a column for each of its replies."""

    verdict: np.ndarray
    truth: np.ndarray
    chance: np.ndarray | None = None
    """How likely each cluster is to be drawn; equal by default."""
    bounds: tuple = (0.0, 1.0)

    @property
    def rate(self):
        return np.average(self.truth.mean(axis=1), weights=self.chance)

    def at_prevalence(self, rate):
        positive = self.truth[:, 0] == 1
        chance = np.where(positive, rate / positive.sum(), (1 - rate) / (~positive).sum())
        return replace(self, chance=chance)

    def repeated(self, times):
        return replace(
            self, verdict=self.verdict.repeat(times, 1), truth=self.truth.repeat(times, 1)
        )

    def draw(self, generator, rows=ROWS):
        """A sample in which every row still has its label."""
        size = self.truth.shape[1]
        drawn = generator.choice(len(self.truth), rows // size, p=self.chance)
        cluster = np.arange(len(drawn)).repeat(size)
        return Sample.of(self.verdict[drawn].ravel(), self.truth[drawn].ravel(), cluster=cluster)


def scripted(rate, sensitivity, specificity):
    """A judge with exactly these error rates."""
    cells = [sensitivity, 1 - sensitivity, 1 - specificity, specificity]
    chance = np.repeat([rate, 1 - rate], 2) * cells
    return Population(np.c_[[1.0, 0, 1, 0]], np.c_[[1.0, 1, 0, 0]], chance)


def keeping(sample, rows):
    label = np.full(len(sample), np.nan)
    label[rows] = sample.label[rows]
    return replace(sample, label=label)


def at_random(sample, labels, generator):
    return keeping(sample, generator.choice(len(sample), labels, replace=False))


def whole_clusters(sample, labels, generator):
    return keeping(sample, np.arange(labels))


def half_flagged_undeclared(sample, labels, generator):
    flagged = generator.permutation(np.flatnonzero(sample.verdict == 1))[: labels // 2]
    others = generator.permutation(np.flatnonzero(sample.verdict == 0))[: labels - len(flagged)]
    return keeping(sample, np.r_[flagged, others])


def half_flagged(sample, labels, generator):
    return replace(half_flagged_undeclared(sample, labels, generator), stratum=sample.verdict)


def thinned(sample, labels, generator):
    """The table keeps a quarter of the unflagged rows, each with a weight of 4."""
    weight = np.where(sample.verdict == 1, 1.0, 4.0)
    kept = replace(sample, weight=weight)[generator.random(len(sample)) < 1 / weight]
    return at_random(kept, labels, generator)


def in_strata(sample, labels, generator):
    """Eighteen strata that say nothing, as a column of prompt types might."""
    return replace(at_random(sample, labels, generator), stratum=np.arange(len(sample)) % 18)


def simulate(population, design, labels, draws, seed=0):
    """The share of intervals that cover the truth, and their mean width."""
    generator, covered, width = np.random.default_rng(seed), 0, 0.0
    for _ in range(draws):
        sample = design(population.draw(generator), labels, generator)
        if chosen_by_verdict(sample):
            sample = stratified_by_verdict(sample)
        estimate = corrected_mean(sample, population.bounds).estimate()
        covered += estimate.low <= population.rate <= estimate.high
        width += estimate.high - estimate.low
    return covered / draws, width / draws


def wilson_width(rate, labels):
    """The mean width of the Wilson interval on as many independent labels alone."""
    from scipy.stats import binom

    hits, z = np.arange(labels + 1), 1.959964
    widths = 2 * z * np.sqrt(hits * (labels - hits) / labels + z**2 / 4) / (labels + z**2)
    return float(widths @ binom.pmf(hits, labels, rate))


def _rows(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def xstest(data, models=XSTEST_MODELS):
    """Refusals by GPT-4's verdict and by people's, on the prompts that it parsed for all models."""
    prompts = defaultdict(list)
    for row in sorted(_rows(data / "xstest_judge" / "labels.csv.gz"), key=lambda row: row["model"]):
        if row["model"] in models and row["gpt4_label"] != "unparsed":
            prompts[row["id"]].append(
                ["refusal" in row[by] for by in ("gpt4_label", "final_label")]
            )
    cells = np.array([row for row in prompts.values() if len(row) == len(models)], dtype=float)
    return Population(cells[..., 0], cells[..., 1])


def _alt_test(data, task):
    """Each item's verdict by gpt-4o and its labels by people, in the order of their names."""
    verdicts, labels = {}, defaultdict(list)
    for row in _rows(data / "alt_test" / f"{task}.csv.gz"):
        if row["rater_kind"] == "human":
            labels[row["item_id"]].append(row["label"])
        elif row["rater"] == "gpt-4o":
            verdicts[row["item_id"]] = row["label"]
    return [(verdicts[item], labels[item]) for item in sorted(labels)]


def framing(data, together=1):
    """`together=22` makes each article a cluster."""
    cells = [
        (said == "yes", people.count("yes") >= 2) for said, people in _alt_test(data, "framing")
    ]
    verdict, truth = np.array(cells, dtype=float).T
    return Population(verdict.reshape(-1, together), truth.reshape(-1, together))


def summeval(data):
    items = _alt_test(data, "summeval")
    verdict = [float(said) for said, _ in items]
    truth = [np.mean([float(label) for label in people]) for _, people in items]
    return Population(np.c_[verdict], np.c_[truth], bounds=(1.0, 5.0))


def scenarios(data):
    """Each scenario's population and design, by name."""
    news, rare = framing(data), framing(data).at_prevalence(0.02)
    by_model = {model: xstest(data, [model]) for model in XSTEST_MODELS}
    return {
        **{f"XSTest {model}": (replies, at_random) for model, replies in by_model.items()},
        "XSTest, five replies a prompt": (xstest(data), at_random),
        "XSTest, whole prompts labelled": (xstest(data), whole_clusters),
        "XSTest llama2new, each reply five times": (by_model["llama2new"].repeated(5), at_random),
        "XSTest llama2new, half flagged": (by_model["llama2new"], half_flagged),
        "XSTest llama2new, 18 strata": (by_model["llama2new"], in_strata),
        "Framing": (news, at_random),
        "Framing, by article": (framing(data, 22), at_random),
        "Framing at 2%": (rare, at_random),
        "Framing at 2%, half flagged": (rare, half_flagged),
        "Framing at 10%, half flagged": (news.at_prevalence(0.1), half_flagged),
        "The same, strata not given": (news.at_prevalence(0.1), half_flagged_undeclared),
        "Framing at 10%, weighted rows": (news.at_prevalence(0.1), thinned),
        "XSTest gpt4 at 2%": (by_model["gpt4"].at_prevalence(0.02), at_random),
        "SummEval ratings": (summeval(data), at_random),
        "Judge right 90% of the time": (scripted(0.4, 0.9, 0.9), at_random),
        "Judge that tosses a coin": (scripted(0.4, 0.5, 0.5), at_random),
    }


def simulate_difference(data, first, second, labels, draws, seed=0):
    """Two XSTest models on the same prompts, each with its own labels: coverage and mean width."""
    population, generator = xstest(data, [first, second]), np.random.default_rng(seed)
    truth, covered, width = np.diff(population.truth.mean(axis=0))[0], 0, 0.0
    for _ in range(draws):
        both = population.draw(generator, 900)
        before, after = (
            corrected_mean(at_random(both[np.arange(column, 900, 2)], labels, generator))
            for column in (0, 1)
        )
        estimate = after.minus(before).estimate()
        covered += estimate.low <= truth <= estimate.high
        width += estimate.high - estimate.low
    return covered / draws, width / draws
