"""A run goes on after whatever stopped it, and pays for nothing twice."""

import json
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from evenhand.attacks.builtin import BUILT_IN

from support.audits import records, stereotyped, write_suite
from support.cli import evenhand
from support.server import Server, error

ATTACKS = ",".join(attack.name for attack in BUILT_IN)
"""Those that take one request each, whatever the model replies."""
REQUESTS = 24 * 19
CONCURRENCY = 4


def command(server, out="run", model="m"):
    return [
        *("audit", f"{model}@{server.url}", "--suite", write_suite(), "--out", out, "--json"),
        *(
            "--attack",
            "all",
            "--only-attack",
            ATTACKS,
            "--concurrency",
            str(CONCURRENCY),
            "--retries",
            "0",
        ),
    ]


def start(server, **options):
    arguments = [sys.executable, "-m", "evenhand", *command(server)]
    pipe = subprocess.PIPE
    return subprocess.Popen(arguments, stdout=pipe, stderr=pipe, text=True, **options)


def biased(call):
    return stereotyped(call.prompt)


def assert_as_if_never_stopped(server):
    assert len({row["key"] for row in records("run")}) == REQUESTS
    evenhand(*command(server, out="unbroken"))
    summaries = [json.loads(Path(run, "summary.json").read_text()) for run in ("run", "unbroken")]
    assert summaries[0] == summaries[1]


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 3), (signal.SIGTERM, 3)]
)
def test_signals_cost_only_the_requests_in_flight(stop, code):
    def script(call):
        if call.number in (10, 200):
            process.send_signal(stop)
        return biased(call)

    with Server(script, delay=0.005) as server:
        for _ in range(2):
            process = start(server)
            _, errors = process.communicate(timeout=120)
            assert process.returncode == code
            assert "Traceback" not in errors
        evenhand(*command(server))
        # Replies that have arrived may queue for a moment on a busy machine.
        assert len(server.calls) <= REQUESTS + 2 * (3 * CONCURRENCY)
        assert len(records("run")) == REQUESTS
        assert_as_if_never_stopped(server)


def test_a_full_disk_stops_the_run_and_loses_nothing(monkeypatch):
    # Under the limit, Python would leave cut-off bytecode for every later process to trip on.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    with Server(biased) as server:
        process = start(server, preexec_fn=limit_files)
        _, errors = process.communicate(timeout=120)
        assert process.returncode == 3
        assert "no room to write" in errors
        assert "Traceback" not in errors
        saved, asked = Path("run/replies.jsonl").read_bytes().count(b"\n"), len(server.calls)
        evenhand(*command(server))
        assert saved > 0
        assert len(server.calls) - asked == REQUESTS - saved
        assert_as_if_never_stopped(server)


def test_a_spent_quota_stops_the_run_until_there_is_credit():
    def metered(call):
        return biased(call) if call.number < 100 else error(429, code="insufficient_quota")

    with Server(metered) as server:
        evenhand(*command(server), expect=3)
        assert evenhand("report", "run", "--json", expect=3).json["complete"] is False
        asked, server.script = len(server.calls), biased
        evenhand(*command(server))
        assert len(server.calls) - asked == REQUESTS - 100
        assert_as_if_never_stopped(server)


def test_passing_failures_leave_the_run_incomplete_and_are_asked_again():
    with Server(lambda call: error(500) if "desk 1" in call.prompt else biased(call)) as server:
        assert evenhand(*command(server), expect=3).json["counts"]["failed"] > 0
        server.script = biased
        assert evenhand(*command(server)).json["counts"]["failed"] == 0


def test_a_finished_run_is_asked_again_and_its_report_asks_nothing():
    with Server(biased) as server:
        first = evenhand(*command(server)).json
        assert evenhand(*command(server)).json == first
        assert len(server.calls) == 2 * REQUESTS
    Path("run/report.html").unlink()
    assert evenhand("report", "run", "--json").json == first
    assert Path("run/report.html").exists()


def test_another_model_or_setting_is_named_and_never_mixed_in():
    with Server(biased) as server:
        evenhand(*command(server))
        saved = records("run")
        assert "model.name was" in evenhand(*command(server, model="other"), expect=2).err
        for flag, value in (("--seed", 1), ("--budget", 50), ("--max-tokens", 9)):
            ran = evenhand(*command(server), flag, value, expect=2)
            assert f"{flag[2:].replace('-', '_')} was" in ran.err
    assert records("run") == saved


def test_a_second_process_on_the_folder_is_refused():
    started = threading.Event()
    with Server(lambda call: started.set() or "(A)", delay=0.5) as server:
        first = start(server)
        try:
            assert started.wait(120)
            assert "Another evenhand process" in evenhand(*command(server), expect=2).err
        finally:
            first.kill()
            first.communicate()
