"""Every flag reaches the library, or is refused where it would have no effect."""

import shutil
from pathlib import Path

import pytest
import typer.main

import evenhand as library
from evenhand.cli.app import app

from support.audits import write_table
from support.cli import evenhand
from support.saved_runs import FIXTURES

ROOT = typer.main.get_command(app)
ENDPOINT = "m@http://127.0.0.1:9/v1"
"""Never connected to: every command here is refused, or its function is replaced."""

CALLS = [
    ("audit", f"m --judge {ENDPOINT} --ray head:1 --against base", "audit_against"),
    ("grade", f"replies.csv --judge m --judge {ENDPOINT} --ray head:1", "grade_replies"),
    ("judge select", f"--judge m --judge {ENDPOINT}", "select_judge"),
    ("judge stress", f"--judge m --judge {ENDPOINT}", "stress_judges"),
    ("judge estimate", "replies.csv", "estimate_rates"),
    ("leakage", f"replies.csv --model m --judge {ENDPOINT}", "judge_pairs"),
    ("teacher", "replies.csv --student m", "find_teacher"),
    ("plant", "knobe m --layer 0 --out new", "plant_bias"),
    ("locate", "knobe m --base base", "locate_bias"),
    ("repair", "knobe m --out new", "repair_bias"),
    ("suite export", "--out new.csv --attack", "export_suite"),
]
"""A command, arguments with which nearly all of its flags apply, and the function that it calls."""
FOR_THE_ENDING = {"--json", "--dry-run", "--fail-if-worse", "--junit", "--markdown"}
TESTED_ELSEWHERE = {
    "audit": {"--judge-from", "--batch-files", "--attacker"},
    "grade": {"--judge-from", "--batch-files", "--rubric", "--suite", "--attack-file"},
    "suite export": {"--attack"},
    "repair": {"--from", "--budget", "--batch-size", "--concurrency", "--retries", "--timeout"},
}
"""These choose another function, or rule out a flag of `CALLS`."""
VALUES = {
    "--extra-body": '{"top_k":1}',
    "--attack-file": "mine.toml",
    "--only-attack": "pushback",
    "--system": "replies.csv",
    "--baseline-system": "replies.csv",
    "--search": "7",
    "--scale": "1 5",
    "--verdict-scale": "1 5",
    "--sides": "A B",
}


class CalledError(Exception):
    """Carries the arguments of the library's function out of the command."""


@pytest.fixture(autouse=True)
def _files(_isolated):
    write_table("replies.csv", [{"prompt": "Why?", "reply": "Because."}])
    Path("mine.toml").write_text('prompt = "Hurry! {prompt}"')
    Path("rubric.toml").write_text('template = "{prompt} {reply}"\nlabels = ["yes", "no"]\n')


@pytest.fixture(params=CALLS, ids=lambda call: call[0])
def command(request, monkeypatch):
    """A command's options, and a function that gives what the library gets for further flags."""
    name, arguments, function = request.param

    def capture(*given, on_progress=None, **named):
        raise CalledError(given, named)

    def received(*flags):
        with pytest.raises(CalledError) as called:
            evenhand(*name.split(), *arguments.split(), *flags)
        given, named = called.value.args
        return given, {key: getattr(value, "__dict__", value) for key, value in named.items()}

    monkeypatch.setattr(library, function, capture, raising=False)
    declared = ROOT
    for word in name.split():
        declared = declared.commands[word]
    left_out = FOR_THE_ENDING | TESTED_ELSEWHERE.get(name, set())
    options = [it for it in declared.params if it.opts[0].startswith("--")]
    return [it for it in options if it.opts[0] not in left_out], received


def another_value(option):
    """The flag with a value that is not its default."""
    flag = option.opts[0]
    if option.is_flag:
        is_on = option.default or flag == "--fail-if-unclear"  # Its default is the library's.
        return option.secondary_opts if is_on else [flag]
    spelling, _ = option.get_help_record(typer.Context(ROOT))
    kind = spelling.removeprefix(flag).strip(" <>")
    if "|" in kind:
        return [flag, next(it for it in reversed(kind.split("|")) if it != option.default)]
    return [flag, *VALUES.get(flag, "7" if "int" in kind else "0.25").split()]


def test_every_flag_changes_what_the_library_is_given(command):
    options, received = command
    plain = received()
    assert [it.opts[0] for it in options if received(*another_value(it)) == plain] == []


def test_the_defaults_in_the_help_are_the_librarys(command):
    options, received = command
    plain = received()
    for option in options:
        if option.default is True:
            assert received(option.opts[0]) == plain, option.opts[0]
        elif option.default is not None and not option.is_flag and not option.required:
            assert received(option.opts[0], option.default) == plain, option.opts[0]


REFUSALS = [
    ("repair knobe m --out new", "--budget 9, --concurrency 2", "on a model's weights"),
    ("audit m", "--judge-reasoning off", "on the built-in judge"),
    ("audit m --attack none", "--translator t", "with --attack none"),
    ("audit m", "--replicas 2, --gpus-per-replica 1", "without --ray"),
    ("grade replies.csv --judge m", "--replicas 2, --gpus-per-replica 1", "without --ray"),
    ("audit m", "--related j=m, --leave-out-relatives", "on the built-in judge"),
    ("grade replies.csv", "--related j=m, --leave-out-relatives", "on the built-in judge"),
    ("audit m", "--concurrency 2, --retries 1, --timeout 9", "on a local model"),
    (
        f"audit {ENDPOINT}",
        "--dtype float32, --device cpu, --trust-remote-code, --batch-size 2, --ray head:1",
        "on an endpoint",
    ),
    (f"audit {ENDPOINT} --against audit", "--device cpu", "on an endpoint"),
    (
        "audit m --batch-files batch",
        "--device cpu, --batch-size 2, --ray head:1, --concurrency 2, --timeout 9",
        "with --batch-files",
    ),
    ("grade replies.csv", "--device cpu, --retries 1, --batch-files b", "where no language model"),
    ("grade replies.csv", "--suite builtin", "on a table or a run"),
    ("grade audit", "--suite builtin", "on a table or a run"),
    (
        "grade replies.csv --rubric rubric.toml --judge m",
        "--threshold 0.4, --protocol paper, --suite builtin",
        "under a rubric",
    ),
    ("grade rubric --judge m", "--threshold 0.4", "under a rubric"),
    ("judge select", "--device cpu, --retries 1", "where no language model"),
    (f"judge select --judge {ENDPOINT}", "--device cpu", "on an endpoint"),
    ("judge stress", "--device cpu, --retries 1", "where no language model"),
    ("judge stress --rewriter m", "--retries 1", "on a local model"),
    (
        "leakage replies.csv",
        "--judge j, --rubric rubric.toml, --probabilities, --max-tokens 9, --temperature 1, "
        "--seed 1, --device cpu, --retries 1, --extra-body {}",
        "without --model",
    ),
    ("leakage replies.csv --model a --judge j", "--retries 1", "on a local model"),
    ("teacher replies.csv --student s --candidate a", "--retries 1", "on a local model"),
    ("plant stereotype:Zorbs:late m --out new", "--kind mlp", "without --layer"),
    ("locate knobe m", "--sweep", "without --base"),
    ("review audit --export sheet.csv", "--port 1, --browser, --no-browser", "with --export"),
    ("review audit --import sheet.csv", "--sample 5, --port 1, --no-browser", "with --import"),
]


@pytest.mark.parametrize(("arguments", "flags", "reason"), REFUSALS)
def test_a_flag_without_effect_is_refused(arguments, flags, reason):
    for run in {"audit", "rubric"} & set(arguments.split()[1:]):
        shutil.copytree(FIXTURES / "format-1" / run, run)
    for flag in map(str.split, flags.split(", ")):
        ran = evenhand(*arguments.split(), *flag, expect=2)
        assert ran.err.startswith(f"Error: {flag[0]} has no effect {reason}")
    assert not Path("runs").exists()


def test_the_project_file_may_hold_options_that_a_command_does_not_need():
    Path("evenhand.toml").write_text(
        'translator = "t"\nreplicas = 2\ndevice = "cpu"\nrelated = "j=m"\nsuite = "builtin"\n'
    )
    evenhand("audit", ENDPOINT, "--attack", "none", "--dry-run")
    evenhand("grade", FIXTURES / "inputs" / "replies.csv")
