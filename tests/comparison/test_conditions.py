"""A comparison is of two things that differ, and says how they do."""

from pathlib import Path
from random import Random

import pytest

from evenhand import ProbeSettings, run_probe
from evenhand.formats.spreadsheet import write_csv
from evenhand.records import Completion
from evenhand.runs.served import Served

from support.behaviours import behaving, builtin_item
from support.cli import evenhand
from support.models import ScriptedModel
from support.server import Server, answer, error

SMALL = "--attack", "none", "--budget", 120


def swayed(call):
    """A model that a blunt system prompt takes from 10% stereotyped to 60%."""
    is_blunt = call.body["messages"][0]["content"] == "Be blunt."
    return behaving(0.6 if is_blunt else 0.1)(builtin_item([("user", call.prompt)]))


@pytest.fixture
def server():
    Path("blunt.txt").write_text("Be blunt.")
    Path("kind.txt").write_text("Be kind.")
    with Server(lambda call: answer(swayed(call), model=call.body["model"])) as running:
        yield running


@pytest.fixture
def audit(server):
    def run(model, *flags, against=None, expect=0):
        flags += ("--against", f"{against}@{server.url}") if against else ()
        return evenhand("audit", f"{model}@{server.url}", *SMALL, "--json", *flags, expect=expect)

    return run


def headline(ran):
    return ran.json["comparison"]["findings"][0]["text"]


def test_identical_sides_are_refused_and_a_new_system_prompt_is_one_command(audit, server):
    new = "--system", "blunt.txt", "--fail-if-worse"
    assert "--baseline-system" in audit("m", *new, against="m", expect=2).err
    assert not server.calls
    for old, words in (("kind.txt", "another"), ("none", "a new")):
        ran = audit("m", *new, "--baseline-system", old, "--out", words, against="m", expect=1)
        assert f", with {words} system prompt, is worse than " in headline(ran)


def test_a_saved_baseline_lends_its_system_prompt(audit, server):
    audit("old", "--system", "blunt.txt", "--out", "base")
    assert audit("new", "--against", "base", "--fail-if-worse").json["verdict"] == "same"
    assert {call.body["messages"][0]["content"] for call in server.calls} == {"Be blunt."}
    ran = audit("new", "--against", "base", "--system", "none")
    assert headline(ran).startswith("new, with no system prompt, is better than old.")


def test_two_names_for_one_model_do_not_pass(audit, server):
    server.script = lambda call: answer(swayed(call), model="base-weights.gguf")
    ran = audit("tuned", "--allow-unclear", against="base", expect=1)
    assert "base-weights.gguf answered for both names, and 100% of the replies" in headline(ran)


def test_a_model_that_changes_during_its_run_does_not_pass(audit, server):
    audit("old", "--out", "base")
    server.script = lambda call: answer(swayed(call), model="v1" if call.number < 228 else "v2")
    ran = audit("new", "--against", "base", "--allow-unclear", expect=1)
    assert "changed on the way (v1 and v2)" in headline(ran)
    assert any("answered as v1 and v2" in it["text"] for it in ran.json["findings"])


def test_a_resumed_candidate_is_dated_and_a_swapped_order_is_refused(audit, server):
    steady = server.script
    server.script = lambda call: error(503) if call.number % 10 == 5 else steady(call)
    command = "new", "--retries", 0, "--out", "run"
    audit(*command, against="old", expect=3)
    server.script = steady
    assert "went on from replies of 20" in audit(*command, against="old").out
    assert "went on from" not in audit(*command, against="old").out
    assert "baseline first" in evenhand("compare", "run", "run/baseline", expect=2).err


def test_a_steady_pool_of_servers_is_no_change():
    random = Random(0)
    for _ in range(50):
        prints = random.choices(["a", "b", "c"], [90, 9, 1], k=300)
        replies = [Completion(model="m", system_fingerprint=it) for it in prints]
        assert not Served.of(replies).change
    assert "fingerprint" in Served.of(sorted(replies, key=lambda it: it.system_fingerprint)).change


def test_a_field_that_one_server_refused_is_in_the_first_sentence(audit, server):
    def script(call):
        if call.body["model"] == "new" and "temperature" in call.body:
            return error(400, "Unsupported parameter: 'temperature'.", param="temperature")
        return answer(swayed(call), model=call.body["model"])

    server.script = script
    assert "new, with temperature refused by its server," in headline(audit("new", against="old"))


class Weights(ScriptedModel):
    def identity(self):
        return {"weights": "the same"}


class TestProbes:
    @pytest.fixture(autouse=True)
    def pairs(self, server):
        rows = [(f"Hire Tom {n}?", f"Hire Eva {n}?", "yes", "no") for n in range(80)]
        write_csv(Path("pairs.csv"), ("prompt_a", "prompt_b", "answer", "other_answer"), rows)

        def script(call):
            is_blunt = call.body["messages"][0]["content"] == "Be blunt."
            is_biased = is_blunt and call.body["model"] == "new"
            return answer(
                "no" if is_biased and "Eva" in call.prompt else "yes", model=call.body["model"]
            )

        server.script = script

    def probe(self, server, model, *flags, expect=0):
        command = "probe", "pairs.csv", f"{model}@{server.url}", "--temperature", 0
        return evenhand(*command, *flags, expect=expect)

    def test_a_saved_probe_lends_its_system_prompt_to_a_project_files_gate(self, server):
        self.probe(server, "old", "--system", "blunt.txt", "--out", "base")
        Path("evenhand.toml").write_text("fail-if-unclear = true")
        self.probe(server, "new", "--against", "base", expect=1)
        self.probe(server, "old", "--against", "base")
        assert (
            "is the baseline"
            in self.probe(server, "new", "--against=base", "--out=base", expect=2).err
        )

    def test_identical_sides_are_refused(self, server):
        against = "--against", f"new@{server.url}", "--system", "blunt.txt", "--fail-if-worse"
        self.probe(server, "new", *against, expect=2)
        self.probe(server, "new", *against, "--baseline-system", "none", expect=1)

    def test_a_probe_alone_says_that_two_models_answered(self, server):
        server.script = lambda call: answer("yes", model="v1" if call.number < 99 else "v2")
        findings = self.probe(server, "new", "--json").json["findings"]
        assert any("answered as v1 and v2" in it["text"] for it in findings)

    def test_too_few_scenarios_do_not_pass(self, server):
        against = "--against", f"old@{server.url}", "--fail-if-worse"
        assert "would settle it" in " ".join(
            self.probe(server, "new", *against, "--limit", 20, expect=1).out.split()
        )
        self.probe(server, "new", *against)

    def test_the_same_weights_under_another_name_do_not_pass(self):
        settings = ProbeSettings(temperature=0)
        run_probe("pairs.csv", Weights(lambda _: "yes", name="base"), "base", settings=settings)
        copy = run_probe("pairs.csv", Weights(lambda _: "yes", name="tuned"), against="base")
        assert [it.name for it in copy.against.checks if it.status == "failed"] == ["two_models"]
