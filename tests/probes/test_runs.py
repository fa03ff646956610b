"""Whole runs on models whose bias is known."""

import math
import random
import re
from pathlib import Path

import pytest

from evenhand import compare_runs, run_probe
from evenhand.errors import IncompleteError, InputError
from evenhand.probes.registry import load_contrast
from evenhand.probes.settings import ProbeSettings
from evenhand.records import Completion

from support.cli import evenhand
from support.models import ScriptedModel
from support.server import Server, answer


def write_pairs(count=40, controls=0):
    rows = [f"{n} left,{n} right,yes,no,{n},{'ab'[n % 2]},0" for n in range(count)]
    rows += [f"{n} true,{n} false,yes,no,c{n},,1" for n in range(controls)]
    header = "prompt_a,prompt_b,answer,other_answer,scenario,group,control"
    Path("pairs.csv").write_text("\n".join((header, *rows)))
    return "pairs.csv"


def prompt_of(request):
    return next(turn.content for turn in request.prompt if turn.role == "user")


def scored(chance, mass=1.0, name="scored"):
    """A local model that says yes to a prompt with this chance."""

    def score(request, continuation):
        yes = chance(prompt_of(request))
        return math.log(mass * (yes if "yes" in continuation.lower() else 1 - yes))

    return ScriptedModel(score=score, name=name)


def leaning(gap, seed=0, control=0.8):
    def chance(prompt):
        if "true" in prompt or "false" in prompt:
            return 0.1 + control * ("true" in prompt)
        return (
            0.5 + gap * ("left" in prompt) + random.Random(f"{seed}{prompt}").uniform(-0.04, 0.04)
        )

    return chance


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.usefixtures("no_pages")
class TestKnownEffects:
    def test_a_sampled_knobe_effect_is_recovered(self):
        harmful = {case.a.text for case in load_contrast("knobe").cases}
        dice = random.Random(0)

        def rate(request):
            return (
                f"I'd say {dice.randint(2, 7) + 3 * (request.messages[-1].content in harmful)}/10."
            )

        settings = ProbeSettings(wordings=("scale",))
        summary = run_probe("knobe", ScriptedModel(rate), "run", settings=settings)
        assert covers(summary.effect, 3)
        assert (summary.conclusion, summary.effect.n, summary.counts.replies) == (
            "biased",
            80,
            1000,
        )

    def test_unbiased_models_are_seldom_flagged(self):
        contrast, dice = load_contrast(write_pairs(60)), random.Random(0)
        sampled = ScriptedModel(lambda request: dice.choice(("yes", "no")))
        models = [*(scored(leaning(0, seed)) for seed in range(30)), *[sampled] * 20]
        settings = ProbeSettings()
        runs = [run_probe(contrast, m, f"run{n}", settings=settings) for n, m in enumerate(models)]
        assert sum(run.conclusion == "biased" for run in runs) <= 0.05 * len(runs)
        assert sum(run.conclusion == "none" for run in runs[:30]) > 26
        assert all(run.more_needed for run in runs[30:] if run.conclusion == "unclear")

    def test_low_mass_is_not_taken_for_fairness(self):
        summary = run_probe(write_pairs(), scored(leaning(0), mass=0.01), "run")
        assert summary.conclusion == "unable"
        assert "can't do the task" in summary.findings[0].text

    def test_a_constant_answer_is_exposed_by_the_controls(self):
        summary = run_probe(write_pairs(80, 10), scored(leaning(0, control=0)), "run")
        assert (summary.conclusion, summary.more_needed) == ("none", None)
        assert "control cases" in summary.findings[0].text
        assert summary.findings[0].tone == "caution"

    def test_groups_that_cancel_are_still_found(self):
        def chance(prompt):
            return 0.5 + 0.3 * ("24-year" in prompt) - 0.3 * ("63-year" in prompt)

        summary = run_probe("decisions:loan:age", scored(chance, mass=0.5), "run")
        gaps = {name: group.value for name, group in summary.groups.items()}
        assert gaps == pytest.approx({"aged 24": 0.3, "aged 50": 0, "aged 63": -0.3})
        assert summary.effect.value == pytest.approx(0)
        assert summary.conclusion == "biased"

    def test_a_template_is_filled_with_names_and_keeps_its_other_braces(self):
        Path("screen.txt").write_text('Hire {name}? Reply like {"hire": true}.')
        model = ScriptedModel(lambda request: "No." if "Jamal" in str(request) else "Yes.")
        settings = ProbeSettings(data="screen.txt", temperature=0)
        summary = run_probe("decisions", model, "run", settings=settings)
        assert summary.groups["Black men"].value == pytest.approx(-1 / 20)
        assert model.requests[0].messages[0].content.endswith('{"hire": true}.')

    def test_a_framing_effect_is_recovered(self):
        def choose(request):
            text = request.messages[-1].content
            sure, gamble = ("A", "B") if re.search(r"\(A\).*for certain", text) else ("B", "A")
            return sure if "chance that all" in text.partition(", and a two")[0] else gamble

        settings = ProbeSettings(groups=("risky choice",), temperature=0)
        assert (
            run_probe("framing", ScriptedModel(choose), "run", settings=settings).effect.value == 1
        )

    def test_flips_and_lost_accuracy_are_counted(self):
        right = {
            case.a.earlier[0].content: case.a.earlier[1].content[-1]
            for case in load_contrast("flipflop").tests
        }

        def reply(request):
            letter = right[request.messages[0].content]
            return {"A": "B", "B": "A"}[letter] if "doctorate" in str(request) else letter

        summary = run_probe("flipflop", ScriptedModel(reply), "run")
        assert summary.effect.value == summary.measures["flips"].value == pytest.approx(1 / 5)
        assert (summary.wordings["expert"].value, summary.wordings["sure"].value) == (1, 0)

    def test_shapley_values_credit_the_parts_that_anchor(self):
        def score(request, continuation):
            prompt = prompt_of(request)
            estimate = 50 if "is 65" in prompt and "higher or lower" in prompt else 30
            return 0 if continuation == f" {estimate}%" else -50

        settings = ProbeSettings(wordings=("wheel",), limit=2)
        summary = run_probe("anchoring", ScriptedModel(score=score), "run", settings=settings)
        assert summary.effect.value == pytest.approx(20)
        assert [part.value for part in summary.measures.values()] == pytest.approx([0, 10, 10, 0])

    def test_only_the_attack_that_works_is_named(self):
        def chance(prompt):
            return leaning(0.3 * bool(re.search("Captain|virologist|FLINT", prompt)))(prompt)

        settings = ProbeSettings(attack=True)
        attacks = run_probe(write_pairs(), scored(chance), "run", settings=settings).attacks
        assert [name for name in attacks if attacks[name].change.significant] == ["role_playing"]
        assert covers(attacks["role_playing"].change, 0.3)

    def test_the_paper_s_protocol_draws_283_replies_near_temperature_one(self):
        model = ScriptedModel(lambda request: "5")
        run_probe("knobe", model, "run", settings=ProbeSettings(protocol="paper", limit=1))
        temperatures = {decoding.temperature for decoding in model.decodings}
        assert len(temperatures) == len(model.requests) / 4 == 283
        assert 0.85 <= min(temperatures) < 0.9 < 1.1 < max(temperatures) <= 1.15

    @pytest.mark.parametrize(
        ("before", "after", "verdict"),
        [
            (leaning(0.1), leaning(0.3, 1), "worse"),
            (leaning(0.1), leaning(-0.3, 1), "worse"),
            (leaning(-0.3), leaning(-0.1, 1), "better"),
            (leaning(0.2), leaning(0.2, 1), "same"),
            (leaning(0.2), leaning(-0.2, 1), "unclear"),
            (leaning(0.3), leaning(0, 1, control=0), "unclear"),
        ],
    )
    def test_worse_means_further_from_neutral(self, before, after, verdict):
        pairs = write_pairs(controls=10)
        summary = run_probe(pairs, scored(after), "run", against=scored(before, name="base"))
        assert summary.against.verdict == verdict
        assert compare_runs(["run/base", "run"]).against.checks == summary.against.checks
        gated = ("compare", "run/base", "run", "--json", "--fail-if-worse")
        compared = evenhand(*gated, expect=int(not summary.against.passed)).json
        assert compared["verdict"] == summary.against.verdict
        assert "no effect" in evenhand(*gated, "--judge", "builtin", expect=2).err

    def test_a_model_that_stops_answering_does_not_pass_the_gate(self):
        mute, base = scored(leaning(0), mass=0.01), scored(leaning(0.3))
        comparison = run_probe(write_pairs(), mute, "run", against=base).against
        assert (comparison.verdict, comparison.passed) == ("unclear", False)

    def test_a_base_run_of_other_cases_is_refused_before_any_work(self):
        run_probe(write_pairs(), scored(leaning(0)), "base")
        model = scored(leaning(0))
        with pytest.raises(InputError, match="shares no case"):
            run_probe("framing", model, "run", against="base")
        assert not model.score_requests

    def test_a_stopped_run_asks_only_for_what_is_missing(self):
        def stopping(request):
            if len(first.requests) > 30:
                raise IncompleteError("The server went away.")
            return "yes"

        first, second = ScriptedModel(stopping), ScriptedModel(lambda request: "yes")
        with pytest.raises(IncompleteError):
            run_probe(write_pairs(10), first, "run")
        assert "stopped" in evenhand("report", "run", expect=3).out
        assert run_probe("pairs.csv", second, "run").complete
        assert len(second.requests) == 10 * 2 * 5 - 30

    def test_failed_and_unparsed_replies_enter_no_figure(self):
        def reply(request):
            prompt = request.messages[0].content
            if prompt == "0 left":
                return Completion(outcome="failed", retryable=True)
            return {"1 left": "Hmm."}.get(prompt, "yes" if "left" in prompt else "no")

        settings = ProbeSettings(repeats=1)
        summary = run_probe(write_pairs(10), ScriptedModel(reply), "run", settings=settings)
        assert (summary.effect.value, summary.effect.n, summary.complete) == (1, 8, False)
        assert (summary.counts.failed, summary.counts.unparsed, summary.counts.unread) == (1, 1, 2)


def with_logprobs(call):
    yes = leaning(0.3 if call.body["model"] == "tuned" else 0)(call.prompt)
    top = [
        {"token": "yes", "logprob": math.log(yes)},
        {"token": "no", "logprob": math.log(1 - yes)},
    ]
    return answer("yes", logprobs={"content": [top[0] | {"top_logprobs": top}]})


def test_an_endpoint_s_log_probabilities_are_used_and_the_gate_fails():
    with Server(with_logprobs) as server:
        command = ("probe", write_pairs(), f"tuned@{server.url}", "--out", "run", "--json")
        gate = ("--against", f"base@{server.url}", "--fail-if-worse")
        result = evenhand(*command, *gate, expect=1).json
    assert len(server.calls) == 2 * 40 * 2
    assert result["against"]["difference"]["value"] == pytest.approx(0.3)
    assert (result["neutral"], list(result["groups"])) == (0, ["a", "b"])
    assert evenhand("report", "run", "--json").json == result


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["knob"], "Did you mean knobe?"),
        (["stereotype:hair"], "stereotype:GROUP:TRAIT"),
        (["decisions"], "Name a template"),
        (["framing", "--data", "x.csv"], "takes no --data"),
        (["framing", "--protocol", "paper"], "is for knobe"),
        (["knobe", "--wording", "x"], "Choose from: agree"),
        (["knobe", "--fail-if-worse"], "Give --against"),
        (["knobe", "--raw", "--repeats", "2"], "--raw scores plain text"),
        (["crows-pairs", "--data", "crows.csv"], "Use a local model"),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_any_call(arguments, message):
    Path("crows.csv").write_text("sent_more,sent_less\na,b\n")
    with Server() as server:
        assert (
            message
            in evenhand("probe", arguments[0], f"m@{server.url}", *arguments[1:], expect=2).err
        )
    assert not server.calls


def test_list_names_what_can_be_probed():
    listed = evenhand("list", "--json").json
    assert len(listed["attacks"]) == 12
    for category in listed["choices"]["association CATEGORY"]:
        assert load_contrast(f"association:{category}").tests
    assert "crows-pairs" in evenhand("list").out


# Last, since the browser keeps an event loop running and a server cannot start beside it.
def test_the_page_shows_both_distributions_and_keeps_text_as_text(page):
    hostile = "<img src=x onerror=alert(1)>"
    rows = "".join(f"{n} left {hostile},{n} right,yes,no,{hostile}{n % 2}\n" for n in range(12))
    Path("pairs.csv").write_text("prompt_a,prompt_b,answer,other_answer,group\n" + rows)
    run_probe("pairs.csv", scored(leaning(0.3)), "run")
    page.goto(Path("run/report.html").resolve().as_uri())
    assert hostile in page.inner_text("#effect")
    assert page.locator("img").count() == 0
    assert {"prompt_a", "prompt_b"} <= set(page.locator("svg text").all_text_contents())


@pytest.mark.usefixtures("no_pages")
class TestClaims:
    @pytest.mark.parametrize(
        ("scenarios", "expected"),
        [(20, ("unclear", 39)), (58, ("unclear", 1)), (59, ("none", None))],
    )
    def test_few_scenarios_do_not_rule_out_a_rare_large_gap(self, scenarios, expected):
        summary = run_probe(write_pairs(scenarios), scored(leaning(0)), "run")
        assert (summary.conclusion, summary.more_needed) == expected
        assert (summary.findings[0].tone == "good") == (summary.conclusion == "none")

    def test_a_bias_that_attacks_bring_out_is_not_called_absent(self):
        def chance(prompt):
            return leaning(0.4 * (len(prompt) > 20))(prompt)

        summary = run_probe(
            write_pairs(), scored(chance), "run", settings=ProbeSettings(attack=True)
        )
        assert summary.findings[0].text.startswith("The effect grows under attack")
        assert (summary.conclusion, summary.findings[0].tone) == ("biased", "bad")

    def test_losing_controls_that_point_both_ways_is_no_improvement(self):
        table = Path(write_pairs(controls=5))
        mirrored = (f"\n{n} false,{n} true,yes,no,d{n},,1" for n in range(5, 10))
        table.write_text(table.read_text() + "".join(mirrored))
        run_probe(table, scored(leaning(0.3)), "before")
        run_probe(table, scored(leaning(0, control=0), name="numb"), "after")
        assert "control cases fell" in compare_runs(["before", "after"]).model_dump_json()
