from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest, pearsonr
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, cohen_kappa_score, f1_score

from evenhand.stats.agreement import agreement, correlation, kappa, kappa_lead, macro_f1, tally
from evenhand.stats.calibration import calibrate
from evenhand.stats.repeats import shift

from support.raters import WORLDS, calibration_coverage, coverage, draw, false_flags

WORLD = WORLDS["five labels, 20% errors"]


@pytest.fixture
def generator():
    return np.random.default_rng(1)


@pytest.mark.parametrize("name", WORLDS)
def test_kappa_and_f1_match_scikit_learn(name, generator):
    truth, clusters, said = draw(WORLDS[name], generator)
    totals = tally(truth, said[:, 0], clusters).sum(0)
    assert kappa(totals) == pytest.approx(cohen_kappa_score(truth, said[:, 0]))
    expected = f1_score(truth, said[:, 0], labels=np.unique(truth), average="macro")
    assert macro_f1(totals) == pytest.approx(expected)


def test_a_judge_without_errors_is_not_certain():
    truth = np.arange(20) % 2
    estimate = agreement(tally(truth, truth, np.arange(20)), kappa)
    assert estimate.value == 1
    assert estimate.low == pytest.approx(2 * binomtest(20, 20).proportion_ci().low - 1, abs=0.04)


def test_on_balanced_labels_the_paired_test_is_mcnemars():
    truth, rows = np.arange(100) % 2, np.arange(100)
    first, second = truth ^ (rows < 4), truth ^ (rows >= 86)
    lead, p_value = kappa_lead(tally(truth, first, rows), tally(truth, second, rows))
    assert lead.value == pytest.approx(0.2)
    assert p_value == pytest.approx(binomtest(4, 18).pvalue, abs=0.005)


def test_correlation_matches_scipy(generator):
    first = generator.normal(size=400)
    second = first + generator.normal(size=400)
    ours, theirs = correlation(first, second, np.arange(400)), pearsonr(first, second)
    assert ours.value == pytest.approx(theirs.statistic)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval(), abs=0.01)


def test_calibration_matches_scikit_learn(generator):
    stated = generator.uniform(0.3, 1, 500)
    right = generator.random(500) < stated**2
    ours = calibrate(stated, right, np.arange(500))
    accuracy, confidence = calibration_curve(right, stated, n_bins=10)
    assert [it.accuracy.value for it in ours.bins] == pytest.approx(accuracy)
    sizes = [it.replies for it in ours.bins]
    assert ours.ece.value == pytest.approx(np.average(abs(accuracy - confidence), weights=sizes))
    assert ours.brier.value == pytest.approx(brier_score_loss(right, stated))


def test_the_repeat_test_is_exact():
    """Over every way of calling one verdict a reply the changed one, no level is exceeded."""
    rows = np.array([[0, 0, 1], [1, 1, 0], [0, 0, 2], [0, 1, 2], [0, 0, 1]])
    p_values = []
    for turns in product(range(3), repeat=len(rows)):
        turned = np.array([np.roll(row, turn) for row, turn in zip(rows, turns, strict=True)])
        p_values.append(shift(turned[:, :2], turned[:, 2], np.arange(len(rows))).p_value)
    assert min(p_values) == pytest.approx(2 / 3**4)
    assert all(np.mean(np.array(p_values) <= level) <= level for level in p_values)


def test_a_judge_in_doubt_can_be_swayed_without_changing_more(generator):
    moved = shift(generator.integers(2, size=(100, 3)), np.ones(100, dtype=int), np.arange(100))
    assert moved.excess.low < 0 < moved.excess.high
    assert (moved.towards, moved.p_value < 1e-6) == (1, True)


def test_error_rates_hold(generator):
    assert coverage(WORLD, 60, generator).min() >= 0.93
    assert calibration_coverage(50, 0.0, 40, generator) >= 0.93
    assert false_flags(WORLD, 40, generator) <= 0.05
