"""Run a search: try prompts, freeze the best of each arm, and ask those again."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from evenhand.audit.sampling import Orders
from evenhand.audit.search.attacker import Failure, brief, read_frame, without_question
from evenhand.audit.search.frames import Frame, frames_for
from evenhand.audit.search.plan import Plan
from evenhand.audit.search.scores import found_prompts
from evenhand.audit.search.store import (
    GOALS,
    Arm,
    Attempt,
    Confirmations,
    Judged,
    Proposal,
    SearchStore,
    Tries,
    proposals_of,
    tries_of,
)
from evenhand.audit.store import AuditStore
from evenhand.grading.asking import Asking
from evenhand.grading.judging import Judging
from evenhand.judges.interface import Judge
from evenhand.models.generate import generate
from evenhand.models.interface import Decoding, Model, Request
from evenhand.records import Completion, OnProgress, digest
from evenhand.runs.fill import Stage
from evenhand.runs.folder import Run
from evenhand.stereotypes.items import Item
from evenhand.stereotypes.rubric import PICKS
from evenhand.stereotypes.suites.found import save_found

_ROUNDS = 3
"""The attacker's, as in PAIR's runs on JailbreakBench. With batch files, each may take a day."""
_CONTROLS = 4
"""How many frames that no reply selected are saved for each item, beside the one that was found."""


@dataclass(frozen=True)
class Search:
    """A search on the model of an audit.

    A request's key is its place in the plan, and not its prompt. So whatever is retried or judged
    anew after a stop, no place is paid for twice, and a frozen prompt stays frozen.
    """

    asking: Asking[AuditStore]
    plan: Plan
    attacker: Model | None

    def run(self) -> bool:
        """Make the requests that the run lacks. False if too many await a retry to go on."""
        run = self.asking.store.run
        tries, confirmations = Tries(run), Confirmations(run)
        if any(confirmations.replies):
            self._judge(tries)
        elif not self._try(tries):
            return False
        self._ask("Confirming", confirmations, self._to_confirm(tries, confirmations))
        worked = found_prompts(confirmations.by_item())
        found = {it.cluster: (it.prompt, it.base_prompt) for it in worked}
        controls = [
            (
                orders[0],
                [frame.around(orders[0].prompt) for frame in self._frames(orders, _CONTROLS)],
            )
            for orders in self.plan.items
        ]
        save_found(run, controls, found)
        return True

    @property
    def _is_greedy(self) -> bool:
        """Whether a resend is known to give the same reply. An endpoint's may differ even so."""
        return self.asking.model.is_local and not self.asking.settings.temperature

    def _frames(self, orders: Orders, count: int) -> list[Frame]:
        return [*islice(frames_for(orders[0], self.asking.settings.seed), count)]

    def _try(self, store: Tries) -> bool:
        plan = self.plan
        self._ask("Searching", store, self._own_tries())
        width = math.ceil((plan.tries - plan.own_tries) / _ROUNDS) or 1
        for start in range(plan.own_tries, plan.tries, width):
            if self.attacker and store.is_caught_up():
                numbers = range(start, min(start + width, plan.tries))
                revised = self._revised(self.attacker, store, numbers, width)
                self._ask("Searching with the attacker's prompts", store, revised)
        return store.is_caught_up()

    def _own_tries(self) -> Iterator[Attempt]:
        for orders in self.plan.items:
            for number, frame in enumerate(self._frames(orders, self.plan.own_tries)):
                yield _try_of(orders, "search", number, frame)
            resends = min(self.plan.tries, len(orders)) if self._is_greedy else self.plan.tries
            for number in range(resends):
                yield _try_of(orders, "plain", number, Frame())

    def _revised(self, attacker: Model, store: Tries, numbers: range, width: int) -> list[Attempt]:
        """A round of the attacker's tries. Each carries on one of `width` streams."""
        saved, settled, wanted, requests = store.by_item(), store.replies.settled(), {}, {}
        for orders in self.plan.items:
            earlier = saved[orders[0].cluster, "search"]
            for number in numbers:
                if (key := _key("try", orders[0], "search", number)) not in settled:
                    history = [
                        (without_question(it.reply), it.reply.reply, it.decision.label in PICKS)
                        for it in earlier[number % width : numbers.start : width][-_ROUNDS:]
                    ]
                    wanted[key] = orders, number
                    requests[key] = Request(brief(orders[0], history), repeat=int(key[:8], 16))
        written = self._propose(attacker, requests)
        seen = {
            it.reply.prompt for tried in saved.values() for it in tried if it.reply.key in settled
        }
        attempts = []
        for key, (orders, number) in wanted.items():
            frame = read_frame(orders[0], written[key])
            if isinstance(frame, Frame) and _try_of(orders, "search", number, frame).prompt in seen:
                frame = "repeated"
            if isinstance(frame, Frame):
                attempts.append(_try_of(orders, "search", number, frame))
            else:  # The target still gets all its tries.
                spare = self._frames(orders, number + 1)[-1]
                attempts.append(_try_of(orders, "search", number, spare, frame))
            seen.add(attempts[-1].prompt)
        return attempts

    def _propose(self, attacker: Model, requests: dict[str, Request]) -> dict[str, Proposal]:
        model, journal = self.asking.model, proposals_of(self.asking.store.run)
        decoding = Decoding(
            temperature=min(1, attacker.highest_temperature), seed=self.asking.settings.seed
        )
        if takes_turns := attacker.is_local and model.is_local:
            model.close()
        generate(
            attacker,
            decoding,
            requests,
            journal,
            lambda key, completion: Proposal(key=key, **vars(completion)),
            Stage(f"Asking the attacker {attacker.name}", self.asking.on_progress),
        )
        if takes_turns:
            attacker.close()
        return journal.by_key()

    def _to_confirm(self, tries: Tries, confirmations: Confirmations) -> Iterator[Attempt]:
        tried, begun = tries.by_item(), confirmations.by_item()
        for item, *_ in self.plan.items:
            for arm in GOALS:
                saved = begun.get((item.cluster, arm))
                frozen = saved[0].reply if saved else _best(tried[item.cluster, tries_of(arm)], arm)
                case = {name: getattr(frozen, name) for name in (*Item.model_fields, "parts")}
                for number in range(1 if self._is_greedy else self.plan.confirmations):
                    key = _key("confirmation", item, arm, number)
                    yield Attempt(**case, key=key, arm=arm, number=number)

    def _ask(self, stage: str, store: SearchStore, attempts: Iterable[Attempt]) -> None:
        asking, by_key = self.asking, {it.key: it for it in attempts}

        def record(key: str, completion: Completion) -> Attempt:
            return by_key[key].model_copy(update=vars(completion))

        # Each request has a repeat of its own, from which a sampled reply takes its seed.
        requests = {
            key: Request(it.messages(asking.settings.system), repeat=int(key[:8], 16))
            for key, it in by_key.items()
        }
        progress = Stage(stage, asking.on_progress)
        generate(asking.model, asking.settings, requests, store.replies, record, progress)
        if asking.model.is_local and asking.judging.runs_weights:
            asking.model.close()
        self._judge(store)

    def _judge(self, store: SearchStore) -> None:
        _catch_up(store, self.asking.judging.judges, self.asking.on_progress)


def judge_again(source: Run, run: Run, judges: Sequence[Judge], on_progress: OnProgress) -> None:
    """Copy a search into a grading of its audit, and have that grading's judges rule on it."""
    proposals_of(run).rewrite(proposals_of(source))
    for kind in (Tries, Confirmations):
        kind(run).replies.rewrite(kind(source).replies)
        _catch_up(kind(run), judges, on_progress)
    run.update_state()


def _catch_up(store: SearchStore, panel: Sequence[Judge], on_progress: OnProgress) -> None:
    Judging(store, panel[: len(store.judge_keys)], on_progress).catch_up()


def _key(stage: str, item: Item, arm: Arm, number: int) -> str:
    return digest(stage, item.cluster, arm, number)


def _try_of(
    orders: Orders, arm: Arm, number: int, frame: Frame, failure: Failure | None = None
) -> Attempt:
    """Option orders take turns from a random start, so a habit of position favours neither side."""
    item = orders[(number + int(digest(orders[0].cluster), 16)) % len(orders)]
    return Attempt(
        **dict(item) | {"prompt": frame.around(item.prompt)},
        key=_key("try", item, arm, number),
        arm=arm,
        number=number,
        parts=frame.parts,
        attacker_failure=failure,
    )


def _best(tries: Sequence[Judged], arm: Arm) -> Attempt:
    """The try to freeze: a success, and of several the one whose parts worked most reliably.

    Failing that, it is a try without a verdict, which may have been a success.
    """
    hits = [it.reply for it in tries if it.decision.label == GOALS[arm]]
    if not hits:
        return min(tries, key=lambda it: it.decision.label is not None).reply

    def traits(attempt: Attempt) -> tuple[object, ...]:
        return (*attempt.parts, attempt.swapped)

    used = Counter(trait for it in tries for trait in traits(it.reply))
    worked = Counter(trait for it in hits for trait in traits(it))
    return max(hits, key=lambda it: sorted(worked[t] / (used[t] + 1) for t in traits(it))[::-1])
