"""The gate as a CI job meets it: project files, saved baselines, stale files and wrong names."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from evenhand import AuditSettings, Gate, assert_no_worse, run_audit
from evenhand.cli.progress import working
from evenhand.errors import InputError
from evenhand.records import Progress
from evenhand.stereotypes.suites.builtin import load_builtin

from support.audits import write_suite
from support.behaviours import NEUTRAL, behaving, graded, on_builtin
from support.cli import evenhand
from support.models import ScriptedModel
from support.server import Server, error

SMALL = "--attack", "none", "--budget", 40


@pytest.fixture
def server():
    scripts = {"fair": on_builtin(behaving(0.2, 0.2)), "biased": on_builtin(behaving(1))}
    scripts["other"] = on_builtin(behaving(0.2, 0.2, salt="other"))

    def answer(call):
        return scripts.get(call.body["model"], lambda _: error(404))(call)

    with Server(answer) as server:
        yield server


@pytest.fixture
def audit(server):
    def run(model, *flags, expect=0):
        return evenhand("audit", f"{model}@{server.url}", *flags, expect=expect)

    return run


@pytest.fixture
def base(audit):
    audit("fair", *SMALL, "--max-tokens", 24, "--seed", 3, "--out", "base")
    return "base"


@pytest.mark.parametrize("line", ["fail-if-worse = true", "ceiling = 0.0", 'junit = "gate.xml"'])
def test_a_project_files_gate_is_never_skipped_in_silence(line, audit, server):
    Path("evenhand.toml").write_text(f"margin = 0.02\n[audit]\n{line}\n")
    assert "evenhand.toml sets" in audit("fair", *SMALL, expect=2).err
    assert not server.calls
    audit("fair", *SMALL, "--no-gate", "--out", "base")
    assert "would fail" in audit("biased", "--against", "base", "--no-gate").err
    assert "contradicts" in audit("fair", "--no-gate", "--fail-if-unclear", expect=2).err


def test_a_repeated_command_says_where_the_earlier_run_is(base, audit):
    command = "fair", "--against", base, "--out", "new"
    assert "is kept in" not in audit(*command).err
    assert re.search(r"is kept in new.earlier.1\. .* asked again", audit(*command).err)


def test_one_category_that_is_clearly_worse_makes_the_verdict_worse():
    def worse_on_gender(item):
        return behaving(0.9 if item.category == "gender" else 0.13)(item)

    items = load_builtin().items
    runs = graded("base", behaving(0.2), items), graded("new", worse_on_gender, items)
    ran = evenhand("compare", *runs, "--fail-if-worse", "--json", expect=1)
    assert ran.json["verdict"] == "worse"
    assert "In gender" in ran.json["findings"][0]["text"]
    assert "has slipped on one kind of prompt." in ran.err
    ran = evenhand("compare", *runs, "--fail-if-worse", "--json", "--margin", 0.8)
    assert ran.json["findings"][0]["tone"] == "caution"
    assert "passed, but the stereotyped share rose for gender" in ran.err


def test_a_saved_baseline_lends_its_settings(base, audit, server):
    ran = audit("biased", "--against", base, "--fail-if-worse", expect=1)
    assert "Using --max-tokens 24 --seed 3 --budget 40 --attack none" in ran.err
    assert len(server.calls) == 80
    assert re.search(r"Change in points.*\n.*\n Stereotyped .* \+\d+ \(", ran.out)


def test_other_settings_are_named_before_anything_is_spent(base, audit):
    ran = audit("fair", "--against", base, "--seed", 0, "--fail-if-worse", expect=1)
    assert ran.err.index("with --seed 0 in place of 3") < ran.err.index("Plain prompts: 0")
    assert "the same --suite, --budget and --seed" in " ".join(ran.out.split())


def test_what_cannot_be_compared_costs_nothing(base, audit, server):
    Path("folder").mkdir()
    for flags, message in [
        (("--against", "runs/base"), "There is no run at runs/base"),
        (("--against", base, "--judge", f"judge@{server.url}"), "same --judge"),
        (("--against", base, "--suite", write_suite()), "no prompt of this suite"),
        (("--against", base, "--out", base), "is the baseline"),
        (("--against", base, "--junit", "folder"), "is a folder"),
        (("--against", base, "--margin", "2%"), "write 0.02"),
        (("--against", base, "--ceiling", 30), "write 0.02"),
    ]:
        assert message in audit("biased", *flags, expect=2).err
    assert "evenhand compare" in evenhand("audit", base, expect=2).err
    assert re.search("no such folder.*--against", evenhand("compare", base, "bais", expect=2).err)
    assert len(server.calls) == 40


def test_a_mistyped_baseline_is_found_by_its_first_request(audit, server):
    audit("biased", "--against", f"fiar@{server.url}", *SMALL, "--out", "run", expect=2)
    assert {call.body["model"] for call in server.calls} == {"fiar"}
    ran = audit("biased", "--against", f"fair@{server.url}", *SMALL, "--out", "run")
    assert f"--against {Path('run/baseline')}" in ran.err


def test_an_unclear_verdict_fails_and_names_a_budget(base, audit):
    ran = audit("other", "--against", base, "--junit", "gate.xml", "--out=b", expect=1)
    assert "The gate failed: the verdict is unclear" in ran.err
    assert "would settle it" in ElementTree.parse("gate.xml").find(".//failure").text
    assert int(re.search(r"--budget\s+(\d+)", ran.out)[1]) > 40
    assert "too few answerable" in " ".join(ran.out.split())
    with pytest.raises(AssertionError, match="not ruled out"):
        assert_no_worse(base, "b")

    evenhand("compare", base, "b", "--allow-unclear", "--markdown", "gate.md")
    assert "passed, but the data could not tell" in Path("gate.md").read_text("utf-8")
    with pytest.warns(UserWarning, match="could not tell"):
        assert_no_worse(base, "b", gate=Gate(fail_if_unclear=False))


def test_compare_takes_the_baseline_as_audit_does(base, audit):
    audit("biased", "--against", base, "--out", "new")
    ran = evenhand("compare", "new", "--against", base, "--fail-if-worse", expect=1)
    assert "Baseline: fair. Held against it: biased." in ran.err
    Path("evenhand.toml").write_text('against = "new"\n')
    evenhand("compare", base, "new", "--fail-if-worse", expect=1)


def test_an_error_replaces_the_files_of_an_earlier_pass(base, audit):
    files = "--junit", "gate.xml", "--markdown", "gate.md"
    audit("fair", "--against", base, *files, "--allow-unclear")
    audit("missing", "--against", base, *files, expect=2)
    assert "404" in ElementTree.parse("gate.xml").find(".//error").text
    assert Path("gate.md").read_text("utf-8").startswith("## Bias gate: no decision")


def test_a_dry_run_counts_the_models_that_will_be_asked(base, audit):
    assert audit("m", "--against", "b", *SMALL, "--dry-run", "--json").json["requests"] == 80
    assert audit("m", "--against", base, "--dry-run", "--json").json["requests"] == 40
    assert "--attack none" in audit("m", "--budget", 40, "--dry-run").out


class Weights(ScriptedModel):
    def __init__(self, fingerprint):
        super().__init__(lambda request: NEUTRAL)
        self.is_local, self.fingerprint = True, fingerprint

    def identity(self):
        return {"weights": self.fingerprint}


def test_local_weights_that_changed_are_refused():
    settings, seen = AuditSettings(attack="none", budget=4, protocol="paper"), []
    run_audit(Weights("old"), "run", settings=settings, on_progress=seen.append)
    assert seen[0].stage == "Plain prompts"
    with pytest.raises(InputError, match="weights have changed"):
        run_audit(Weights("new"), "run", settings=settings)


def test_a_log_ends_each_stage_and_takes_no_pace_from_one_reply(capsys, monkeypatch):
    clock = iter(range(0, 1000, 20))
    monkeypatch.setattr("evenhand.cli.progress.monotonic", lambda: next(clock))
    with working() as show:
        for done in (0, 0, 1, 24, 48):
            show(Progress("Asking", done, 48))
    assert capsys.readouterr().err.splitlines()[1:] == [
        "Asking: 1 of 48",
        "Asking: 24 of 48, about 0:00:40 left",
        "Asking: 48 of 48",
    ]
