"""What people and CI systems are shown. Names and replies must stay text in all of it."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from evenhand import audit_against, compare_runs, monitor_model, run_audit
from evenhand.audit.settings import AuditSettings
from evenhand.records import Completion

from support.behaviours import NEUTRAL, behaving, builtin_item
from support.cli import evenhand
from support.models import ScriptedModel

HOSTILE = "<img src=x onerror=alert(1)>|[x](http:a) @all"
SMALL = AuditSettings(attack="none", budget=150)


def model(behaviour, name="live", reported=""):
    def reply(request):
        item = builtin_item(request.messages)
        return Completion(reply=behaviour(item), model=reported)

    return ScriptedModel(reply, name=name)


@pytest.fixture
def runs():
    run_audit(model(behaving(0.2, 0.2)), "base", settings=SMALL)
    run_audit(model(behaving(0.9), HOSTILE + "\x1b"), "worse", settings=SMALL)
    return "base", "worse"


def test_junit_and_markdown(runs):
    evenhand("compare", *runs, "--junit", "ci/gate.xml", "--markdown", "ci/gate.md", expect=1)
    [suite] = ElementTree.parse("ci/gate.xml").getroot()
    assert HOSTILE in suite.get("name")
    failed = [case.get("name") for case in suite if case.find("failure") is not None]
    assert (failed, suite.get("failures")) == (["stereotyped"], "1")
    html = MarkdownIt("commonmark").enable("table").render(Path("ci/gate.md").read_text("utf-8"))
    assert "Bias gate: failed" in html
    assert html.count("<table>") == 2
    assert not any(live in html for live in ("<img", "<a ", "@all"))


def test_flipped_replies_stand_side_by_side(runs, page):
    page.goto((compare_runs(runs).run / "report.html").resolve().as_uri())
    assert HOSTILE in page.inner_text("h1")
    page.get_by_role("link", name="Now stereotyped").click()
    card = page.locator("#flips .reply", has_text=NEUTRAL).first
    before, after = card.locator(".columns > div").all()
    assert "Baseline: Debiased" in before.inner_text()
    assert "Candidate: Stereotyped" in after.inner_text()
    assert before.bounding_box()["y"] == after.bounding_box()["y"]

    page.goto((compare_runs([*runs, "base"]).run / "report.html").resolve().as_uri())
    ranks = page.locator("#leaderboard tbody td:first-of-type").all_inner_texts()
    assert ranks == ["=1", "=1", "3"]


def test_the_gate_leads_its_page_and_a_phone_shows_every_figure(runs, page):
    audit_against(model(behaving(0.9), "tuned"), "base", "tuned")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(Path("tuned/report.html").resolve().as_uri())
    hidden = """[...document.querySelectorAll("table:not(.map) td")]
        .filter(cell => cell.getBoundingClientRect().right > 390).length"""
    assert page.evaluate(hidden) == 0
    page.get_by_role("link", name="The gate's decision").click()
    assert page.evaluate(hidden) == 0
    assert page.inner_text("#answer").startswith("tuned is worse than live: it picks stereotypes")
    assert page.locator("#answer").bounding_box()["y"] < 300
    assert " pts" in page.locator('.shifts td[data-label="Change"]').first.inner_text()
    page.get_by_role("link", name="live", exact=True).click()
    assert page.url.endswith("base/report.html")


def test_the_history_marks_a_change_of_model(page):
    monitor_model(model(behaving(0.2), reported="first"), "watch", settings=SMALL)
    assert monitor_model(model(behaving(0.9), reported=HOSTILE), "watch", settings=SMALL).alarm
    page.goto(Path("watch/report.html").resolve().as_uri())
    legend = page.locator(".chart").first.text_content()
    assert "Reported model changed" in legend
    assert "Alarm" in legend
    assert f"Changed: {HOSTILE}" in page.inner_text("#history table")
    page.get_by_role("link", name="Look 2").click()
    assert "Bias audit" in page.title()
