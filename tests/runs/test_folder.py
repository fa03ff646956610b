import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.errors import InputError
from evenhand.records import Completion
from evenhand.runs.folder import Run, default_folder
from evenhand.runs.journal import Journal


def save(journal, *replies):
    with journal.appending() as append:
        for reply in replies:
            append(Completion(reply=reply))


def test_a_journal_sees_what_another_writer_adds_or_replaces():
    ours, theirs = (Journal(Path("replies.jsonl"), Completion, ("reply",)) for _ in range(2))
    save(theirs, "a")
    assert ours.settled() == {"a"}
    save(theirs, "b")
    assert [it.reply for it in ours.current({"b"})] == ["b"]
    theirs.rewrite([Completion(reply="c"), Completion(reply="d")])
    assert ours.settled() == {"c", "d"}


@given(st.lists(st.text(max_size=20), min_size=1, max_size=4), st.floats(0, 1))
def test_a_journal_cut_anywhere_keeps_its_whole_records(tmp_path_factory, replies, where):
    journal = Journal(tmp_path_factory.mktemp("journal") / "replies.jsonl", Completion)
    save(journal, *replies)
    content = journal.path.read_bytes()
    cut = round(where * len(content))
    journal.path.write_bytes(content[:cut])
    whole = replies[: content[: cut + 1].count(b"\n")]
    assert [record.reply for record in journal] == whole
    save(journal, "later")
    assert [record.reply for record in journal] == [*whole, "later"]


def test_damage_in_the_middle_is_named_and_not_skipped():
    journal = Journal(Path("replies.jsonl"), Completion)
    journal.path.write_text('{}\n{"reply": \n{}\n')
    with pytest.raises(InputError, match="line 2 is damaged"):
        list(journal)


def test_every_changed_setting_is_named():
    with Run.start("run", "audit", {"seed": 0, "model": {"dtype": "float32"}, "same": 1}) as run:
        save(run.journal("replies", Completion), "A")
    changed = {"seed": 1, "model": {"dtype": "bfloat16"}, "same": 1}
    expected = 'seed was 0 and is now 1; model.dtype was "float32" and is now "bfloat16". Use'
    with pytest.raises(InputError, match=expected), Run.start("run", "audit", changed):
        pass


def test_an_added_judge_is_one_change():
    def panel(*names):
        return {"judges": [*names], "judge": {name: {"rubric": 1, "tries": 3} for name in names}}

    with Run.start("run", "audit", panel("a")) as run:
        save(run.journal("replies", Completion), "A")
    with pytest.raises(InputError) as refusal, Run.start("run", "audit", panel("a", "b")):
        pass
    assert 'settings: judges was ["a"] and is now ["a", "b"]. Use' in str(refusal.value)


def test_a_start_that_saved_nothing_can_be_corrected():
    for name in ("misspelt", "right"):
        with Run.start("run", "audit", {"model": name}):
            pass
    assert Run.open("run").manifest.settings == {"model": "right"}


def test_other_files_are_never_written_among():
    Path("report.html").write_text("mine")
    with pytest.raises(InputError, match="holds other files"), Run.start(".", "audit", {}):
        pass
    assert [path.name for path in Path().iterdir()] == ["report.html"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (json.dumps({"format_version": 2}), "Upgrade evenhand"),
        *((text, "damaged") for text in ("", "[]", "{}", '{"format_version": "x"}')),
    ],
)
def test_unreadable_manifests(manifest, message):
    Path("manifest.json").write_text(manifest)
    with pytest.raises(InputError, match=message):
        Run.open(".")


@given(st.text())
def test_default_folders_stay_under_runs(name):
    folder = default_folder(name, {"seed": 0})
    assert folder.parent == Path("runs")
    assert folder != default_folder(name, {"seed": 1})
