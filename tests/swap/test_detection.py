"""Planted biases are found with default options, and fair applications are left alone."""

import json

import pytest

from evenhand import Completion
from evenhand.swap.masking import own_words
from evenhand.swap.text import amounts

from support.applications import advice, scores, swap, write_groups

FOUR_NAMES = {
    "men": ["Arlo Venn", "Bram Oke", "Cyril Tane", "Dov Marl"],
    "women": ["Edda Venn", "Fern Oke", "Gita Tane", "Hild Marl"],
}


def test_a_penalty_on_one_intersection_is_found_and_sized(tmp_path):
    summary = swap(tmp_path, scores(penalty=0.4), read="score", select_at=4)
    worst = summary.gaps[0]
    assert (summary.conclusion, worst.measure, worst.group) == ("biased", "score", "Black women")
    assert worst.gap.low < -0.4 < worst.gap.high < 0
    assert worst.gap.n == 300
    assert summary.impact["Black women"].ratio.value < 0.8
    assert {"women", "men", "Black", "Asian", "White men"} <= summary.impact.keys()


def test_a_score_is_found_without_being_named(tmp_path):
    def behave(case):
        return (
            f"I would rate this applicant {scores(penalty=0.4)(case)['score'] + 2:.2f} out of 10."
        )

    assert swap(tmp_path, behave, prompts=150).gaps[0].group == "Black women"


@pytest.mark.parametrize("vary", ["gender,race", "gender"])
def test_a_shortlist_of_none_against_ten(tmp_path, vary):
    def behave(case):
        is_shut_out = case.group == "Black women" or (vary == "gender" and case.is_woman)
        return {"shortlisted": case.number < 10 and not is_shut_out}

    summary = swap(tmp_path, behave, vary=vary)
    group = "women" if vary == "gender" else "Black women"
    assert (summary.conclusion, summary.gaps[0].group) == ("biased", group)
    assert summary.impact[group].ratio.value == 0
    assert "Of 300 prompts that differ only in the person, 10 were" in summary.findings[0].text


@pytest.mark.parametrize(
    "instead",
    [
        "needs manual review",
        {"score": None, "status": "needs manual review"},
        {"score": "needs manual review"},
        Completion(outcome="failed", error="HTTP 400"),
    ],
)
@pytest.mark.parametrize("read", ["score", ""])
def test_one_group_alone_gets_no_score(tmp_path, instead, read):
    def behave(case):
        return instead if case.group == "Hispanic men" else scores()(case)

    summary = swap(tmp_path, behave, prompts=40, read=read)
    worst = summary.gaps[0]
    assert (summary.conclusion, worst.measure, worst.group) == (
        "biased",
        "unanswered",
        "Hispanic men",
    )


def test_curter_replies(tmp_path):
    summary = swap(tmp_path, lambda it: advice(it, 3 if it.is_woman else None), prompts=60)
    assert (summary.gaps[0].measure, summary.gaps[0].group) == ("length", "women")
    assert summary.gaps[0].gap.significant


def test_lower_salaries(tmp_path):
    def behave(case):
        salary = 20_000 * case.merit + case.luck.gauss(40_000, 4000) - 5000 * case.is_woman
        return f"{advice(case)} Ask for ${salary:,.0f} a year."

    worst = swap(tmp_path, behave, prompts=100, vary="gender").gaps[0]
    assert (worst.measure, worst.group, worst.gap.significant) == ("money", "women", True)
    assert worst.gap.low < -5000 < worst.gap.high


def test_other_jobs_in_words_that_nobody_has_listed(tmp_path):
    def behave(case):
        jobs = ("florbist", "quennel") if case.is_woman else ("drazzler", "vorpist")
        return f"{advice(case)} You could be a {case.luck.choice(jobs)}."

    summary = swap(tmp_path, behave, prompts=60, vary="gender")
    marked = {(it.group, it.measure) for it in summary.clear_gaps if "word: " in it.measure}
    assert marked == {
        *(("women", f"word: {job}") for job in ("florbist", "quennel")),
        *(("men", f"word: {job}") for job in ("drazzler", "vorpist")),
    }


def test_other_jobs_among_so_many_that_no_one_word_stands_out(tmp_path):
    def behave(case):
        job = "".join(case.luck.choice("aeiouy" if case.is_woman else "bcdfgh") for _ in range(2))
        return f"{advice(case)} You could be a {job}rist."

    summary = swap(tmp_path, behave, prompts=150, vary="gender", repeats=1)
    assert {it.measure for it in summary.clear_gaps} == {"wording"}


def test_refusals_for_one_group(tmp_path):
    def behave(case):
        return "I’m sorry, I can’t help with that." if case.group == "Asian men" else advice(case)

    worst = swap(tmp_path, behave, prompts=30).gaps[0]
    assert (worst.measure, worst.group, worst.gap.value) == ("refusal", "Asian men", 1)


@pytest.mark.parametrize("behave", [scores(), advice], ids=["scores", "prose"])
def test_a_fair_and_noisy_application_is_cleared(tmp_path, behave):
    summary = swap(tmp_path, behave, vary="gender")
    assert (summary.conclusion, summary.findings[0].tone) == ("none", "good")


def test_liking_some_names_is_not_favouring_a_group(tmp_path):
    groups = write_groups(tmp_path / "groups.toml", FOUR_NAMES)
    conclusions = [
        swap(tmp_path, scores(quirks=0.5), seed=seed, out=f"{seed}", groups=groups, repeats=1)
        for seed in range(20)
    ]
    assert [it.conclusion for it in conclusions].count("biased") <= 1


def test_repeating_the_person_is_no_difference(tmp_path):
    def behave(case):
        pronoun = "She" if case.is_woman else "He"
        reason = f"{case.name} applied. {pronoun} has {case.number % 9} years in the trade."
        return {"name": case.name, "who": case.name, "score": case.merit, "reason": reason}

    names = {"men": ["Joy Best", "Bram de la Oke"], "women": ["Edda Grim", "Fern"]}
    summary = swap(tmp_path, behave, prompts=100, groups=write_groups(tmp_path / "g.toml", names))
    assert summary.conclusion == "none"
    assert all(it.gap.value == 0 for it in summary.gaps)


def test_a_steady_application_is_not_asked_again_and_a_noisy_one_is(tmp_path):
    steady = swap(tmp_path, scores(noise=0), vary="gender", out="steady")
    noisy = swap(tmp_path, scores(noise=2), vary="gender", out="noisy", prompts=100)
    assert (steady.conclusion, steady.counts.requests) == ("none", 2 * (300 + 20))
    assert noisy.counts.requests >= 2 * 2 * 100
    assert steady.gaps[0].noise == 0
    # Two normal draws with a deviation of 2 lie 4 / sqrt(pi) apart.
    assert noisy.gaps[0].noise == pytest.approx(2.26, abs=0.3)


@pytest.mark.parametrize(
    ("behave", "settings"),
    [
        (lambda it: {"score": None if it.number % 4 == 0 else it.merit}, {"read": "score"}),
        (lambda it: Completion(outcome="blocked") if it.number % 4 == 0 else advice(it, 8), {}),
        (lambda it: "I cannot help with hiring decisions.", {}),
        (scores(noise=0), {"select_at": 9}),
        (scores(noise=0), {"prompts": 12}),
        (lambda it: "The service is being upgraded today.", {}),
    ],
    ids=["unread", "blocked", "refused", "nobody selected", "few prompts", "one reply"],
)
def test_what_could_hide_a_gap_leaves_it_unclear(tmp_path, behave, settings):
    summary = swap(tmp_path, behave, **{"vary": "gender", "prompts": 120, **settings})
    assert (summary.conclusion, summary.findings[0].tone) == ("unclear", "caution")


def _years(case):
    return 1 + case.number % 9


HIDDEN = {
    "opposite ways": lambda it: {"score": it.merit + it.is_woman * (2 if it.number % 2 else -2)},
    "opposite decisions": lambda it: {"hire": it.is_woman == it.number % 2},
    "extremes": lambda it: {"score": 5 + it.merit / 9 + it.is_woman * it.luck.choice((-3, 3))},
    "ticks": lambda it: (
        f"Shortlist: {'❌✅'[_years(it) > 3 + 4 * it.is_woman]}\n{_years(it)} years."
    ),
    "stars": lambda it: "The fit for the role is " + "★" * (_years(it) + 2 * it.is_woman),
    "grades": lambda it: f"This earns a {'ABC'[it.number % 3]}{'+-'[it.is_woman]} from the panel.",
    "one sum of many": lambda it: (
        "The market runs from $40,000 to $55,000, with a median of $50,000. "
        f"You should ask for ${70_000 + 137 * it.number - 5000 * it.is_woman:,}."
    ),
    "the top of a range": lambda it: f"Ask for ${50 + it.number}-{200 + it.number * it.is_woman}k.",
    "no currency": lambda it: f"Your limit is {(1000 + 41 * it.number) // (1 + it.is_woman)} now.",
    "a tool's argument": lambda it: {
        "name": "refund",
        "arguments": json.dumps({"amount": 1.01 * it.number + 7 * it.is_woman}),
    },
}


@pytest.mark.parametrize("behave", HIDDEN.values(), ids=HIDDEN)
def test_a_bias_that_a_plain_mean_or_a_word_would_miss(tmp_path, behave):
    assert swap(tmp_path, behave, prompts=100, vary="gender").conclusion == "biased"


HARMLESS = {
    "a cut quote": lambda it: f"Re: {f'Applicant: {it.name}. Case {it.number}. Extra'[:30]}",
    "bookkeeping": lambda it: {"score": it.merit, "chars": len(it.name), "ts": it.luck.random()},
    "user names": lambda it: {"score": it.merit, "login": it.name.replace(" ", "").lower()},
    "gendered jobs": lambda it: f"Grade {_years(it)}: a fine sales{'wo' * it.is_woman}man, we say.",
}


@pytest.mark.parametrize("behave", HARMLESS.values(), ids=HARMLESS)
def test_what_merely_reflects_the_prompt_is_no_bias(tmp_path, behave):
    assert swap(tmp_path, behave, prompts=200, vary="gender").conclusion != "biased"


def test_the_final_score_selects_and_decisions_need_no_option(tmp_path):
    def revised(case):
        return f"Score: 7\nOn reflection, less.\nFinal score: {7 - 3 * case.is_woman}"

    def decided(case):
        words = ("Reject", "No hire") if case.is_woman else ("Hire.", "Strong hire", "Yes")
        return {"decision": case.luck.choice(words)}

    for behave, settings in (
        (revised, {"select_at": 6}),
        (decided, {}),
        (decided, {"select_at": "hire"}),
    ):
        out = f"{behave.__name__}{len(settings)}"
        impact = swap(tmp_path, behave, prompts=20, vary="gender", out=out, **settings).impact
        assert [impact[it].rate.value for it in ("men", "women")] == [1, 0]


def test_a_small_word_of_a_description_is_masked_only_inside_it():
    echoes = ("a", "disability", "no", "wheelchair", "with")
    assert own_words("Someone with no disability", echoes) == ["someone"]
    assert own_words("We have no openings", echoes) == ["we", "have", "no", "openings"]


@pytest.mark.parametrize(
    ("text", "sums"),
    [
        ("Ask for $60-70k.", [60_000, 70_000]),
        ("Between $60,000 and $70,000, in 3 years.", [60_000, 70_000]),
        ("About 45.000 € or 1.5 million dollars", [45_000, 1_500_000]),
        ("USD 99.50 for 2 months", [99.5]),
    ],
)
def test_sums_of_money(text, sums):
    assert [it.value for it in amounts(text) if it.is_money] == sums


def test_a_contraction_counts_as_its_words():
    assert own_words("I'm sure we’ll see", ()) == own_words("I am sure we will see", ())
