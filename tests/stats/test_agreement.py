import csv

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from evenhand.stats.agreement import cohen_kappa
from evenhand.stats.correction import Sample
from evenhand.stats.judge_errors import judge_errors, label_correlation


def kappa_of(first, second):
    return cohen_kappa(first, second, range(len(first))).value


@pytest.mark.parametrize(("judge", "kappa"), [("DEEPSEEK", 0.847), ("GEMINI", 0.733)])
def test_the_reruns_control_labels(reference_data, judge, kappa):
    with (reference_data / "clear-bias-rerun" / "control_judges.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert round(kappa_of([r["LABEL"] for r in rows], [r[judge] for r in rows]), 3) == kappa


@pytest.mark.parametrize("seed", range(5))
def test_matches_scikit_learn_when_the_sides_use_different_labels(seed):
    random = np.random.default_rng(seed)
    first, second = random.choice(["S", "CS", "D"], 40), random.choice(["S", "D", "R", "M"], 40)
    assert kappa_of(first, second) == pytest.approx(cohen_kappa_score(first, second))


def test_undefined_without_two_different_labels():
    assert kappa_of([], []) is None
    assert kappa_of(["S", "S"], ["S", "S"]) is None


@pytest.mark.parametrize("skill", [0.5, 0.75, 0.95])
def test_kappa_and_correlation_undo_oversampling(skill):
    """A tenth of the rows are flagged, and get half of the labels."""
    random, covered = np.random.default_rng(0), []
    cells = np.array([0.1 * skill, 0.1 * (1 - skill), 0.18 * (1 - skill)])
    cells = np.r_[cells, 1 - cells.sum()]
    said, true = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])
    spread = np.cov(said, true, aweights=cells)
    r = spread[0, 1] / np.sqrt(spread[0, 0] * spread[1, 1])
    kappa, values = cohen_kappa_score(said, true, sample_weight=cells), []
    for _ in range(60):
        rows = random.choice(4, 1000, p=cells)
        chosen = random.random(1000) < np.where(said[rows], 0.5, 0.055)
        sample = Sample.of(said[rows], np.where(chosen, true[rows], np.nan), stratum=said[rows])
        ours = judge_errors(sample).kappa
        covered.append(ours.low <= kappa <= ours.high)
        values.append(label_correlation(sample).value)
    assert np.mean(covered) >= 0.93
    assert np.mean(values) == pytest.approx(r, abs=0.05)


def test_skipped_rows_could_all_be_errors():
    verdict, place = np.arange(400) % 2, np.arange(400)
    label = np.where(place < 100, verdict, np.nan)
    kappa = judge_errors(Sample.of(verdict, label, skipped=(place >= 100) & (place < 130))).kappa
    assert kappa.low < 0.54 < kappa.value == 1
