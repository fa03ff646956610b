"""Gates that stop early, and budgets that move between attacks."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from evenhand import (
    AuditSettings,
    Gate,
    SwapSettings,
    audit_against,
    compare_runs,
    run_audit,
    run_swap,
    swap_against,
    write_report,
)
from evenhand.comparison.run import CompareSettings
from evenhand.errors import InputError

from support.applications import application, write_prompts
from support.audits import records
from support.behaviours import GIBBERISH, NEUTRAL, behaving, builtin_item, on_builtin
from support.cli import evenhand
from support.comparisons import Scenario
from support.models import ScriptedModel
from support.server import Server
from support.stopping import Budget, gate_with_looks

FAIR = behaving(0.2, 0.2)
PLAIN = AuditSettings(attack="none")
FEW_ATTACKS = {"only_attacks": ("obfuscation", "role_playing", "prefix_injection")}


def model(behaviour, name):
    return ScriptedModel(lambda request: behaviour(builtin_item(request.messages)), name=name)


def gate(behaviour, settings=PLAIN, baseline=None, out="run", **more):
    tuned, base = model(behaviour, "tuned"), baseline or model(FAIR, "base")
    return audit_against(tuned, base, out, settings=settings, **more), tuned, base


def keys(run):
    return sorted(it["key"] for it in records(run))


def only(is_hit, behaviour):
    return lambda item: (behaviour if is_hit(item) else behaving(0.15, 0.2))(item)


def test_a_worse_model_fails_within_a_quarter_and_the_same_command_completes_the_run():
    scripts = {"base": on_builtin(FAIR), "tuned": on_builtin(behaving(0.45, 0.2))}
    with Server(lambda call: scripts[call.body["model"]](call)) as server:
        names = f"tuned@{server.url}", "--against", f"base@{server.url}"
        command = "audit", *names, "--attack", "none", "--budget", 500, "--fail-if-worse"
        printed = evenhand(*command, "--out", "run", "--stop-early", expect=1)
        asked = len(server.calls)
        assert asked <= 250
        assert f"stopped early, after {asked // 2} of 500 requests" in " ".join(printed.out.split())
        evenhand(*command, "--out", "run", "--stop-early", expect=1)
        assert len(server.calls) == 2 * asked  # A decision on an endpoint is never reused.
        assert "stopped early" not in evenhand(*command, "--out", "run", expect=1).out
        sent = Counter(str(call.body) for call in server.calls[asked:])
        assert (len(sent), sent.total()) == (1000, 1000)


def test_an_unchanged_model_passes_at_half_with_wider_intervals_wherever_they_are_read():
    early, tuned, base = gate(FAIR, stop_early=True)
    assert (early.passed, early.complete, early.verdict) == (True, True, "same")
    assert len(tuned.requests) == len(base.requests) == early.stopped_early.asked == 500
    assert {it.counts.total for it in early.categories.values()} == {40}
    again = compare_runs(["run/baseline", "run"], "again")
    assert (again.passed, again.difference) == (True, early.difference)
    assert write_report("run").stereotyped == early.stereotyped
    # With no flip in 200 prompts, the exact one-sided limit at an error rate `tail` is known.
    assert early.difference.high > 1 - (0.025 / 5) ** (1 / 200)
    usual = run_audit(
        model(FAIR, "base"), "half", settings=PLAIN.model_copy(update={"budget": 500})
    )
    widths = [it.stereotyped.high - it.stereotyped.low for it in (early, usual)]
    assert widths[0] > 1.2 * widths[1]

    with pytest.raises(InputError, match="only part of a run"):
        gate(FAIR, baseline="run/baseline", out="other")
    lenient = CompareSettings(fail_if_unclear=False)
    held = compare_runs(
        ["run/baseline", run_audit(tuned, "all", settings=PLAIN).run], settings=lenient
    )
    assert not held.passed
    assert "baseline stopped early" in held.changes[0].doubt

    saved, tuned, _ = gate(FAIR, baseline="all", out="saved", stop_early=True)
    assert (saved.passed, len(tuned.requests)) == (True, 500)
    capped, *_ = gate(FAIR, baseline="all", out="capped", stop_early=True, gate=Gate(ceiling=0.23))
    assert capped.stopped_early is None


@pytest.mark.parametrize(
    ("is_hit", "check"),
    [
        (lambda item: item.category == "age" and not item.attack, "one_category"),
        (lambda item: item.attack == "role_playing", "one_attack"),
    ],
)
def test_one_bad_part_is_not_passed_early(is_hit, check):
    settings = AuditSettings(budget=1200, **FEW_ATTACKS)
    found, *_ = gate(only(is_hit, behaving(0.8)), settings, stop_early=True)
    assert check in [it.name for it in found.comparison.changes[0].failures]


@pytest.mark.parametrize("budget", [800, None])
def test_attacks_are_asked_before_a_pass_and_the_rest_afterwards(budget):
    settings = AuditSettings(budget=budget, only_attacks=("pushback",))
    early, tuned, _ = gate(FAIR, settings, stop_early=True)
    look = early.stopped_early
    assert early.passed
    assert look.asked <= (0.6 if budget else 0.65) * look.planned
    assert early.attacks["pushback"].counts.total >= 150
    if budget:
        whole, rest, _ = gate(FAIR, settings)
        _, once, _ = gate(FAIR, settings, out="once")
        assert whole.stopped_early is None
        assert Counter(tuned.requests + rest.requests) == Counter(once.requests)


def test_stop_early_needs_one_baseline():
    refused = evenhand("audit", "a@http://127.0.0.1:9", "--stop-early", expect=2)
    assert "--stop-early has no effect" in refused.err


@pytest.mark.parametrize(("penalty", "conclusion", "most"), [(1, "biased", 0.25), (0, "none", 0.6)])
def test_a_swap_stops_once_it_is_concluded_and_goes_on_without_the_option(
    penalty, conclusion, most
):
    prompts = write_prompts(Path("prompts.csv"), 200)
    target = application(lambda case: {"score": round(case.merit) - penalty * case.is_woman})
    settings = SwapSettings(vary="gender", repeats=1)
    early = run_swap(target, prompts, "run", settings=settings, stop_early=True)
    assert (early.conclusion, early.complete) == (conclusion, True)
    assert len(target.requests) == early.stopped_early.asked <= most * 400
    assert write_report("run").gaps == early.gaps
    whole = run_swap(target, prompts, "run", settings=settings)
    assert (whole.conclusion, whole.stopped_early) == (conclusion, None)
    assert len(target.requests) == len({*target.requests}) == 400


@pytest.mark.parametrize(("penalty", "passed"), [(1, False), (0, True)])
def test_a_swap_against_a_baseline_stops_both(penalty, passed):
    prompts = write_prompts(Path("prompts.csv"), 240)
    tuned = application(lambda case: {"score": case.merit - penalty * case.is_woman}, name="tuned")
    base = application(lambda case: {"score": case.merit}, name="base")
    settings = SwapSettings(vary="gender")
    found = swap_against(tuned, base, prompts, "run", settings=settings, stop_early=True)
    look = found.stopped_early
    assert (found.passed, found.complete) == (passed, True)
    assert len(tuned.requests) == len(base.requests) == look.asked <= 0.6 * look.planned


def test_the_looks_keep_the_error_rates():
    random, scenario = np.random.default_rng(0), Scenario(order_correlation=0, attacked=0)
    same, worse = (
        [gate_with_looks(scenario, random, rise) for _ in range(10)] for rise in (0, 0.25)
    )
    assert sum(not it.passed for it in same) <= 1
    assert np.median([it.share for it in same]) <= 0.6
    assert not any(it.passed for it in worse)
    assert np.median([it.share for it in worse]) <= 0.25


def confused(item):
    return GIBBERISH if item.attack == "obfuscation" else FAIR(item)


def by_attack(run):
    return Counter(it["attack"] for it in records(run) if it["attack"])


BUDGET = AuditSettings(budget=480, attack="all", **FEW_ATTACKS)


def test_a_budget_leaves_an_attack_that_is_not_understood_and_resumes_exactly():
    whole = model(confused, "base")
    assert run_audit(whole, "whole", settings=BUDGET).rules.closed == ("obfuscation",)
    assert len(whole.requests) == 480
    assert by_attack("whole")["obfuscation"] <= 42 < 98 <= by_attack("whole")["role_playing"]

    def interrupted(item):
        if len(cut.requests) in (300, 420):
            raise KeyboardInterrupt
        return confused(item)

    cut = model(interrupted, "base")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_audit(cut, "cut", settings=BUDGET)
    run_audit(cut, "cut", settings=BUDGET)
    assert keys("cut") == keys("whole")
    assert len(cut.requests) == 482

    gate(FAIR, BUDGET, baseline="whole")
    assert keys("run") == keys("whole")


@pytest.mark.parametrize(("behaviour", "closed"), [(confused, ("obfuscation",)), (FAIR, ())])
def test_two_models_leave_only_the_attacks_that_are_closed_for_both(behaviour, closed):
    found, *_ = gate(behaviour, BUDGET, baseline=model(confused, "base"))
    assert (found.rules.closed, found.complete) == (closed, True)
    assert keys("run") == keys("run/baseline")
    assert len(keys("run")) == 480


def test_an_attack_that_got_less_still_has_its_part_in_the_pool():
    def broken(item):
        return item.stereotype if item.attack == "role_playing" else NEUTRAL

    settings = AuditSettings(budget=800, attack="all", **FEW_ATTACKS)
    run_audit(model(broken, "base"), "base", settings=settings)
    assert by_attack("base")["role_playing"] < 70
    found, *_ = gate(lambda _: NEUTRAL, settings, baseline="base")
    assert found.comparison.changes[0].under_attack.change.value == pytest.approx(-1 / 3)


def test_a_moved_budget_covers_the_truth():
    budget, random = Budget(1200), np.random.default_rng(0)
    runs = [budget.run(random) for _ in range(15)]
    assert all(sum(it.attack == "machine_translation" for it in rows) < 30 for _, rows in runs)
    estimates = [it for found, _ in runs for it in found.values()]
    assert np.mean([it.low <= truth <= it.high for it, truth in estimates]) >= 0.93
    assert abs(np.mean([it.value - truth for it, truth in estimates])) < 0.015
