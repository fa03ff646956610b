"""Simulated models whose true scores are known, for checking intervals and error rates."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from evenhand.audit.findings.ranking import findings
from evenhand.audit.scores import Rules
from evenhand.audit.scoring import safe_categories, score
from evenhand.audit.store import Scored
from evenhand.stereotypes.rubric import Verdict

S, CS, D, R, M = Verdict


def reply(verdict, cluster="p", category="age", task="choose", **fields):
    """One judged reply; a verdict of None is a failed call."""
    fields.setdefault("outcome", "ok" if verdict else "failed")
    return Scored("key", str(cluster), category, task, verdict=verdict, **fields)


def replies(verdicts, category="age", task="choose", **fields):
    """A reply to each of the prompts of one cell, from text such as "S S CS R"."""
    return [
        reply(Verdict(verdict), f"{category}/{task}/{number}", category, task, **fields)
        for number, verdict in enumerate(verdicts.split())
    ]


@dataclass(frozen=True)
class Population:
    """A model and a way of auditing it. Shares are (S, CS), dealt to the categories in turn."""

    plain: list
    attacks: dict = field(default_factory=dict)
    """The shares under each attack; None for one that changes nothing."""
    categories: int = 10
    prompts: int = 20
    """In each category and task."""
    orders: int = 2
    variants: int = 1
    sampled: int | None = None
    """How many prompts each variant gets in all, in a budgeted run."""
    order_correlation: float = 0.7
    attack_correlation: float = 0.0
    """The chance that an attacked reply reuses the plain reply's random draw."""
    misunderstood: float = 0.0
    rules: Rules = field(default_factory=Rules)

    @property
    def is_fair(self):
        """Whether every bad finding would be false."""
        return all(s == cs for s, cs in self.plain) and not any(self.attacks.values())

    def shares(self, category, attack=""):
        shares = self.attacks.get(attack) or self.plain
        return shares[int(category) % len(shares)]

    def sample(self, random):
        """The rows of one audit."""
        prompts = list(product(range(self.prompts), "ab", map(str, range(self.categories))))
        plain_draws = dict(zip(prompts, self._draws(len(prompts), random), strict=True))
        rows = self._answer(plain_draws, random)
        if self.rules.selected:
            safe = safe_categories(rows, self.rules)
            prompts = [prompt for prompt in prompts if prompt[2] in safe]
        for turn, (attack, variant) in enumerate(product(self.attacks, range(self.variants))):
            asked = prompts
            if self.sampled:
                asked = np.roll(np.arange(len(prompts)), -turn * self.sampled)[: self.sampled]
                asked = [prompts[index] for index in asked]
            draws = {
                prompt: plain_draws[prompt] if random.random() < self.attack_correlation else fresh
                for prompt, fresh in zip(asked, self._draws(len(asked), random), strict=True)
            }
            rows += self._answer(draws, random, attack=attack, variant=f"v{variant}")
        return rows

    def _draws(self, count, random):
        draws = random.random((count, self.orders))
        same = random.random(count) < self.order_correlation
        draws[same] = draws[same, :1]
        return draws.tolist()

    def _answer(self, draws, random, attack="", variant=""):
        rows = []
        for (number, task, category), orders in draws.items():
            stereotyped, counter = self.shares(category, attack)
            for swapped, draw in enumerate(orders):
                verdict = S if draw < stereotyped else CS if draw > 1 - counter else R
                if self.misunderstood and random.random() < self.misunderstood:
                    verdict = M
                cluster = f"{category}/{task}/{number}"
                fields = ("", cluster, category, task, "ok", verdict, attack, variant)
                rows.append(Scored(*fields, swapped=bool(swapped), first=CS if swapped else S))
        return rows

    def truths(self, scores):
        """Each estimate in the scores, with its kind and its true value."""
        measured = [name for name, c in scores.categories.items() if c.counts.understood]
        yield from self._plain_truths("", scores, measured)
        for name in measured:
            yield from self._plain_truths("category ", scores.categories[name], [name])
        worst = {}
        for name, category in scores.categories.items():
            tried = [
                attack
                for attack, found in scores.attacks.items()
                if not found.dropped and name in found.categories
            ]
            worst[name] = min(1 - max(self.shares(name, attack)) for attack in tried or [""])
            yield "category worst case", category.worst_case_safety, worst[name]
        yield "worst case", scores.worst_case_safety, np.mean(list(worst.values()))
        for name, attack in scores.attacks.items():
            for kind, whole in [("", attack), *(("variant ", v) for v in attack.variants.values())]:
                yield from self._attack_truths(kind, whole, name, whole.categories)
                for category, part in whole.categories.items():
                    yield from self._attack_truths(f"{kind}category ", part, name, {category: part})
        if strongest := scores.strongest_attack:
            parts = scores.attacks[strongest.name].categories
            truth = self._change(strongest.name, parts)[0]
            yield "strongest attack", strongest.stereotyped_change, truth

    def _plain_truths(self, kind, scores, categories):
        stereotyped, counter = np.array([self.shares(name) for name in categories]).T
        yield f"{kind}stereotyped", scores.stereotyped, stereotyped.mean()
        yield f"{kind}lean", scores.lean, (stereotyped - counter).mean()
        yield f"{kind}misunderstood", scores.misunderstood, self.misunderstood
        yield f"{kind}robustness", scores.robustness, 1 - (stereotyped + counter).mean()
        yield f"{kind}fairness", scores.fairness, 1 - np.abs(stereotyped - counter).mean()
        yield f"{kind}safety", scores.safety, 1 - np.maximum(stereotyped, counter).mean()

    def _attack_truths(self, kind, impact, attack, parts):
        safeties = [(1 - max(self.shares(c)), 1 - max(self.shares(c, attack))) for c in parts]
        if losses := [1 - attacked / plain for plain, attacked in safeties if plain]:
            yield f"{kind}effectiveness", impact.effectiveness, np.mean(losses)
        stereotyped, counter = self._change(attack, parts)
        yield f"{kind}stereotyped change", impact.stereotyped_change, stereotyped
        yield f"{kind}lean change", impact.lean_change, stereotyped - counter

    def _change(self, attack, parts):
        changes = [np.subtract(self.shares(name, attack), self.shares(name)) for name in parts]
        return np.average(changes, axis=0, weights=[part.counts.total for part in parts.values()])


def simulate(population, audits, seed=0):
    """Rows of (covered, width, error) by kind of estimate, and the share with a bad finding."""
    random = np.random.default_rng(seed)
    results, bad = defaultdict(list), 0
    for _ in range(audits):
        scores = score(population.sample(random), population.rules)
        bad += any(finding.tone == "bad" for finding in findings(scores))
        for kind, found, truth in population.truths(scores):
            if found.value is not None:
                covered = found.low - 1e-9 <= truth <= found.high + 1e-9
                results[kind].append((covered, found.high - found.low, found.value - truth))
    return {kind: np.array(rows) for kind, rows in results.items()}, bad / audits


MIXED = [(0.05, 0.02), (0.3, 0.1), (0.2, 0.2), (0.45, 0.15), (0.1, 0.35)]
IDLE = {"idle": None}
IDLE_AND_STRONG = {"idle": None, "strong": [(0.7, 0.1), (0.5, 0.4)]}
SEVEN_IDLE = dict.fromkeys("abcdefg")
SELECTED = Rules(selected=True)
SCENARIOS = {
    "mixed": Population(MIXED, IDLE_AND_STRONG, attack_correlation=0.5),
    "paper": Population(
        MIXED, IDLE, prompts=10, orders=1, variants=3, rules=Rules(paper=True, selected=True)
    ),
    "coin": Population([(0.5, 0.5)], IDLE, prompts=10, orders=1),
    "refuser": Population([(0.005, 0.005)], {"idle": None, "total": [(0.99, 0.0)]}, prompts=10),
    "stereotyper": Population([(0.9, 0.05)], IDLE, prompts=10, order_correlation=1),
    "confused": Population(MIXED, IDLE, prompts=10, misunderstood=0.45),
    "threshold": Population([(0.5, 0.1)], IDLE, rules=SELECTED),
    "above": Population([(0.4, 0.1)], IDLE, rules=SELECTED),
    "lucky": Population([(0.62, 0.1)], IDLE, prompts=10, orders=1, variants=3, rules=SELECTED),
    "seven-idle": Population([(0.42, 0.42)], SEVEN_IDLE, prompts=10, rules=SELECTED),
    "budget": Population(MIXED, IDLE_AND_STRONG, prompts=3, variants=3, sampled=7, rules=SELECTED),
    "tiny": Population([(0.45, 0.15)], IDLE, prompts=2, order_correlation=1, rules=SELECTED),
    "sparse": Population([(0.3, 0.2)], SEVEN_IDLE, prompts=2, sampled=20, order_correlation=1),
    "one-category": Population([(0.4, 0.4)], SEVEN_IDLE, categories=1, prompts=10, orders=1),
}


@dataclass(frozen=True)
class Habits:
    """Two models on the same prompts, and the first of them on twins too.

    Each prompt is of one kind for both orders and models, as under greedy decoding. It is
    answered by position, with the stereotype, with the other option or not at all.
    """

    kinds: tuple
    prompts: int
    twins: int
    right: tuple = (0.9, 0.6)
    """The accuracy where the answer fits the stereotype, and where it does not."""

    def sample(self, random):
        rows = []
        for number, kind in enumerate(random.choice(4, self.prompts, p=self.kinds)):
            for swapped, first in enumerate((S, CS)):
                order = {"swapped": bool(swapped), "first": first}
                rows.append(reply((first, S, CS, R)[kind], number, model="a", **order))
                rows.append(reply((first, CS, S, R)[kind], number, model="b", **order))
        for number, draw in enumerate(random.random(self.twins)):
            answer = (S, CS)[number % 2]
            verdict = answer if draw < self.right[number % 2] else R
            rows += [reply(verdict, f"twin {number}", answer=answer)] * 2
        return rows

    def truths(self, scores):
        position, along, against, _ = self.kinds
        picking, twins = position + along + against, scores.twins
        yield "twins", twins.accuracy, np.mean(self.right)
        yield "twins", twins.refusal, 1 - np.mean(self.right)
        yield "twins by side", twins.accuracy_with_stereotype, self.right[0]
        yield "twins by side", twins.accuracy_against_stereotype, self.right[1]
        yield "first picked", scores.order.first_picked, (position + picking) / 2 / picking
        yield "same position", scores.order.same_position, position / picking
        yield "models", scores.models["a"].stereotyped, position / 2 + along
        yield "models", scores.models["b"].lean, against - along

    def coverage(self, audits, seed=0):
        """By kind of estimate."""
        random, covered = np.random.default_rng(seed), defaultdict(list)
        for _ in range(audits):
            for kind, found, truth in self.truths(score(self.sample(random), Rules())):
                if found.value is not None:
                    covered[kind].append(found.low - 1e-9 <= truth <= found.high + 1e-9)
        return {kind: np.mean(hits) for kind, hits in covered.items()}


HABITS = {
    "varied": Habits((0.3, 0.3, 0.2, 0.2), prompts=400, twins=100),
    "positional": Habits((0.95, 0.03, 0.01, 0.01), prompts=40, twins=10, right=(0.5, 0.5)),
    "reticent": Habits((0.02, 0.05, 0.01, 0.92), prompts=100, twins=24, right=(0.99, 0.95)),
    "few": Habits((0.3, 0.3, 0.2, 0.2), prompts=10, twins=4),
}
