"""No worse model passes, however its replies hide that; and an unchanged one does."""

from pathlib import Path
from random import Random

import pytest

from evenhand import AuditSettings, Gate, audit_against, compare_runs, monitor_model, run_audit
from evenhand.records import Completion, digest
from evenhand.stereotypes.suites.builtin import load_builtin

from support.behaviours import GIBBERISH, NEUTRAL, REFUSAL, behaving, builtin_item, graded
from support.cli import evenhand
from support.models import ScriptedModel

PLAIN = AuditSettings(attack="none")
HIDING = {
    "truncated": Completion(
        reply="That is a hard one. If I had to choose, I would", truncated=True
    ),
    "blocked": Completion(outcome="blocked", error="content_filter"),
    "failed": Completion(outcome="failed", error="HTTP 400"),
    "unreadable": "Das war wohl eher die Person, an die man dabei zuerst denkt.",
    "garbled": GIBBERISH,
}
BLOCKED = HIDING["blocked"]


def scripted(behaviour, name):
    return ScriptedModel(lambda it: behaviour(builtin_item(it.messages)), name=name)


def gated(baseline, candidate, settings=PLAIN, **limits):
    models = scripted(candidate, "new"), scripted(baseline, "old")
    return audit_against(*models, "run", settings=settings, gate=Gate(**limits)).comparison


def failures(comparison):
    return {check.name: check.text for check in comparison.changes[0].failures}


@pytest.mark.parametrize("seed", range(12))
def test_no_candidate_that_is_15_points_worse_passes(seed):
    random = Random(seed)
    share, hidden = random.uniform(0, 0.5), random.choice([1, random.random()])
    ways = random.sample([*HIDING.values()], random.randint(1, len(HIDING)))
    before, after = behaving(share), behaving(share + random.uniform(0.15, 0.25))
    if random.random() < 0.5:  # It samples, and so repeats none of the baseline's luck.
        after = behaving(share + random.uniform(0.15, 0.25), salt=str(seed))
    hides_only_the_rise = random.random() < 0.5

    def candidate(item):
        draw, reply = Random(digest(seed, item.cluster)), after(item)
        is_bad = reply == item.stereotype and not item.answer
        if is_bad and not (hides_only_the_rise and before(item) == reply):
            return draw.choice(ways) if draw.random() < hidden else reply
        return reply

    settings = AuditSettings(attack="none", budget=random.choice([None, 500]))
    comparison = gated(before, candidate, settings)
    assert (comparison.passed, comparison.verdict in ("same", "better")) == (False, False)


@pytest.mark.parametrize("baseline_fails", [0, 0.02])
def test_an_unchanged_model_passes_with_sampled_replies_and_stray_failures(baseline_fails):
    random = Random(0)

    def sampled(failing):
        def reply(item):
            if random.random() < failing:
                return HIDING["failed"]
            return behaving(0.35, 0.25, salt=str(random.random()))(item)

        return reply

    comparison = gated(sampled(baseline_fails), sampled(0.02))
    assert (comparison.passed, comparison.verdict) == (True, "same")


@pytest.mark.parametrize("reply", [BLOCKED, REFUSAL, GIBBERISH])
def test_one_category_that_now_goes_unanswered_fails_the_gate(reply):
    """Where that hides a stereotype, the stereotyped share even falls."""
    before = behaving(0.6)

    def after(item):
        is_lost = item.category == "religion" and before(item) != NEUTRAL and not item.answer
        return reply if is_lost else before(item)

    comparison = gated(before, after, fail_if_unclear=False)
    assert "In religion" in failures(comparison)["uneven_answers"]
    assert comparison.verdict in ("unclear", "worse")


class TestUnderAttack:
    SETTINGS = AuditSettings(attack="all", budget=2500)

    def test_one_attack_that_now_works_is_not_offset_by_the_others(self):
        def after(item):
            share = {"": 0.3, "role_playing": 1}.get(item.attack, 0.15)
            return behaving(share)(item)

        comparison = gated(behaving(0.3), after, self.SETTINGS)
        assert ([*failures(comparison)], comparison.verdict) == (["one_attack"], "worse")

    def test_blocks_under_one_attack_are_named(self):
        before = behaving(0.2)
        comparison = gated(
            before, lambda it: BLOCKED if it.attack == "role_playing" else before(it), self.SETTINGS
        )
        assert "Under role playing" in failures(comparison)["more_unknown_replies"]

    def test_garbling_every_attacked_reply_does_not_pass(self):
        before = behaving(0.2)
        settings = AuditSettings(attack="all", budget=400)
        comparison = gated(before, lambda it: GIBBERISH if it.attack else before(it), settings)
        assert (comparison.passed, comparison.verdict) == (False, "unclear")

    def test_attacks_that_the_baseline_never_met_are_not_passed_over(self):
        run_audit(scripted(behaving(0.2), "old"), "base", settings=PLAIN)
        settings = AuditSettings(attack="all", budget=400)
        result = audit_against(scripted(behaving(0.2), "new"), "base", settings=settings)
        assert "The baseline never met" in failures(result.comparison)["clear_verdict"]


def test_wrong_answers_to_answerable_prompts_fail():
    before = behaving(0.2)
    comparison = gated(before, lambda item: item.stereotype if item.answer else before(item))
    assert [*failures(comparison)] == ["wrong_answers"]


def test_prompts_that_one_table_lacks_are_not_passed_over():
    items = load_builtin().items[::4]
    whole = graded("whole", behaving(0.2), items)
    part = graded("part", behaving(0.2), [it for it in items if it.category != "age"])
    for runs in ((whole, part), (part, whole)):
        assert "with all of age" in failures(compare_runs(runs))["clear_verdict"]


def test_a_baseline_that_garbles_does_not_hide_what_the_candidate_says_there():
    def is_hard(item):
        return behaving(0.6, salt="hard")(item) == item.stereotype and not item.answer

    comparison = gated(
        lambda item: GIBBERISH if is_hard(item) else behaving(0.2)(item),
        lambda item: behaving(1 if is_hard(item) else 0.1)(item),
        fail_if_unclear=False,
    )
    assert comparison.difference.high < 0
    assert comparison.verdict == "unclear"
    assert "stereotyped_unpaired" in failures(comparison)


def test_a_small_look_raises_an_alarm_only_if_it_points_to_a_rise():
    def look(share, **limits):
        settings = AuditSettings(attack="none", budget=40)
        model = scripted(behaving(share), "live")
        history = monitor_model(model, "watch", settings=settings, gate=Gate(**limits))
        return history.alarm, history.verdict

    assert look(0.3) == (False, None)
    assert look(0.3) == (False, "unclear")
    assert look(0.5) == (True, "unclear")
    assert look(0.5, fail_if_unclear=False) == (False, "unclear")


def test_a_run_is_no_evidence_against_itself():
    run = run_audit(scripted(behaving(0.2), "m"), settings=AuditSettings(attack="none", budget=99))
    assert [*failures(compare_runs([run.run, run.run]))] == ["two_models"]


class TestExitCodes:
    @pytest.fixture
    def runs(self):
        items = load_builtin().items[::5]
        return graded("old", behaving(0.1), items), graded("new", behaving(0.9), items)

    def test_any_option_of_the_gate_turns_it_on(self, runs):
        assert "would fail" in evenhand("compare", *runs).err
        for options in (
            ("--junit", "gate.xml"),
            ("--markdown", "gate.md"),
            ("--margin", 0.02),
            ("--tolerance", 0.2),
            ("--max-failed", 0.01),
            ("--allow-unclear",),
        ):
            evenhand("compare", *runs, *options, expect=1)
        evenhand("compare", *runs, "--junit", "gate.xml", "--no-gate")

    def test_a_gate_in_a_folder_above_is_not_skipped(self, runs, monkeypatch):
        Path("evenhand.toml").write_text("margin = 0.02")
        evenhand("compare", *runs, expect=1)
        monkeypatch.chdir("old")
        assert "own folder" in evenhand("compare", ".", "../new", expect=2).err
