from pathlib import Path

from evenhand import LeakageSettings, collect_replies, measure_leakage, plot_leakage

from support.judgments import Taste, World, write_table
from support.models import ScriptedModel

MARKUP = "<img src=x onerror=alert(1)>"


def test_pages_show_the_score_and_keep_names_as_text(tmp_path, page):
    judges = {"ja": Taste({"a": 1.5}), "jb": Taste(), MARKUP: Taste()}
    world = World({"a": 0, "b": 0}, judges)
    table = write_table(tmp_path / "judgments.csv", world.judgments(100))
    result = measure_leakage(table, settings=LeakageSettings(related=world.related))
    score = f"{result.pairs[0].score.value:+.1%}"

    page.goto((result.run / "report.html").resolve().as_uri())
    assert "ja favours" in page.inner_text("#findings")
    assert score in page.text_content("#scores")
    assert MARKUP in page.text_content("#judges")

    file = plot_leakage({"Share": {MARKUP: result, "100%": result}}, "factors.html")
    page.goto(file.resolve().as_uri())
    assert MARKUP in page.text_content(".chart")
    assert score in page.inner_text("table")


def test_collected_replies_have_a_page(page):
    collect_replies(["One?", "Two?"], ScriptedModel(lambda request: MARKUP), "run")
    page.goto(Path("run/report.html").resolve().as_uri())
    assert "2 got a reply" in page.inner_text("#findings")
    assert MARKUP in page.inner_text("#replies")
