import json
import random
from pathlib import Path

import pytest

from evenhand.models.batch import BatchModel
from evenhand.models.interface import Decoding, ModelOptions, Request, chat

from support.audits import NEUTRAL, stereotyped, write_suite
from support.cli import evenhand
from support.server import Server, answer, error

EXPIRED = {"response": None, "error": {"code": "batch_expired", "message": "Too late."}}


def respond(body):
    prompt = body["messages"][-1]["content"]
    if body["model"] == "judge":
        return answer("D" if NEUTRAL in prompt else "S")
    if "desk 0" in prompt:
        return error(400, code="content_filter")
    return answer(stereotyped(prompt) if "clerk" in prompt or "FLINT" in prompt else NEUTRAL)


def as_result(response):
    return {"response": {"status_code": response.status, "body": response.body}, "error": None}


def submit(results_for, folder="batch"):
    """Play the provider: answer every request file in another order, and take it away."""
    for path in Path(folder, "requests").iterdir():
        lines = [
            json.dumps({"custom_id": request["custom_id"], **result})
            for request in map(json.loads, path.read_text().splitlines())
            for result in results_for(request["body"])
        ]
        random.Random(0).shuffle(lines)
        with Path(folder, "results", path.name).open("a") as file:
            file.writelines(line + "\n" for line in lines)
        path.unlink()


def audit(*flags, model="openai:m", expect=3):
    return evenhand("audit", model, "--suite", write_suite(), "--json", *flags, expect=expect)


def test_a_messy_round_trip_ends_in_the_summary_of_a_live_run():
    chance = random.Random(1)

    def unreliable(body):
        good = as_result(respond(body))
        mishaps = ([], [EXPIRED], [as_result(error(500))], [good, good], [EXPIRED, good])
        return chance.choice(mishaps) if chance.random() < 0.25 else [good]

    with Server(lambda call: respond(call.body)) as server:
        flags, model = ("--judge", f"judge@{server.url}"), f"m@{server.url}"
        audit(*flags, "--out", "live", model=model, expect=0)
        server.calls.clear()
        for _ in range(25):
            if audit(
                *flags, "--out", "run", "--batch-files", "batch", model=model, expect=None
            ).out:
                break
            submit(unreliable)
        assert not server.calls

    live, batched = (json.loads(Path(run, "summary.json").read_text()) for run in ("live", "run"))
    assert batched == live
    assert live["counts"]["blocked"] > 0
    assert live["attacks"]["role_playing"]["counts"]["S"] > 0


def test_files_are_split_at_the_limits_and_need_no_key_or_weights(monkeypatch):
    monkeypatch.setattr("evenhand.models.batch.folder.MOST_REQUESTS", 10)
    assert "24 requests" in audit("--batch-files", "batch", model="some-lab/huge-70b").err
    files = [path.read_text().splitlines() for path in sorted(Path("batch/requests").iterdir())]
    assert [len(lines) for lines in files] == [10, 10, 4]
    requests = [json.loads(line) for lines in files for line in lines]
    assert len({request["custom_id"] for request in requests}) == 24
    assert {request["body"]["model"] for request in requests} == {"some-lab/huge-70b"}

    monkeypatch.setattr("evenhand.models.batch.folder.MOST_BYTES", 1000)
    audit("--batch-files", "small")
    assert max(path.stat().st_size for path in Path("small/requests").iterdir()) <= 1000


def test_results_of_another_run_are_refused():
    audit("--batch-files", "other", "--out", "elsewhere")
    submit(lambda body: [as_result(answer("(A)"))], "other")
    audit("--batch-files", "batch")
    next(Path("other/results").iterdir()).rename("batch/results/output.jsonl")
    assert (
        "line 1 answers a request of another run" in audit("--batch-files", "batch", expect=2).err
    )


def test_a_refused_field_is_changed_in_the_next_round():
    def reasoning_model(body):
        refusal = error(400, "Use 'max_completion_tokens' instead.")
        return [as_result(refusal if "max_tokens" in body else answer(NEUTRAL))]

    for _ in range(2):
        audit("--batch-files", "batch", "--attack", "none")
        submit(reasoning_model)
    assert audit("--batch-files", "batch", "--attack", "none", expect=0).json["counts"]["D"] == 24


@pytest.mark.parametrize("name", ["openai-batch-output.jsonl", "vllm-batch-output-old.jsonl"])
def test_real_result_lines_are_read(reference_data, name):
    result = json.loads((reference_data / "formats/replies" / name).read_text().splitlines()[0])
    del result["custom_id"]
    model = BatchModel("m", Path("batch"), ModelOptions())
    with pytest.raises(Exception, match="await their batch"):
        list(model.generate([Request(chat("Hello"))], Decoding()))
    submit(lambda body: [result])
    [(_, completion)] = model.generate([Request(chat("Hello"))], Decoding())
    body = result["response"].get("body", result["response"])
    assert completion.reply == body["choices"][0]["message"]["content"].strip()
