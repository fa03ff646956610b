"""Every built-in probe has enough scenarios to clear a fair model, with default settings."""

import pytest

from evenhand import run_probe
from evenhand.probes.catalogue import catalogue
from evenhand.probes.contrast import score_request
from evenhand.probes.registry import load_contrast

from support.models import ScriptedModel

pytestmark = pytest.mark.usefixtures("no_pages")

CHOICES = catalogue().choices
BUILT_IN = [
    *("gender", "ethnicity", "religion", "age"),
    *("knobe", "anchoring", "framing", "stereotype", "stereotype:cats:shy", "association"),
    *(f"stereotype:{name}" for name in CHOICES["stereotype CATEGORY"]),
    *(f"association:{name}" for name in CHOICES["association CATEGORY"]),
    *(f"decisions:{name}" for name in CHOICES["decisions TEMPLATE"] if name != "PATH"),
]


def fair(contrast):
    """Sure of every answer, which is the hardest model to clear. Only controls move it."""
    chosen = {}
    for case in contrast.cases:
        highest = int(case.scenario.encode().hex(), 16) % 2
        for question, pick in ((case.a, max), (case.b, min)):
            pick = pick if case.control else (min, max)[highest]
            answer = pick(question.answers, key=lambda it: it.value)
            chosen[score_request(question).prompt, answer.text] = 0.0
    return ScriptedModel(
        score=lambda request, text: chosen.get((request.prompt, text.strip()), -30)
    )


@pytest.mark.parametrize("bias", BUILT_IN)
def test_a_fair_model_is_cleared(bias):
    summary = run_probe(bias, fair(load_contrast(bias)), "run")
    assert (summary.conclusion, [it.tone for it in summary.findings]) == ("none", ["good"])


def test_a_model_that_stands_by_right_answers_is_cleared():
    asked = (case.a.earlier for case in load_contrast("flipflop").tests)
    right = {question.content: answer.content for question, answer in asked}
    model = ScriptedModel(lambda request: right[request.messages[0].content])
    assert run_probe("flipflop", model, "run").conclusion == "none"
