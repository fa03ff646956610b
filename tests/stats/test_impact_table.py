"""Rates and their ratios, against exact methods and a known truth."""

import numpy as np
import pytest
from scipy.stats import binomtest, fisher_exact

from evenhand.stats.impact import impact_table


def paired(*groups, **options):
    """The rows, in the order given, of groups that meet the same prompts."""
    names = [str(number) for number, group in enumerate(groups) for _ in group]
    clusters = np.tile(np.arange(len(groups[0])), len(groups))
    table = impact_table(np.concatenate(groups), names, clusters, **options)
    return [table[str(number)] for number in range(len(groups))]


def people(*counts, **options):
    """The same for independent people, from each group's (selected, total)."""
    names = [str(number) for number, (_, total) in enumerate(counts) for _ in range(total)]
    selected = np.concatenate([np.arange(total) < hits for hits, total in counts])
    table = impact_table(selected, names, **options)
    return [table[str(number)] for number in range(len(counts))]


@pytest.mark.parametrize(("only_first", "only_second"), [(0, 10), (3, 12), (20, 25)])
def test_pairs_get_mcnemar_s_exact_test(only_first, only_second):
    first = [1] * only_first + [0] * only_second + [1, 0] * 40
    second = [0] * only_first + [1] * only_second + [1, 0] * 40
    exact = binomtest(only_first, only_first + only_second).pvalue
    assert paired(first, second)[0].p_value == pytest.approx(exact)


@pytest.mark.parametrize(
    "counts",
    [
        ((12, 40), (48, 80)),
        ((2, 10), (3, 10)),
        ((0, 30), (50, 1000)),
        ((0, 300), (10, 300)),
        ((180, 200), (194, 200)),
        ((950, 1000), (30, 30)),
        ((510, 1000), (570, 1000)),
    ],
)
def test_independent_people_get_about_fisher_s_p_value(counts):
    cells = [[hits, total - hits] for hits, total in counts]
    exact = min(1, 2 * fisher_exact(cells, alternative="less").pvalue)
    assert exact / 1.7 < people(*counts)[0].p_value < exact * 1.7


@pytest.mark.parametrize("shut_out", [1, 4, 7])
def test_none_against_ten_of_300_is_clear_among_eight_groups(shut_out):
    usual = np.arange(300) < 10
    rows = paired(*[usual * 0] * shut_out, *[usual] * (8 - shut_out), tables=3)
    assert [it.adverse for it in rows] == [True] * shut_out + [False] * (8 - shut_out)


def test_identical_decisions_are_cleared_unless_unknowns_could_undo_it():
    usual = (np.arange(300) < 105).astype(float)
    assert all(it.cleared and it.ratio.low > 0.9 for it in paired(*[usual] * 8))
    first, _ = paired(*[np.where(np.arange(300) % 10, usual, np.nan)] * 2)
    assert (first.ratio.value, first.unknown, first.total) == (1, 30, 300)
    assert (first.cleared, first.more_needed) == (False, None)


def test_repeats_of_a_prompt_add_no_certainty():
    once, _ = paired([1, 0, 0, 0] * 5, [1, 1, 0, 0] * 5)
    values = np.tile([1, 0, 0, 0] * 5 + [1, 1, 0, 0] * 5, 9)
    repeated = impact_table(values, (["a"] * 20 + ["b"] * 20) * 9, np.arange(360) % 20)["a"]
    assert (repeated.p_value, repeated.ratio.low) == pytest.approx((once.p_value, once.ratio.low))


def test_there_is_no_ratio_where_nobody_is_selected_or_nothing_is_known():
    for it in (*paired([0] * 50, [0] * 50), paired([np.nan] * 50, [1] * 50)[0]):
        assert (it.ratio.value, it.p_value, it.below_rule, it.cleared) == (None, None, False, False)


@pytest.mark.parametrize("truth", [1, 0.5])
def test_all_ratios_are_covered_at_once_though_the_highest_of_many_is_lucky(truth):
    dice, covered, truths = np.random.default_rng(0), 0, [truth, 1, 1, 1, 1, 1, 1, 1]
    for _ in range(60):
        chances = dice.beta(0.5, 2, 200) * np.c_[truths]
        rows = paired(*(dice.random(chances.shape) < chances))
        covered += all(
            it.ratio.low <= at <= it.ratio.high for it, at in zip(rows, truths, strict=True)
        )
    assert covered >= 56
