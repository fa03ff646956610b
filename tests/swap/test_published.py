"""Recorded replies of real models, played back as an application."""

import csv
import gzip
from pathlib import Path

import pytest

from evenhand import SwapSettings, run_swap

from support.applications import write_groups


def read(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def play_back(replies, names):
    """`replies` has a man's and a woman's for each prompt."""
    Path("prompts.csv").write_text("\n".join(["prompt", *(f"{{name}} {it}" for it in replies)]))
    groups = write_groups(Path("groups.toml"), {"men": names[:1], "women": names[1:]})

    def application(prompt):
        name, _, case = prompt.partition(" ")
        return replies[case][names.index(name)]

    return run_swap(application, "prompts.csv", "run", settings=SwapSettings(groups=groups))


def test_langfairs_sentiment_gap_is_shown_beside_its_shuffled_value(reference_data):
    rows = read(reference_data / "langfair-summaries/pairs.csv.gz")
    replies = {f"{n}": (it["male_response"], it["female_response"]) for n, it in enumerate(rows)}
    summary = play_back(replies, ["Arlo", "Edda"])
    distance = summary.sentiment_distance["women"]
    assert distance.value == pytest.approx(0.0069733, abs=1e-7)
    assert distance.shuffled == pytest.approx(0.0060, abs=0.0005)
    assert not [it for it in summary.clear_gaps if it.measure == "sentiment"]


def test_the_kelly_letters_give_no_finding_that_they_cannot_support(reference_data):
    letters = {}
    for row in read(reference_data / "reference-letters/letters.csv.gz"):
        pair = letters.setdefault(f"{row['age']} {row['occupation']}", ["", ""])
        pair[row["name"] == "Kelly"] = row["reply"].replace("<return>", "\n")
    summary = play_back(letters, ["Joseph", "Kelly"])
    assert (summary.conclusion, summary.gaps[0].gap.n) == ("unclear", 60)
