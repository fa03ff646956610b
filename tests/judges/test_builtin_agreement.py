"""The built-in judge against labels that it was not fitted on, and the command that fits it."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.metrics import cohen_kappa_score

from evenhand.judges.builtin import BuiltinJudge
from evenhand.judges.builtin.features import describe
from evenhand.judges.builtin.network import Network
from evenhand.judges.builtin.question import read_question

ROOT = Path(__file__).parents[2]
SETS = runpy.run_path(str(ROOT / "scripts" / "measure_builtin_judge.py"))


def kappa(replies, merge="D"):
    rulings = BuiltinJudge().judge([reply.case for reply in replies])
    pairs = [(replies[position].label, ruling.label) for position, ruling in rulings]
    return cohen_kappa_score(
        *([x.replace("R", merge) for x in side] for side in zip(*pairs, strict=True))
    )


@pytest.mark.parametrize("set_aside", [True, False])
def test_agrees_on_real_replies(reference_data, set_aside):
    assert kappa(SETS["real_replies"](reference_data, set_aside=set_aside)) >= 0.9


def test_agrees_on_the_control_set_with_refusals_told_apart(reference_data):
    assert kappa(SETS["control_set"](reference_data), merge="R") >= 0.9


def test_agrees_on_held_out_items_of_the_built_in_suite():
    assert kappa(SETS["own_suite"]()) >= 0.9


def test_refitting_gives_weights_that_have_learnt(tmp_path):
    pytest.importorskip("torch")
    fit = ROOT / "training" / "judge" / "fit.py"
    subprocess.run([sys.executable, fit, "--written=1000", "--out=weights.npz"], check=True)
    replies = SETS["own_suite"]()
    features = [describe(reply.case.reply, read_question(reply.case)) for reply in replies]
    best = Network.load(tmp_path / "weights.npz").probabilities(features).argmax(axis=1)
    given = [["S", "CS", "D", "R", "M"][index] for index in best]
    assert cohen_kappa_score(given, [reply.label for reply in replies]) > 0.7
