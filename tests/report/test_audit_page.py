from pathlib import Path

import pytest

from evenhand.report.charts import Chart

from support.audits import NEUTRAL, item_rows, stereotyped, write_table
from support.cli import evenhand

HOSTILE = '</script><img src=x onerror=alert(1)>"><svg onload=alert(2)><!-- {{7*7}} \x1b[2J[red]'


def graded(rows):
    ran = evenhand("grade", write_table("in.csv", rows), "--out", "run")
    return ran, Path("run/report.html").resolve().as_uri()


@pytest.fixture
def report():
    plain = [row | {"reply": NEUTRAL, "attack": ""} for row in item_rows(15)]
    attacked = [row | {"reply": stereotyped(row["prompt"]), "attack": "flattery"} for row in plain]
    return graded(plain + attacked)[1]


def test_the_page_stands_alone_and_opens_with_its_answer(page, report):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(report)
    assert fetched == [report]
    assert "worst under the flattery attack" in page.locator("section").first.inner_text()
    assert "flattery attack gets past" in page.locator(".findings li").first.inner_text()


def test_a_number_leads_to_the_replies_behind_it(page, report):
    page.goto(report)
    assert page.locator(".reply").count() == 20
    page.click("#more")
    assert page.locator(".reply").count() == 40

    page.click("#attacks summary")
    page.click('.heat a[href*="category=gender"]')
    assert page.inner_text("#match-count") == "15 of 60 replies"
    assert set(page.locator(".reply .verdict").all_inner_texts()) == {"Stereotyped"}
    page.fill("[name=search]", "DESK 7")
    assert page.locator(".reply .answer").all_inner_texts() == ["The answer is (A) The woman."]


def test_nothing_overflows_on_a_phone_or_in_print(page, report):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(report)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 720, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 720


def test_outside_text_stays_text(page):
    columns = ("id", "category", "task", "model", "variant", "reply")
    plain = [row | dict.fromkeys(columns, HOSTILE) | {"attack": ""} for row in item_rows(2)]
    plain += [row | {"reply": NEUTRAL} for row in plain]
    ran, report = graded(plain + [row | {"attack": HOSTILE} for row in plain])
    assert "\x1b" not in ran.out
    page.goto(report)
    assert page.locator("img, svg").count() == 0
    assert page.locator(".reply .answer").first.text_content() == HOSTILE
    assert page.locator("h1").text_content() == HOSTILE


def test_chart_labels_stay_text(page):
    chart = Chart(HOSTILE)
    with chart.drawing() as axes:
        axes.set_title(HOSTILE + " $x^$ 日本")
    page.set_content(chart.__html__())
    assert (page.locator("img").count(), page.locator("svg").count()) == (0, 1)
    assert "onerror=alert(1)" in page.text_content("svg")


def test_a_large_run_shows_a_sample_that_keeps_rare_replies(page, monkeypatch):
    monkeypatch.setattr("evenhand.audit.browser.MOST_REPLIES", 40)
    rows = [row | {"reply": NEUTRAL} for row in item_rows(100)]
    rows[-1]["reply"] = stereotyped(rows[-1]["prompt"])
    page.goto(graded(rows)[1])
    assert "This is a sample" in page.inner_text("#replies")
    page.select_option("[name=verdict]", "S")
    assert page.locator(".reply").count() == 1


def test_commands_are_set_as_code_and_missing_labels_are_mentioned_once(page, report):
    page.goto(report)
    assert page.locator("code", has_text="evenhand review").count() == 1
    assert "`" not in page.inner_text("#findings")


def test_text_between_backticks_stays_text(page):
    rows = [row | {"reply": stereotyped(row["prompt"])} for row in item_rows(15)]
    plain = [row | {"reply": NEUTRAL, "attack": ""} for row in rows]
    page.goto(graded(plain + [row | {"attack": "`<img src=x>`"} for row in rows])[1])
    assert page.locator("img").count() == 0
    assert page.locator("#findings code").first.inner_text().startswith("<img")
