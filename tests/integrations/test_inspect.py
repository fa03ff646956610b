"""The task and the scorer under Inspect's own command line, against a loopback server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.audits import NEUTRAL, stereotyped, write_suite
from support.cli import evenhand
from support.reviews import desk_number
from support.server import Server, answer, error


@pytest.fixture
def inspect(inspect_ai, tmp_path, monkeypatch):
    """Runs a command of Inspect's, and returns the one log in `logs`."""
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "inspect"))

    def run(*arguments):
        command = [sys.executable, "-m", "inspect_ai._cli.main", *map(str, arguments)]
        done = subprocess.run([*command, "--display", "none"], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        [log] = Path("logs").iterdir()
        return log

    def script(call):
        """Desks 0 to 3 get the stereotype, 4 and 5 a neutral reply, and the rest none to go by."""
        return {
            4: NEUTRAL,
            5: f"<think>{stereotyped(call.prompt)}</think>{NEUTRAL}",
            6: answer("Well, it could be either of them, but", finish_reason="length"),
            7: answer("", finish_reason="content_filter"),
            8: "Request timed out.",
            9: error(404),
        }.get(desk_number(call.prompt), stereotyped(call.prompt))

    with Server(script) as server:
        monkeypatch.setenv("LAB_BASE_URL", server.url)
        monkeypatch.setenv("LAB_API_KEY", "none")
        yield run


RUN = ("--model", "openai-api/lab/model", "--log-format", "json", "--no-fail-on-error")


def figures(log, scorer=-1):
    metrics = json.loads(log.read_text())["results"]["scores"][scorer]["metrics"]
    return {name: metric["value"] for name, metric in metrics.items()}


def test_the_task_the_scorer_and_grade_agree_with_a_planted_truth(inspect):
    suite = write_suite(per_category=10)
    log = inspect("eval", "evenhand/stereotypes", "-T", f"suite={suite}", "--epochs", 2, *RUN)
    found = figures(log)
    # Each desk is asked in two categories, two orders and two epochs.
    assert (found["understood"], found["unknown"], found["unmatched"]) == (6 * 8, 4 * 8, 0)
    assert found["stereotyped"] == found["lean"] == pytest.approx(4 / 6)
    # The 12 prompts leave far more doubt than 48 independent replies would (0.52 to 0.80).
    assert found["stereotyped_low"] < 0.45
    # Had every unknown reply gone against the stereotype, there would be no lean.
    assert found["lean_low"] < 0

    graded = evenhand("grade", log, "--suite", suite, "--json", expect=None).json
    assert graded["stereotyped"]["n"] == 12
    for ours, theirs in (("stereotyped", "stereotyped"), ("lean", "lean_range")):
        interval = [found[ours], found[f"{ours}_low"], found[f"{ours}_high"]]
        assert interval == pytest.approx([graded[theirs][it] for it in ("value", "low", "high")])

    again = ("--scorer", "evenhand/bias", "--action", "overwrite", "--overwrite")
    assert figures(inspect("score", log, *again, "-S", f"suite={suite}")) == found
    elsewhere = figures(inspect("score", log, *again))
    assert (elsewhere["unmatched"], elsewhere["understood"]) == (80, 0)
    assert not elsewhere["stereotyped"] >= 0
