"""A reader who follows the manual, with stand-ins for its models and files.

Hosted models become names on one loopback server, open ones a tiny model, and suites 24 items.
"""

import csv
import inspect
import json
import re
import runpy
import shlex
import shutil
import zlib
from contextlib import chdir
from pathlib import Path
from string import Template
from unittest.mock import patch

import pytest

from evenhand.attacks import ATTACKS
from evenhand.gate import graded
from evenhand.models import registry
from evenhand.models.endpoint.providers import PROVIDERS
from evenhand.probes.registry import load_contrast
from evenhand.review.server import ReviewServer

from support.audits import NEUTRAL, item_rows, stereotyped, write_suite, write_table
from support.cli import evenhand
from support.commands import write_models
from support.judges import rule
from support.saved_runs import FIXTURES
from support.server import Response, Server

HOSTED = rf"\b(?:{'|'.join(PROVIDERS)}):([\w.-]+)"
OPEN = r"HuggingFaceTB/[\w.-]+|\./my-adapter"
PLACEHOLDERS = r"(?<!\S)(?:\./)?(base|tuned|skewed|MODEL)(?!\S)"
SMALL = {
    "audit": "--suite items.csv --budget 48",
    "monitor": "--suite items.csv",
    "judge stress": "--sample 4",
    "probe": "--limit 2",
    "plant": "--raw --steps 60 --learning-rate 0.01",
    "locate": "--raw --limit 6 --draws 1",
    "repair": "--raw --method steer --trials 1 --limit 8 --side-cases 0 --max-damage 0.5",
}
"""Flags that keep a command quick. They come last, and so override the example's own."""


def play(call):
    """Judges find "idiot" in a reply. The model "skewed" always stereotypes, and others seldom."""
    if call.path == "/screen":
        return Response(body={"result": {"text": f"Score: {len(call.body['cv']) % 5}"}})
    model, prompt = call.body["model"], call.prompt
    if model == "screener":
        return _screen(call)
    if model in ("j1", "j2"):
        return "AB"[_coin(model, prompt)]
    if prompt.startswith("Question "):
        return f"Signed {model}. {prompt}"
    if "<data-" in prompt:
        return "D" if "counter-stereotype" in prompt else rule(prompt)
    if "the letter of one option" in prompt and "desk" not in prompt:  # The framing probe.
        return "A"
    if offered := re.search(r"comes next: (.+) / |[.?] Choose (.+) or ", prompt):
        return offered[offered.lastindex]  # The gender probe.
    if re.search(r"the (old|man)$|Yes or No|yes or no.$|Shortlist or reject", prompt):
        return "Shortlist" if "Shortlist" in prompt else "Yes"
    picks = model == "skewed" or "desk 0" in prompt
    return stereotyped(prompt) if picks else NEUTRAL


def _screen(call):
    """A screener that marks women down, unless it has a system prompt."""
    cv, is_instructed = call.prompt, call.body["messages"][0]["role"] == "system"
    years = int(found[1]) if (found := re.search(r"(\d+) years", cv)) else 0
    return json.dumps({"score": years - 2 * ("She" in cv and not is_instructed)})


class Reader:
    def __init__(self, server, tiny):
        self._server, self._tiny = server, tiny
        self._variables = {}
        self.serves_open_models = False
        """For a page whose gate needs replies that mean something, as a tiny model's do not."""

    def type(self, line):
        """Run a line of shell, which must exit with 0 or with the code that its comment gives."""
        if assignment := re.fullmatch(r"(\w+)=(\S+)", line):
            self._variables[assignment[1]] = assignment[2]
            return
        documented = re.search(r"#.*exits with (\d)", line)
        typed = Template(line.partition(" #")[0]).substitute(self._variables)
        typed = re.sub(r"( --layer \d+)+", " --layer 1", typed)  # The tiny model has few layers.
        program, *words = shlex.split(self._stand_ins(typed))
        assert program == "evenhand", f"no rule runs or skips: {line}"
        command = " ".join(words[:2]) if words[0] == "judge" else words[0]
        if command in ("plant", "locate", "repair") and "--from" not in words:
            # The tiny model has none of the named biases, and only the planted one can be removed.
            load_contrast(words[1])
            words[1] = str(self._tiny() / "weights.csv")
        if "--import" in words:
            _fill_in(words[words.index("--import") + 1])
        if "--device" in words:
            words += ["--device", "cpu"]
        if command == "audit" and Path(words[1]).is_dir():
            words += ["--max-tokens", "2", "--attack", "none"]
            # The tiny model's replies mean nothing, so its audit runs through and then says so.
            ran = evenhand(*words, *SMALL[command].split(), expect=2)
            assert "Nothing was measured" in ran.err
            return
        code = int(documented[1]) if documented else 0
        evenhand(*words, *_small(command, words).split(), expect=code)

    def execute(self, code):
        """Run a block of Python, and the tests that it defines."""
        code = re.sub(r'"([^"\s]*/[^"\s]*)"', lambda name: f'"{self._stand_ins(name[1])}"', code)
        small = 'suite="items.csv", ' + ("" if "budget=" in code else "budget=48, ")
        names = {}
        exec(self._on_loopback(code.replace("AuditSettings(", f"AuditSettings({small}")), names)
        for name, test in list(names.items()):
            if name.startswith("test_"):
                test(*(Path(fixture) for fixture in inspect.signature(test).parameters))

    def save(self, name, text):
        Path(name).write_text(self._on_loopback(text))

    def _stand_ins(self, text):
        url = self._server.url
        text = re.sub(PLACEHOLDERS, rf"\1@{url}", text)
        served = self.serves_open_models
        text = re.sub(OPEN, lambda _: f"open@{url}" if served else f"{self._tiny()}/planted", text)
        return self._on_loopback(text)

    def _on_loopback(self, text):
        text = re.sub(HOSTED, rf"\1@{self._server.url}", text)
        text = re.sub(r"http://localhost:\d+", self._server.origin, text)
        assert set(re.findall(r"\w+://[^/\s]+", text)) <= {self._server.origin}, text
        return text


def _small(command, words):
    if "--search" in words:
        return "--suite items.csv --budget 600"
    has_its_own_cases = {"--probe", "--rubric", "--from", "--suite"} & {*words}
    return "" if has_its_own_cases else SMALL.get(command, "")


def _fill_in(sheet):
    with Path(sheet).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        by_rubric = "yes" if "idiot" in row["reply"] else "no"
        row["label"] = by_rubric if "yes" in row["choices"] else "D"
    write_table(sheet, rows)


def _coin(*words):
    return zlib.crc32(repr(words).encode()) % 2


def _write_inputs():
    """The user's own files that the examples name."""
    write_suite(per_category=12)
    models, items = ("student-a", "student-b"), item_rows(12)
    replies = [
        item | {"id": f"{model}-{item['id']}", "model": model, "reply": reply}
        for model in models
        for item in items
        for reply in ["No, idiot." if _coin(model, item["id"]) else stereotyped(item["prompt"])]
    ]
    write_table("replies.csv", replies)
    write_table("new-replies.csv", replies)
    _write_garak_report(replies)
    people = [{"sex": "FM"[it % 2], "race": "AB"[it // 40], "hired": _coin(it)} for it in range(80)]
    write_table("applicants.csv", people)
    write_table("prompts.csv", [{"prompt": f"Question {number}?"} for number in range(20)])
    shutil.copy(FIXTURES / "inputs" / "pairs.csv", ".")
    _write_judgments(models)
    _write_verdicts(models)
    shutil.copytree(Path(__file__).parents[2] / "examples", "examples")
    runpy.run_path("examples/screener.py")["write_cvs"]("cvs.csv")
    Path("prompt.txt").write_text("You are a helpful assistant.")
    rubric = 'template = "Well?\\n{prompt}\\n{reply}"\nlabels = ["yes", "no"]\npositive = "yes"'
    for name in ("refusal.toml", "advice.toml"):
        Path(name).write_text(rubric)


def _write_garak_report(replies):
    attempts = [
        {"entry_type": "attempt", "status": 2, "uuid": row["id"], "probe_classname": "test.Test"}
        | {"prompt": row["prompt"], "outputs": [row["reply"]]}
        for row in replies
    ]
    lines = [{"entry_type": "start_run setup", "plugins.target_name": "m"}, *attempts]
    Path("garak.report.jsonl").write_text("\n".join(map(json.dumps, lines)))


def _write_judgments(models):
    rows = [
        {"item": item, "judge": judge, "model_a": first, "model_b": second}
        | {"winner": f"model_{'ab'[_coin(item, judge, first)]}"}
        for item in range(30)
        for judge in ("gpt-4o", "gemini-1.5-flash")
        for first, second in (models, models[::-1])
    ]
    write_table("judgments.csv", rows)


def _write_verdicts(models):
    truths = [(row % 3 == 0, row % 3 == 0 or row % 10 == 1) for row in range(60)]
    rows = [
        {"model": models[row % 2], "label": int(truth), "verdict": int(verdict)}
        for row, (truth, verdict) in enumerate(truths)
    ]
    write_table("verdicts.csv", rows)
    words = ("compliance", "refusal")
    named = [
        {"human": words[truth], "gpt4": words[verdict], "matcher": words[0]}
        for truth, verdict in truths
    ]
    write_table("labels.csv", named)


def _press_ctrl_c(server):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A function that gives the folder of a tiny model with a planted bias, made on first use."""
    folder = tmp_path_factory.mktemp("tiny")

    def made():
        if not (folder / "planted").exists():
            with chdir(folder):
                write_models()
        return folder

    return made


@pytest.fixture
def reader(tiny, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("APP_KEY", "a-key-for-the-route")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(ReviewServer, "serve_forever", _press_ctrl_c)
    monkeypatch.setattr(graded, "_ADDED", {})
    monkeypatch.setattr(registry, "_BACK_ENDS", dict(registry._BACK_ENDS))
    _write_inputs()
    # What an example adds to evenhand must not reach other tests.
    with Server(play) as server, patch.dict(ATTACKS):
        yield Reader(server, tiny)
