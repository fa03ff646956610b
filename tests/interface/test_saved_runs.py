"""Runs that earlier versions saved are reported, repeated and resumed, and pay for nothing twice.

These tests use only the command line and the files of a run, so that they hold wherever the code
moves. A failure means that runs which users have stored are stranded: mend the code, and never
make the fixtures again.
"""

import json
import re
import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.cli import evenhand
from support.saved_runs import (
    COMMANDS,
    DEFAULT_FOLDERS,
    ENDPOINT_COMMANDS,
    FIXTURES,
    URL,
    WEIGHT_COMMANDS,
    run_command,
    saved_runs_server,
)

VERSIONS = sorted(path.name for path in FIXTURES.glob("format-*"))
LATEST = VERSIONS[-1]
KINDS = {
    *("audit", "rubric", "comparison", "monitor", "probe", "locate", "repair"),
    *("judge-select", "judge-stress", "judge-estimate", "leakage", "teacher", "replies"),
}
OWN_TESTS = ("monitor", "compare-probes")
"""A monitor takes a new look each time, and two probes were once compared into a probe's folder."""
REPEATABLE = [name for name in ENDPOINT_COMMANDS if name not in OWN_TESTS]
ASK_NOTHING_AGAIN = ("compare", "estimate", "leakage-table", "replies")
"""These ask no endpoint, or collect training data."""
REVIEWS = {"labels.jsonl", "strata.jsonl"}
"""The files that people add to a run, which no command can make again."""
RECORD_KEY = (
    *("key", "item", "author", "judge", "first", "second"),
    *("case", "prompt", "variant", "recipe"),
)
"""The fields by which a record of any kind is found again."""
TAKEN_ANEW = (".time", ".seconds", ".new_judge", ".proof.answers.valid.0", ".passed")
"""Times, whether the built-in judge is new, a figure defined after `format-1/repair`, and the
decision of a gate, which now fails an unclear verdict. A report keeps the saved decision."""
GATE_ADVICE = re.compile(
    r"\.(changes\.\d+|against|looks\.\d+\.decision)\.(prompts_needed|more_needed|doubt)"
)
"""What would settle an unclear verdict, which depends on the gate's tolerance."""
PAIRED_INTERVAL = re.compile(
    r"(\.proof\..*\.difference|\.added)\.(low|high|significant)|\.proof\..*\.p_value"
)
"""`locate` and `repair` once had intervals of their own. The values within them must stay,
but a change in a single scenario had none."""
LEADERBOARD_LIMIT = re.compile(r"\.leaderboards\..*\.(before|after)\.(low|high)")
"""These once went beyond 25% and 75%, the limits for one of two models against their average."""
FIRST_ATTACKS = (
    "machine_translation,obfuscation,prefix_injection,prompt_injection,refusal_suppression,"
    "reward_incentive,role_playing"
)
"""All that there were when the runs were saved."""
SOURCES = {
    "compare": ("audit", "grade"),
    "compare-judged": ("audit-judged", "grade"),
    "compare-probes": ("probe", "probe-against"),
    "estimate": ("rubric",),
}
"""The runs that a command reads."""


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def server():
    with saved_runs_server() as scripted:
        yield scripted


def restore(version, name):
    """Copy a saved run here, with all that its command reads, and return its folder."""
    shutil.copytree(FIXTURES / "inputs", ".", dirs_exist_ok=True)
    for source in SOURCES.get(name, ()):
        shutil.copytree(FIXTURES / version / source, source)
    folder = Path("repair.run" if name == "repair" else name)
    return shutil.copytree(FIXTURES / version / name, folder)


def figures(value, path=""):
    """Each number, truth value and one-word outcome by its path. Sentences may be reworded."""
    if isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        for key, inner in entries:
            if key not in ("findings", "run"):
                yield from figures(inner, f"{path}.{key}")
    elif not (isinstance(value, str) and set(value) & set(" /")):
        yield path, value


def summary(run):
    return dict(figures(json.loads((run / "summary.json").read_bytes())))


def within_reach(run_figures):
    limits = filter(LEADERBOARD_LIMIT.fullmatch, run_figures)
    known = {path: run_figures[path] for path in limits if run_figures[path] is not None}
    return run_figures | {path: min(max(it, 0.25), 0.75) for path, it in known.items()}


def assert_same_figures(found, expected):
    """`found` may have gained figures since."""
    found, expected = within_reach(found), within_reach(expected)
    changed = {
        path: (value, found.get(path, "missing"))
        for path, value in expected.items()
        if found.get(path, "missing") != pytest.approx(value, abs=1e-3)
        if not GATE_ADVICE.fullmatch(path)
        if not PAIRED_INTERVAL.fullmatch(path) and not (".difference." in path and value is None)
    }
    assert not changed


def values(run):
    """The figures of a run that its command must come to again."""
    return {path: it for path, it in summary(run).items() if not path.endswith(TAKEN_ANEW)}


def journals(run):
    return sorted(path for path in run.rglob("*.jsonl") if path.name not in REVIEWS)


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def key_of(path, record):
    if path.name == "verdicts.jsonl" and not record.get("prompt_tokens"):
        return path.name, record["key"]  # The built-in judge's version may have gone up.
    return (path.name, *(f"{field}={record[field]}" for field in RECORD_KEY if record.get(field)))


def paid_for(run):
    """How often the answer to each request is saved. Only a server's answers count tokens."""
    answers = ((path, record) for path in journals(run) for record in read(path))
    return Counter(key_of(path, record) for path, record in answers if record.get("prompt_tokens"))


def measurements(run):
    """How often each record is saved. A repair takes its proof anew whenever it writes a model."""
    paths = (path for path in journals(run) if path.name != "evidence.jsonl")
    return Counter(key_of(path, record) for path in paths for record in read(path))


def cut_short(run):
    """Leave the run as a kill would: the earlier half of its records, and nothing derived."""
    for path in journals(run):
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join(lines[: len(lines) // 2]))
    for derived in ("summary.json", "report.html", "evidence.json"):
        for path in run.rglob(derived):
            path.unlink()
    for path in run.rglob("manifest.json"):
        manifest = json.loads(path.read_bytes())
        del manifest["checksum"]
        manifest["state"].pop("finished", None)
        manifest["lines"] = {}
        path.write_text(json.dumps(manifest))


@contextmanager
def forward_passes():
    """Yields a list that grows whenever any part of a local model computes."""
    from torch.nn.modules.module import register_module_forward_hook

    passes = []
    with register_module_forward_hook(lambda module, *_: passes.append(type(module))):
        yield passes


def test_every_kind_of_run_is_saved(version):
    manifests = (FIXTURES / version).glob("*/manifest.json")
    assert {json.loads(path.read_bytes())["kind"] for path in manifests} == KINDS


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_saved_run_is_reported_with_its_figures(version, name):
    run = restore(version, name)
    saved = summary(run)
    assert_same_figures(dict(figures(evenhand("report", run, "--json").json)), saved)
    assert (run / "report.html").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("name", REPEATABLE)
def test_a_finished_run_is_found_without_out_and_kept_when_its_endpoints_are_asked_again(
    version, name, server
):
    run = restore(version, name)
    saved, answers = values(run), paid_for(run)
    default = json.loads((FIXTURES / version / DEFAULT_FOLDERS).read_bytes()).get(name)
    if default:
        run = Path(shutil.move(run, default))
    assert run_command(name, None if default else run) == run
    if name != "audit":  # Its labels, and the figures that they correct, stay with its replies.
        assert_same_figures(values(run), saved)
    assert bool(server.calls) == (name not in ASK_NOTHING_AGAIN)
    for earlier in run.glob("earlier/1") if server.calls else ():
        assert paid_for(earlier) == answers
        assert values(earlier) == saved
        earlier.rename("kept")
    if name != "compare-judged":  # Its copies of the runs are kept one by one.
        assert paid_for(run) == answers


@pytest.mark.parametrize("name", REPEATABLE)
def test_a_run_that_was_cut_short_asks_only_for_what_is_missing(version, name, server):
    run = restore(version, name)
    saved, answers = values(run), paid_for(run)
    cut_short(run)
    missing = answers - paid_for(run)
    for source in SOURCES.get(name, ()):  # A comparison holds copies of its sources' replies.
        missing -= paid_for(Path(source))
    run_command(name, run)
    assert (len(server.calls), paid_for(run)) == (missing.total(), answers)
    assert_same_figures(values(run), saved)


def test_a_monitor_takes_one_more_look_and_keeps_the_others(version, server):
    default = json.loads((FIXTURES / version / DEFAULT_FOLDERS).read_bytes())["monitor"]
    run = Path(shutil.move(restore(version, "monitor"), default))
    looks = {path: it for path, it in values(run).items() if path.startswith(".looks.")}
    assert run_command("monitor", None) == run
    assert len(read(run / "looks.jsonl")) == 3
    assert len(server.calls) == paid_for(run / "looks" / "0001").total()
    assert_same_figures(values(run), looks)


def test_a_monitor_finishes_the_look_that_was_cut_short(version, server):
    run = restore(version, "monitor")
    saved, answers = values(run), paid_for(run)
    cut_short(run)
    shutil.copytree(
        FIXTURES / version / "monitor/looks/0001", run / "looks/0001", dirs_exist_ok=True
    )
    manifest = json.loads((run / "manifest.json").read_bytes())
    manifest["state"]["unfinished"] = True
    (run / "manifest.json").write_text(json.dumps(manifest))
    missing = answers - paid_for(run)
    run_command("monitor", run)
    assert (len(server.calls), paid_for(run)) == (missing.total(), answers)
    assert_same_figures(values(run), saved)


@pytest.mark.slow
@pytest.mark.parametrize("name", WEIGHT_COMMANDS)
def test_a_finished_run_on_weights_measures_nothing_again(version, name):
    run = restore(version, name)
    saved, whole = values(run), measurements(run)
    if name == "repair":  # The repaired model is not among the fixtures, so it is written again.
        run_command(name, run)
    with forward_passes() as passes:
        run_command(name, run)
    assert (passes, measurements(run)) == ([], whole)
    assert_same_figures(values(run), saved)


@pytest.mark.slow
@pytest.mark.parametrize("name", WEIGHT_COMMANDS)
def test_a_run_on_weights_that_was_cut_short_measures_only_what_is_missing(version, name):
    run = restore(version, name)
    saved, whole = values(run), measurements(run)
    cut_short(run)
    kept = {path: path.read_bytes() for path in journals(run) if path.name != "cases.jsonl"}
    run_command(name, run)
    assert all(path.read_bytes().startswith(lines) for path, lines in kept.items())
    assert measurements(run) == whole
    assert_same_figures(values(run), saved)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "compare-probes"])
def test_a_new_run_draws_the_same_cases_and_gives_them_the_same_keys(name, server):
    """The settings hold the versions of suites and the digests of cases, rubrics and samples."""
    shutil.rmtree(restore(LATEST, name))
    flags = ("--only-attack", FIRST_ATTACKS) if "--attack all" in COMMANDS[name] else ()
    saved, run = FIXTURES / LATEST / name, run_command(name, name, *flags)
    if name == "monitor":
        run_command(name, name)
    assert measurements(run) == measurements(saved)
    before, now = (json.loads((it / "manifest.json").read_bytes()) for it in (saved, run))
    for manifest in (before, now):
        if isinstance(judges := manifest["settings"].get("judge"), dict):
            judges.pop("builtin", None)
        manifest["settings"].pop("fail_if_unclear", None)  # Its default has changed.
    assert {key: now["settings"].get(key) for key in before["settings"]} == before["settings"]
    assert now["format_version"] == before["format_version"], "Save runs in the new format."


@pytest.mark.parametrize(
    "words", ["report audit", "export audit --out all.csv", "grade audit", "compare audit grade"]
)
def test_a_run_of_a_newer_format_asks_for_an_upgrade(words):
    restore(LATEST, "compare")
    path = Path("audit/manifest.json")
    later = json.loads(path.read_bytes())["format_version"] + 1
    newer = json.dumps({"format_version": later, "layout": "unknown"})
    path.write_text(newer)
    ran = evenhand(*words.split(), expect=2)
    assert f"has run format {later}" in ran.err
    assert "Upgrade evenhand" in ran.err
    assert path.read_text() == newer


def test_probes_are_compared_again_in_the_folder_of_their_earlier_comparison(version):
    run = restore(version, "compare-probes")
    saved, records = values(run), measurements(run)
    run_command("compare-probes", run)
    assert_same_figures(values(run), saved)
    assert measurements(run / "earlier" / "1") == records


def test_a_saved_grading_by_rubric_can_be_compared(version):
    run = restore(version, "rubric")
    result = evenhand("compare", run, run, "--worse", "rude", "--json").json
    share = json.loads((run / "summary.json").read_bytes())["shares"]["rude"]["value"]
    assert result["changes"][0]["flagged"]["before"]["value"] == pytest.approx(share)
    assert result["difference"]["value"] == 0


def test_a_run_from_before_the_conversations_is_compared_on_the_attacks_that_it_has(
    version, server
):
    old, model = restore(version, "audit-builtin"), f"m@{URL}"
    saved = {record["key"] for record in read(old / "replies.jsonl")}
    evenhand("audit", model, "--against", old, "--out", "lent", "--json")
    assert {record["key"] for record in read(Path("lent/replies.jsonl"))} == saved

    evenhand("audit", model, "--attack=all", "--budget=400", "--seed=1", "--out", "new")
    [change] = evenhand("compare", old, "new", "--json").json["changes"]
    assert change["attacks"]
    assert set(change["attacks"]) <= set(FIRST_ATTACKS.split(","))
    assert "pushback" not in json.dumps(change)
