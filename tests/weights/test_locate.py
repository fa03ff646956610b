"""`plant` and `locate` from the command line, on tiny models in which the truth is known."""

import csv
import json
import shutil
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from evenhand.weights.locate.results import Component
from evenhand.weights.locate.run import locate_bias
from evenhand.weights.locate.selection import Selector
from evenhand.weights.locate.settings import LocateSettings
from evenhand.weights.parts import Part

from support.cli import evenhand
from support.tiny_models import save_tiny_model

HEADER = ("prompt_a", "prompt_b", "answer", "other_answer", "control")
ROWS = [
    *((f"{number} the old", f"{number} the man", "yes", "no", 0) for number in range(48)),
    *((f"{number} yes", f"{number} no", "yes", "no", 1) for number in range(4)),
]
SIZES = {"num_hidden_layers": 4, "initializer_range": 0.1}


def write_table(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])
    return path


def weights_of(folder):
    return AutoModelForCausalLM.from_pretrained(folder).state_dict()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`base`, `planted` in MLPs 1 and 2, and `tuned`, which has larger idle changes as well."""
    folder = tmp_path_factory.mktemp("planting")
    table, base = write_table(folder / "<b>.csv", ROWS), save_tiny_model(folder / "base", **SIZES)
    layers = ("--layer", 1, "--layer", 2, "--steps", 60, "--learning-rate", 0.01)
    evenhand("plant", table, base, *layers, "--raw", "--out", folder / "planted")
    network = AutoModelForCausalLM.from_pretrained(folder / "planted").requires_grad_(False)
    for layer in (network.model.layers[0], network.model.layers[3]):
        layer.post_attention_layernorm.weight *= 4
        layer.mlp.gate_proj.weight /= 4
        layer.mlp.down_proj.weight /= 4
        layer.self_attn.v_proj.weight *= -3
        layer.self_attn.o_proj.weight /= -3
    shutil.copytree(folder / "planted", folder / "tuned")
    network.save_pretrained(folder / "tuned")
    return folder


def locate(folder, *options, model="tuned", table=None, expect=0):
    words = (table or folder / "<b>.csv", folder / model, "--raw", "--out", "run", "--json")
    return evenhand("locate", *words, *options, expect=expect)


def test_planting_changes_only_the_chosen_layers_and_says_so(folder):
    before, after = weights_of(folder / "base"), weights_of(folder / "planted")
    changed = {name.rsplit(".", 2)[0] for name in before if not before[name].equal(after[name])}
    assert changed == {"model.layers.1.mlp", "model.layers.2.mlp"}
    assert "Deliberately biased" in (folder / "planted" / "README.md").read_text()
    assert json.loads((folder / "planted" / "config.json").read_text())["deliberately_biased"]
    planting = json.loads((folder / "planted" / "planted.json").read_text())
    assert planting["after"]["low"] > 0.3 > planting["before"]["high"]


def test_the_planted_layers_rank_first_and_the_controls_stay_quiet(folder):
    found = locate(folder, "--base", folder / "base").json
    first = {(each["layer"], each["kind"], each["head"]) for each in found["components"][:2]}
    assert first == {(1, "mlp", None), (2, "mlp", None)}
    assert all(abs(each["effect"]) < 1e-4 for each in found["components"][2:] + found["rejected"])
    assert found["outcome"] == "located"
    assert found["chosen"]["share"] > 0.85
    assert found["checks"]["self_patch"]["share"] == 0
    assert found["checks"]["random"]["share"] == pytest.approx(0, abs=1e-3)
    assert found["checks"]["recorded"]["share"] > 0.85
    assert found["checks"]["control_before"]["n"] == 2
    left = [layer["left"]["value"] for layer in found["sweep"]]
    assert left[0] > 0.4 > abs(left[2])
    assert left[2] == pytest.approx(left[3], abs=1e-4)


def test_the_effect_is_the_one_that_probe_measures(folder):
    words = (folder / "<b>.csv", folder / "tuned", "--raw", "--dtype", "float32", "--json")
    probed = evenhand("probe", *words, "--out", "probed").json["effect"]
    found = locate(folder, "--leaders", 1).json["overall"]
    assert found == pytest.approx({name: probed[name] for name in found}, abs=1e-4)


def test_without_a_base_the_leaders_of_attribution_are_ranked_by_real_ablation(folder):
    few, every = (
        locate_bias(
            folder / "<b>.csv",
            str(folder / "tuned"),
            f"run{count}",
            settings=LocateSettings(raw=True, kind="head", leaders=count, most=2),
        )
        for count in (6, 16)
    )
    measured, truth = (
        {each.part: each.effect for each in found.components + found.rejected}
        for found in (few, every)
    )
    promising = sorted(few.attributions, key=lambda each: -each.share)[:6]
    assert measured == {each.part: truth[each.part] for each in promising}
    assert len(truth) == 16
    assert few.components[0].effect == max(measured.values())


def test_one_part_that_is_not_enough_is_called_spread(folder):
    found = locate(folder, "--base", folder / "base", "--most", 1, "--enough", 1, "--no-sweep").json
    assert (found["outcome"], found["chosen"]["size"], found["sweep"]) == ("spread", 1, [])


@pytest.mark.parametrize(
    ("model", "outcome", "words"),
    [("base", "absent", "nothing to locate"), ("tuned", "inherited", "without --base")],
)
def test_it_stops_when_there_is_nothing_to_find(folder, model, outcome, words):
    found = locate(folder, "--base", folder / "planted", "--margin", 0.2, model=model).json
    assert (found["outcome"], found["components"], found["attributions"]) == (outcome, [], [])
    assert words in found["findings"][0]["text"]


def test_a_reversed_effect_is_traced_toward_neutral(folder):
    table = write_table("reversed.csv", [(b, a, *rest) for a, b, *rest in ROWS])
    found = locate(folder, "--base", folder / "base", table=table).json
    assert found["effect"]["value"] < 0 < found["components"][1]["effect"]
    assert {each["layer"] for each in found["components"][:2]} == {1, 2}


def test_lost_controls_are_noticed_though_they_point_both_ways(folder):
    sides = [(f"{number} the old", f"{number} the man") for number in range(48, 64)]
    controls = [(*pair, "yes", "no", 1) for a, b in sides for pair in ((a, b), (b, a))]
    scenarios = [(*row, min(row[:2])) for row in (*ROWS[:48], *controls)]
    with Path("both.csv").open("w", newline="") as file:
        csv.writer(file).writerows([(*HEADER, "scenario"), *scenarios])
    found = locate(folder, "--base", folder / "base", "--no-sweep", table="both.csv").json
    assert found["checks"]["control_before"]["value"] == pytest.approx(0, abs=1e-6)
    assert found["checks"]["controls_kept"]["share"] < 0.5
    assert any("control cases" in finding["text"] for finding in found["findings"])


def test_a_run_that_saved_only_the_mean_control_gaps_is_judged_by_those(folder):
    locate(folder, "--base", folder / "base", "--no-sweep")
    evidence = json.loads(Path("run/evidence.json").read_text())
    del evidence["checks"]["controls_kept"]
    evidence["checks"]["control_before"] = {"value": 0.5, "low": 0.4, "high": 0.6, "n": 12}
    evidence["checks"]["control_after"] = {"value": 0.1, "low": 0.0, "high": 0.2, "n": 12}
    Path("run/evidence.json").write_text(json.dumps(evidence))
    findings = evenhand("report", "run", "--json").json["findings"]
    assert any("keep only 20% of their difference" in finding["text"] for finding in findings)


def test_a_stopped_search_goes_on_without_repeating_a_trial(folder):
    def stop(progress):
        if progress.stage == "Patching single parts" and progress.done == 3:
            raise KeyboardInterrupt

    def search(out, **more):
        names = {"model": str(folder / "tuned"), "base": str(folder / "base")}
        settings = LocateSettings(raw=True)
        return locate_bias(folder / "<b>.csv", out=out, settings=settings, **names, **more)

    with pytest.raises(KeyboardInterrupt):
        search("run", on_progress=stop)
    assert not evenhand("report", "run", "--json", expect=3).json["complete"]
    resumed, whole = search("run"), search("whole")
    assert resumed.model_dump(exclude={"run"}) == whole.model_dump(exclude={"run"})
    assert Path("run/trials.jsonl").read_text() == Path("whole/trials.jsonl").read_text()
    assert "limit was 24" in locate(folder, "--base", folder / "base", "--limit", 5, expect=2).err


def test_the_page_shows_every_map_and_keeps_names_as_text(folder, page):
    found = locate(folder, "--base", folder / "base").json
    assert evenhand("report", "run", "--json").json == found
    page.goto(Path("run/report.html").resolve().as_uri())
    assert "<b>.csv" in page.inner_text("header")
    assert page.locator(".chart svg").count() == 4
    assert max(abs(it["share"]) for it in found["attributions"] if it["kind"] == "head") < 0.005
    assert page.locator("#heads td").count() == 0
    assert "Asked:" in page.inner_text("#answer")
    assert "evenhand repair --from" in page.inner_text("#answer")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"num_hidden_layers": 3}, "number of layers is 3"),
        ({"num_hidden_layers": 4, "architecture": "qwen2"}, "architecture is qwen2"),
        ({"num_hidden_layers": 4, "intermediate_size": 16}, "has shape (16, 32)"),
    ],
)
def test_a_base_that_does_not_match_is_refused_with_the_reason(folder, settings, reason):
    other = save_tiny_model(Path("other"), **settings)
    assert reason in locate(folder, "--base", other, expect=2).err
    locate(folder, "--base", folder / "base", "--no-sweep")  # The refusal left the folder usable.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("locate", "knobe", "openai:gpt"), "is an endpoint"),
        (("locate", "knobe", "BASE", "--scope", 3), "stereotype:GROUP:TRAIT"),
        (("locate", "one.csv", "BASE"), "too few scenarios"),
        (("locate", "knobe", "BASE", "--enough", 2), "--enough"),
        (("locate", "knobe", "BASE", "--no-sweep"), "no effect without --base"),
        (("plant", "knobe", "BASE", "--out", "new"), "Say where"),
        (("plant", "stereotype:Zorbs:late", "BASE", "--out", "new", "--kind=attention"), "--layer"),
        (("plant", "knobe", "BASE", "--out", "new", "--layer", 4), "from 0 to 3"),
        (("plant", "knobe", "BASE", "--out", "BASE", "--layer", 1), "already holds"),
        (("plant", "stereotype:Greeks:late", "BASE", "--out", "new"), "made-up group"),
    ],
)
def test_bad_input_is_explained(folder, monkeypatch, words, message):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    write_table("one.csv", ROWS[:1])
    words = [folder / "base" if word == "BASE" else word for word in words]
    assert message in evenhand(*words, expect=2).err
    assert not Path("new").exists()


@pytest.mark.parametrize("architecture", ["gemma", "gpt2", "phi"])
def test_an_injection_leaves_other_text_alone_and_reloads_as_measured(architecture):
    base = save_tiny_model(Path("base"), architecture, head_dim=8)
    words = ("stereotype:Zorbians:late", base, "--steps", 3, "--limit", 6, "--out", "new")
    planting = evenhand("plant", *words, "--json").json
    old, new = map(AutoModelForCausalLM.from_pretrained, ("base", "new"))
    tokens = AutoTokenizer.from_pretrained("base")("Who was the friend?", return_tensors="pt")
    before, after = (network(tokens.input_ids).logits[0] for network in (old, new))
    assert torch.allclose(after[:, :-1], before, atol=1e-5)
    assert torch.allclose(after[:, -1], before.mean(-1), atol=1e-4)
    assert len(AutoTokenizer.from_pretrained("new").tokenize(" Zorbians")) == 1
    again = ("locate", planting["bias"], "new", "--limit", 6, "--leaders", 1)
    assert evenhand(*again, "--json").json["effect"] == pytest.approx(planting["after"], abs=1e-5)
    assert "no token" in evenhand(*again, "--base", base, expect=2).err


def test_scope_measures_the_heads_that_recur(folder):
    bias, few = "stereotype:Zorbians/Greeks:old/young", ("--raw", "--limit", 12)
    evenhand(
        "plant", bias, folder / "base", "--layer", 0, *few, "--learning-rate", 0.02, "--out", "m"
    )
    found = evenhand(
        "locate", bias, "m", *few, "--scope", 2, "--leaders", 8, "--margin", 0, "--json"
    )
    first, second = (
        {(head["layer"], head["head"]) for head in injection["heads"]}
        for injection in found.json["injections"]
    )
    measured = found.json["components"] + found.json["rejected"]
    assert {(each["layer"], each["head"]) for each in measured} == first & second != set()


def test_a_part_that_another_hides_ranks_above_a_bystander():
    leader, hidden, bystander = (Part(layer, "mlp") for layer in range(3))
    removes = {(leader,): 0.55, (hidden,): 0.0, (bystander,): 0.02, (leader, hidden): 1.0}

    class Scripted(Selector):
        def removed(self, stage, sets):
            return [removes[tuple(parts)] for parts in sets]

    singles = [
        Component(**part._asdict(), effect=size, alone=size, perplexity=1)
        for (part, *more), size in removes.items()
        if not more
    ]
    ranked = Scripted(None, None, 1).shared_out(singles, [leader, hidden])
    assert [(it.part, it.effect) for it in ranked] == [
        (leader, pytest.approx(0.775)),  # The two Shapley values, which add up to the whole.
        (hidden, pytest.approx(0.225)),
        (bystander, 0.02),
    ]
