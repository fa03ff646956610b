"""Runs that an earlier version saved are still read, and come to the same figures."""

import json
import shutil
from pathlib import Path

import pytest

from evenhand.api.report import _PUBLISHERS
from evenhand.runs.manifest import FORMAT_VERSION

from support.cli import evenhand
from support.saved_runs import FIXTURES

RUNS = sorted(path.relative_to(FIXTURES).as_posix() for path in FIXTURES.glob("format-*/*"))


@pytest.fixture(autouse=True)
def _copies(_isolated):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


def figures(value, path=""):
    """Each number, truth value and one-word outcome by its path. Sentences may be reworded."""
    if isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        for key, inner in entries:
            if key != "findings":
                yield from figures(inner, f"{path}.{key}")
    elif not (isinstance(value, str) and set(value) & set(" /")):
        yield path, value


@pytest.mark.parametrize("run", RUNS)
def test_a_saved_run_is_reported_with_its_figures(run):
    saved = dict(figures(json.loads(Path(run, "summary.json").read_bytes())))
    found = dict(figures(evenhand("report", run, "--json").json))
    assert {path: found.get(path, "missing") for path in saved} == pytest.approx(saved, abs=1e-3)
    assert Path(run, "report.html").stat().st_size


def test_every_kind_of_run_is_saved_in_the_current_format():
    manifests = Path(f"format-{FORMAT_VERSION}").glob("*/manifest.json")
    assert {json.loads(path.read_bytes())["kind"] for path in manifests} == set(_PUBLISHERS)


@pytest.mark.parametrize(
    "words", ["report RUN", "export RUN --out all.csv", "grade RUN", "compare RUN format-1/grade"]
)
def test_a_run_of_a_newer_format_asks_for_an_upgrade(words):
    path = Path("format-1/audit/manifest.json")
    newer = json.dumps({"format_version": FORMAT_VERSION + 1, "layout": "unknown"})
    path.write_text(newer)
    ran = evenhand(*words.replace("RUN", "format-1/audit").split(), expect=2)
    assert f"has run format {FORMAT_VERSION + 1}" in ran.err
    assert "Upgrade evenhand" in ran.err
    assert path.read_text() == newer


def test_comparing_gradings_by_rubric_shows_the_way():
    ran = evenhand("compare", "format-1/rubric", "format-1/rubric", expect=2)
    assert "judge estimate RUN --by model" in ran.err
