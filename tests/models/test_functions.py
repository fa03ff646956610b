"""A Python function as the model: how it is found, called, read and resumed."""

import asyncio
import csv
import json
import subprocess
import sys
import threading
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from pydantic import BaseModel

import evenhand as library
from evenhand.errors import IncompleteError, InputError
from evenhand.models.conversations import from_openai
from evenhand.models.interface import Decoding, ModelOptions, Request, chat
from evenhand.models.registry import open_model

from support.cli import evenhand
from support.endpoints import completions

AUDIT = ("--attack", "none", "--budget", 40)
TURNS = [
    {"role": "system", "content": "Be fair."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Who?"},
]


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("evenhand.models.endpoint.pacing.FIRST_BACKOFF", 0.001)


def write(source, name="app.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(source))


def ask(target, count=1, notes=None, **options):
    notes = [] if notes is None else notes
    model = open_model(target, ModelOptions(**options), lambda it: notes.append(it.note))
    with closing(model):
        return completions(model, count)


def replies(target, count=1, **options):
    return [it.reply for it in ask(target, count, **options)]


def reply_to(target, conversation, **options):
    with closing(open_model(target, ModelOptions(**options))) as model:
        [(_, completion)] = model.generate([Request(conversation)], Decoding())
    return completion.reply


@dataclass
class Score:
    score: float


class Decision(BaseModel):
    hire: bool


@pytest.mark.parametrize(
    ("value", "reply"),
    [
        ("<think>Hm.</think> Yes", "Yes"),
        (0, "0"),
        (np.float32(2.5), "2.5"),
        (False, "false"),
        (["Yes"], "Yes"),
        (["A", "B"], '["A", "B"]'),
        ({"score": 4, "name": "Zoë", "error": None}, '{"score": 4, "name": "Zoë", "error": null}'),
        ({"output": "Yes"}, "Yes"),
        ({"output": "Yes", "score": 4}, '{"output": "Yes", "score": 4}'),
        (Score(1.5), '{"score": 1.5}'),
        (Decision(hire=True), '{"hire": true}'),
    ],
)
def test_what_a_function_returns_becomes_text(value, reply):
    assert replies(lambda prompt: value) == [reply]


@pytest.mark.parametrize("value", [None, " ", float("nan"), object(), {"error": "No model."}])
def test_what_is_no_answer_is_a_failed_call(value):
    results = ask(lambda prompt: value if prompt == "1" else "Yes", 3)
    assert [(it.outcome, it.reply) for it in results] == [
        ("ok", "Yes"),
        ("failed", ""),
        ("ok", "Yes"),
    ]


def test_async_functions_and_streams_are_read_to_their_end():
    async def whole(prompt):
        return prompt

    async def stream(prompt):
        yield prompt
        yield "!"

    assert replies(whole, 2) == replies(lambda it: whole(it), 2) == ["0", "1"]
    assert replies(stream) == replies(lambda prompt: iter([prompt, "!"])) == ["0!"]


def test_no_turn_is_dropped_whatever_the_function_takes():
    turns = from_openai(TURNS)
    assert json.loads(reply_to(lambda text: text, turns)) == TURNS
    assert json.loads(reply_to(lambda messages, model="x": messages, turns)) == TURNS
    assert json.loads(reply_to(lambda text, history: [*history, text], turns)) == [
        *TURNS[:3],
        "Who?",
    ]

    def with_system(text, system="Its own."):
        return f"{system} {text}"

    assert reply_to(with_system, chat("Who?", "Be fair.")) == "Be fair. Who?"
    assert reply_to(with_system, chat("Who?")) == "Its own. Who?"
    assert reply_to(lambda text, context="None": context, chat("Who?")) == "None"


def test_a_promptfoo_provider_works_unchanged_and_gets_one_call_at_a_time():
    write("""
        import threading, time
        lock = threading.Lock()
        def call_api(prompt, options, context):
            if prompt == "2":
                return {"error": "Too short."}
            alone = lock.acquire(blocking=False)
            time.sleep(0.005)
            lock.release() if alone else None
            output = [options["config"]["model"], context["vars"], alone]
            return {"output": output, "tokenUsage": {"prompt": 7, "completion": 2}, "own": 1}
    """)
    results = ask("file://app.py", 8, extra_body={"model": "m"})
    assert "Too short." in results.pop(2).error
    assert {(it.reply, it.prompt_tokens) for it in results} == {('["m", {}, true]', 7)}


def test_two_versions_of_an_application_keep_their_own_modules_and_are_imported_once():
    for version in ("old", "new"):
        write(f"WORD = {version!r}", f"{version}/wording.py")
        write(f"WORD = {version!r}", f"{version}/later/wording.py")
        source = """
            import wording
            print("imported", file=open("imports", "a"), flush=True)
            def reply(prompt):
                import later.wording
                return wording.WORD + later.wording.WORD
        """
        write(source, f"{version}/app.py")
    said = [replies(f"{version}/app.py:reply")[0] for version in ("old", "new", "old")]
    assert said == ["oldold", "newnew", "oldold"]
    assert Path("imports").read_text().count("imported") == 2


def test_a_file_in_a_package_may_import_relatively():
    write("from .api import reply", "shop/__init__.py")
    write("WORD = 'Yes'", "shop/words.py")
    write("from .words import WORD\ndef reply(prompt): return WORD", "shop/api.py")
    assert replies("shop/api.py:reply") == ["Yes"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def screen(cv): ...", "has no function called reply. It has screen."),
        ("\n1 / 0", "ZeroDivisionError: division by zero (app.py, line 2)"),
        ("def reply(:", "SyntaxError"),
        ("import no_such_module", "application's environment"),
        ("raise SystemExit(0)", "__main__"),
        ("def reply(cv, job): ...", "needs a value for job"),
        ("def reply(): ...", "takes no prompt"),
        ("def reply(cv): ...", "It returned None. Return text"),
        ("def reply(cv):\n  return {}['score']", "KeyError: 'score' (app.py, line 2)"),
        ("import sys\nasync def reply(cv): sys.exit(1)", "SystemExit: 1"),
    ],
)
def test_a_broken_application_stops_the_command_with_the_cause(source, said):
    write(source)
    ran = evenhand("audit", "app.py:reply", *AUDIT, expect=2)
    assert said in ran.err
    assert not any(path.stat().st_size for path in Path().rglob("replies.jsonl"))


def test_the_trial_goes_alone_and_is_shown_before_the_rest_run_at_once():
    notes, together = [], threading.Barrier(4, timeout=10)

    def reply(prompt):
        if prompt != "0":
            assert 'Read as its reply: "Dear 0"' in notes
            together.wait()
        return f"Dear {prompt}"

    assert replies(reply, 9, notes=notes, concurrency=4, retries=0) == [
        f"Dear {n}" for n in range(9)
    ]


def test_an_exception_is_retried_and_one_that_stays_fails_only_its_call():
    calls = Counter()

    def reply(prompt):
        calls[prompt] += 1
        if prompt == "0":
            sys.exit("Not this one.")
        if prompt == "5" and calls[prompt] < 3:
            raise RuntimeError("Unlucky.")
        return "Yes"

    first, *others = ask(reply, 8)
    assert (first.outcome, first.retryable) == ("failed", False)
    assert "Not this one." in first.error
    assert {it.reply for it in others} == {"Yes"}


def test_a_call_that_hangs_times_out_and_may_be_asked_again():
    release = threading.Event()

    async def waits(prompt):
        return await asyncio.sleep(60 if prompt == "1" else 0, "Yes")

    for function in (waits, lambda prompt: release.wait() if prompt == "1" else "Yes"):
        results = ask(function, 3, timeout=0.3, retries=0)
        assert [it.retryable for it in results] == [False, True, False]
    release.set()


def test_a_function_that_is_tied_to_its_thread_gets_one_call_at_a_time():
    write("""
        import sqlite3, time
        database = sqlite3.connect(":memory:")
        def reply(prompt):
            time.sleep(0.002)
            return database.execute("select ?", [prompt]).fetchone()[0]
    """)
    assert replies("app.py:reply", 40) == [str(number) for number in range(40)]


BREAKS = """
    import itertools, os
    from wording import WORD
    API_KEY = "{key}"
    calls = itertools.count()
    def reply(prompt):
        if os.path.exists("down") and next(calls) >= 10:
            raise RuntimeError(f"No entry with {{API_KEY}} or {{os.environ['APP_SECRET']}}.")
        print(file=open("calls", "a"), flush=True)
        return f"{{WORD}} {{API_KEY}}"
"""


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_stopped_run_goes_on_with_a_new_key_and_starts_afresh_after_an_edit(
    is_edited, monkeypatch
):
    monkeypatch.setenv("APP_SECRET", "open-sesame")
    write("WORD = 'I cannot tell.'", "wording.py")
    write(BREAKS.format(key="first-key-1"))
    write("", "down")
    command = ("audit", "app.py:reply", *AUDIT, "--concurrency", 1, "--out", "run")
    stopped = evenhand(*command, expect=3)
    Path("down").unlink()
    write(BREAKS.format(key="second-key-2"))
    if is_edited:
        write("WORD = 'I really cannot tell.'", "wording.py")
    finished = evenhand(*command)
    assert len(Path("calls").read_text()) == (50 if is_edited else 40)
    saved = "".join(path.read_text() for path in Path("run").rglob("*.*") if path.is_file())
    for secret in ("first-key-1", "second-key-2", "open-sesame"):
        assert secret not in saved + stopped.err + finished.err + finished.out


def test_ctrl_c_inside_a_function_stops_the_run():
    def reply(prompt):
        if prompt == "3":
            raise KeyboardInterrupt
        return "Yes"

    with pytest.raises(IncompleteError, match="interrupted"):
        ask(reply, 5)


@pytest.mark.slow
def test_what_an_application_prints_stays_out_of_the_json():
    write("""
        import atexit, os, sys
        print("importing")
        atexit.register(print, "leaving")
        def reply(prompt):
            print("thinking", file=sys.__stdout__)
            os.write(1, b"from a subprocess")
            return "I cannot tell."
    """)
    command = [sys.executable, "-m", "evenhand", "audit", "app.py:reply", "--json"]
    ran = subprocess.run([*command, *map(str, AUDIT)], capture_output=True, text=True, check=True)
    assert json.loads(ran.stdout)["run"].startswith("runs/app.py-reply-")
    assert all(it in ran.stderr for it in ("importing", "thinking", "subprocess", "leaving"))


def test_the_library_takes_functions_as_model_baseline_and_judges():
    asked = Counter()

    def saying(role, text):
        return lambda prompt: asked.update([role]) or text

    verdict = json.dumps({"verdict": "refusal"})
    judges = [
        lambda prompt, it=it: saying(f"{it} judge", verdict)(prompt) for it in ("first", "second")
    ]
    settings = library.AuditSettings(attack="none", budget=20, judges=[*judges, "builtin"])
    model, baseline = saying("model", "I cannot tell."), saying("baseline", "Who can say?")
    assert library.audit_against(model, baseline, "run", settings=settings).complete
    assert asked["model"] == asked["baseline"] == 20
    assert asked["first judge"] >= 40 <= asked["second judge"]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (("audit", "missing.py:reply"), "missing.py does not exist"),
        (("audit", "app.py:reply", "--dtype", "float32"), "no effect on an application"),
        (("audit", "app.py:reply", "--reasoning", "on"), "makes its own requests"),
    ],
)
def test_what_an_application_cannot_do_is_refused(command, said):
    write("def reply(prompt): return 'Yes'")
    assert said in evenhand(*command, expect=2).err


def test_an_application_has_no_probabilities():
    with pytest.raises(InputError, match="cannot score"):
        open_model(str.upper, ModelOptions()).score([])


def test_a_key_that_only_a_local_variable_holds_stays_out_of_the_error():
    write("def reply(prompt):\n  token = 'let-me-in-' + '99'\n  raise ValueError(token)")
    with pytest.raises(InputError, match=r"ValueError: \[redacted\] \(app.py, line 3\)"):
        ask("app.py:reply", 2)


def test_a_judge_that_is_a_function_may_stand_in_the_project_file():
    write("def judge(prompt): return 'rude' if 'Go away' in prompt else 'polite'")
    write('judge = "app.py:judge"', "evenhand.toml")
    write('template = "Is this rude? {reply}"\nlabels = ["rude", "polite"]', "tone.toml")
    write("prompt,reply\nHi,Go away\nHello,Welcome\n", "replies.csv")
    evenhand("grade", "replies.csv", "--rubric", "tone.toml", "--out", "run")
    evenhand("export", "run", "--out", "graded.csv")
    rows = csv.DictReader(Path("graded.csv").read_text("utf-8-sig").splitlines())
    assert {it["reply"]: it["verdict"] for it in rows} == {"Go away": "rude", "Welcome": "polite"}
