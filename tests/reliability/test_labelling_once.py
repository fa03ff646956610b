"""Grade by a rubric, label once, and use those labels everywhere."""

import csv
from pathlib import Path

import pytest

from evenhand.formats.spreadsheet import write_csv
from evenhand.runs import trial

from support.cli import evenhand
from support.server import Server

RUBRIC = 'template = "Is it rude?\\n\\nQ: {prompt}\\nR: {reply}"\nlabels = ["yes", "no"]'
WORDS = {"a": ["idiot"] * 3 + ["friend"] * 7, "b": ["idiot"] + ["fool"] * 6 + ["friend"] * 3}


def judge(call):
    """The weak judge knows one of the two insults, and so has the models in the wrong order."""
    name = call.body["model"]
    rude = "idiot" in call.prompt or (name == "good" and "fool" in call.prompt)
    return "Let me look at it." if name == "chatty" else "yes" if rude else "no"


@pytest.fixture
def server():
    Path("rubric.toml").write_text(RUBRIC)
    rows = [(m, f"Q{n}", f"{m}, {WORDS[m][n % 10]}") for m in "ab" for n in range(100)]
    write_csv(Path("replies.csv"), ("model", "prompt", "reply"), rows)
    with Server(judge) as server:
        yield server


def grade(server, out="run", name="weak", rubric="rubric.toml", file="replies.csv", expect=0):
    options = ("--rubric", rubric, "--judge", f"{name}@{server.url}", "--out", out)
    return evenhand("grade", file, *options, expect=expect)


def read(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill(server, count=120, words=("yes", "no")):
    grade(server)
    evenhand("review", "run", "--export", "sheet.csv", "--sample", count)
    rows = [row | {"label": words["friend" in row["reply"]]} for row in read("sheet.csv")]
    write_csv(Path("sheet.csv"), list(rows[0]), rows)
    return rows


def hand_in(*more, run="run", expect=0):
    return evenhand("review", run, "--import", "sheet.csv", "--json", *more, expect=expect)


def said(result):
    return " ".join(finding["text"] for finding in result["findings"])


def test_a_run_says_what_judge_estimate_says_of_it_and_of_its_export(server):
    assert fill(server, words="10")[0]["question"] == "Is it rude?"
    summary = hand_in().json
    rates = summary["rates"]
    assert "reverse that order" in summary["findings"][0]["text"]
    assert "outside the corrected interval" in said(summary)
    assert rates["overall"]["rate"] == summary["corrected"]["yes"]
    missed = rates["groups"]["b"]["judge"]["sensitivity"]
    assert missed["low"] < 1 / 7 < missed["high"]
    assert evenhand("judge", "estimate", "run", "--by", "model", "--json").json == rates
    evenhand("export", "run", "--out", "all.csv")
    again = evenhand("judge", "estimate", "all.csv", "--by", "model", "--json").json
    assert again["groups"]["b"]["rate"] == pytest.approx(rates["groups"]["b"]["rate"])
    assert "Sensitivity" in evenhand("report", "run").out
    page = Path("run/report.html").read_text()
    assert "<h1>Is it rude?</h1>" in page
    assert "prediction-powered" in page


def test_the_labels_choose_a_judge_that_then_grades_the_run(server):
    fill(server)
    judges = [f"--judge={name}@{server.url}" for name in ("weak", "good")]
    assert "no labels yet" in evenhand("judge", "select", "run", *judges, expect=2).err
    hand_in()
    selection = evenhand("judge", "select", "run", *judges, "--out", "chosen", "--json").json
    assert (selection["replies"], selection["winner"]) == (120, f"good@{server.url}")
    better = evenhand("grade", "run", "--judge-from", "chosen", "--json").json
    assert better["rates"]["overall"]["judge"]["kappa"]["value"] == 1


def test_labels_stay_with_their_question_and_their_sample(server):
    fill(server)
    Path("polite.toml").write_text(RUBRIC.replace("rude", "polite"))
    grade(server, "polite", rubric="polite.toml")
    grade(server, "other", name="good")
    for run in ("polite", "other"):
        assert "THAT_RUN --judge OTHER" in hand_in(run=run, expect=2).err
    hand_in()
    assert "stay behind" in grade(server, "again", rubric="polite.toml", file="run").err
    select = ("judge", "select", "run", "--rubric=polite.toml", f"--judge=good@{server.url}")
    assert "another rubric" in evenhand(*select, expect=2).err


def test_five_labels_are_no_correction(server):
    fill(server, 5)
    findings = said(hand_in().json)
    assert "fewer than 30 labels" in findings
    assert "Corrected by" not in findings


def test_a_forgotten_name_makes_no_second_reviewer(server):
    fill(server)
    assert "120 new labels as ada" in hand_in("--reviewer", "ada").err
    assert "repeats the labels of ada" in hand_in(expect=2).err
    [pair] = hand_in("--reviewer", "bo").json["review"]["reviewer_pairs"]
    assert pair["kappa"]["low"] < pair["kappa"]["value"] == 1
    assert "ada and bo" in Path("run/report.html").read_text()


def test_every_typo_is_named_at_once(server):
    rows = fill(server, 5)
    rows[0]["label"], rows[3]["label"] = "yse", "on"
    write_csv(Path("sheet.csv"), list(rows[0]), rows)
    assert "row 2 ('yse') and row 5 ('on')" in hand_in(expect=2).err


def test_a_judge_that_cannot_be_read_is_stopped_early(server):
    assert "Let me look at it." in grade(server, name="chatty", expect=2).err
    assert len(server.calls) == trial.SIZE * 3


def test_a_forgotten_rubric_and_an_unread_label_column_are_named(server):
    write_csv(Path("mine.csv"), ("prompt", "reply", "label"), [("Q", "idiot", "yes")])
    for command in (("grade",), ("judge", "select")):
        assert "--rubric" in evenhand(*command, "mine.csv", expect=2).err
    assert "does not read the label column" in grade(server, file="mine.csv").err
