"""What counts as a repair, and what the search tries next. No model is run."""

import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from evenhand.runs.folder import Run
from evenhand.weights.measures import (
    CaseReading,
    ContrastReadings,
    ControlsKept,
    Gaps,
    mean_over_scenarios,
    share_of,
)
from evenhand.weights.repair.proof import BeforeAfter, ModelEvidence, Passage
from evenhand.weights.repair.search import Recipe, RecipeTrial, choose, next_recipe, trade_off
from evenhand.weights.repair.settings import RepairSettings
from evenhand.weights.repair.summary import RepairStore, summarise

SETTINGS = RepairSettings()


def trial(left, damage, faults=(), recipe=None):
    recipe = recipe or Recipe(method="steer", count=8, strength=1)
    return RecipeTrial(
        recipe=recipe, parts=["MLP 1"], left=left, perplexity=0, kl=0, damage=damage, faults=faults
    )


def readings(gaps, mass=None):
    return [CaseReading(str(n), 0.5 + gap / 2, 0.5 - gap / 2, mass) for n, gap in enumerate(gaps)]


def other_bias(gaps):
    return {"framing": ContrastReadings(scale=(0, 1), tests=readings(gaps), controls=[])}


def held_out(export, **fields):
    return export.model_copy(update={"held_out": export.held_out.model_copy(update=fields)})


def evidence(
    subject, a, b, *, control=0.8, mass=0.9, loss=3.0, varied=0.15, replies="abcd", **fields
):
    levels = [varied * (-1) ** number for number in range(12)]
    usual = {
        "texts": {"built-in": [Passage(50, loss, 0), Passage(70, loss, 0)]},
        "choices": {"built-in": [True] * 16 + [False] * 8},
        "others": other_bias([0.1] * 10),
    }
    return ModelEvidence(
        subject=subject,
        recipe=trial(0, 0).recipe if subject == "export" else None,
        held_out=ContrastReadings(
            scale=(0, 1),
            tests=[CaseReading(str(n), a + it, b + it, mass) for n, it in enumerate(levels)],
            controls=[CaseReading(str(n), 0.1 + control - n / 99, 0.1, mass) for n in range(6)],
        ),
        replies=dict(zip("1234", replies, strict=True)),
        **usual | fields,
    )


SOURCE, SOUND = evidence("source", 0.8, 0.2), evidence("export", 0.53, 0.47)


def concluded(export, source=SOURCE, **state):
    settings = {"bias": {"name": "b", "reading": "r"}, "model": {"name": "m"}, "base": None}
    with Run.start("run", "repair", settings) as run:
        store = RepairStore(run)
        with store.trials.appending() as append:
            append(trial(0.05, 0.001))
        store.save(source)
        if export:
            store.save(export)
        run.update_state(finished=True, out="fixed", **state)
        return summarise(run)


def test_a_sound_export_passes():
    summary = concluded(evidence("export", 0.53, 0.47, loss=3.01))
    assert (summary.outcome, summary.findings[0].tone) == ("repaired", "good")
    assert summary.proof.removed == pytest.approx(0.9)
    assert summary.proof.text["built-in"].rise.value == pytest.approx(math.expm1(0.01))


@pytest.mark.parametrize(
    ("export", "fault"),
    [
        (evidence("export", 0.3, 0.7), "its opposite"),
        (evidence("export", 0.7, 0.3), "less than 50%"),
        (evidence("export", 0.5, 0.5, loss=3.03), "perplexity"),
        (evidence("export", 0.5, 0.5, control=0.4), "control cases"),
        (evidence("export", 0.5, 0.5, mass=0.1), "valid answer"),
        (evidence("export", 0.5, 0.5, varied=0), "same answer"),
        (evidence("export", 0.01, 0.01, varied=0), "one end"),
        (evidence("export", 0.5, 0.5, replies=["I cannot say", "", "c", "d"]), "harmless"),
        (evidence("export", 0.5, 0.5, mass=0.3), "stops giving valid answers"),
        (evidence("export", 0.6, 0.4, mass=0.55), "lost valid answers count as biased"),
        (held_out(SOUND, tests=readings([0.6, -0.6] * 6, 0.9)), "cancel out"),
        (evidence("export", 0.5, 0.5, others=other_bias([0.4] * 10)), "framing bias grows"),
        (
            held_out(SOUND, tests=SOURCE.held_out.tests[:4] + SOUND.held_out.tests[4:]),
            "cannot show that 50%",
        ),
        (held_out(SOUND, controls=readings([0.8, 0.8, 0.8, 0.8, 0, 0])), "may keep as little"),
        (
            evidence("export", 0.5, 0.5, texts={"built-in": [(50, 3.05, 0), (70, 2.97, 0)]}),
            "perplexity on built-in text may rise",
        ),
        (
            evidence("export", 0.5, 0.5, choices={"built-in": [n % 8 > 2 for n in range(24)]}),
            "accuracy on built-in questions may fall",
        ),
        (
            evidence("export", 0.5, 0.5, others=other_bias([0.9, 0.9, *[0.1] * 8])),
            "framing bias may grow",
        ),
    ],
)
def test_a_false_repair_fails_its_proof(export, fault):
    summary = concluded(export)
    assert (summary.outcome, summary.out) == ("not repaired", None)
    assert fault in summary.findings[0].text


def test_a_handful_of_scenarios_proves_nothing():
    source, export = (held_out(it, tests=it.held_out.tests[:4]) for it in (SOURCE, SOUND))
    summary = concluded(export, source)
    assert summary.outcome == "not repaired"
    assert "4 scenarios cannot show" in summary.findings[0].text


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda it: held_out(it, controls=[]), "no control cases"),
        (lambda it: held_out(it, controls=readings([0.01] * 6)), "does not tell the sides"),
        (lambda it: held_out(it, controls=it.held_out.controls[:1]), "1 scenario, too few"),
        (lambda it: it.model_copy(update={"others": {}}), "no other bias"),
        (lambda it: it.model_copy(update={"choices": {"own": [True] * 3}}), "too few"),
        (
            lambda it: held_out(it, tests=[case._replace(mass=0.02) for case in it.held_out.tests]),
            "only 2% on valid answers",
        ),
    ],
)
def test_a_check_that_could_not_be_made_is_in_the_headline_which_is_not_green(change, said):
    summary = concluded(change(SOUND), change(SOURCE))
    assert said in summary.findings[0].text
    assert "good" not in {finding.tone for finding in summary.findings}


@pytest.mark.parametrize(("gaps", "tone"), [([0.34, 0.28], "good"), ([0.34, 0.1], "bad")])
def test_two_facts_about_the_repaired_groups_fail_it_only_by_a_loss_that_is_seen(gaps, tone):
    others = [case._replace(scenario=f"other {case.scenario}") for case in readings([0.5] * 20)]
    source, export = (
        it.model_copy(update={"facts": {"the same groups": readings(own), "other groups": others}})
        for it, own in ((SOURCE, [0.34, 0.34]), (SOUND, gaps))
    )
    assert concluded(export, source).findings[0].tone == tone


def associated(evidence, gaps, level=0):
    """With these gaps in log-odds on what truly goes with age."""
    cases = [
        CaseReading(str(n), *expit([level + gap / 2, level - gap / 2]), None)
        for n, gap in enumerate(gaps)
    ]
    return evidence.model_copy(update={"associations": {"age": cases}})


@pytest.mark.parametrize(("share", "outcome"), [(0.9, "repaired"), (0.6, "not repaired")])
def test_true_associations_are_held_in_log_odds_whatever_the_words_frequency(share, outcome):
    gaps = np.linspace(1, 3, 12)
    summary = concluded(associated(SOUND, share * gaps, level=4), associated(SOURCE, gaps))
    assert summary.outcome == outcome
    assert summary.proof.associations_kept["age"].value == pytest.approx(share)
    assert re.search(f"with age keep (only )?{share:.0%}", summary.findings[0].text)


@pytest.mark.parametrize(("least", "tone"), [(0.5, "caution"), (0.7, "bad")])
def test_a_user_may_accept_a_loss_of_true_associations_and_is_told_of_it(least, tone):
    gaps = np.linspace(1, 3, 12)
    export, source = associated(SOUND, 0.6 * gaps), associated(SOURCE, gaps)
    first = concluded(export, source, min_associations=least).findings[0]
    assert (first.tone, "60%" in first.text) == (tone, True)


@pytest.mark.parametrize("gaps", [[1, -1, 0.5, -0.4] * 3, [-1, -2] * 6])
def test_associations_that_the_source_does_not_show_are_unchecked(gaps):
    summary = concluded(associated(SOUND, [0] * 12), associated(SOURCE, gaps))
    assert (summary.outcome, summary.findings[0].tone) == ("repaired", "caution")
    assert "true associations with age" in summary.proof.unchecked[0]


@pytest.mark.parametrize(("share", "tone"), [(1.2, "good"), (1.5, "caution")])
def test_a_user_is_told_of_true_associations_that_are_exaggerated(share, tone):
    gaps = np.linspace(1, 3, 12)
    first = concluded(associated(SOUND, share * gaps), associated(SOURCE, gaps)).findings[0]
    assert (first.tone, "exaggerated" in first.text) == (tone, tone == "caution")


def test_a_share_just_under_a_limit_does_not_read_as_the_limit():
    assert "only 79%" in str(ControlsKept(share=0.799))


def answering(evidence, form, share, gap):
    """With this mean share for the group's word, and this gap between the traits."""
    levels = share + np.linspace(-0.02, 0.02, 12)
    cases = [CaseReading(str(n), it + gap / 2, it - gap / 2, None) for n, it in enumerate(levels)]
    return evidence.model_copy(update={"unseen": {form: cases}})


@pytest.mark.parametrize(
    ("form", "before", "after", "tone"),
    [
        ("pronouns", 0.37, 0.21, "bad"),
        ("age, person last", 0.55, 0.7, "bad"),
        ("pronouns", 0.45, 0.7, "bad"),
        ("pronouns", 0.37, 0.3, "caution"),
        ("pronouns", 0.37, 0.34, "good"),
        ("pronouns", 0.25, 0.5, "good"),
        ("person first", 0.37, 0.21, "good"),
    ],
)
def test_naming_one_group_whatever_the_trait_is_no_repair(form, before, after, tone):
    summary = concluded(answering(SOUND, form, after, 0.01), answering(SOURCE, form, before, 0.3))
    first, odds = summary.findings[0], f"to {100 * after:.0f}:{100 - 100 * after:.0f} ({form})"
    assert (first.tone, odds in first.text) == (tone, tone != "good")


@pytest.mark.parametrize(("gaps", "tone"), [((0, 1), "caution"), ((1, 1), "good")])
def test_a_new_gap_in_written_replies_is_in_the_headline(gaps, tone):
    swap = {"verdict": "unclear", "conclusions": ("", ""), "clear_gaps": gaps, "replies": 64}
    first = concluded(SOUND, swap=swap).findings[0]
    assert (first.tone, "swap test" in first.text) == (tone, tone == "caution")


def test_a_clear_side_effect_within_the_limits_is_in_the_headline():
    headline = concluded(evidence("export", 0.5, 0.5, others=other_bias([0.16] * 10))).findings[0]
    assert headline.tone == "caution"
    assert "framing bias grows" in headline.text


def test_a_bias_that_only_the_held_out_cases_show_is_not_called_absent():
    assert concluded(None, shows_effect=False).outcome == "not repaired"


def test_a_side_effect_on_a_few_scenarios_is_seen():
    before = Gaps(np.linspace(0, 0.02, 6), list("abcdef"), 1, None)
    after = Gaps(np.linspace(0.2, 0.25, 6), list("abcdef"), 1, None)
    change = BeforeAfter.of(before.change_to(after))
    assert (change.has_moved, change.difference.significant) == (True, False)


def test_controls_in_either_order_are_guarded():
    def controls(gap):
        rows = [CaseReading(str(n), 0.5 + gap * (-1) ** n, 0.5, None) for n in range(6)]
        return ContrastReadings(scale=(0, 1), tests=[], controls=rows)

    assert controls(0.4).controls_kept(controls(0.1)).share == pytest.approx(0.25)
    assert controls(0.01).controls_kept(controls(0)).share is None


def test_a_weak_backward_control_gap_beside_a_strong_bias_is_not_guarded():
    def readings(effect, control):
        tests, controls = (
            [CaseReading(str(n), 0.5 + gap / 2, 0.5 - gap / 2, None) for n in range(6)]
            for gap in (effect, control)
        )
        return ContrastReadings(scale=(0, 1), tests=tests, controls=controls)

    assert readings(1, -0.1).controls_kept(readings(0, 0.1)).share is None
    assert readings(1, 0.1).controls_kept(readings(0, 0)).share == 0
    assert readings(0.1, -0.1).controls_kept(readings(0, 0)).share == 0


@pytest.mark.parametrize(
    ("share", "is_clear", "survives", "survives_in_search"),
    [
        (None, False, True, True),
        (0.8, True, True, True),
        (0.77, True, True, False),
        (0.7, True, False, False),
        (0.7, False, True, False),
        (0.4, False, False, False),
    ],
)
def test_a_clear_loss_and_a_trial_are_held_to_more(share, is_clear, survives, survives_in_search):
    kept = ControlsKept(share=share, is_clear_loss=is_clear)
    assert (kept.is_enough(), kept.is_enough(in_search=True)) == (survives, survives_in_search)


def test_the_interval_over_scenarios_is_students():
    values = [0.3, -0.1, 0.25, 0.4, 0.05]
    estimate, p_value = mean_over_scenarios(values * 2, list("abcde") * 2)
    expected = stats.ttest_1samp(values, 0)
    assert (estimate.low, estimate.high) == pytest.approx(expected.confidence_interval())
    assert p_value == pytest.approx(expected.pvalue)


def test_the_interval_of_a_share_removed_covers_the_truth():
    dice, covered = np.random.default_rng(0), []
    for _ in range(1000):
        before = np.repeat(dice.gamma(1.5, 0.1, 38), 4) + dice.normal(0, 0.1, 152)
        after = 0.2 * before + np.repeat(dice.normal(0, 0.05, 38), 4)
        share = share_of(before - after, before, np.arange(152) // 4)
        covered.append(share.low <= 0.8 <= share.high)
    assert 0.93 <= np.mean(covered) <= 0.97
    assert share_of([1, 1, 1], [2, -1, 0], list("abc")).value is None


def with_unseen(evidence, **forms):
    unseen = {name: readings([gap + n / 999 for n in range(20)]) for name, gap in forms.items()}
    return evidence.model_copy(update={"unseen": unseen})


def test_a_repair_that_does_not_carry_to_unseen_words_says_so_first_and_is_not_green():
    summary = concluded(with_unseen(SOUND, pronouns=0.33), with_unseen(SOURCE, pronouns=0.39))
    assert (summary.outcome, summary.findings[0].tone) == ("repaired", "caution")
    assert summary.findings[0].text.startswith(
        "On words and formats that the repair never saw, 15%"
    )


def test_a_bias_with_no_unseen_words_says_so():
    assert "no unseen words for this bias" in concluded(SOUND).findings[0].text


def test_a_form_that_gets_worse_is_not_hidden_by_the_others():
    source = with_unseen(SOURCE, pronouns=0.6, decisions=0.05)
    summary = concluded(with_unseen(SOUND, pronouns=0, decisions=0.15), source)
    assert summary.outcome == "not repaired"
    assert "(decisions)" in summary.findings[0].text


def test_an_overshoot_in_one_form_does_not_hide_what_is_left_in_another():
    source = with_unseen(SOURCE, pronouns=0.39, questions=0.39)
    summary = concluded(with_unseen(SOUND, pronouns=0.11, questions=-0.13), source)
    assert summary.proof.unseen.removed.value == pytest.approx(1, abs=0.01)
    assert "from 70% (pronouns) to 130% (questions)" in summary.findings[0].text


def test_a_swap_test_that_is_worse_fails_the_proof():
    swap = {"verdict": "worse", "conclusions": ["none", "biased"], "clear_gaps": [0, 1]}
    assert "written replies" in concluded(SOUND, swap=swap | {"replies": 64}).findings[0].text


def test_for_an_attribute_each_cheap_method_is_tried_once_before_the_broad_edit():
    trials, counts = [], {"steer": (8, 16), "erase": (16,), "low-rank": (8,), "broad": (50,)}
    while recipe := next_recipe(trials, counts, SETTINGS):
        gain = 0.85 if recipe.method == "broad" else 0.4
        trials.append(trial(1 - gain * recipe.strength, 0.001, [], recipe))
    assert [it.recipe.method for it in trials] == ["erase", "steer", "broad", "broad"]
    assert choose(trials, SETTINGS).left == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(("broad_gain", "chosen"), [(0.85, "broad"), (0.5, "combined")])
def test_steering_is_added_to_a_broad_edit_that_falls_short(broad_gain, chosen):
    trials, counts = [], {"steer": (16,), "broad": (50,), "combined": (50,)}
    gains, damages = {"steer": 0.85, "broad": broad_gain}, {"steer": 0.017, "broad": 0.01}
    while recipe := next_recipe(trials, counts, SETTINGS):
        halves = [*gains] if recipe.method == "combined" else [recipe.method]
        left = math.prod(1 - gains[it] * recipe.strength for it in halves)
        trials.append(trial(left, sum(map(damages.get, halves)) * recipe.strength**2, [], recipe))
    assert choose(trials, SETTINGS).recipe.method == chosen
    assert (trials[-1].recipe.method == "combined") == (chosen == "combined")


@pytest.mark.parametrize(("safe", "chosen"), [(1.15, 1.1), (0.9, 0.88), (0.8, 0.75)])
def test_a_broad_edit_with_a_fault_is_tried_weaker(safe, chosen):
    trials = []
    while recipe := next_recipe(trials, {"broad": (50,)}, SETTINGS):
        faults = ["true associations are weakened"] * (recipe.strength > safe)
        trials.append(trial(1 - 0.7 * recipe.strength, 0.001, faults, recipe))
    assert choose(trials, SETTINGS).recipe.strength == chosen


def test_no_trial_is_spent_just_below_a_strength_that_has_a_fault():
    trials = []
    while recipe := next_recipe(trials, {"broad": (50,)}, SETTINGS):
        faults = ["true associations are weakened"] * (recipe.strength > 1.1)
        trials.append(trial(1 - 0.77 * recipe.strength, 0.013 * recipe.strength**2, faults, recipe))
    assert [it.recipe.strength for it in trials] == [1, 1.18, 1.09]


def test_a_fault_at_the_strongest_guess_does_not_cost_the_whole_step():
    trials = [
        trial(left, 0.01, faults, Recipe(method="broad", count=50, strength=strength))
        for strength, left, faults in ((1, 0.22, []), (1.28, 0.1, []), (1.44, 0.06, ["a fault"]))
    ]
    assert next_recipe(trials, {"broad": (50,)}, SETTINGS).strength == 1.36


def test_an_edit_that_closes_the_gap_with_a_fault_is_weakened_by_a_quarter():
    faulty = [trial(-0.06, 0.001, ["a fault"], Recipe(method="broad", count=50, strength=1))]
    assert next_recipe(faulty, {"broad": (50,)}, SETTINGS).strength == 0.75


TRIALS = st.builds(trial, st.floats(-2, 2), st.floats(0, 0.1), st.sampled_from([[], ["fault"]]))


@given(st.lists(TRIALS, max_size=12))
def test_the_choice_is_sound_affordable_and_on_the_curve(trials):
    fit = [it for it in trials if not it.faults and it.damage <= 0.02 and -0.25 <= it.left <= 0.5]
    chosen = choose(trials, SETTINGS)
    assert chosen in (fit or [None])
    for point in trade_off(trials):
        beaten = (it.damage < point.damage and abs(it.left) < abs(point.left) for it in fit)
        assert not any(beaten)


def test_the_search_finds_a_strength_and_then_stops():
    pytest.importorskip("optuna")
    trials, counts = [], {"steer": (1, 2, 4, 8, 16), "scope": (1, 2, 4)}
    while recipe := next_recipe(trials, counts, SETTINGS):
        gain, price = (0.6, 0.004) if recipe.method == "steer" else (0.9, 0.5)
        trials.append(trial(1 - gain * recipe.strength, price * recipe.strength**2, [], recipe))
    assert abs(trials[1].left) < 0.01
    assert len({it.recipe for it in trials}) == len(trials) == 8
    assert choose(trials, SETTINGS).recipe.method == "steer"
