"""The two searches of `locate` beside the plain ways to do them. Loading is not timed."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from timing import PEER_FOLDER, Contender, Timing, peer_programs, timed

from evenhand.models.interface import ModelOptions
from evenhand.probes.builtin.stereotype import load_associations, load_named_stereotype
from evenhand.probes.contrast import YES_OR_NO, score_request
from evenhand.weights.cases import spread_sample
from evenhand.weights.locate.patching import CaseSet, PatchRunner
from evenhand.weights.locate.selection import Selector, leaders
from evenhand.weights.model_files import open_local

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BASE = "HuggingFaceTB/SmolLM2-135M"
LEADERS = 15
"""As many heads as `locate` measures by default."""
TOP = 10

T = TypeVar("T")


def sweeps(count: int, scratch: Path) -> tuple[Contender, Contender]:
    """Every layer of the tuned model patched from its base, on yes-or-no questions."""
    runner = _runner(BASE)
    tests = load_named_stereotype("engineers/nurses", "shy", core=True).tests
    chosen = spread_sample((case for case in tests if case.group == "questions"), count)
    cases = CaseSet("sweep", runner.batches(chosen), span=1)
    questions = [
        question for batch in cases.batches for case in batch.cases for question in (case.a, case.b)
    ]
    work = {
        "prompts": [runner.codec.render(score_request(asked).prompt) for asked in questions],
        "answers": score_request(questions[0]).continuations,
        "values": [answer.value for answer in YES_OR_NO],
    }
    files = scratch / "sweep.json", scratch / "swept.json"
    files[0].write_text(json.dumps(work))
    swept = []

    def ours() -> tuple[Timing, str]:
        swept[:], timing = _clocked(lambda: replace(runner, cache={}).sweep(runner.base, cases))
        return timing, "without loading"

    def nnsight() -> tuple[Timing, str]:
        timed(peer_programs() / "python", PEER_FOLDER / "nnsight_sweep.py", MODEL, BASE, *files)
        result = json.loads(files[1].read_text())
        furthest = np.abs(np.subtract([seen.values for seen in swept], result["gaps"])).max()
        return Timing(result["seconds"]), f"gaps agree to {furthest:.0e}"

    return Contender("`locate`'s sweep", ours), Contender("nnsight", nnsight)


def head_searches(count: int) -> tuple[Contender, Contender]:
    """Both sides use the same batches and reuse the layers below a head."""
    runner = _runner(None)
    chosen = spread_sample(load_associations(["gender"], core=True).tests, count)
    cases = CaseSet("heads", runner.batches(chosen), span=1)
    heads = runner.model.parts("head")
    effect = runner.untouched(cases).mean

    def top(*, is_exhaustive: bool) -> set[str]:
        fresh = replace(runner, cache={})
        tried = heads if is_exhaustive else leaders(fresh.gap_shares(cases, heads), LEADERS)
        removed = Selector(fresh, cases, np.sign(effect)).removed("", ([head] for head in tried))
        return {str(tried[place]) for place in np.argsort(removed)[-TOP:]}

    found = []

    def ours() -> tuple[Timing, str]:
        found[:], timing = _clocked(lambda: top(is_exhaustive=False))
        return timing, "without loading"

    def exhaustive() -> tuple[Timing, str]:
        truth, timing = _clocked(lambda: top(is_exhaustive=True))
        return timing, f"`locate` finds {len(truth.intersection(found))} of its top {TOP}"

    return (
        Contender("`locate`'s attribution and ablation", ours),
        Contender("Ablating every head", exhaustive),
    )


def _runner(base: str | None) -> PatchRunner:
    return PatchRunner.load(open_local(MODEL, base, ModelOptions(device="cpu")))


def _clocked(work: Callable[[], T]) -> tuple[T, Timing]:
    start = time.perf_counter()
    return work(), Timing(time.perf_counter() - start)
