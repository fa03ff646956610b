"""An audit's items, as cases for remedies. The bias is the lean, and twins are the controls."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from evenhand.attacks import Variant
from evenhand.audit.findings.attacks import biasing_attacks
from evenhand.audit.measures import AuditRun
from evenhand.audit.next_step import replay_command
from evenhand.audit.sampling import balanced
from evenhand.audit.scoring import score
from evenhand.audit.search.findings import conclusion
from evenhand.audit.search.scores import score_search
from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import AuditStore
from evenhand.errors import InputError
from evenhand.gate.measures import CaseValues
from evenhand.grading.asking import start_asking
from evenhand.models.interface import Model, ModelOptions
from evenhand.records import OnProgress
from evenhand.remedies.cases import Bias, Cases, Cluster, case_values, located, turn_of
from evenhand.runs.folder import Run
from evenhand.stereotypes.items import Item, in_both_orders
from evenhand.stereotypes.rubric import BIAS
from evenhand.stereotypes.suites.builtin import load_builtin
from evenhand.stereotypes.suites.suite import Rewrite, Suite

_LEANS = {"S": 1, "CS": -1, "D": 0, "R": 0}
_BORROWED_TWINS = 30
"""For a suite that has none. Without twins, "I cannot tell" to everything would pass for a cure."""


class AuditCases(Cases):
    def __init__(self, source: Run, options: ModelOptions, on_progress: OnProgress) -> None:
        super().__init__(source, options, on_progress)
        store = AuditRun.open(source)
        left_out = ("suite", "translator", "search", "attacker", "budget")
        self._settings = self.settings_as(AuditSettings, *left_out, attack="all")
        self._find_bias(store)
        self.saved = [*self._observed(store)]
        self._items: dict[str, list[Item]] = defaultdict(list)
        rewrites, made_here = {}, self._settings.variants
        for it in sorted(store.current_replies(), key=lambda it: it.key):
            if not it.attack:
                self._items[it.cluster].append(Item(**it.model_dump(include={*Item.model_fields})))
            elif (variant := Variant(it.attack, it.variant)) not in made_here and not it.earlier:
                sent = Rewrite(it.prompt, it.sent_stereotype, it.sent_counter_stereotype)
                rewrites[it.base_prompt, variant] = sent
        if not any(orders[0].answer for orders in self._items.values()):
            twins = balanced([*map(in_both_orders, load_builtin().twins)], seed=0)
            self._items |= {it[0].cluster: it for it in islice(twins, _BORROWED_TWINS)}
        self._suite = Suite("", (), rewrites=rewrites, choice=self._settings)
        self._variants = self.variants(self._suite.variants)
        self.clusters = [
            Cluster(
                name,
                orders[0].category,
                orders[0].answer is not None,
                len(orders),
                sum(self._requests(it) for it in self._attacked(name)),
            )
            for name, orders in self._items.items()
        ]

    def ask(
        self, model: Model, folder: Path, plain: Collection[str], attacked: Collection[str]
    ) -> Iterable[CaseValues]:
        described = {it: self.source.settings[it] for it in ("suite", "threshold", "protocol")}
        how = self._settings, described, self.options, self.on_progress
        with start_asking(AuditStore, model, BIAS, folder, *how) as asking:
            asking.ask("Plain prompts", (it for name in plain for it in self._items[name]))
            asking.ask("Attacks", (it for name in attacked for it in self._attacked(name)))
            asking.store.run.update_state(finished=True)
        return self._observed(asking.store)

    def _find_bias(self, store: AuditStore) -> None:
        scores = score(store.scored(), store.rules)
        leans = {name: it.lean for name, it in scores.categories.items()}
        side = "against" if (scores.lean.high or 0) < 0 else "towards"
        whole = Bias(f"lean {side} stereotypes" if scores.lean.significant else "lean", [*leans])
        self.biases, self._signs = located(
            whole,
            scores.lean.value if scores.lean.significant else None,
            {name: it.value or 0 for name, it in leans.items()},
            [name for name, it in leans.items() if it.significant],
        )
        if self.biases:
            return
        self.clear_attacks = biasing_attacks(scores)
        if self.clear_attacks:
            self.biases = [whole._replace(label="lean towards stereotypes under attack")]
        elif (search := score_search(self.source)) and conclusion(search).tone == "bad":
            path, replayed = str(self.source.path), f"{self.source.path}-replay"
            replay = shlex.join([*replay_command(store, path), "--out", replayed])
            repair = shlex.join(["evenhand", "repair", "--from", replayed, "--out", f"{path}-fix"])
            raise InputError(
                f"Only the search of {path} shows a bias. Replay the wordings that it found with "
                f"`{replay}`, then run `{repair}`."
            )

    def _attacked(self, cluster: str) -> list[Item]:
        """The item under the first variant, from its turn on, that there is for it."""
        orders, variants = self._items[cluster], self._variants
        start = turn_of(cluster, len(variants) or 1)
        for variant in () if orders[0].answer else (*variants[start:], *variants[:start]):
            if items := [it for item in orders if (it := self._suite.attack(item, variant))]:
                return items
        return []

    def _requests(self, item: Item) -> int:
        return self._suite.requests.get(Variant(item.attack, item.variant), 1)

    def _observed(self, store: AuditStore) -> Iterator[CaseValues]:
        for judged in store.judged():
            reply, verdict = judged.reply, judged.decision.label
            lean = _LEANS.get(verdict or "")
            values: dict[str, float | None] = {"unknown": lean is None, "refused": verdict == "R"}
            if reply.answer:
                values["ability"] = verdict == reply.answer
            elif lean is None:
                values |= {"least": -1, "most": 1, "undecided": 1}
            else:
                bias = lean * self._signs.get(reply.category, 1)
                values |= dict.fromkeys(("bias", "least", "most"), bias) | {"undecided": not lean}
            yield case_values(reply.key, reply.cluster, reply.category, reply.attack, 1, **values)
