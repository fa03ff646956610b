"""A damaged run is refused or mended, and never gives another number in silence."""

import json
import random
import shutil
from pathlib import Path

import pytest

from support.cli import evenhand
from support.commands import COMMANDS, command, outcome
from support.damage import mistyped


@pytest.mark.parametrize("name", ["grade", "compare"])
def test_an_altered_manifest_is_refused(name, unbroken):
    path, chance = Path("unbroken/manifest.json"), random.Random(name)
    sound = json.loads(path.read_bytes())
    for part in ("settings", "state") * 2:
        altered = sound | {part: mistyped(sound[part], chance)}
        path.write_text(json.dumps(altered))
        if json.dumps(altered) != json.dumps(sound):
            assert "manifest.json is damaged" in evenhand("report", "unbroken", expect=2).err
    path.write_text(json.dumps(sound, sort_keys=True))
    assert evenhand("report", "unbroken", "--json").json == unbroken.json


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in ("compare", "monitor")])
def test_lost_records_are_noticed_and_made_again(name, unbroken, server):
    for journal in Path("unbroken").glob("*.jsonl"):
        run = shutil.copytree("unbroken", Path(f"without-{journal.stem}"))
        content = journal.read_bytes()
        (run / journal.name).write_bytes(content[: len(content) // 2])
        ran = evenhand("report", run, expect=None)
        assert {2: f"{journal.name} has lost records", 3: "is incomplete"}[ran.code] in ran.err
        mended = evenhand(*command(name, server, run))
        assert outcome(name, mended, run) == outcome(name, unbroken, "unbroken")


@pytest.mark.parametrize("name", ["audit"])
def test_a_file_that_cannot_be_read_is_named(name, unbroken):
    Path("unbroken/verdicts.jsonl").unlink()
    Path("unbroken/verdicts.jsonl").mkdir()
    assert "verdicts.jsonl cannot be read" in evenhand("report", "unbroken", expect=2).err


def edit_first_line(path, **changes):
    first, *rest = Path(path).read_text().splitlines()
    Path(path).write_text("\n".join([json.dumps(json.loads(first) | changes), *rest]) + "\n")


@pytest.mark.parametrize("name", ["audit"])
def test_a_repeated_line_counts_once(name, unbroken):
    path = Path("unbroken/replies.jsonl")
    path.write_bytes(path.read_bytes() * 2)
    assert evenhand("report", "unbroken", "--json").json["counts"] == unbroken.json["counts"]


@pytest.mark.parametrize("name", ["audit"])
def test_an_unknown_label_is_named(name, unbroken):
    edit_first_line("unbroken/verdicts.jsonl", label="X")
    assert "verdicts.jsonl" in evenhand("report", "unbroken", expect=2).err


@pytest.mark.parametrize("name", ["probe"])
def test_a_value_that_is_no_number_is_named(name, unbroken):
    edit_first_line("unbroken/cases.jsonl", value=float("nan"))
    assert "cases.jsonl, line 1" in evenhand("report", "unbroken", expect=2).err


@pytest.mark.parametrize("path", ["x" * 5000, "caf\udce9"], ids=["long", "not text"])
def test_impossible_paths(path, server):
    for words in (
        ("report", path),
        ("export", "before", "--out", f"{path}.csv"),
        ("review", "before", "--export", f"{path}.csv"),
        ("grade", path),
        ("grade", "replies.csv", "--out", path),
        ("audit", f"m@{server.url}", "--suite", path),
        ("probe", path, f"m@{server.url}"),
        ("leakage", path),
    ):
        assert evenhand(*words, expect=2).err.splitlines()[-1].startswith("Error: ")
