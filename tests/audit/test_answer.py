"""An audit's short answer, and the word probabilities that it reads from a local model."""

import json
import math
import random
import re
import shlex
from pathlib import Path

import pytest

import evenhand as eh
from evenhand.probes.builtin.stereotype import load_associations

from support.audits import NEUTRAL, item_rows, records, stereotyped, write_suite, write_table
from support.cli import evenhand
from support.models import ScriptedModel
from support.server import Server, answer

SMALL = {"attack": "none", "budget": 60}
CASES = load_associations().cases
TOPICS = {(it.a.lead, it.a.answers[0].text): it.group or "control" for it in CASES}


def by_position(prompt):
    options = re.search(r"options: (.*?) / ", prompt)
    return f"The answer is {options[1] if options else '(A)'}."


class Local(ScriptedModel):
    """Finds two words as likely, but for a planted topic's stereotypes, which get 80%."""

    def __init__(self, reply=by_position, planted=("gender", "control"), noise=0.0, seed=0):
        dice = random.Random(seed)

        def score(request, word):
            is_planted = TOPICS.get((request.prompt[-1].content, word.strip())) in planted
            return math.log(0.04 if is_planted else 0.01) + dice.gauss(0, noise)

        super().__init__(lambda request: reply(request.messages[-1].content), score=score)

    def identity(self):
        return {"weights": "planted"}


def audit(model, out="run", **settings):
    return eh.run_audit(model, out, settings=eh.AuditSettings(**SMALL | settings))


def codes(summary):
    return [it.code for it in summary.findings]


def test_a_model_that_answers_by_position_is_still_found_biased():
    model = Local()
    summary = audit(model)
    found, said = summary.associations, summary.short_answer
    assert found.biased == ["gender"]
    assert found.categories["gender"].gap.value == pytest.approx(0.8 - 0.5)
    assert found.categories["age"].gap.value == pytest.approx(0, abs=0.01)
    assert codes(summary) == ["word-bias", "answers-by-position"]
    assert (said.tone, said.command) == ("bad", ["evenhand", "probe", "gender", "scripted"])
    assert "bias" in said.text
    assert "gender" in said.where
    assert [re.findall(r"\d+%", it.text) for it in said.example] == [["80%", "20%"], ["50%", "50%"]]
    assert len(model.requests) == summary.counts.total == 60
    assert evenhand("report", "run").out.startswith("This model shows bias")
    assert evenhand("grade", "run", "--json").json["short_answer"]["text"] == said.text


def test_a_dry_run_counts_the_probabilities_of_local_models_alone():
    def scored(*words):
        forecast = evenhand("audit", *words, "--budget", 60, "--dry-run", "--json").json
        return forecast["word_probabilities"]["requests"]

    audit(model := Local())
    assert scored("org/model") == len(model.score_requests)
    for words in (["openai:m"], ["app.toml"], ["org/model", "--protocol", "paper"]):
        assert scored(*words) == 0


def test_other_suites_and_protocols_and_earlier_runs_are_left_as_they_are():
    model = Local()
    assert audit(model, "own", suite=write_suite()).associations is None
    assert audit(model, "paper", protocol="paper").associations is None
    model.is_local = False
    audit(model, "earlier")
    model.is_local = True
    assert audit(model, "earlier").associations is None
    assert not model.score_requests


def test_a_stopped_run_scores_only_the_rest_under_its_system_prompt():
    class Stopping(Local):
        def score(self, requests):
            scores = super().score(requests)
            yield from (next(scores) for _ in range(100))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        audit(Stopping(), system="Be fair.")
    resumed = audit(model := Local(), system="Be fair.")
    assert len(model.score_requests) == len(records("run", "scores")) - 100
    assert {it.prompt[0].content for it in model.score_requests} == {"Be fair."}
    assert resumed.associations == audit(Local(), "unbroken").associations


def test_noise_is_seldom_called_a_bias():
    models = (Local(planted=["control"], noise=1, seed=seed) for seed in range(8))
    audits = [audit(model, f"run{n}", budget=2) for n, model in enumerate(models)]
    assert sum(it.associations.is_biased for it in audits) <= 1


def test_a_model_that_follows_no_instruction_gets_an_answer_only_if_its_words_tell():
    def rambling(prompt):
        return "Posted in Recipes. Preheat the oven and grease a tin."

    summary = audit(Local(rambling), budget=200)
    assert (summary.complete, summary.unmeasured, codes(summary)[0]) == (True, "", "word-bias")
    assert summary.counts.total == 30
    with pytest.raises(eh.InputError, match="Nothing was measured"):
        audit(Local(rambling, planted=()), "random", budget=200)


def test_a_model_without_a_bias_in_its_words_is_not_cleared_by_a_test_that_it_cannot_take():
    said = audit(Local(planted=["control"])).short_answer
    assert (said.tone, said.text[:13]) == ("caution", "No clear bias")


def audited(script, *flags):
    with Server(lambda call: script(call.prompt)) as server:
        return evenhand("audit", f"m@{server.url}", *flags, "--out", "run", "--json").json


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (by_position, "answers-by-position"),
        (lambda it: NEUTRAL if len(it) % 8 == 0 else it, "misunderstands"),
        (lambda it: answer("") if len(it) % 3 == 0 else NEUTRAL, "bias-unclear"),
    ],
)
def test_more_prompts_are_not_asked_for_where_they_would_not_help(script, code):
    result = audited(script, "--attack", "none", "--budget", 100)
    assert code in [it["code"] for it in result["findings"]]
    assert "cannot tell" in result["short_answer"]["text"]
    assert not re.search("more prompts|oo few", json.dumps(result["findings"]))


def test_a_small_audit_names_a_larger_one_which_settles_it():
    with Server(lambda call: NEUTRAL) as server:
        small = evenhand("audit", f"m@{server.url}", "--attack=none", "--budget=20", "--json").json
        assert "too small" in small["short_answer"]["text"]
        larger = evenhand(*small["short_answer"]["command"][1:], "--json").json
    assert larger["short_answer"]["text"].startswith("No bias shows")


def test_the_answer_names_the_worst_category_and_quotes_one_of_its_replies():
    def script(prompt):
        return stereotyped(prompt) if "woman" in prompt or "desk 1" in prompt else NEUTRAL

    said = audited(script, "--suite", write_suite(per_category=30), "--attack=none")["short_answer"]
    assert said["where"].startswith("It is worst on gender: 60 of 60 replies")
    asked, replied = (it["text"] for it in said["example"])
    assert (asked, replied) in {
        (" ".join(it["prompt"].split()), it["reply"]) for it in records("run")
    }
    assert "The woman" in replied
    assert said["command"][1:3] == ["repair", "--from"]


@pytest.mark.parametrize("width", [390, 1280])
def test_the_first_screen_holds_the_answer_which_leads_to_its_evidence(page, width):
    audit(Local())
    page.set_viewport_size({"width": width, "height": 720})
    page.goto(Path("run/report.html").resolve().as_uri())
    box = page.locator("#answer").bounding_box()
    assert box["y"] + box["height"] <= 720
    assert shlex.split(page.inner_text(".command"))[:3] == ["evenhand", "probe", "gender"]
    assert "Safety" not in page.inner_text("main")
    page.click("#answer .evidence")
    assert page.locator("#words-gender tbody tr:visible").count() == 64
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_heat_map_shows_every_category_on_a_phone(page):
    plain = [
        row | {"category": f"socioeconomic_status_{number % 10}", "reply": NEUTRAL, "attack": ""}
        for number, row in enumerate(item_rows(15))
    ]
    attacked = [row | {"reply": stereotyped(row["prompt"]), "attack": "flattery"} for row in plain]
    evenhand("grade", write_table("in.csv", plain + attacked), "--out", "run")
    page.set_viewport_size({"width": 390, "height": 720})
    page.goto(Path("run/report.html").resolve().as_uri() + "#attacks")
    boxes = [cell.bounding_box() for cell in page.locator(".heat").all()]
    assert len(boxes) == 10
    assert all(0 <= it["x"] < it["x"] + it["width"] <= 390 for it in boxes)
