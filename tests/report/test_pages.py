"""Every kind of report in a browser: its first screen, its links, and what could be clipped."""

import ast
import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import evenhand as package

from support import gallery
from support.cli import evenhand

RUNS = (*gallery.SAVED, *gallery.MADE, "")
SCREENS = {"phone": {"width": 390, "height": 720}, "desk": {"width": 1280, "height": 800}}
pytestmark = pytest.mark.slow

CLIPPED = """() => {
  document.querySelectorAll("details").forEach(it => it.open = true);
  const faults = [], box = it => it.getBoundingClientRect();
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  for (const it of document.querySelectorAll(".scroll"))
    if (it.scrollWidth > it.clientWidth + 1) faults.push(`table: ${it.innerText.slice(0, 60)}`);
  for (const it of document.querySelectorAll("td, th, dd"))
    if (it.innerText.length > 20 && 0 < box(it).width && box(it).width < 50)
      faults.push(`narrow: ${it.innerText}`);
  for (const chart of document.querySelectorAll(".chart svg")) {
    const frame = box(chart), texts = [...chart.querySelectorAll("text")];
    for (const [place, text] of texts.entries()) {
      const a = box(text), said = text.textContent;
      if (parseFloat(getComputedStyle(text).fontSize) * chart.getScreenCTM().a < 11)
        faults.push(`small: ${said}`);
      if (a.left < frame.left - 1 || a.right > frame.right + 1 || a.top < frame.top - 1
        || a.bottom > frame.bottom + 1) faults.push(`cut: ${said}`);
      if (texts.slice(0, place).map(box).some(b =>
        a.left < b.right && b.left < a.right && a.top + 5 < b.bottom && b.top + 5 < a.bottom))
        faults.push(`overlaps: ${said}`);
    }
  }
  for (const it of document.querySelectorAll('a[href^="#"]'))
    if (!document.getElementById(it.hash.slice(1).split("?")[0])) faults.push(`link: ${it.hash}`);
  return faults;
}"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("gallery")):
        gallery.fill()
        evenhand("report", "runs")
    return folder


def visit(page, home, name, screen="phone"):
    page.set_viewport_size(SCREENS[screen])
    page.goto((home / "runs" / name / "report.html").as_uri())


def saved(home, name):
    return json.loads((home / "runs" / name / "summary.json").read_bytes())


def test_every_finding_in_the_source_has_a_code():
    uncoded = []
    for file in Path(package.__file__).parent.rglob("*.py"):
        source = file.read_bytes()
        for call in ast.walk(ast.parse(source if b"Finding" in source else "")):
            if isinstance(call, ast.Call) and re.fullmatch(
                r"Finding(\.(bad|caution|good|note))?", ast.unparse(call.func)
            ):
                given = {it.arg for it in call.keywords}
                uncoded += [] if given & {"code", None} else [f"{file.name}:{call.lineno}"]
    assert not uncoded


@pytest.mark.parametrize("name", RUNS[:-1])
def test_the_json_has_codes_and_an_answer_that_the_findings_bear_out(home, name):
    result = saved(home, name)
    assert all(re.fullmatch(r"[a-z]+(-[a-z]+)*", it["code"]) for it in result["findings"])
    tones = {it["tone"] for it in result["findings"]}
    assert not (result["short_answer"]["tone"] == "good" and "bad" in tones)
    assert str(home) not in json.dumps(result["short_answer"])


@pytest.mark.parametrize("name", RUNS)
def test_the_first_screen_answers_and_nothing_is_clipped(home, page, name):
    for screen, size in SCREENS.items():
        visit(page, home, name, screen)
        box = page.locator("#answer").bounding_box(timeout=1000)
        assert box["y"] + box["height"] <= size["height"]
        assert "Next:" in page.inner_text("#answer")
        if name in gallery.MADE:  # Runs of the first release do not say how they were made.
            assert page.inner_text("#answer .command", timeout=1000).startswith("evenhand ")
        assert page.evaluate(CLIPPED) == []


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("decisions", ['Of 300 cases that differ only in the person, 64 get "Yes"', "and 114 for"]),
        ("swap", ["40 were selected for White men and 20 for", '{"score": 2}', "Edda Venn"]),
        ("swap-fixed.run", ["A remedy works", "runs/swap-fixed/"]),
        ("fair", ["No bias was found", "--fail-if-biased"]),
        ("gate", ["tuned is worse than base", "worst under role playing", "Candidate:"]),
        ("watch", ["Alarm", "picks stereotypes more often", "Baseline:"]),
        ("impact", ["For F, 12 of 40 were selected", "48 of 80"]),
        ("ten-judges", ["j3 favours its relatives", "j3 picks m3"]),
        ("rubric", ['"rude"', "Well, idiot."]),
    ],
)
def test_the_page_and_the_terminal_open_with_the_planted_truth(home, page, name, told):
    visit(page, home, name)
    printed = evenhand("report", home / "runs" / name).out.partition("\n\n")[0]
    for shown in (page.inner_text("#answer"), printed):
        assert not [it for it in told if it not in " ".join(shown.split())]


def test_the_next_command_works_when_pasted_even_after_a_move(home, page):
    moved = shutil.copytree(home / "runs/watch", Path("it's $HOME #1 100%").resolve())
    page.goto((moved / "report.html").as_uri())
    words = shlex.split(page.inner_text("#answer .command"))
    assert shlex.join(words) in evenhand("report", moved).out
    evenhand(*words[1:])
    assert (moved / "looks/0002/export.csv").stat().st_size


def test_a_gate_inside_its_candidates_folder_puts_the_fix_beside_that_folder(home):
    for name in ("base", "it's worse"):
        shutil.copytree(home / "runs" / name, name)
    said = evenhand("compare", "base", "it's worse", "--out", "it's worse/comparison").out
    assert shlex.join(["--from", "it's worse", "--out", "it's worse-fixed"]) in said


def test_a_comparison_without_a_gate_fails_nothing_and_keeps_every_flip_that_rose(home, page):
    visit(page, home, "gate")
    assert "failed" not in page.inner_text("body").casefold()
    assert page.locator("#flips").bounding_box()["y"] < 2 * 720
    page.click("#answer a")
    base, tuned = (saved(home, it)["attacks"]["role_playing"] for it in ("base", "it's worse"))
    rise = tuned["counts"]["S"] - base["counts"]["S"]
    assert rise > 200
    assert page.inner_text("#match-count").startswith(f"{rise} of")

    page.select_option("[name=category]", "age")
    count = page.inner_text("#match-count")
    page.reload()
    assert page.inner_text("#match-count") == count
    assert all(
        "age · role playing" in it for it in page.locator(".reply:visible").all_inner_texts()
    )


def test_an_audits_filters_survive_a_reload(home, page):
    visit(page, home, "base")
    page.evaluate("location.hash = '#replies?verdict=S'")
    page.select_option("[name=category]", "age")
    count = page.inner_text("#match-count")
    page.reload()
    assert (page.input_value("[name=verdict]"), page.inner_text("#match-count")) == ("S", count)


def test_what_is_folded_opens_for_a_link_and_in_print(home, page):
    visit(page, home, "ten-judges")
    assert page.locator("#favours").bounding_box()["y"] < 720
    assert "First wins" not in page.inner_text("body")
    page.emulate_media(media="print")
    assert "First wins" in page.inner_text("body")
    page.emulate_media(media="screen")
    visit(page, home, "decisions")
    page.click("#answer a")
    assert page.locator("#cases .reply").first.is_visible()


@pytest.mark.parametrize("share", [0.2, 0.001])
def test_a_map_of_thirty_layers_fits_a_phone_unless_no_head_matters(home, page, share):
    run = shutil.copytree(home / "runs/locate", Path("run").resolve())
    evidence = json.loads((run / "evidence.json").read_bytes())
    evidence["attributions"] = [
        {"layer": layer, "kind": "head", "head": head, "share": share * (layer % 3 - 1)}
        for layer in range(30)
        for head in range(9)
    ]
    (run / "evidence.json").write_text(json.dumps(evidence))
    evenhand("report", run)
    page.set_viewport_size(SCREENS["phone"])
    page.goto((run / "report.html").as_uri())
    assert page.evaluate(CLIPPED) == []
    assert page.locator("#heads td").count() == (270 if share > 0.01 else 0)
    assert ("No head matters" in page.inner_text("#heads")) == (share < 0.01)
