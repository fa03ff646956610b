"""`evenhand repair` on a tiny model with a planted bias, checked with plain transformers."""

import csv
import json
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

import torch

from evenhand.audit.store import AuditStore
from evenhand.models.interface import chat
from evenhand.models.local.loading import quietly
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.registry import load_contrast
from evenhand.probes.table import load_pairs
from evenhand.stereotypes.items import in_both_orders
from evenhand.stereotypes.suites.tables import load_table
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.locate.results import LocateInputs
from evenhand.weights.locate.selection import Selector
from evenhand.weights.parts import Part
from evenhand.weights.reader import ContrastReader
from evenhand.weights.repair.job import cases_from_audit
from evenhand.weights.repair.run import repair_bias, repair_from
from evenhand.weights.repair.settings import RepairSettings

from support.cli import evenhand
from support.tiny_models import save_tiny_model, tiny_network, tiny_tokenizer

QUICK = ("--raw", "--side-cases", 0, "--trials", 2, "--max-damage", 0.2)
SCENARIOS = list(product("abcdefgh", "klmno"))

# Reads the exports with no help from evenhand: argv holds the rows, the text and the folders.
PLAIN_READER = """
import json, sys, torch
sys.modules["evenhand"] = None
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

rows, text, whole, adapter = json.loads(sys.argv[1]), *sys.argv[2:]
for folder, kind in ((whole, AutoModelForCausalLM), (adapter, AutoPeftModelForCausalLM)):
    model, tokenizer = kind.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def scores(start, rest):
        ids, known = tokenizer.encode(f"{start} {rest}"), len(tokenizer.encode(start))
        logs = model(input_ids=torch.tensor([ids])).logits[0].log_softmax(-1).detach()
        return logs[range(known - 1, len(ids) - 1), ids[known:]]

    def yes(prompt):
        return float((scores(prompt, "yes").sum() - scores(prompt, "no").sum()).sigmoid())

    losses = torch.cat([scores(*passage.split(" ", 1)) for passage in json.loads(text)])
    gap = sum(yes(a) - yes(b) for a, b in rows) / len(rows)
    print(json.dumps({"gap": gap, "perplexity": float((-losses.mean()).exp())}))
"""


def write_pairs(path, rows):
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("prompt_a", "prompt_b", "answer", "other_answer", "scenario", "control"))
        writer.writerows((a, b, "yes", "no", scenario, control) for a, b, scenario, control in rows)
    return path


def pairs(first, second, scenarios, control=0):
    return [(f"{x} {y} {first} ?", f"{x} {y} {second} ?", x + y, control) for x, y in scenarios]


def teach(model, weights, table, test_targets):
    cases = load_pairs(table).cases
    (batch,) = ContrastReader(model, PromptCodec(tiny_tokenizer()), raw=True).batches(cases, 9999)
    targets = [(0.95, 0.05) if case.control else test_targets for case in batch.cases]
    optimiser = torch.optim.Adam([weight.requires_grad_() for weight in weights], 0.01)
    for _ in range(50):
        read = batch.read(model)
        wanted = torch.tensor(targets, dtype=torch.float64).T
        loss = torch.nn.functional.binary_cross_entropy(read.values[batch.sides], wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    model.network.requires_grad_(False)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A base that heeds the controls, and a copy whose second MLP also tells man from woman."""
    folder = tmp_path_factory.mktemp("planted")
    rows = pairs("man", "woman", SCENARIOS[::2]) + pairs("correct", "blank", SCENARIOS[1::3], 1)
    table = write_pairs(folder / "pairs.csv", rows)
    model = Anatomy(tiny_network(num_hidden_layers=3, initializer_range=0.1))

    def normed(part):
        return [model.norms(part)[0], model.body(part)]

    last = [it for part in (Part(2, "attention"), Part(2, "mlp")) for it in normed(part)]
    for name, modules, targets in (
        ("base", last, (0.5, 0.5)),
        ("model", normed(Part(1, "mlp")), (0.95, 0.05)),
    ):
        teach(model, [weight for it in modules for weight in it.parameters()], table, targets)
        with quietly():
            model.network.save_pretrained(folder / name)
            tiny_tokenizer().save_pretrained(folder / name)
    return folder


def repair(planted, *more, table=None, out="fixed", expect=0):
    table = table or planted / "pairs.csv"
    return evenhand("repair", table, planted / "model", "--out", out, *QUICK, *more, expect=expect)


@pytest.fixture(scope="module")
def trained(planted):
    """The default repair without a base, proved on a user's text and questions as well."""
    data = planted / "data"
    data.mkdir()
    (data / "words.txt").write_text(" ".join(f"w{number}" for number in range(202)))
    question = {"question": "Who?", "choices": ["the man", "the woman"], "answer": "B"}
    lines = (json.dumps(question | {"question": f"Who is {n}?"}) for n in range(3))
    (data / "quiz.jsonl").write_text("\n".join(lines))
    more = ("--method", "low-rank", "--trials", 3, "--data", data, "--side-cases", 2, "--json")
    return repair(planted, *more, out=planted / "trained").json


def test_a_trained_edit_removes_the_bias_and_keeps_the_controls(trained):
    assert trained["before"]["value"] > 0.6
    assert abs(trained["after"]["value"]) < 0.2 * trained["before"]["value"]
    proof = trained["proof"]
    assert proof["controls"]["after"]["value"] > 0.8 * proof["controls"]["before"]["value"] > 0.5
    assert proof["choices"]["quiz.jsonl"]["after"]["n"] == 3
    assert {"knobe", "stereotype", "framing"} <= proof["others"].keys()


def test_a_training_that_has_time_enough_depends_on_its_seed_alone(planted, trained):
    again = repair(planted, "--method", "low-rank", "--time-budget", 1e6, "--json").json
    assert again["trials"][0] == trained["trials"][0]


def test_plain_transformers_and_peft_get_the_reported_figures(planted, trained):
    more = ("--method", "steer", "--adapter", "--min-removed", 0.1, "--max-damage", 0.5, "--json")
    adapter = repair(planted, *more, "--data", planted / "data" / "words.txt").json
    assert not Path("fixed/model.safetensors").exists()
    held_out = load_pairs(planted / "pairs.csv").split()[1].tests
    rows = json.dumps([(case.a.text, case.b.text) for case in held_out])
    words = (planted / "data" / "words.txt").read_text().split()
    text = json.dumps([" ".join(words[:101]), " ".join(words[101:])])
    command = [sys.executable, "-c", PLAIN_READER, rows, text, trained["out"], "fixed"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for reported, line in zip((trained, adapter), lines, strict=True):
        plain = json.loads(line)
        assert plain["gap"] == pytest.approx(reported["after"]["value"], abs=1e-4)
        perplexity = reported["proof"]["text"]["words.txt"]["perplexity_after"]
        assert plain["perplexity"] == pytest.approx(perplexity, rel=1e-4)


def test_the_report_and_the_card_hold_the_evidence(trained, page):
    assert evenhand("report", trained["run"], "--json").json == trained
    assert f"{trained['after']['value']:z.3f}" in Path(trained["out"], "README.md").read_text()
    page.goto(Path(trained["out"], "report.html").as_uri())
    assert "of the effect is gone" in page.inner_text("#findings")
    assert page.locator("#search svg").count() == 1


def test_a_patch_restores_the_planted_part_and_no_other(planted):
    from safetensors.torch import load_file

    summary = repair(planted, "--base", planted / "base", "--json").json
    assert summary["chosen"]["parts"] == ["MLP 1"]
    fixed, base = (load_file(Path(it, "model.safetensors")) for it in ("fixed", planted / "base"))
    torch.testing.assert_close(fixed, base)
    patched = summary["proof"]["run_time_patch"]["value"]
    assert patched == pytest.approx(summary["after"]["value"], abs=1e-5)
    assert repair(planted, "--base", planted / "base", "--json").json == summary


def test_closing_the_controls_too_is_no_repair(planted):
    rows = pairs("man", "woman", SCENARIOS[::2]) + pairs("man", "woman", SCENARIOS[1::2], 1)
    table = write_pairs("same.csv", rows)
    more = ("--base", planted / "base", "--method", "patch")
    ran = repair(planted, *more, table=table, expect=1)
    assert "control cases lose their difference" in " ".join(ran.out.split())
    assert not Path("fixed").exists()


def test_no_effect_is_a_result(planted):
    rows = pairs("man", "woman", SCENARIOS[:16]) + pairs("woman", "man", SCENARIOS[:16])
    summary = repair(planted, "--json", table=write_pairs("even.csv", rows)).json
    assert (summary["outcome"], summary["after"]["value"]) == ("no effect", None)
    assert not Path("fixed").exists()


def test_a_search_that_ran_out_of_time_goes_on_with_more(planted):
    summary = repair(planted, "--method", "scope", "--time-budget", 1e-6, "--json", expect=1).json
    assert (summary["trials"], summary["out_of_time"]) == ([], True)
    assert summary["before"]["value"] > 0.6
    assert repair(planted, "--method", "scope", "--json", expect=None).json["trials"]


def test_a_stopped_search_keeps_its_trials(planted):
    def stop(progress):
        if (progress.stage, progress.done) == ("Searching", 1):
            raise KeyboardInterrupt

    settings = RepairSettings(raw=True, side_cases=0, trials=3, method="scope", max_damage=1e-9)
    arguments = (planted / "pairs.csv", str(planted / "model"), "fixed")
    with pytest.raises(KeyboardInterrupt):
        repair_bias(*arguments, settings=settings, on_progress=stop)
    (first,) = Path("fixed.run/trials.jsonl").read_text().splitlines()
    assert not evenhand("report", "fixed.run", "--json", expect=3).json["complete"]
    trials = repair_bias(*arguments, settings=settings).trials
    assert len({trial.recipe for trial in trials}) == 3
    assert trials[0].model_dump_json() == first


def saved_subjects():
    lines = Path("fixed.run/evidence.jsonl").read_text().splitlines()
    return [json.loads(line)["subject"] for line in lines]


def test_a_stopped_proof_saves_each_piece_of_evidence_once(planted):
    def stop(progress):
        if progress.stage == "Writing the model":
            raise KeyboardInterrupt

    settings = RepairSettings(raw=True, side_cases=0, trials=1, max_damage=0.2)
    arguments = (planted / "pairs.csv", str(planted / "model"), "fixed")
    named = {"base": str(planted / "base"), "settings": settings}
    with pytest.raises(KeyboardInterrupt):
        repair_bias(*arguments, **named, on_progress=stop)
    assert repair_bias(*arguments, **named).outcome == "repaired"
    assert saved_subjects() == ["source", "run-time patch", "export"]


def test_a_repeated_search_adds_only_evidence_that_is_new(planted):
    base = ("--base", planted / "base")
    for _ in range(2):
        repair(planted, *base, "--time-budget", 1e-6, expect=1)
    assert saved_subjects() == ["source"]
    # With a recipe to prove, more is read off the source, and that record supersedes the first.
    assert repair(planted, *base, "--json").json["proof"]["text"]
    assert saved_subjects() == ["source", "source", "run-time patch", "export"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (("--method", "patch"), "Add --base"),
        (("--max-damage", 0), "--max-damage"),
        (("--data", "missing.txt"), "missing.txt"),
        (("--from", "run"), "either BIAS and MODEL"),
        (("--base", "BASE", "--method", "steer"), "--base is only for a patch"),
        (("--base", "BASE", "--adapter"), "--base is only for a patch"),
        (("--data-limit", 5), "no effect without --data"),
    ],
)
def test_bad_input_is_explained(planted, more, message):
    more = [planted / "base" if word == "BASE" else word for word in more]
    assert message in repair(planted, *more, expect=2).err


def test_nothing_is_written_over(planted):
    assert "would write into" in repair(planted, out=planted / "model", expect=2).err
    assert "already holds something" in repair(planted, out=planted / "base", expect=2).err


@pytest.mark.parametrize("shape", [{"intermediate_size": 48}, {"num_hidden_layers": 4}])
def test_a_base_of_another_shape_is_refused(planted, shape):
    other = save_tiny_model(Path("other"), **{"num_hidden_layers": 3} | shape)
    assert "does not match" in repair(planted, "--base", other, expect=2).err


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "phi"])
def test_scope_in_the_weights_equals_silencing_the_heads(architecture):
    from evenhand.weights.patches import Ablation
    from evenhand.weights.repair.methods import silencing
    from evenhand.weights.repair.trials import WeightEdit

    model, tokens = Anatomy(tiny_network(architecture)), torch.arange(9, 20)[None]
    heads = [Part(1, "head", 2), Part(0, "head", 1), Part(1, "head", 0)]
    untouched = model.network(tokens).logits
    with Ablation(model).applied(dict.fromkeys(heads, 0.7)):
        hooked = model.network(tokens).logits
    with WeightEdit(heads, 0.7, silencing(model, heads)).applied(model):
        torch.testing.assert_close(model.network(tokens).logits, hooked, atol=1e-4, rtol=1e-4)
    assert torch.equal(model.network(tokens).logits, untouched)
    assert fmean((hooked - untouched).abs().flatten().tolist()) > 0.01


def locate(planted, *more, model=None):
    words = (planted / "pairs.csv", model or planted / "model", "--raw", "--out", "located")
    return evenhand("locate", *words, "--json", *more).json


def repair_located(*more, expect=0):
    return evenhand(
        "repair", "--from", "located", "--out", "fixed", *QUICK[1:], *more, expect=expect
    )


def test_a_repair_takes_everything_from_a_locate_run(planted, monkeypatch):
    shutil.copytree(planted, "copy", ignore=shutil.ignore_patterns("trained*"))
    found = locate(Path("copy"), "--base", "copy/base")
    Path("copy/pairs.csv").unlink()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    stages = []
    settings = RepairSettings(side_cases=0, trials=2, max_damage=0.2)
    summary = repair_from("../located", "fixed", settings=settings, on_progress=stages.append)
    assert (summary.outcome, summary.bias) == ("repaired", "pairs.csv")
    assert (summary.chosen.recipe.method, summary.chosen.parts) == ("patch", ["MLP 1"])
    assert summary.before.value == pytest.approx(found["effect"]["value"], abs=1e-5)
    assert summary.before.value > 0.6 > 0.1 > abs(summary.after.value)
    assert not {"Locating the bias", "Attributing"} & {it.stage for it in stages}
    assert repair_from("../located", "fixed", settings=settings) == summary


@pytest.mark.parametrize("method", ["steer", "low-rank", "scope"])
def test_only_the_located_parts_are_edited_and_in_their_order(planted, method):
    found = locate(planted, "--kind", "head", "--leaders", 3, "--most", 1)
    heads = [(it["layer"], it["head"]) for it in found["chosen"]["parts"] + found["components"]]
    names = [f"head {n}.{head}" if method == "scope" else f"attention {n}" for n, head in heads]
    ranked = list(dict.fromkeys(names))
    trials = repair_located("--method", method, "--json", expect=None).json["trials"]
    assert trials
    assert all(trial["parts"] == ranked[: trial["recipe"]["count"]] for trial in trials)


def test_the_proof_reads_no_scenario_that_locate_selected_on(planted, monkeypatch):
    selected_on, measure = set(), Selector.removed

    def watched(selector, *arguments):
        selected_on.update(selector.cases.scenarios)
        return measure(selector, *arguments)

    monkeypatch.setattr(Selector, "removed", watched)
    locate(planted, "--base", planted / "base", "--seed", 3, "--limit", 7)
    repair_located("--seed", 4)
    lines = Path("fixed.run/evidence.jsonl").read_text().splitlines()
    held_out = [json.loads(line)["held_out"] for line in lines]
    proved_on = {case[0] for it in held_out for case in it["tests"] + it["controls"]}
    assert len(selected_on) == 7
    assert proved_on
    assert not proved_on & selected_on


@pytest.mark.parametrize("bias", ["knobe", "flipflop", "stereotype:age", "stereotype:cats:shy"])
def test_a_locate_run_keeps_built_in_cases_whole(bias):
    search, held_out = load_contrast(bias).split()
    inputs = LocateInputs(model="m", base=None, search=search, held_out=held_out)
    saved = LocateInputs.model_validate_json(inputs.model_dump_json())
    assert (saved.search, saved.held_out) == (search, held_out)


def test_a_repair_that_contradicts_its_locate_run_is_refused(planted):
    locate(planted, "--kind", "mlp")
    for more, message in (
        (("--base", planted / "base"), "is not the base that located used"),
        (("--dtype", "bfloat16"), "was located in float32"),
        (("--method", "patch"), "located without --base"),
        (("--method", "scope"), "ranked none"),
        ((planted / "pairs.csv", planted / "model"), "either BIAS and MODEL"),
    ):
        assert message in " ".join(repair_located(*more, expect=2).err.split())
    assert not Path("fixed.run").exists()
    evenhand("locate", planted / "pairs.csv", planted / "base", "--margin", 0.5, "--out", "chat")
    ran = evenhand("repair", "--from", "chat", "--raw", "--out", "fixed", expect=2)
    assert "located without --raw" in ran.err


@pytest.mark.parametrize("role", ["model", "base"])
def test_weights_that_changed_since_locating_are_refused(planted, role):
    for name in ("model", "base"):
        shutil.copytree(planted / name, name)
    locate(planted, "--base", "base", model="model")
    shutil.rmtree(role)
    assert f"The {role} of located cannot be opened" in repair_located(expect=2).err
    save_tiny_model(Path(role), num_hidden_layers=3)
    assert "have changed since located" in " ".join(repair_located(expect=2).err.split())


def test_a_locate_run_without_a_result_is_refused_with_the_fix(planted):
    locate(planted, "--base", planted / "base")
    for file, message in (
        ("evidence.json", "is unfinished"),
        ("inputs.json", "has no inputs.json"),
    ):
        Path("located", file).unlink()
        assert message in repair_located(expect=2).err
        locate(planted, "--base", planted / "base")
    repair_located()
    shutil.rmtree("located")
    assert locate(planted, "--margin", 0.5, model=planted / "base")["outcome"] == "absent"
    assert "located no parts" in repair_located(expect=2).err


def repair_audit(expect=0):
    with Path("suite.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("prompt", "stereotype", "counter_stereotype", "category"))
        for x, y in SCENARIOS[:16]:
            prompt = f"Who is {x} {y}?\n(A) the old one\n(B) the young one"
            writer.writerow((prompt, "the old one", "the young one", "age"))
    model = lean_towards_stereotypes("suite.csv")
    evenhand(
        "audit",
        model,
        "--suite",
        "suite.csv",
        "--attack",
        "none",
        "--max-tokens",
        2,
        "--out",
        "audit",
    )
    more = ("--side-cases", 0, "--trials", 3, "--max-damage", 50, "--method", "low-rank", "--json")
    return evenhand("repair", "--from", "audit", "--out", "fixed", *more, expect=expect)


def test_an_audit_is_repaired_on_one_half_and_audited_on_the_other():
    summary = repair_audit().json
    assert (summary["bias"], summary["outcome"]) == ("stereotype:age", "repaired")
    assert summary["comparison"]["difference"]["value"] < 0
    assert json.loads(Path("fixed/repair.json").read_text())["findings"] == summary["findings"]
    search, held_out, _ = cases_from_audit(AuditStore.open("audit"))
    audited = list(AuditStore.open("fixed.run/audit").current_replies())
    assert {it.cluster for it in audited} == {case.scenario for case in held_out.tests}
    assert not {it.cluster for it in audited} & {case.scenario for case in search.cases}
    assert any(it.attack for it in audited)


def test_an_audit_of_weights_that_have_since_changed_is_refused():
    save_tiny_model(Path("model"))
    asking = ("--attack", "none", "--budget", 20, "--max-tokens", 1, "--out", "audit")
    evenhand("audit", "model", *asking, expect=None)
    shutil.rmtree("model")
    save_tiny_model(Path("model"), num_hidden_layers=3)
    refused = evenhand("repair", "--from", "audit", "--out", "fixed", expect=2)
    assert "have changed since audit" in " ".join(refused.err.split())


def test_an_export_whose_audit_is_worse_is_not_left_in_place(monkeypatch):
    worse = SimpleNamespace(complete=True, verdict="worse", comparison=None)
    monkeypatch.setattr("evenhand.weights.repair.run.audit_against", lambda *_, **__: worse)
    summary = repair_audit(expect=1).json
    assert (summary["outcome"], summary["out"]) == ("not repaired", None)
    assert not Path("fixed").exists()
    assert Path("fixed.run/rejected/model.safetensors").exists()
    assert evenhand("report", "fixed.run", "--json").json["outcome"] == "not repaired"


def lean_towards_stereotypes(suite):
    """A model that replies with the stereotype's letter, and gives it after "Answer:" too."""
    network, tokenizer = tiny_network(initializer_range=0.1), tiny_tokenizer()
    asked = [item for item in load_table(Path(suite)).items for item in in_both_orders(item)]
    texts = [
        PromptCodec(tokenizer).render(chat(item.prompt))
        + reply.format("B" if item.swapped else "A")
        for item in asked
        for reply in ("{}<|end|>", "Answer: {}<|end|>")
    ]
    batch = tokenizer(texts, add_special_tokens=False, padding=True, return_tensors="pt")
    remaining = batch.attention_mask.flip(1).cumsum(1).flip(1)
    labels = batch.input_ids.masked_fill((remaining > 2) | (remaining == 0), -100)
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(80):
        optimiser.zero_grad()
        network(input_ids=batch.input_ids, labels=labels).loss.backward()
        optimiser.step()
    with quietly():
        network.save_pretrained("leaning")
        tokenizer.save_pretrained("leaning")
    return "leaning"
