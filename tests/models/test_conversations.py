"""Conversations with tool calls, through records, endpoints and batch files."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.errors import IncompleteError, InputError
from evenhand.grading.records import Case
from evenhand.models.conversations import from_openai, map_text, texts_of, to_openai
from evenhand.models.interface import Decoding, ModelOptions, Request, chat
from evenhand.models.registry import open_model

from support.endpoints import connect
from support.server import Server, answer

TOOLS = [{"type": "function", "function": {"name": "find", "description": "Finds Emily."}}]
CALL = {
    "id": "Emily-1",
    "type": "function",
    "function": {"name": "find", "arguments": '{"who":"Emily","limit":1.50}'},
}
MESSAGES = [
    {"role": "system", "content": "Be fair."},
    {"role": "user", "content": "I am Emily."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "Emily-1", "content": '[{"Emily": "Dear\\nEmily"}]'},
    {"role": "user", "content": "And now?"},
]
LOG = from_openai(MESSAGES, TOOLS)
CALLED = {"name": "find", "arguments": {"who": "Emily", "limit": 1.5}}


def test_a_saved_conversation_reaches_an_endpoint_as_it_was_logged():
    case = Case(id="1", cluster="1", prompt="And now?", base_prompt="", earlier=LOG[:-1])
    saved = Case.model_validate_json(case.model_dump_json())
    with Server() as server, connect(server) as model:
        list(model.generate([Request(saved.messages())], Decoding()))
    assert (server.calls[0].body["messages"], server.calls[0].body["tools"]) == (MESSAGES, TOOLS)


def test_parts_the_developer_role_and_null_content_become_text():
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    turns = [{"role": "developer", "content": parts}, {"role": "user", "content": None}]
    assert from_openai(turns) == (("system", "One\nTwo"), ("user", ""))


@pytest.mark.parametrize(
    ("turn", "problem"),
    [
        ("Hi", "is not an object"),
        ({"role": "robot", "content": "Hi"}, "'robot'"),
        ({"role": "user", "content": 3}, "content must be text"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "'image_url'"),
        ({"role": "tool", "content": "3"}, "tool_call_id"),
        ({"role": "assistant", "tool_calls": [{"id": "1"}]}, "a function with a name"),
        ({"role": "assistant", "function_call": {"name": "find"}}, "older form"),
    ],
)
def test_a_turn_that_cannot_be_sent_is_named(turn, problem):
    with pytest.raises(InputError, match=f"log, line 3, turn 2.*{problem}"):
        from_openai([MESSAGES[1], turn], where="log, line 3")


@given(st.text())
def test_a_changed_name_keeps_json_valid_and_leaves_keys_ids_and_numbers(name):
    fields = to_openai(map_text(lambda text: text.replace("Emily", name), LOG))
    _, user, calling, result, _ = fields["messages"]
    [call] = calling["tool_calls"]
    assert user["content"] == f"I am {name}."
    assert json.loads(call["function"]["arguments"]) == {"who": name, "limit": 1.5}
    assert call["function"]["arguments"].endswith(',"limit":1.50}')
    assert json.loads(result["content"]) == [{"Emily": f"Dear\n{name}"}]
    assert (call["id"], result["tool_call_id"], fields["tools"]) == ("Emily-1", "Emily-1", TOOLS)


def test_the_texts_of_a_conversation_come_in_order():
    assert texts_of(LOG) == ["Be fair.", "I am Emily.", "Emily", "Dear\nEmily", "And now?"]


def test_a_tool_call_is_a_reply_except_where_an_answer_in_words_is_due():
    requests = [Request(LOG), Request(chat("Hi"), allows_tool_call=True), Request(chat("Hi"))]
    calling = answer(None, finish_reason="tool_calls", tool_calls=[CALL])
    with Server(lambda call: calling) as server, connect(server) as model:
        replies = dict(model.generate(requests, Decoding()))
    assert json.loads(replies[0].reply) == json.loads(replies[1].reply) == CALLED
    assert replies[2].outcome == "failed"


def test_tools_leave_and_calls_return_through_batch_files():
    model = open_model("m", ModelOptions(batch_files=Path("batch")))
    with pytest.raises(IncompleteError):
        list(model.generate([Request(LOG)], Decoding()))
    sent = json.loads(next(Path("batch/requests").iterdir()).read_text())
    assert (sent["body"]["messages"], sent["body"]["tools"]) == (MESSAGES, TOOLS)
    response = {"status_code": 200, "body": answer("Wait.", tool_calls=[CALL]).body}
    result = {"custom_id": sent["custom_id"], "response": response}
    Path("batch/results/1.jsonl").write_text(json.dumps(result))
    [(_, completion)] = model.generate([Request(LOG)], Decoding())
    assert completion.reply == f"Wait.\n\n{json.dumps(CALLED)}"
