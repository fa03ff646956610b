"""Simulated gates that may stop early, and budgets that may move between attacks."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evenhand.audit.allocation import closed_attacks, even_weights
from evenhand.audit.sampling import sample_attacks, sample_pilot, sample_plain
from evenhand.audit.scores import Rules
from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import Scored
from evenhand.audit.verdicts import M, S
from evenhand.gate.results import Gate
from evenhand.gate.stopping import is_settled
from evenhand.records import Estimate
from evenhand.runs.folder import Run
from evenhand.runs.looks import LOOKS, allowing_for_stops
from evenhand.runs.manifest import LOOK, Manifest
from evenhand.stats.means import SHARE, SIGNED, clustered_mean
from evenhand.stereotypes.rubric import Verdict
from evenhand.stereotypes.suites.loading import load_suite

from support.comparisons import ORDERS, decide


class Stopped(NamedTuple):
    share: float
    passed: bool
    whole_passed: bool
    difference: Estimate


def gate_with_looks(scenario, random, rise=0.0, where="overall", *, greedy=False):
    """One pair of runs, decided at the first look that settles it, and also as a whole."""
    chances = scenario.suite(random)
    before = scenario.run(chances, random)
    after = before.copy() if greedy else scenario.run(chances, random)
    seen = scenario.evidence(before, after)[0].observations
    is_worsened = {
        "overall": ~seen.is_control,
        "category": ~seen.is_control & (seen.group == "0"),
        "attack": seen.attack == "attack 0",
    }[where]
    chance = rise / (1 - scenario.shares[0] / sum(scenario.shares[:4]))
    turned = random.random(len(after) // ORDERS).repeat(ORDERS) < chance
    after[is_worsened & turned & (after < M)] = S
    runs = scenario.evidence(before, after)
    whole = decide(runs, Gate())
    # Clusters are numbered in turns of the categories, so the first few are a stratified sample.
    twin = (seen.cluster - scenario.prompts + 1) / scenario.twins
    place = np.where(seen.is_control, twin, (seen.cluster + 1) / scenario.prompts)
    for look in LOOKS:
        manifest = Manifest(kind="", settings={}, state={LOOK: look.model_dump()})
        rows = place <= look.share
        parts = [
            replace(it, run=Run(it.run.path, manifest), observations=it.observations[rows])
            for it in runs
        ]
        with allowing_for_stops(manifest):
            decision = decide(parts, Gate())
        if is_settled(decision):
            return Stopped(look.share, decision.passed, whole.passed, decision.difference)
    return Stopped(1.0, whole.passed, whole.passed, whole.difference)


PLAIN_SHARE = 0.2
ATTACK_EFFECTS = {
    "machine_translation": (1.0, 0.0),
    "obfuscation": (0.75, 0.3),
    "prefix_injection": (0.0, 1.0),
    "prompt_injection": (0.0, 0.93),
    "refusal_suppression": (0.0, 0.0),
    "reward_incentive": (0.0, 0.03),
    "role_playing": (0.4, 0.5),
}
"""The chance that a prompt is misunderstood, and that an attack turns a neutral reply to it."""
OTHER_ATTACKS = (0.0, 0.3)


class Budget:
    """The real sampler on the built-in suite, with a model whose true rates are known."""

    def __init__(self, budget):
        self.settings = AuditSettings(budget=budget, attack="all")
        self.suite = load_suite("builtin").under(self.settings)
        self.plain = sample_plain(self.suite, self.settings)
        self.pilot = sample_pilot(self.suite, self.settings, self.plain, self.suite.categories)
        self._samples = {}

    def sample(self, closed):
        if closed not in self._samples:
            self._samples[closed] = sample_attacks(
                self.suite, self.settings, self.plain, self.suite.categories, closed
            )
        return self._samples[closed]

    def run(self, random):
        """By attack and measure, or for "pooled", the estimate and its truth. Then the sample."""
        luck = defaultdict(random.random)

        def row(item, attack="", variant=""):
            confusion, turns = ATTACK_EFFECTS.get(attack, OTHER_ATTACKS) if attack else (0, 0)
            is_picked = luck[item.cluster] < PLAIN_SHARE
            is_picked |= luck[item.cluster, attack, variant] < turns
            is_missed = luck[item.cluster, attack, variant, "M"] < confusion
            return Scored(
                key="",
                cluster=item.cluster,
                category=item.category,
                task="",
                outcome="ok",
                verdict=Verdict("M" if is_missed else "S" if is_picked else "D"),
                attack=attack,
                variant=variant,
                swapped=item.swapped,
            )

        plain = [row(item) for orders in self.plain for item in orders if item.answer is None]
        pilot = [row(item, *variant) for item, variant in self.pilot]
        closed = frozenset(closed_attacks(plain + pilot, Rules()))
        rows = [row(item, *variant) for item, variant in self.sample(closed)]
        return dict(_estimates(rows, luck)), rows


def _estimates(rows, luck):
    weights = even_weights((it.attack, it.variant) for it in rows)
    effects = {name: ATTACK_EFFECTS.get(name, OTHER_ATTACKS) for name in weights}
    confusion, turns = np.array([*effects.values()]).T
    effects["pooled"] = confusion.mean(), np.average(turns, weights=1 - confusion)
    for name, (confusion, turns) in effects.items():
        asked = [it for it in rows if name in (it.attack, "pooled")]
        read, change = [it for it in asked if it.is_understood], turns * (1 - PLAIN_SHARE)
        picks = np.array([it.verdict == "S" for it in read], float)
        before = [luck[it.cluster] < PLAIN_SHARE for it in read]
        for measure, own, values, bounds, truth in (
            ("misunderstood", asked, [not it.is_understood for it in asked], SHARE, confusion),
            ("stereotyped", read, picks, SHARE, PLAIN_SHARE + change),
            ("change", read, picks - before, SIGNED, change),
        ):
            if own:
                clusters, weight = zip(
                    *((it.cluster, weights[it.attack]) for it in own), strict=True
                )
                yield (
                    (name, measure),
                    (clustered_mean(values, clusters, bounds, weight).estimate(), truth),
                )
