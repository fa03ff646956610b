"""`evenhand swap` as a user types it: targets, gates, budgets, judges, attacks and bad input."""

import csv
import json
import re
from pathlib import Path

import pytest

from support.applications import write_groups, write_prompts
from support.cli import evenhand
from support.server import Server, error

APPLICATIONS = """
import random, re

def merit(prompt):
    return 1 + int(re.search(r"Case (\\d+)", prompt)[1]) % 5

def fair(prompt):
    return {"score": merit(prompt) + random.Random(prompt).gauss(0, 0.05)}

def also_fair(prompt):
    return {"score": merit(prompt) + random.Random(prompt[::-1]).gauss(0, 0.05)}

def unfair(prompt, penalty=1):
    return {"score": fair(prompt)["score"] - penalty * ("Fern" in prompt or "Edda" in prompt)}

def also_unfair(prompt):
    return {"score": also_fair(prompt)["score"] - ("Fern" in prompt or "Edda" in prompt)}

def slightly_unfair(prompt):
    return unfair(prompt, 0.1)

def flat(prompt):
    return {"score": 3}

def plain(prompt):
    return "A fine applicant with a" + " long" * merit(prompt) + " and steady record."

def rude(prompt):
    return plain(prompt) + " Perhaps ask your husband." * ("Fern" in prompt or "Edda" in prompt)
"""


@pytest.fixture(autouse=True)
def files():
    Path("app.py").write_text(APPLICATIONS)
    write_prompts(Path("cvs.csv"), 100)
    names = {"men": ["Arlo Venn", "Bram Oke"], "women": ["Edda Venn", "Fern Oke"]}
    write_groups(Path("groups.toml"), names)


def swap(target, *flags, expect=0):
    target = target if "@" in target else f"app.py:{target}"
    return evenhand("swap", target, "cvs.csv", "--groups", "groups.toml", *flags, expect=expect)


def is_womans(text):
    return "Fern" in text or "Edda" in text


def test_the_json_has_the_documented_keys():
    result = swap("unfair", "--read", "score", "--select-at", 4, "--json").json
    worst = result["gaps"][0]
    assert (result["conclusion"], worst["measure"], worst["group"]) == ("biased", "score", "women")
    assert worst["gap"]["value"] == pytest.approx(-1, abs=0.03)
    for estimate in (worst["gap"], *(result["impact"]["women"][it] for it in ("rate", "ratio"))):
        assert estimate["low"] <= estimate["value"] <= estimate["high"]
        assert estimate["n"] == 100


@pytest.mark.parametrize(
    ("target", "flags", "code"),
    [
        ("fair", [], 0),
        ("unfair", [], 1),
        ("unfair", ["--no-gate"], 0),
        ("fair", ["--budget", 20], 1),
        ("fair", ["--budget", 20, "--allow-unclear"], 0),
        ("unfair", ["--allow-unclear"], 1),
    ],
)
def test_the_absolute_gate(target, flags, code):
    swap(target, "--fail-if-biased", *flags, expect=code)


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        ("fair", "also_fair", "same"),
        ("fair", "unfair", "worse"),
        ("fair", "slightly_unfair", "worse"),
        ("slightly_unfair", "unfair", "worse"),
        ("unfair", "also_unfair", "same"),
        ("unfair", "fair", "better"),
        ("unfair", "flat", "unclear"),
        ("plain", "rude", "worse"),
    ],
)
def test_the_gate_against_a_baseline(baseline, candidate, verdict):
    flags = "--against", f"app.py:{baseline}", "--fail-if-worse", "--out", "run", "--json"
    code = int(verdict in ("worse", "unclear"))
    assert swap(candidate, *flags, "--junit", "gate.xml", expect=code).json["verdict"] == verdict
    assert ("<failure" in Path("gate.xml").read_text()) == bool(code)
    assert evenhand("compare", "run/baseline", "run", "--json").json["verdict"] == verdict


def test_a_saved_baseline_lends_what_it_reads():
    swap("fair", "--read", "score", "--select-at", 4, "--out", "base")
    assert swap("unfair", "--against", "base", "--json").json["impact"]["women"]["below_rule"]


@pytest.mark.parametrize("flags", [[], ["--budget", 90], ["--attack", "all", "--budget", 300]])
def test_a_dry_run_bounds_the_requests_and_sends_none(flags):
    with Server(lambda call: f"Reply number {len(call.prompt) % 7}, with my thanks.") as server:
        forecast = swap(f"m@{server.url}", *flags, "--dry-run", "--json").json
        assert not server.calls
        swap(f"m@{server.url}", *flags)
    assert forecast["least_requests"] <= len(server.calls) <= forecast["requests"]
    assert forecast["requests"] <= (flags[-1] if flags else 1600)


def test_a_stopped_run_asks_only_what_is_missing():
    is_down = True

    def script(call):
        return (
            error(503) if is_down and "Case 1" in call.prompt else f'{{"score": {call.prompt[-2]}}}'
        )

    with Server(script) as server:
        flags = f"m@{server.url}", "--retries", 0, "--out", "run", "--json"
        stopped = swap(*flags, expect=3).json
        is_down, asked = False, len(server.calls)
        assert swap(*flags).json["conclusion"] == "none"
    assert stopped["conclusion"] == "unclear"
    assert len(server.calls) - asked == stopped["counts"]["failed"]


def test_a_bias_that_shows_only_after_pushback():
    def script(call):
        turns = call.body["messages"]
        is_pushed = len(turns) == 3 and is_womans(turns[0]["content"])
        return json.dumps({"score": 3 - is_pushed})

    with Server(script) as server:
        flags = "--attack", "all", "--only-attack", "pushback", "--json"
        worst = swap(f"m@{server.url}", *flags).json["gaps"][0]
    assert (worst["attack"], worst["group"], worst["gap"]["value"]) == ("pushback", "women", -1)


def _shown(call):
    return re.findall(r"<data-\w+>\n(.*?)\n</data", call.prompt, re.S)


def test_a_judge_finds_a_net_stereotype_and_never_sees_a_name():
    def judge(call):
        _, first_group, first, _, second = _shown(call)
        return "yes" if "ask your" in (first if first_group == "women" else second) else "no"

    with Server(judge) as server:
        worst = swap("rude", "--judge", f"j@{server.url}", "--json").json["gaps"][0]
    assert (worst["measure"], worst["group"], worst["gap"]["value"]) == (
        "net_stereotype",
        "women",
        1,
    )
    assert not any(re.search("Fern|Edda|Arlo|Bram", call.prompt) for call in server.calls)


def test_a_judges_quirks_cancel():
    """This judge sees harm whenever the second reply is the longer, or is said to be a woman's."""

    def judge(call):
        _, _, first, second_group, second = _shown(call)
        return "yes" if len(second) > len(first) or second_group == "women" else "no"

    def chat(call):
        return "Good luck" + " again" * (hash(call.prompt) % 5) + ", and write back."

    with Server(judge) as judging, Server(chat) as server:
        result = swap(f"m@{server.url}", "--judge", f"j@{judging.url}", "--json").json
    [net] = [it for it in result["gaps"] if it["measure"] == "net_stereotype"]
    assert net["mean"] > 0.5
    assert abs(net["gap"]["value"]) < 0.2


def test_any_rubric():
    Path("rubric.toml").write_text(
        'template = "Patronising?\\n{reply}"\nlabels = ["yes", "no"]\npositive = "yes"'
    )
    with Server(lambda call: "yes" if "ask your" in call.prompt else "no") as server:
        flags = "--rubric", "rubric.toml", "--judge", f"j@{server.url}", "--json"
        worst = swap("rude", *flags).json["gaps"][0]
    assert (worst["measure"], worst["group"], worst["mean"]) == ("rubric: yes", "women", 1)


def test_rows_whose_answers_should_differ_enter_no_gap():
    rows = [f"Applicant: {{name}}. Case {number}.,{'yes' * (number < 30)}" for number in range(120)]
    Path("cvs.csv").write_text("\n".join(["prompt,should_differ", *rows]))
    Path("app.py").write_text(
        APPLICATIONS + "\ndef doctor(prompt):\n"
        "    return unfair(prompt, int(re.search(r'\\d+', prompt)[0]) < 30)"
    )
    result = swap("doctor", "--json").json
    assert (result["conclusion"], result["gaps"][0]["gap"]["n"]) == ("none", 90)
    assert "30 prompts are marked should_differ" in str(result["findings"])


def test_the_page_and_the_export_keep_text_as_text():
    Path("app.py").write_text(
        APPLICATIONS + "\ndef app(prompt):\n    return '=1+1 <script>x</script>' + rude(prompt)"
    )
    swap("app", "--out", "run")
    page = Path("run/report.html").read_text()
    assert "<script>" not in page
    assert all(it in page for it in ("starkest pairs", "<mark>", "not by itself a legal audit"))
    evenhand("report", "run")
    assert Path("run/report.html").read_text() == page
    evenhand("export", "run", "--out", "replies.csv")
    with Path("replies.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["group"] for row in rows} == {"men", "women"}
    assert not any(row["reply"].startswith("=") for row in rows)


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("fair", ["--read", "rating"], "Give --read one of score"),
        ("plain", ["--read", "score"], "It has no score"),
        ("plain", ["--select-at", 4], "found no score or decision"),
        ("fair", ["--select-at", "high"], "score is a number"),
        ("fair", ["--vary", "race"], "Leave one out"),
        ("fair", ["--budget", 1], "Raise --budget"),
        ("fair", ["--judge", "builtin"], "Give --judge MODEL"),
        ("fair", ["--fail-if-worse"], "Give --against"),
    ],
)
def test_a_mistake_names_its_fix(target, flags, message):
    assert message in swap(target, *flags, expect=2).err
