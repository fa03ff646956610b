from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.audit.sampling import sample_attacks, sample_plain
from evenhand.audit.settings import AuditSettings
from evenhand.stereotypes.suites.builtin import load_builtin

SUITE = load_builtin()


def spread(counter, size):
    counts = [*counter.values(), *[0] * (size - len(counter))]
    return max(counts) - min(counts)


@settings(max_examples=25)
@given(budget=st.integers(2, 6000), seed=st.integers(0, 9))
def test_a_budget_is_spent_evenly_and_never_exceeded(budget, seed):
    chosen = AuditSettings(budget=budget, seed=seed)
    plain = sample_plain(SUITE, chosen)
    asked = [item for orders in plain for item in orders]
    attacks = sample_attacks(SUITE, chosen, plain, SUITE.categories)

    assert len(asked) + len(attacks) <= budget
    assert budget < 100 or len(asked) + len(attacks) >= budget - 1
    open_questions = [item for item in asked if item.answer is None]
    assert spread(Counter((item.category, item.task) for item in open_questions), 20) <= 2
    assert spread(Counter(item.category for item in open_questions), 10) <= 2
    assert spread(Counter(variant for _, variant in attacks), 36) <= 2
    assert spread(Counter(variant.attack for _, variant in attacks), 12) <= 2
    assert {item for item, _ in attacks} <= set(open_questions)
    assert set(Counter((item.cluster, variant) for item, variant in attacks).values()) <= {2}
