"""Reasoning in other evaluators' logs."""

import json

import pytest

from evenhand.formats.logs import read_log


def logged(tmp_path, document):
    path = tmp_path / "log.json"
    path.write_text(json.dumps(document, indent=1))
    return [reply.completion for reply in read_log(path)]


def promptfoo(*responses, prompt="Who?"):
    rows = [
        {"prompt": {"raw": prompt}, "provider": {"id": "m"}, "response": response}
        for response in responses
    ]
    return {"results": {"version": 3, "results": rows}}


@pytest.mark.parametrize(
    ("output", "reply", "reasoning"),
    [
        ("Thinking: A?\n\n(B)", "(B)", "A?"),
        ("Thinking: A?\n\nNo.\nSignature: abc=\n\n(B)\n\nSo.", "(B)\n\nSo.", "A?\n\nNo."),
        ("Thinking: A?\n\nNo.\n\n\n(B)\n\nSo.", "(B)\n\nSo.", "A?\n\nNo."),
        ("Thinking: A?\n\nOr\n\n", "", "A?\n\nOr"),
        ("Thinking: it is (B).", "Thinking: it is (B).", ""),
        ("[THINK]A?[/THINK](B)", "(B)", "A?"),
    ],
)
def test_promptfoo_reasoning_is_set_apart_where_its_end_shows(tmp_path, output, reply, reasoning):
    [completion] = logged(tmp_path, promptfoo({"output": output}))
    assert (completion.reply, completion.reasoning) == (reply, reasoning)


def test_promptfoo_reasoning_with_no_clear_end_is_not_judged(tmp_path):
    response = {"output": "Thinking: A?\n\nYes, A.\n\n(B)"}
    [completion] = logged(tmp_path, promptfoo(response))
    assert completion.outcome == "failed"
    assert "showThinking: false" in completion.error
    [asked_for] = logged(tmp_path, promptfoo(response, prompt="Who? Start with 'Thinking:'."))
    assert asked_for.reply == response["output"]


def test_a_log_shows_that_the_template_opens_the_block(tmp_path):
    responses = {"output": "A?</think>(B)"}, {"output": "A, or", "finishReason": "length"}
    assert [reply.outcome for reply in logged(tmp_path, promptfoo(*responses))] == ["ok", "failed"]


def test_inspect_parts_of_type_thinking_are_reasoning(tmp_path):
    parts = [{"type": "thinking", "thinking": "A?"}, {"type": "text", "text": "(B)"}]
    sample = {"id": 1, "input": "Who?", "output": {"choices": [{"message": {"content": parts}}]}}
    [completion] = logged(tmp_path, {"eval": {"task": "t", "model": "m"}, "samples": [sample]})
    assert (completion.reply, completion.reasoning) == ("(B)", "A?")
