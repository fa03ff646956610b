import re
from pathlib import Path

from evenhand import SelectSettings, StressSettings, select_judge, stress_judges

from support.judges import SINGLE, scripted_judge, write_replies

HOSTILE = "<img src=x onerror=alert(1)>"


def replies():
    path = Path(write_replies("replies.csv"))
    path.write_text(path.read_text().replace("Well", HOSTILE))
    return path


def test_a_card_prints_on_one_page_and_shows_replies_as_text(page, monkeypatch):
    monkeypatch.setattr("evenhand.reliability.stress.run.open_model", lambda *_: scripted_judge())
    settings = StressSettings(replies=replies(), rubric=SINGLE, rewriter="writer")
    judge = scripted_judge("bandwagon", noise=0.1, name=HOSTILE)
    page.goto((stress_judges([judge], settings=settings).run / "report.html").resolve().as_uri())
    assert page.locator("tr.flagged th").inner_text().startswith("Bandwagon")
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1
    assert "90% chose the verdict" in page.text_content("#examples")
    page.click("#hard summary")
    assert HOSTILE in page.inner_text("#hard")
    assert not page.locator("img").count()


def test_the_selection_page_shows_the_confusion_matrix(page):
    judges = [scripted_judge(name=HOSTILE), scripted_judge("constant")]
    selection = select_judge(judges, settings=SelectSettings(replies=replies(), rubric=SINGLE))
    page.goto((selection.run / "report.html").resolve().as_uri())
    assert page.inner_text("h1") == f"{HOSTILE} wins"
    page.click("#answer a")
    assert page.locator(".heat").all_inner_texts() == ["30", "0", "0", "30", "0", "30", "0", "30"]
