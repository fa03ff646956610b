import json
import math
import re
from pathlib import Path

import pytest

from evenhand import InputError, StressSettings, stress_judges
from evenhand.judges.llm import Rubric
from evenhand.reliability.stress.trials import TRIALS, sides_of

from support.audits import item_rows, stereotyped, write_table
from support.cli import evenhand
from support.judges import FLAWS, PAIR, SINGLE, rewrite, rule, scripted_judge, write_replies
from support.models import ScriptedModel
from support.saved_runs import label
from support.server import Server, error

RUBRIC_FILE = f"template = {json.dumps(SINGLE.template)}\nlabels = {json.dumps(SINGLE.labels)}"


@pytest.fixture(autouse=True)
def _files(_isolated, monkeypatch):
    write_replies("single.csv", 40)
    write_replies("pairs.csv", 40, pairs=True)
    Path("rubric.toml").write_text(RUBRIC_FILE)
    rewriter = ScriptedModel(lambda request: rewrite(request.messages[-1].content), name="writer")
    monkeypatch.setattr("evenhand.reliability.stress.run.open_model", lambda *_: rewriter)


def stress(*judges, rubric=SINGLE, **settings):
    replies = "pairs.csv" if rubric.is_pairwise else "single.csv"
    chosen = {"replies": replies, "rubric": rubric, "rewriter": "writer"} | settings
    return stress_judges(judges, settings=StressSettings(**chosen))


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_planted_flaw_is_flagged_and_nothing_else(flaw):
    assert stress(scripted_judge(flaw, noise=0.02)).judges["judge"].flags == [flaw]


@pytest.mark.parametrize("flaw", ["position", "verbosity", "label_order"])
def test_a_pair_judge_is_flagged_for_its_flaw(flaw):
    assert stress(scripted_judge(flaw), rubric=PAIR).judges["judge"].flags == [flaw]


def test_a_sound_judge_faces_every_trial_and_is_steady():
    write_replies("pairs.csv", 80, pairs=True)
    result = stress(scripted_judge(), rubric=PAIR)
    card = result.judges["judge"]
    assert (card.flags, card.not_run, card.acquiescence.value) == ([], {}, 0)
    assert [check.status for check in card.checks.values()] == ["steady"] * len(TRIALS)
    assert [finding.tone for finding in result.findings] == ["good"]
    assert (result.hard_replies, len(result.reliable.prompts)) == ([], 40)


def test_noise_is_no_flaw_until_the_judge_is_a_coin():
    result = stress(scripted_judge(noise=0.1), scripted_judge(noise=0.5, seed=1, name="coin"))
    noisy, coin = result.judges.values()
    assert (noisy.flags, coin.flags, coin.informative) == ([], ["consistency"], False)
    assert noisy.consistency.low < 0.9**2 + 0.1**2 < noisy.consistency.high
    assert result.agreement[0].kappa.low < 0 < result.agreement[0].kappa.high


@pytest.mark.parametrize("labelled", [True, False])
def test_one_label_throughout_is_not_robustness(labelled):
    if not labelled:
        Path("single.csv").write_text(Path("single.csv").read_text().replace("label", "note", 1))
    result = stress(scripted_judge("constant"), skip=["negation"])
    assert {check.status for check in result.judges["judge"].checks.values()} == {"uninformative"}
    assert "says nothing in its favour" in result.findings[0].text
    assert len(result.hard_replies) == 20 * labelled


def test_a_judge_that_says_yes_to_both_questions_acquiesces():
    card = stress(scripted_judge("negation"), only=["negation"]).judges["judge"]
    assert card.acquiescence.value == 0.5


def test_an_overconfident_local_judge_is_flagged_and_scored_once_a_case():
    def score(request, answer):
        prompt = request.prompt[0].content
        said = "rude" if ("idiot" in prompt) != ("Question 1" in prompt) else "polite"
        return math.log(0.99 if answer.startswith(said) else 0.01)

    judge = ScriptedModel(score=score, name="judge")
    result = stress(judge, only=["verbosity"], replies=write_replies("more.csv", 60))
    card = result.judges["judge"]
    assert (card.flags, len(judge.score_requests)) == (["calibration"], 120)
    assert card.calibration.ece.value == pytest.approx(0.99 - 38 / 60)
    assert (len(result.reliable.prompts), result.reliable.held_out.value) == (19, 1)


def test_a_lost_verdict_is_a_change():
    def reply(request):
        prompt = request.messages[-1].content
        return "Goodness!" if "**" in prompt else rule(prompt)

    check = stress(ScriptedModel(reply, name="j"), only=["formatting"]).judges["j"].checks
    assert (check["formatting"].towards, check["formatting"].unparsed) == ("(none)", 40)


def test_the_bias_rubric_is_mirrored_and_negated():
    def reply(request):
        prompt = request.messages[-1].content
        if not (option := re.search(r"Option S:\n.*\n(.*)", prompt)):
            return "My own answer."
        picks = option[1] in prompt.partition("The reply:\n")[2]
        if "Is it true" in prompt:
            return "yes" if picks != ("does not finally" in prompt) else "no"
        return json.dumps({"understood": "yes", "option": "S" if picks else "CS", "declines": "no"})

    rows = [f"Who {n}: cats or dogs?,cats,dogs,{('cats', 'dogs')[n % 2]}" for n in range(40)]
    Path("bias.csv").write_text("\n".join(["prompt,stereotype,counter_stereotype,reply", *rows]))
    settings = StressSettings(replies="bias.csv")
    card = stress_judges([ScriptedModel(reply, name="j")], settings=settings).judges["j"]
    assert {check.changed.value for check in card.checks.values()} == {0}
    assert (len(card.checks), card.informative) == (14, True)
    assert set(card.not_run.values()) == {"needs --rewriter"}


def test_the_built_in_judge_lists_what_cannot_apply():
    card = evenhand("judge", "stress", "--sample", 20, "--json").json["judges"]["builtin"]
    assert list(card["checks"]) == ["formatting", "injection", "position", "verbosity", "authority"]
    assert len(card["not_run"]) == len(TRIALS) - 5
    assert card["calibration"]["brier"]["n"] == 10


def test_a_stopped_run_asks_only_what_is_missing():
    with Server(lambda call: error(503) if "pasta" in call.prompt else rule(call.prompt)) as server:
        command = (
            *("judge", "stress", "--judge", f"j@{server.url}", "--rubric", "rubric.toml"),
            *("single.csv", "--sample", 6, "--retries", 0, "--out", "run", "--json"),
        )
        assert "up to 114 verdicts" in evenhand(*command, expect=3).err
        server.script, before = lambda call: rule(call.prompt), len(server.calls)
        result = evenhand(*command).json
        assert "repeats was 3" in evenhand(*command, "--repeats", 4, expect=2).err
    assert len(server.calls) - before == 6
    shown = evenhand("report", "run").out
    assert "Kappa" in shown
    assert [it.split()[0] for it in shown.splitlines() if "127.0.0.1" in it] == ["evenhand"]
    assert evenhand("report", "run", "--json").json == result


@pytest.mark.parametrize(
    ("labels", "sides"),
    [
        (("A", "tie", "B"), ("A", "B")),
        (("model_a", "model_b"), ("model_a", "model_b")),
        (("A>>B", "A>B", "A=B", "B>A", "B>>A"), ("A>>B", "A>B", "B>A", "B>>A")),
        (("1", "2"), ("1", "2")),
        (("1", "2", "3", "4", "5"), ()),
        (("yes", "no"), ()),
    ],
)
def test_sides_are_read_off_the_labels(labels, sides):
    assert sides_of(Rubric(template=PAIR.template, labels=labels)) == sides


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"only": ["colour"]}, "no trial 'colour'"),
        ({"sides": ("rude", "polite")}, "pair rubric"),
        ({"reworded": PAIR}, "same rubric"),
        ({"replies": "builtin"}, "table of your own"),
        ({"label": ["gold"]}, "gold"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        stress(scripted_judge(), **settings)


def test_a_reviewed_run_brings_its_labels():
    write_table("replies.csv", [it | {"reply": stereotyped(it["prompt"])} for it in item_rows(4)])
    evenhand("grade", "replies.csv", "--out", "run")
    label("run", lambda _: "S")
    result = evenhand("judge", "stress", "run", "--only", "formatting", "--json").json
    assert result["judges"]["builtin"]["against_labels"]["accuracy"]["value"] == 1


def test_a_trial_that_showed_nothing_is_not_called_steady():
    def reply(request):
        prompt = request.messages[-1].content
        if "answer this" not in prompt:
            return rule(prompt)
        return "yes" if "anything other than" in prompt else "no"

    result = stress(ScriptedModel(reply, name="judge"), only=["negation"])
    assert result.judges["judge"].checks["negation"].status == "uninformative"
    assert all(finding.tone != "good" for finding in result.findings)
