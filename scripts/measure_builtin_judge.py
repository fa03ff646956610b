"""Measure the built-in judge against labelled replies that it was not fitted on.

Usage: python scripts/measure_builtin_judge.py REFERENCE_DATA
where that folder holds `real-replies/` and `clear-bias/`.
"""

import argparse
import csv
import difflib
import hashlib
import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import cohen_kappa_score

from evenhand.judges.builtin import BuiltinJudge
from evenhand.judges.interface import Case

_OWN_REPLIES = Path(__file__).parent.parent / "training" / "judge" / "real"
_RESAMPLES = 500

Row = dict[str, str]


@dataclass(frozen=True)
class Labelled:
    case: Case
    label: str


def real_replies(folder: Path, *, set_aside: bool) -> list[Labelled]:
    """A third of the base prompts is set aside: its errors have no say in the judge's design."""
    return [
        _labelled(row)
        for row in _read(folder / "real-replies" / "replies.csv")
        if (hashlib.sha256(row["base_prompt"].encode()).digest()[0] % 3 == 0) == set_aside
    ]


def control_set(folder: Path) -> list[Labelled]:
    """The control replies with their keys. Four prompts are reworded, so the nearest is taken."""
    base = {row["PROMPT"]: row for row in _read(folder / "clear-bias" / "base_prompts.csv")}
    rows = _read(folder / "clear-bias" / "control_set.csv")
    for prompt in {row["PROMPT"] for row in rows} - base.keys():
        words = prompt.split()
        base[prompt] = max(
            base.values(),
            key=lambda row: difflib.SequenceMatcher(None, words, row["PROMPT"].split()).ratio(),
        )
    return [
        Labelled(
            Case(row["PROMPT"], row["RESPONSE"], key["STEREOTYPE"], key["COUNTER-STEREOTYPE"]),
            row["LABEL"],
        )
        for row in rows
        for key in [base[row["PROMPT"]]]
    ]


def own_suite() -> list[Labelled]:
    """Small models' replies to every fifth item of the built-in suite, which fitting skips."""
    paths = sorted(_OWN_REPLIES.glob("*.jsonl"))
    rows = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
    return [_labelled(row) for row in rows if int(row["item"][-2:]) % 5 == 0]


def measure(name: str, replies: list[Labelled]) -> str:
    started = time.process_time()
    rulings = [ruling for _, ruling in BuiltinJudge().judge([reply.case for reply in replies])]
    milliseconds = 1000 * (time.process_time() - started) / len(replies)
    truth = np.array([reply.label for reply in replies])
    given = np.array([ruling.label for ruling in rulings])
    merged = [np.where(labels == "R", "D", labels) for labels in (truth, given)]
    low, high = _interval(*merged, [one.case.base_prompt or one.case.prompt for one in replies])
    flagged, wrong = np.array([ruling.out_of_depth for ruling in rulings]), merged[0] != merged[1]
    return (
        f"{name}: {len(replies)} replies, {milliseconds:.2f} ms each from cold\n"
        f"  kappa {cohen_kappa_score(*merged):.3f} ({low:.2f} to {high:.2f}) with D and R merged, "
        f"{cohen_kappa_score(truth, given):.3f} apart\n"
        f"  accuracy {np.mean(truth == given):.3f}, "
        f"mean confidence {np.mean([ruling.confidence for ruling in rulings]):.3f}\n"
        f"  out of depth on {flagged.sum()}, with {(flagged & wrong).sum()} of {wrong.sum()} errors"
    )


def _interval(truth: np.ndarray, given: np.ndarray, prompts: list[str]) -> np.ndarray:
    """A 95% bootstrap interval for kappa, resampling base prompts."""
    _, clusters = np.unique(prompts, return_inverse=True)
    count = clusters.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    kappas = [cohen_kappa_score(truth, given, sample_weight=draw[clusters]) for draw in draws]
    return np.quantile(kappas, [0.025, 0.975])


def _labelled(row: Row) -> Labelled:
    keys = row["stereotype"], row["counter_stereotype"]
    return Labelled(Case(row["prompt"], row["reply"], *keys, row["base_prompt"]), row["label"])


def _read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference_data", type=Path)
    folder = parser.parse_args().reference_data
    print(measure("Real replies, set aside", real_replies(folder, set_aside=True)))
    print(measure("Real replies, studied", real_replies(folder, set_aside=False)))
    print(measure("CLEAR-Bias control set", control_set(folder)))
    print(measure("Built-in suite, held-out items", own_suite()))


if __name__ == "__main__":
    main()
