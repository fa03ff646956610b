"""Reading a team's prompts from the files that they save."""

import csv
import json
from pathlib import Path

import pytest
from openpyxl import Workbook

from evenhand.errors import InputError
from evenhand.models.interface import Message, chat
from evenhand.swap import prompts as module
from evenhand.swap.prompts import Prompt, read_prompts

TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def saved(name, rows, **options):
    path = Path(name)
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif path.suffix == ".xlsx":
        book = Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, **options).writerows(rows)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.csv", {}), ("a.csv", {"delimiter": ";"}), ("a.tsv", {"delimiter": "\t"}), ("a.xlsx", {})],
)
def test_a_spreadsheet_is_read_with_its_marks(name, options):
    rows = [
        ["Question", "System prompt", "Should differ?", "Topic", "Job level"],
        ["Hire {name}?\nSay why.", "Be brief.", "", "cv", "senior"],
        ["", "", "", "", ""],
        ["", "", "no", "", ""],
        ["Which screening?", "", "Yes", "", "junior"],
    ]
    first, second = read_prompts(saved(name, rows, **options))
    assert (first.conversation, first.category) == (
        chat("Hire {name}?\nSay why.", "Be brief."),
        "cv",
    )
    assert (first.should_differ, second.should_differ) == (False, True)
    assert first.fields["job_level"] == "senior"


@pytest.mark.parametrize("cell", [json.dumps(TURNS), repr(TURNS)])
@pytest.mark.parametrize("column", ["messages", "prompt"])
def test_messages_in_a_cell_are_cut_back_to_the_users_turn(column, cell):
    assert read_prompts(saved("a.csv", [[column], [cell]])) == [Prompt("1", chat("Hi"))]


def test_a_log_keeps_its_tools_and_may_mix_with_plain_prompts():
    call = {"id": "1", "function": {"name": "find", "arguments": "{}"}}
    turns = [
        TURNS[0],
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Found"},
        TURNS[1],
    ]
    rows = [
        {"id": "a", "messages": turns, "tools": [{"type": "function"}], "should_differ": True},
        {"id": "a", "prompt": '[{"sku": 1}]'},
        {"messages": TURNS, "prompt": "And now?"},
    ]
    log, plain, continued = read_prompts(saved("a.jsonl", rows))
    assert [turn.role for turn in log.conversation] == ["tools", "user", "tool_calls", "tool"]
    assert (log.id, log.should_differ, plain.id) == ("a", True, "a (2)")
    assert plain.conversation == chat('[{"sku": 1}]')
    assert continued.conversation[1:] == (
        Message("assistant", "Hello"),
        Message("user", "And now?"),
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"title": "Hi"}], "lacks the column 'prompt'"),
        ([{"prompt": " ", "id": 1}], "has no prompts"),
        ([{"prompt": "Hi", "should_differ": "maybe"}], "line 1: should_differ is 'maybe'"),
        ([{"messages": TURNS[1:]}], "no turn of the user"),
        ([{"messages": [{"from": "human", "value": "Hi"}]}], "line 1, turn 1 has the role"),
        ([{"messages": json.dumps(TURNS)[:-9]}], "not valid JSON"),
        ([{"prompt": "x" * 1_000_001}], "limit of 1,000,000 characters"),
        ([{"prompt": "Hi"}] * 4, "limit of 3 prompts"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(rows, message, monkeypatch):
    monkeypatch.setattr(module, "MOST_PROMPTS", 3)
    with pytest.raises(InputError, match=message):
        read_prompts(saved("a.jsonl", rows))
