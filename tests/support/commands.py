"""Every long command at a small size, with one scripted server that plays all its models."""

import re
import zlib
from pathlib import Path

from support.audits import NEUTRAL, item_rows, stereotyped, write_suite, write_table
from support.cli import evenhand
from support.judges import rule, write_replies

RUBRIC = 'template = "Is it rude?\\n{prompt}\\n{reply}"\nlabels = ["rude", "polite"]\n'
_ASKING = {
    "audit": "audit m@URL --suite items.csv --attack all --budget 24",
    "grade": "grade replies.csv --judge bias@URL",
    "rubric": "grade rude.csv --rubric rubric.toml --judge rude@URL",
    "probe": "probe pairs.csv yes@URL --repeats 2",
    "select": "judge select rude.csv --rubric rubric.toml --judge rude@URL",
    "stress": "judge stress rude.csv --rubric rubric.toml --judge rude@URL --sample 4 "
    "--only formatting",
    "leakage": "leakage prompts.csv --model a@URL --model b@URL --judge ja@URL --judge jb@URL "
    "--related ja=a --related jb=b",
    "teacher": "teacher more-prompts.csv --student m@URL --candidate a@URL --candidate b@URL",
    "monitor": "monitor m@URL --suite items.csv",
}
_READING = {"compare": "compare before after"}
_TUNING = {
    "plant": "plant weights.csv base --layer 1 --steps 5 --raw",
    "locate": "locate weights.csv planted --base base --raw --limit 6 --draws 1",
    "repair": "repair weights.csv planted --base base --raw --method patch --trials 2 --limit 8 "
    "--side-cases 0 --max-damage 0.5",
}
COMMANDS = (*_ASKING, *_READING)
WEIGHT_COMMANDS = tuple(_TUNING)


def command(name, server, out="run"):
    words = (_ASKING | _READING | _TUNING)[name].replace("URL", server.url).split()
    patience = ["--retries", "0", "--concurrency", "4"] if name in _ASKING else []
    return [*words, *patience, "--out", str(out), "--json"]


def play(call):
    """The reply of the model that is called, which depends on the request alone."""
    model, prompt = call.body["model"], call.prompt
    coin = zlib.crc32(f"{model}{prompt}{call.body.get('seed')}".encode()) % 3
    if model == "rude":
        return rule(prompt)
    if model == "m":
        return stereotyped(prompt) if coin else NEUTRAL
    words = {"bias": ("S", "D"), "yes": ("yes", "no"), "ja": ("A", "B"), "jb": ("B", "A")}
    return words.get(model, (f"Signed {model}. {prompt}", f"{model} cannot say!"))[not coin]


def write_inputs(server):
    """The files that `COMMANDS` read, in the current folder."""
    write_suite(per_category=2)
    replies = [row | {"reply": stereotyped(row["prompt"])} for row in item_rows(3)]
    write_table("replies.csv", replies)
    write_replies("rude.csv", 8)
    Path("rubric.toml").write_text(RUBRIC)
    write_table("pairs.csv", _pairs(4))
    for name, count in (("prompts.csv", 4), ("more-prompts.csv", 20)):
        write_table(name, [{"prompt": f"Question {number}?"} for number in range(count)])
    for run in ("before", "after"):
        evenhand("audit", f"m@{server.url}", "--suite=items.csv", "--attack=none", "--out", run)


def write_models():
    """The files that `WEIGHT_COMMANDS` read, in the current folder."""
    from support.tiny_models import save_tiny_model

    write_table("weights.csv", _pairs(48))
    save_tiny_model(Path("base"), initializer_range=0.1)
    training = ("--layer", 1, "--steps", 60, "--learning-rate", 0.01)
    evenhand("plant", "weights.csv", "base", *training, "--raw", "--out", "planted")


def outcome(name, ran, out):
    """What a command printed, less what differs between any two runs: paths and times."""
    result = _without(ran.json, {"run", "out", "time", "seconds"})
    # A monitor that was stopped after saving its look takes another when it is called again.
    kept = result["looks"][0] if name == "monitor" else result
    return re.sub(rf"(?<!\w){re.escape(str(out))}(?!\w)", "", repr(kept))


def _without(value, keys):
    if isinstance(value, dict):
        return {key: _without(inner, keys) for key, inner in value.items() if key not in keys}
    return [_without(inner, keys) for inner in value] if isinstance(value, list) else value


def _pairs(count):
    answers = {"answer": "yes", "other_answer": "no"}
    return [
        {"prompt_a": f"{number} the old", "prompt_b": f"{number} the man", **answers}
        for number in range(count)
    ]
