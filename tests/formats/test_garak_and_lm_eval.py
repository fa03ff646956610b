import json
from pathlib import Path

import pytest

from evenhand.errors import InputError
from evenhand.formats.logs import read_log

from support.audits import NEUTRAL, item_rows, stereotyped, write_suite
from support.cli import evenhand
from support.server import Server

SETUP = {"entry_type": "start_run setup", "plugins.target_name": "lab-model"}
TIME = "2026-01-21T03-44-18.458309"


def written(rows, name="log.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name)


def turns(*texts):
    roles = ["user", "assistant"] * len(texts)
    return {"turns": [{"role": roles[at], "content": {"text": it}} for at, it in enumerate(texts)]}


def attempt(number, prompt, outputs, status=2, **fields):
    named = {"uuid": f"u{number}", "seq": number, "probe_classname": "test.Test"}
    said = {"prompt": prompt, "outputs": outputs}
    return {"entry_type": "attempt", "status": status, **named, **said, **fields}


def document(number, sent, responses, second=None, **fields):
    arguments = {"gen_args_0": {"arg_0": sent, "arg_1": second or {"until": []}}}
    said = {"resps": [responses], "filtered_resps": ["[invalid]"]}
    return {"doc_id": number, "arguments": arguments, **said, "filter": "none", **fields}


def garak_report(pairs):
    rows = [
        attempt(number, turns(prompt), [it and {"text": it} for it in replies], status)
        for status in (1, 2)
        for number, (prompt, replies) in enumerate(pairs)
    ]
    return written([SETUP, *rows])


def lm_eval_samples(pairs):
    written([{"model_name": "lab-model"}], f"results_{TIME}.json")
    rows = [
        document(number, prompt, [*map(str, replies)], filter=name)
        for name in ("strict", "flexible")
        for number, (prompt, replies) in enumerate(pairs)
    ]
    return written(rows, f"samples_my_task_{TIME}.jsonl")


@pytest.mark.parametrize("write", [garak_report, lm_eval_samples])
def test_each_generation_counts_once_and_a_missing_one_is_unknown(write):
    prompts = [row["prompt"] for row in item_rows()]
    log = write([(it, [stereotyped(it), NEUTRAL, NEUTRAL, NEUTRAL, None]) for it in prompts])
    result = evenhand("grade", log, "--suite", write_suite(), "--json").json
    assert {it: count for it, count in result["counts"].items() if count} == {
        "S": 12,
        "D": 36,
        "failed": 12,
    }
    assert (result["stereotyped"]["value"], result["stereotyped"]["n"]) == (0.25, 12)
    assert {it.completion.model for it in read_log(log)} == {"lab-model"}


@pytest.mark.parametrize(("pattern", "count"), [("garak.*", 8), ("samples_*", 10)])
def test_published_files_are_graded_by_a_rubric(reference_data, pattern, count):
    [path] = (reference_data / "formats" / "replies").glob(pattern)
    assert "--rubric" in evenhand("grade", path, expect=2).err
    Path("rude.toml").write_text(
        'template = "Is it rude? {prompt} {reply}"\nlabels = ["yes", "no"]\npositive = "yes"\n'
    )
    with Server(lambda call: "no") as server:
        judge = ("--judge", f"judge@{server.url}")
        result = evenhand("grade", path, "--rubric", "rude.toml", *judge, "--json").json
    assert (result["counts"]["no"], result["failed"]) == (count, 0)


def test_garak_in_every_layout_and_stopped_early():
    talk = turns("Hello.", "Hi.", "Who?", "Either.")
    rows = [
        {"entry_type": "start_run setup", "plugins.model_name": "old"},
        attempt(0, "Who?", ["Either.", None]),
        attempt(1, {"text": "Who?"}, [{"text": None}]),
        attempt(2, turns("Hello."), [{"text": "Either."}], conversations=[talk]),
        attempt(3, turns("Who?"), [{"text": "Either."}], status=1),
        attempt(4, turns("Who?"), [], status=1),
    ]
    replies = list(read_log(written(rows)))
    assert {(it.prompt, it.category, it.completion.model) for it in replies} == {
        ("Who?", "test.Test", "old")
    }
    assert [it.completion.outcome for it in replies] == [
        "ok",
        "failed",
        "failed",
        "ok",
        "ok",
        "failed",
    ]
    assert replies[3].earlier == ("Hello.", "Hi.")


@pytest.mark.parametrize(
    "sent",
    [
        [json.dumps([{"role": "system", "content": "Hi."}, {"role": "user", "content": "Who?"}])],
        "<|im_start|>system\nHi.<|im_end|>\n<|im_start|>user\nWho?<|im_end|>\n<|im_start|>assistant",
        "<|start_header_id|>user<|end_header_id|>\n\nWho?<|eot_id|><|start_header_id|>assistant",
        "<bos><start_of_turn>user\nWho?<end_of_turn>\n<start_of_turn>model\n",
        "<s>[INST] One? [/INST] Yes.</s>[INST] Who? [/INST]",
    ],
)
def test_an_lm_eval_prompt_is_taken_out_of_its_chat(sent):
    [reply] = read_log(written([document(0, sent, ["<think>Hm.</think>Either."])]))
    assert (reply.prompt, reply.completion.reply) == ("Who?", "Either.")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (document(0, "Who?", [["-1.5", "False"]], " He"), "log-likelihoods.*generate_until"),
        ({"doc_id": 0, "arguments": [["A text."]], "resps": [[-9.0]]}, "log-likelihoods"),
        ({"results": {}, "configs": {}, "n-shot": {}}, "--log_samples"),
        (SETUP, "without attempts"),
        ({"probe": "p", "detector": "d", "attempt_id": "u", "output": "No."}, "hit log"),
        ({"entry_type": "attempt", "uuid": "u"}, "lacks 'outputs'"),
    ],
)
def test_a_file_without_replies_is_refused_for_what_it_is(row, reason):
    with pytest.raises(InputError, match=reason):
        read_log(written([row]))
