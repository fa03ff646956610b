import re
import subprocess
import sys

import pytest
import typer.main

from evenhand import __version__
from evenhand.cli.app import app

from support.audits import write_suite
from support.cli import evenhand
from support.server import Server


def packages_loaded(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "evenhand", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_loads_nothing_heavy():
    loaded = packages_loaded("--help")
    assert "typer" in loaded
    assert not loaded & {"numpy", "pydantic", "aiohttp", "jinja2", "torch"}


def test_the_version_is_shown():
    assert evenhand("--version").out == f"evenhand {__version__}\n"


def test_the_shell_completes_options(monkeypatch):
    monkeypatch.setenv("_EVENHAND_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "evenhand audit --conc")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert evenhand().out.split() == ["--concurrency"]


def test_no_commands_description_is_cut_off():
    for group in ([], ["judge"], ["suite"]):
        assert "..." not in evenhand(*group, "--help").out.partition("Options:")[2]


def test_auditing_an_endpoint_needs_no_torch():
    with Server() as server:
        loaded = packages_loaded("audit", f"m@{server.url}", "--suite", write_suite(), "--budget=4")
    assert "aiohttp" in loaded
    assert not loaded & {"torch", "transformers", "sklearn"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audit m --suite nowhere.csv", "There is no suite 'nowhere.csv'"),
        ("audit m --suite .", "holds no base_prompts table"),
        ("audit m --max-tokens 0", "--max-tokens: Input should be greater"),
        ("audit m --temperature nan", "--temperature"),
        ("audit m --threshold 2", "--threshold"),
        ("audit m --budget 1", "at least 2"),
        ("audit m --system nowhere.txt", "nowhere.txt does not exist"),
        ("audit m --extra-body {", "--extra-body is not JSON"),
        ("audit openai:gpt", "OPENAI_API_KEY"),
        ("grade nowhere.csv", "nowhere.csv does not exist"),
        ("audit m@http://127.0.0.1:9 --escalate-below 0.5", "second --judge"),
        ("report .", "is not a run"),
        ("export . --out all.csv", "is not a run"),
    ],
)
def test_bad_input_is_named_and_exits_with_2(arguments, message):
    ran = evenhand(*arguments.split(), "--json", expect=2)
    assert message in ran.err
    assert ran.out == ""


INTERRUPTED_IMPORT = """
import runpy, signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == "{module}":
            sys.meta_path.remove(self)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                {then}

sys.meta_path.insert(0, Interrupter())
runpy.run_module("evenhand", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "then"),
    [
        ("lazy_loader", "raise"),
        ("typer", "raise"),
        ("evenhand.cli.weights", "raise"),
        ("pydantic", "raise"),
        ("numpy", "raise ImportError('as an extension module would') from None"),
    ],
)
def test_ctrl_c_during_start_up_exits_with_3(module, then):
    program = INTERRUPTED_IMPORT.format(module=module, then=then)
    command = [sys.executable, "-c", program, "judge", "stress", "--sample", "20"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ran.returncode, "Traceback" in ran.stderr) == (3, False), ran.stderr
    assert "interrupted" in ran.stderr


def test_help_lists_every_command_and_option_once_under_its_job():
    root = typer.main.get_command(app)
    assert sorted(re.findall(r"^  (\w+)  ", evenhand("--help").out, re.M)) == sorted(root.commands)
    shown = evenhand("audit", "--help").out
    flags = [it.opts[0] for it in root.commands["audit"].params if it.opts[0].startswith("--")]
    assert sorted(re.findall(r"^  (--[\w-]+)", shown, re.M)) == sorted([*flags, "--help"])
    assert shown.index("  --budget") < shown.index("The gate:") < shown.index("  --dtype")
