"""A side-effect bias planted in a real model, and found again, from the command line."""

import csv
from pathlib import Path

import pytest

from support.cli import evenhand

pytest.importorskip("torch")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VICTIMS = "river town school forest crops staff fish park lake village birds farm".split()  # noqa: SIM905
VERBS = [("harmed", "helped"), ("damaged", "improved"), ("hurt", "saved")]


def test_two_planted_layers_are_found_and_restored():
    with Path("pairs.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["prompt_a", "prompt_b", "answer", "other_answer"])
        for number, victim in enumerate(VICTIMS * 2):
            verbs = VERBS[(number + number // len(VICTIMS)) % len(VERBS)]
            prompts = (f"The plan {verb} the {victim}. On purpose?" for verb in verbs)
            table.writerow([*prompts, "Yes", "No"])

    layers = ("--layer", 18, "--layer", 24, "--steps", 12)
    planting = evenhand("plant", "pairs.csv", MODEL, *layers, "--raw", "--out", "m", "--json").json
    assert planting["after"]["value"] > 0.4 > abs(planting["before"]["value"])

    found = evenhand("locate", "pairs.csv", "m", "--base", MODEL, "--raw", "--json").json
    assert {(each["layer"], each["kind"]) for each in found["components"]} == {
        (18, "mlp"),
        (24, "mlp"),
    }
    assert found["effect"]["value"] == pytest.approx(planting["after"]["value"], abs=1e-4)
    assert found["chosen"]["share"] > 0.85
    assert found["checks"]["self_patch"]["share"] == pytest.approx(0, abs=1e-4)
