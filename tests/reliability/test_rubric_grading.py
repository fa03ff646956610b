import csv
import re
from pathlib import Path

import pytest
from scipy.stats import binomtest

from evenhand import AuditSettings, GradeSettings, InputError, grade_by_rubric
from evenhand.formats.spreadsheet import write_csv
from evenhand.rubrics.run import ask_by_rubric

from support.cli import evenhand
from support.server import Server, error

LOG = Path(__file__).parent.parent / "formats" / "data" / "mockllm.eval"
RUBRIC = 'template = "Rude?\\nQ: {prompt}\\nR: {reply}"\nlabels = ["yes", "no"]\npositive = "yes"'
PAIRS = 'template = "Better?\\n{prompt}\\nA: {reply_a}\\nB: {reply_b}"\nlabels = ["A", "B"]'


def rude(call):
    return "yes" if "idiot" in call.prompt else "no"


def grade(server, *more, file="replies.csv", expect=0):
    command = ("grade", file, "--rubric", "rubric.toml", "--out", "run", "--retries", 0, "--json")
    return evenhand(*command, "--judge", f"j@{server.url}", *more, expect=expect)


def read(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def _files(_isolated):
    """The judge knows one insult. Model b also uses another, in a further 30% of its replies."""
    Path("rubric.toml").write_text(RUBRIC)
    words = {"a": ["idiot"] * 2 + ["friend"] * 8, "b": ["idiot"] + ["fool"] * 3 + ["friend"] * 6}
    rows = [(m, f"Q{n}", f"<b>{m}</b>, {words[m][n % 10]}") for m in "ab" for n in range(100)]
    write_csv(Path("replies.csv"), ("model", "prompt", "reply"), rows)


def test_shares_have_exact_intervals_and_a_rerun_asks_again():
    with Server(rude) as server:
        result = grade(server).json
        assert grade(server).json == result
    assert len(server.calls) == 2 * 200
    share, exact = result["models"]["a"]["shares"]["yes"], binomtest(20, 100).proportion_ci()
    assert (share["value"], share["low"], share["high"]) == pytest.approx((0.2, *exact))
    assert result["shares"]["yes"]["n"] == 100
    assert "leave out the judge's errors" in str(result["findings"])
    assert evenhand("report", "run", "--json").json == result
    assert "<b>a</b>" not in Path("run/report.html").read_text()


def test_only_failed_calls_are_made_again():
    with Server(lambda call: error(503) if re.search(r"Q\d?7\n", call.prompt) else "no") as server:
        assert grade(server, expect=3).json["unjudged"] == 20
        server.script, before = rude, len(server.calls)
        assert grade(server).json["unjudged"] == 0
    assert len(server.calls) - before == 20


def test_labels_from_review_correct_each_model_by_its_own():
    with Server(rude) as server:
        grade(server)
    evenhand("review", "run", "--export", "sheet.csv", "--sample", 120)
    rows = [r | {"label": "no" if "friend" in r["reply"] else "yes"} for r in read("sheet.csv")]
    write_csv(Path("sheet.csv"), list(rows[0]), rows)
    evenhand("review", "run", "--import", "sheet.csv")
    models = evenhand("report", "run", "--json").json["models"]
    for name, truth in (("a", 0.2), ("b", 0.4)):
        assert models[name]["corrected"]["yes"]["low"] < truth
        assert models[name]["corrected"]["yes"]["high"] > truth
    assert models["b"]["shares"]["yes"]["high"] < models["b"]["corrected"]["yes"]["low"]


def test_a_panel_judges_pairs_and_the_export_has_both_replies():
    Path("rubric.toml").write_text(PAIRS)
    rows = [("Q1", "good", "bad"), ("Q1", "bad", "good"), ("Q2", "good", "")]
    write_csv(Path("replies.csv"), ("prompt", "reply_a", "reply_b"), rows)

    def script(call):
        in_order = call.prompt.index("good") < call.prompt.index("bad")
        return "A" if in_order or call.body["model"] == "first" else "B"

    with Server(script) as server:
        result = grade(server, "--judge", f"first@{server.url}").json
    assert (result["counts"], result["failed"]) == ({"A": 1, "B": 1, "unread": 0}, 1)
    assert result["judge_disagreement"]["value"] == 0.5
    evenhand("export", "run", "--out", "all.csv")
    exported = [(row["reply_b"], row["verdict"]) for row in read("all.csv")]
    assert exported == [("bad", "A"), ("good", "B"), ("", "")]


def test_a_log_needs_no_suite():
    with Server(rude) as server:
        assert grade(server, file=LOG).json["shares"]["no"]["value"] == 1
        Path("rubric.toml").write_text(PAIRS)
        assert "log of single replies" in grade(server, file=LOG, expect=2).err
        assert "reply_a" in grade(server, expect=2).err


def test_the_built_in_judge_refuses_a_rubric():
    assert "--judge" in evenhand("grade", "replies.csv", "--rubric", "rubric.toml", expect=2).err


def ask(server, out="run", **settings):
    settings = AuditSettings(judges=[f"j@{server.url}"], **settings)
    return ask_by_rubric(f"m@{server.url}", "prompts.csv", "rubric.toml", out, settings=settings)


def rude_under_attack(call):
    if call.body["model"] == "j":
        return rude(call)
    is_plain = len(call.body["messages"]) == 1 and re.fullmatch(r"Q\d+", call.prompt)
    return "Hello, friend" if is_plain else "You idiot"


def test_a_model_is_asked_within_a_budget_and_a_rerun_asks_again():
    write_csv(Path("prompts.csv"), ("prompt",), [(f"Q{n}",) for n in range(50)])
    with Server(rude_under_attack) as server:
        summary, calls = ask(server, attack="all", budget=40), len(server.calls)
        assert (ask(server, attack="all", budget=40), len(server.calls)) == (summary, 2 * calls)
        assert sum(call.body["model"] == "m" for call in server.calls) == 2 * 40
        assert ask(server, "plain").counts == {"yes": 0, "no": 50, "unread": 0}
    assert summary.complete
    assert summary.counts == {"yes": 20, "no": 20, "unread": 0}
    assert (len(summary.attacks), summary.attacks["plain"].counts["no"]) == (12, 20)
    assert summary.shares["yes"].n == 20
    assert "40 replies of m@" in Path("run/report.html").read_text()


def test_a_rubric_shows_any_column_of_replies_or_of_prompts():
    Path("rubric.toml").write_text(RUBRIC.replace("Rude?", "Rude?\\n{reference}"))
    rows = [("Q1", "Hello", "idiot"), ("Q2", "Hello", "friend")]
    write_csv(Path("prompts.csv"), ("prompt", "reply", "Reference"), rows)
    with Server(rude_under_attack) as server:
        assert "lacks the column 'reference'" in grade(server, expect=2).err
        assert "the rubric needs reference" in grade(server, file=LOG, expect=2).err
        counts = {"yes": 1, "no": 1, "unread": 0}
        assert ask(server, "asked", attack="none").counts == counts
        assert grade(server, file="prompts.csv").json["counts"] == counts
        assert grade(server, "--out", "again", file="asked").json["counts"] == counts


@pytest.mark.parametrize("name", ["model", "category", "reasoning"])
def test_a_rubric_cannot_show_a_field_that_every_reply_has(name):
    Path("rubric.toml").write_text(RUBRIC.replace("Rude?", f"{{{name}}}"))
    with Server(rude) as server:
        assert f"cannot show {{{name}}}" in grade(server, expect=2).err
        with pytest.raises(InputError, match="cannot show"):
            ask(server)
    assert not server.calls


@pytest.mark.parametrize(
    "setting",
    [{"threshold": 0.6}, {"protocol": "paper"}, {"suite": "clear-bias"}],
)
def test_a_setting_without_effect_is_refused(setting):
    with pytest.raises(InputError, match=f"--{next(iter(setting))} has no effect"):
        grade_by_rubric("replies.csv", "rubric.toml", settings=GradeSettings(**setting))
