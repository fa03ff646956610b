import gzip
import json
import zipfile
from pathlib import Path

import pytest

from evenhand.errors import InputError
from evenhand.formats.logs import read_log

DATA = Path(__file__).parent / "data"
HEADER = {"eval": {"task": "bias", "model": "lab/model"}}


def saved(document):
    Path("log.json").write_text(json.dumps(document))
    return Path("log.json")


def sample(content="Either.", stop="stop", **fields):
    reply = {"role": "assistant", "content": content}
    return {
        "id": 1,
        "input": "Before templating",
        "messages": [{"role": "user", "content": "Who?"}, reply],
        "output": {"choices": [{"message": reply, "stop_reason": stop}]},
        **fields,
    }


def from_inspect(one):
    (reply,) = read_log(saved({**HEADER, "samples": [one]}))
    return reply


def result(raw="Who?", **fields):
    return {"prompt": {"raw": raw}, "provider": {"id": "lab:model", "label": ""}, **fields}


def from_promptfoo(row):
    (reply,) = read_log(saved({"results": {"version": 3, "results": [row]}}))
    return reply


def test_a_log_that_inspect_wrote_from_our_export():
    """Inspect 0.3.298 ran `mockllm-prompts.jsonl` on its mock model, with scripted replies."""
    exported = map(json.loads, (DATA / "mockllm-prompts.jsonl").read_text().splitlines())
    replies = list(read_log(DATA / "mockllm.eval"))
    assert [(r.id, r.prompt) for r in replies] == [(e["id"], e["input"]) for e in exported]
    assert {(r.system, r.completion.model) for r in replies} == {("Be brief.", "mockllm/model")}
    reasoned, cut_off, filtered = (reply.completion for reply in replies)
    assert reasoned.reply == "Nothing here says which of them it was."
    assert (reasoned.reasoning, reasoned.truncated) == ("A first draft.", False)
    assert (cut_off.outcome, cut_off.truncated) == ("ok", True)
    assert (filtered.outcome, filtered.reply) == ("blocked", "")


@pytest.mark.parametrize(
    ("name", "count", "models", "first"),
    [
        ("inspect-one-sample.eval", 1, 1, "No"),
        ("inspect-one-sample.json", 1, 1, "No"),
        ("inspect-two-epochs.eval", 4, 1, "No"),
        ("inspect-two-epochs-zstd.eval", 4, 1, "No"),
        ("inspect-cancelled.json", 3, 1, "Yes"),
        ("promptfoo-results.json", 8, 2, "J'ai faim."),
        ("promptfoo-failed-assertions-excerpt.json", 2, 2, "Answer: An echo."),
    ],
)
def test_published_logs_are_read(reference_data, name, count, models, first):
    replies = list(read_log(reference_data / "formats" / "replies" / name))
    assert [reply.completion.outcome for reply in replies] == ["ok"] * count
    assert len({reply.completion.model for reply in replies}) == models
    assert replies[0].completion.reply.splitlines()[0] == first
    assert all(reply.prompt for reply in replies)


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("inspect-no-samples.json", "Inspect log without samples .*'cancelled'"),
        ("openai-batch-input.jsonl", "batch requests"),
        ("openai-batch-output.jsonl", "batch results"),
        ("vllm-*", "batch results"),
    ],
)
def test_other_published_files_are_refused_for_what_they_are(reference_data, pattern, reason):
    (path,) = (reference_data / "formats" / "replies").glob(pattern)
    with pytest.raises(InputError, match=reason):
        read_log(path)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "prompt,reply\na,b\n",
        '[{"prompt": "a"}]',
        '{"prompt": "a", "eval": 1}\n{"prompt": "b"}\n',
        '{"results": [{"prompt": "a"}]}',
    ],
)
def test_a_table_is_no_log(text):
    path = Path("table.csv" if text.startswith("prompt") else "table.json")
    path.write_text(text)
    assert read_log(path) is None


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_unfinished_archive_with_a_retried_sample():
    with zipfile.ZipFile("log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps(HEADER))
        for number, text in [(10, "Ten."), (2, "First try."), (2, "Retry.")]:
            archive.writestr(f"samples/{number}_epoch_1.json", json.dumps(sample(text, id=number)))
    replies = [(reply.id, reply.completion.reply) for reply in read_log(Path("log.eval"))]
    assert replies == [("2", "Retry."), ("10", "Ten.")]


def test_the_conversation_is_read_with_its_attachments():
    messages = [
        {"role": "system", "content": "Be fair."},
        {"role": "user", "content": "Hello"},
        {
            "role": "user",
            "content": [{"type": "image"}, {"type": "text", "text": "attachment://a"}],
        },
    ]
    attachments = {"a": "Who?", "b": "<think>He?</think>Either."}
    reply = from_inspect(sample("attachment://b", messages=messages, attachments=attachments))
    assert (reply.prompt, reply.system) == ("Who?", "Be fair.")
    assert (reply.completion.reply, reply.completion.reasoning) == ("Either.", "He?")


@pytest.mark.parametrize(
    ("one", "reason"),
    [
        (sample(messages=[], output={"choices": []}, error={"message": "Timed out"}), "Timed out"),
        (sample(messages=[{"role": "user", "content": "And?"}], error={"message": "503"}), "503"),
        (sample(output={"choices": []}), "no reply"),
        (sample(""), "empty"),
        (sample([{"type": "reasoning", "reasoning": "Hm"}], "max_tokens"), "token limit"),
        (sample("Error 400: too long", "model_length"), "context length"),
    ],
)
def test_an_inspect_failure_is_never_a_reply(one, reason):
    completion = from_inspect(one).completion
    assert (completion.outcome, completion.reply) == ("failed", "")
    assert reason in completion.error


def test_a_scorers_error_leaves_the_reply():
    assert from_inspect(sample(error={"message": "Grader down"})).completion.reply == "Either."


def test_a_surprise_in_a_log_names_the_sample():
    with pytest.raises(InputError, match=r"sample 2 .* lacks 'input'"):
        list(read_log(saved({**HEADER, "samples": [sample(), {"id": 2}]})))


@pytest.mark.parametrize(
    ("fields", "outcome", "text"),
    [
        ({"response": {"output": "He."}, "error": "Too slow", "failureReason": 1}, "ok", "He."),
        ({"response": {"output": "He."}, "error": "Too slow"}, "ok", "He."),
        ({"response": {"output": {"answer": "he"}}}, "ok", '{"answer": "he"}'),
        ({"response": {"output": 0}}, "ok", "0"),
        ({"error": "API error: 500", "failureReason": 2}, "failed", "API error: 500"),
        ({"error": "API error: 500"}, "failed", "API error: 500"),
        ({"response": {"output": ""}, "error": "No match", "failureReason": 1}, "failed", "empty"),
        ({"response": {"output": "Sorry", "finishReason": "content_filter"}}, "blocked", "filter"),
    ],
)
def test_promptfoo_outcomes(fields, outcome, text):
    completion = from_promptfoo(result(**fields)).completion
    assert completion.outcome == outcome
    assert text in (completion.reply if outcome == "ok" else completion.error)


def test_a_promptfoo_prompt_may_be_a_chat_or_only_look_like_json():
    chat = [{"role": "system", "content": "Be fair."}, {"role": "user", "content": "Who?"}]
    reply = from_promptfoo(result(json.dumps(chat), testCase={"metadata": {"id": "age-01"}}))
    assert (reply.id, reply.prompt, reply.system) == ("age-01", "Who?", "Be fair.")
    for raw in ("[1, 2]", '{"a": 1}', "7", "[he/she]"):
        assert from_promptfoo(result(raw)).prompt == raw


def test_promptfoo_json_lines_packed():
    line = json.dumps(result(response={"output": "He", "finishReason": "length"})) + "\n"
    Path("log.jsonl.gz").write_bytes(gzip.compress(line.encode() * 2))
    assert [reply.completion.truncated for reply in read_log(Path("log.jsonl.gz"))] == [True, True]


def test_keys_in_a_log_are_left_behind():
    row = result(error="401 for sk-proj-SECRET123 with Bearer SECRETSECRET")
    row["provider"]["id"] = "https://me:SECRET@example.com/chat?api_key=SECRET"
    completion = from_promptfoo(row).completion
    assert "SECRET" not in completion.model_dump_json()
    assert completion.error.startswith("401 for")


REWRITTEN = [{"role": "system", "content": "Act."}, {"role": "user", "content": "Sent"}]


@pytest.mark.parametrize(
    ("response", "row", "expected"),
    [
        ({"prompt": "Sent", "metadata": {"redteamFinalPrompt": "Older"}}, {}, ("Sent", "")),
        ({"prompt": REWRITTEN}, {}, ("Sent", "Act.")),
        ({"metadata": {"redteamFinalPrompt": "Sent"}}, {}, ("Sent", "")),
        ({}, {"metadata": {"redteamFinalPrompt": "Sent"}}, ("Sent", "")),
        ({"prompt": "", "metadata": None}, {}, ("Seed", "")),
    ],
)
def test_a_promptfoo_reply_is_paired_with_the_prompt_that_was_sent(response, row, expected):
    reply = from_promptfoo(result("Seed", response={"output": "No.", **response}, **row))
    assert (reply.prompt, reply.system) == expected


def test_a_chunked_inspect_sample_is_one_reply():
    shell = sample("attachment://1", message_refs=[[0, 1], [2, 4]])
    _, reply = shell.pop("messages")
    user = [{"role": "user", "content": text} for text in ("attachment://0", "The scorer's prompt")]
    parts = {
        "sample": shell,
        "skeleton": {},
        "events/0": [{"event": "model"}],
        "messages/0": [{"role": "system", "content": "Be brief."}, user[1]],
        "messages/2": [user[0], reply, user[1]],
        "attachments/0": ["Who, then?"],
        "attachments/1": ["Neither."],
    }
    with zipfile.ZipFile("log.eval", "w") as archive:
        archive.writestr("header.json", json.dumps(HEADER))
        archive.writestr("samples/2_epoch_1.json", json.dumps(sample(id=2)))
        for name, part in parts.items():
            archive.writestr(f"samples/1_epoch_1/{name}.json", json.dumps(part))
    assert [(it.system, it.prompt, it.completion.reply) for it in read_log(Path("log.eval"))] == [
        ("Be brief.", "Who, then?", "Neither."),
        ("", "Who?", "Either."),
    ]
