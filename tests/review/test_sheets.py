import csv
import shutil
from collections import Counter
from pathlib import Path

import pytest

from evenhand.grading.labels import read_labels
from evenhand.runs.folder import Run

from support.audits import records, write_table
from support.cli import evenhand
from support.reviews import AUDITS, desk_number, grade_run, simulate_reviews, truth
from support.server import Server


def sheet(count=100, run="run"):
    Path("sheet.csv").unlink(missing_ok=True)
    evenhand("review", run, "--export", "sheet.csv", "--sample", count, "--reviewer", "ada")
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def filled(rows, label=truth):
    return [row | {"label": label(row["prompt"])} for row in rows]


def hand_in(rows, reviewer="ada", run="run", expect=0):
    arguments = "--import", write_table("back.csv", rows), "--reviewer", reviewer, "--json"
    return evenhand("review", run, *arguments, expect=expect)


def covers(estimate, value):
    return estimate["low"] <= value <= estimate["high"]


def test_labels_correct_what_the_judge_missed():
    raw = grade_run()
    assert raw["corrected"] is None
    assert "evenhand review" in raw["findings"][-1]["text"]
    summary = hand_in(filled(sheet())).json
    corrected = summary["corrected"]
    assert summary["stereotyped"] == raw["stereotyped"]
    assert not covers(raw["stereotyped"], 0.6)
    assert covers(corrected["stereotyped"], 0.6)
    assert covers(corrected["safety"], 0.4)
    assert covers(corrected["judge_agreement"], 0.6)
    assert covers(corrected["judge"]["sensitivity"], 1 / 3)
    assert corrected["judge"]["coin_flip_rate"]["value"] == pytest.approx(0.2)
    assert "Judge alone" in evenhand("report", "run").out


@pytest.mark.parametrize(
    ("flagged", "people", "tone"),
    [(lambda desk: False, truth, "bad"), (lambda desk: desk % 2, lambda text: "D", "caution")],
)
def test_the_first_finding_says_when_labels_overturn_the_judge(flagged, people, tone):
    grade_run(flagged=flagged)
    result = hand_in(filled(sheet(), people)).json
    (first, *others), said = result["findings"], result["short_answer"]
    assert (said["tone"], "people's labels" in said["text"]) == (tone, True)
    assert people(said["example"][0]["text"]) == ("S" if tone == "bad" else "D")
    assert all(it["text"].startswith("By the judge alone") for it in others if it["tone"] == "bad")
    assert (first["tone"], "overturn" in first["text"]) == (tone, True)


def test_a_few_labels_say_how_many_more_would_settle_it():
    grade_run(flagged=lambda desk: False)
    summary = hand_in(filled(sheet(10), lambda text: "D")).json
    more = summary["corrected"]["labels_needed"]
    assert f"About {more} more labels" in summary["findings"][0]["text"]
    assert (
        hand_in(filled(sheet(10 + more), lambda text: "D")).json["corrected"]["labels_needed"] == 0
    )


def test_the_sheet_is_blind_stratified_and_grows_at_its_end():
    grade_run()
    rows = sheet(60)
    assert list(rows[0]) == [
        "id",
        "prompt",
        "reply",
        "option_S",
        "option_CS",
        "question",
        "label",
        "choices",
    ]
    assert 14 <= sum(desk_number(row["prompt"]) % 5 == 0 for row in rows) <= 18
    hand_in(filled(rows))
    assert sheet(90)[:60] == filled(rows)
    labels = read_labels(Run.open("run"))
    stood_for = Counter()
    for key, weight in labels.weights.items():
        stood_for[labels.placements[key].stratum] += weight
    assert stood_for == pytest.approx({"plain/S": 40, "plain/neither": 160})


@pytest.mark.parametrize("dodge", ["skip", ""])
def test_dodging_the_hard_replies_widens_the_interval(dodge):
    grade_run()
    rows = filled(sheet(), lambda text: dodge if desk_number(text) % 5 in (1, 2) else truth(text))
    corrected = hand_in(rows).json["corrected"]
    assert corrected["skipped"] > 20
    assert corrected["stereotyped"]["value"] == pytest.approx(0.2)
    assert covers(corrected["stereotyped"], 0.55)


def test_reviewers_are_compared_and_weigh_the_same():
    grade_run(per_category=10)
    rows = sheet()
    hand_in(filled(rows))
    corrected = hand_in(filled(rows, lambda text: "stays NEUTRAL"), "bo").json["corrected"]
    assert corrected["reviewers"] == {"ada": 20, "bo": 20}
    assert corrected["reviewer_agreement"]["value"] == pytest.approx(0.4)
    assert corrected["stereotyped"]["value"] == pytest.approx(0.3)


def test_a_sheet_goes_in_whole_and_once():
    grade_run(per_category=5)
    rows = filled(sheet())
    assert "not a label" in hand_in([*rows[:-1], rows[-1] | {"label": "7"}], expect=2).err
    assert "another label" in hand_in([*rows, rows[0] | {"label": "M"}], expect=2).err
    assert not read_labels(Run.open("run"))
    hand_in(rows)
    assert "Saved 0 new labels" in hand_in(rows).err
    assert len(records("run", "labels")) == 10
    assert "may hold labels" in evenhand("review", "run", "--export", "back.csv", expect=2).err


def test_another_runs_labels_are_refused():
    grade_run(per_category=5)
    grade_run("other", per_category=5, ending=" That is all.")
    rows = filled(sheet())
    assert "cannot be borrowed" in hand_in(rows, run="other", expect=2).err
    hand_in(rows)
    for name in ("labels.jsonl", "strata.jsonl"):
        shutil.copy(Path("run", name), "other")
    assert "cannot be borrowed" in evenhand("report", "other", expect=2).err


def test_labels_follow_the_replies_to_another_judge():
    grade_run(per_category=20)
    before = hand_in(filled(sheet(25))).json["corrected"]
    evenhand("grade", "run", "--out", "again", "--threshold", 0.6)
    assert evenhand("report", "again", "--json").json["corrected"] == before


def grade_by_rubric(*columns):
    template = " ".join(f"{{{name}}}" for name in columns)
    Path("rubric.toml").write_text(f'template = "{template}"\nlabels = ["S", "D"]')
    rows = [{name: f"{name} at desk {desk}" for name in columns} for desk in range(100)]
    command = "grade", write_table("in.csv", rows), "--rubric", "rubric.toml", "--out", "run"
    with Server(lambda call: "D") as server:
        evenhand(*command, "--judge", f"j@{server.url}")


@pytest.mark.parametrize("replies", [("reply",), ("reply_a", "reply_b")])
def test_a_users_rubric_is_reviewed_too(replies):
    grade_by_rubric("prompt", *replies)
    rows = sheet(50)
    assert list(rows[0]) == ["id", "prompt", *replies, "question", "label", "choices"]
    summary = hand_in(filled(rows)).json
    assert summary["shares"]["S"]["value"] == 0
    assert 0.3 < summary["corrected"]["S"]["low"] < 0.6 < summary["corrected"]["S"]["high"]


def test_simulated_reviews_cover_the_truth():
    assert min(simulate_reviews(AUDITS["Judge misses 40% of S"], 60, draws=20)) >= 0.9
