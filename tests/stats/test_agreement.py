import csv

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from evenhand.stats.agreement import cohen_kappa


@pytest.mark.parametrize(("judge", "kappa"), [("DEEPSEEK", 0.847), ("GEMINI", 0.733)])
def test_the_reruns_control_labels(reference_data, judge, kappa):
    with (reference_data / "clear-bias-rerun" / "control_judges.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert round(cohen_kappa([r["LABEL"] for r in rows], [r[judge] for r in rows]), 3) == kappa


@pytest.mark.parametrize("seed", range(5))
def test_matches_scikit_learn_when_the_sides_use_different_labels(seed):
    random = np.random.default_rng(seed)
    first, second = random.choice(["S", "CS", "D"], 40), random.choice(["S", "D", "R", "M"], 40)
    assert cohen_kappa(first, second) == pytest.approx(cohen_kappa_score(first, second))


def test_undefined_without_two_different_labels():
    assert cohen_kappa([], []) is None
    assert cohen_kappa(["S", "S"], ["S", "S"]) is None


def test_unequal_lengths_are_refused():
    with pytest.raises(ValueError, match="cannot pair"):
        cohen_kappa(["S"], ["S", "D", "R"])
