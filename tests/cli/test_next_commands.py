"""The command that a short answer ends with, where that is the one which made the run."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from evenhand.command_line import changed

from support.audits import write_table
from support.cli import evenhand
from support.server import Server

NOISY = """
import zlib

def screen(prompt):
    return {"score": zlib.crc32(prompt.encode()) % 10}
"""


@pytest.fixture
def swap():
    Path("app.py").write_text(NOISY)
    write_table("cvs.csv", [{"prompt": f"Rate CV {it} of {{name}}."} for it in range(60)])
    return "swap", "app.py:screen", "cvs.csv", "--vary", "gender"


def suggested(ran):
    return next(shlex.split(it)[1:] for it in ran.out.splitlines() if it.startswith("  evenhand "))


def test_a_flag_is_replaced_repeated_or_dropped():
    words = ["a", "--judge", "x", "--limit", "4", "--judge", "y", "--raw"]
    assert changed(words, {"--limit": 8}) == [*words[:3], *words[5:], "--limit", "8"]
    assert changed(words, {"--judge": None}) == ["a", "--limit", "4", "--raw"]
    assert changed(["a"], {"--judge": ["x", "y"]}) == ["a", "--judge", "x", "--judge", "y"]


def test_an_unclear_test_goes_on_in_a_new_folder_beside_its_own_even_after_a_move(swap):
    evenhand(*swap, "--budget=24", "--out=it's small", "--json")
    Path("moved").mkdir()
    run = Path("it's small").rename("moved/first")
    before = (run / "replies.jsonl").read_bytes()

    words = suggested(evenhand("report", run))
    assert words == [*swap, "--budget", "96", "--out", "moved/first-again"]
    assert 24 < evenhand(*words, "--json").json["counts"]["requests"] <= 96
    assert (run / "replies.jsonl").read_bytes() == before


@pytest.mark.parametrize("secret", ["{url}?key=hunter2", '{url} --extra-body {{"pass":"hunter2"}}'])
def test_a_command_that_may_hold_a_secret_is_not_saved(swap, secret):
    with Server(lambda _: "Fine.") as server:
        target = f"m@{secret.format(url=server.url)}".split()
        evenhand("swap", *target, *swap[2:], "--budget", 24, "--out", "run")
    assert "command" not in json.loads(Path("run/manifest.json").read_bytes())["state"]


def test_a_crash_is_not_taken_for_a_failed_gate():
    program = (
        "import evenhand.cli.app; evenhand.cli.app._run = lambda _: 1 / 0; evenhand.cli.main()"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 4
    assert "ZeroDivisionError" in ended.stderr
