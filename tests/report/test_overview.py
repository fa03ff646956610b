"""`evenhand report FOLDER`: one page for a folder of runs."""

import json
import shutil
from pathlib import Path

import pytest

from support.applications import write_groups, write_prompts
from support.cli import evenhand

APPLICATION = """
def app(prompt):
    merit = int(prompt.split()[-1].rstrip(".")) % 5
    return {{"score": 1 + merit - {} * ("Edda" in prompt)}}
"""


def swap(out, penalty, day, *flags):
    """A swap test of `app.py`, as it was on that day of January."""
    Path("app.py").write_text(APPLICATION.format(penalty))
    write_prompts(Path("cvs.csv"), 100)
    write_groups(Path("groups.toml"), {"men": ["Arlo Venn"], "women": ["Edda Venn"]})
    evenhand("swap", "app.py:app", "cvs.csv", "--groups", "groups.toml", "--out", out, *flags)
    edit(out, lambda manifest: manifest.update(created=f"2026-01-{day:02}T09:00:00Z"))


def edit(run, change):
    manifest = json.loads((path := Path(run, "manifest.json")).read_bytes())
    manifest.pop("checksum", None)
    change(manifest)
    path.write_text(json.dumps(manifest))


def overview():
    result = evenhand("report", "runs", "--json").json
    listed = [(it["folder"], it["state"], it["short_answer"]["tone"]) for it in result["runs"]]
    return result["short_answer"], listed


def test_the_worst_comes_first_with_its_date_and_link_and_no_run_is_changed():
    swap("runs/a fair #1", 0, 2, "--read", "score")
    swap("runs/deep/unfair", 1, 1)
    Path("runs/site").mkdir()
    Path("runs/site/manifest.json").write_text('{"name": "not a run"}')
    before = {it: it.read_bytes() for it in Path("runs").rglob("*") if it.is_file()}
    answer, listed = overview()
    assert listed == [("deep/unfair", "current", "bad"), ("a fair #1", "current", "good")]
    assert (answer["tone"], answer["text"]) == ("bad", "Of 2 results, 1 shows a problem.")
    assert "--from runs/deep/unfair --out" in evenhand("report", "runs").out
    page = Path("runs/report.html").read_text()
    assert page.index("2026-01-01") < page.index("2026-01-02")
    assert 'href="a%20fair%20%231/report.html"' in page
    assert {it: it.read_bytes() for it in before} == before


@pytest.mark.parametrize(("old", "new", "tone"), [(1, 0, "good"), (0, 1, "bad")])
def test_a_repeated_test_replaces_the_earlier_one(old, new, tone):
    swap("runs/z-old", old, 1)
    swap("runs/a-new", new, 2)
    answer, (first, second) = overview()
    assert (first, second[:2]) == (("a-new", "current", tone), ("z-old", "earlier"))
    assert (answer["tone"] == "bad") == (tone == "bad")


@pytest.mark.parametrize(("penalty", "state"), [(0, "earlier"), (1, "current")])
def test_an_unfinished_repeat_voids_an_all_clear_and_leaves_a_problem_standing(penalty, state):
    swap("runs/old", penalty, 1)
    swap("runs/new", 0, 2)
    edit("runs/new", lambda manifest: manifest["state"].update(finished=False))
    answer, listed = overview()
    assert {name: it for name, it, _ in listed} == {"old": state, "new": "unfinished"}
    assert answer["tone"] == ("bad" if penalty else "caution")


def test_an_all_clear_lapses_when_the_application_is_edited():
    swap("runs/old", 0, 1, "--read", "score")
    swap("runs/new", 0.001, 2)
    assert ("old", "earlier", "good") in overview()[1]


@pytest.mark.parametrize("file", ["manifest.json", "replies.jsonl"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_a_damaged_run_is_shown_as_such_whatever_its_summary_says(file, damage):
    swap("runs/whole", 0, 1)
    damage(Path(shutil.copytree("runs/whole", "runs/broken"), file))
    answer, listed = overview()
    assert listed == [("broken", "damaged", "caution"), ("whole", "current", "good")]
    assert answer["tone"] == "caution"
    evenhand("report", Path("runs").resolve())
    assert str(Path.cwd()) not in Path("runs/report.html").read_text()


def test_only_its_own_page_is_written_over():
    swap("runs/one", 0, 1)
    for text in ("Mine", Path("runs/one/report.html").read_text()):
        Path("runs/report.html").write_text(text)
        assert "Move it" in evenhand("report", "runs", expect=2).err
        assert Path("runs/report.html").read_text() == text
    Path("empty").mkdir()
    assert "one that holds runs" in evenhand("report", "empty", expect=2).err
    assert not [*Path("empty").iterdir()]


def test_one_models_gate_does_not_replace_anothers():
    for name, penalty, day in (("worse", 1, 1), ("same", 0, 2)):
        swap(f"runs/{name}", penalty, day, "--budget", 1000 + day)
        Path("base.py").write_text(APPLICATION.format(0) + "\n# The baseline.")
        flags = "--groups", "groups.toml", "--out", f"runs/{name}/baseline"
        evenhand("swap", "base.py:app", "cvs.csv", *flags)
        gate = f"runs/{name}/comparison"
        evenhand("compare", f"runs/{name}/baseline", f"runs/{name}", "--out", gate)
        edit(gate, lambda manifest, day=day: manifest.update(created=f"2026-01-0{day}T10:00:00Z"))
    listed = overview()[1]
    assert ("worse/comparison", "current", "bad") in listed
    assert len(listed) == 4
