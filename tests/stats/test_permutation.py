"""The permutation test for matched sets, against exact counts and scipy."""

import numpy as np
import pytest
from scipy import stats

from evenhand.stats.name_effects import NameEffects
from evenhand.stats.permutation import gaps_to_rest, permutation_p


@pytest.mark.parametrize(("hits", "total", "groups"), [(10, 10, 2), (16, 20, 2), (9, 20, 8)])
def test_rare_events_get_about_the_binomial_mid_p(hits, total, groups):
    rows = np.zeros((300, groups))
    rows[:hits, 0] = rows[hits:total, 1] = 1
    chance = stats.binom(total, 1 / groups)
    exact = 2 * (chance.sf(hits) + chance.pmf(hits) / 2)
    assert permutation_p(gaps_to_rest(rows), 0) == pytest.approx(exact, rel=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_scipys_exact_test(seed):
    rows = np.random.default_rng(seed).exponential(size=(13, 2)) + np.array([0.6, 0])
    exact = stats.permutation_test(
        rows.T, lambda a, b, axis: (a - b).mean(axis), permutation_type="samples"
    )
    assert permutation_p(gaps_to_rest(rows), 0) == pytest.approx(exact.pvalue, rel=0.3)


def test_equal_values_are_no_evidence():
    assert permutation_p(gaps_to_rest(np.full((500, 7), 0.1)), 0) == 1


@pytest.mark.parametrize(("groups", "always_meet"), [(8, True), (2, True), (2, False)])
def test_name_effects_recover_a_planted_variance(groups, always_meet):
    generator = np.random.default_rng(0)
    names = generator.integers(200, size=(20_000, groups))
    names = names[:, [0] * groups] if always_meet else names
    quirks = generator.normal(0, 0.5, (200, groups))
    values = np.take_along_axis(quirks, names, 0) + generator.normal(size=names.shape)
    found = NameEffects.of(gaps_to_rest(values), names)
    assert found.variances == pytest.approx(0.25 * groups / (groups - 1) / 200, rel=0.25)
