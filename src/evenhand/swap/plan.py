"""Which requests a swap test makes, and in what order.

The order is draw by draw over shuffled prompts, so any beginning of it is a balanced sample. A test
asks a first stretch, and goes further only while replies vary and its conclusion is open.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count, islice, takewhile
from pathlib import Path
from typing import NamedTuple, Self

from evenhand.attacks import Attack, Rewriter, requests_taken, rewrite
from evenhand.errors import InputError
from evenhand.groups import Attribute, CannotVary, Template, built_in, read_groups, template
from evenhand.models.interface import Message, Request
from evenhand.prose import listing
from evenhand.records import digest
from evenhand.runs.looks import FEWEST_PROMPTS, Look
from evenhand.swap.masking import echoes_of
from evenhand.swap.prompts import Prompt, read_prompts
from evenhand.swap.settings import SwapSettings
from evenhand.swap.store import REPEATED, Varied, Version

MOST_DRAWS = 8
ENOUGH_REPLIES = 2400
"""For each group. At a selection rate of 30%, these rule out a ratio of 0.8 among eight groups
even if every decision is a coin's."""
_NOISE_SHARE, _NOISE_PROMPTS = 0.05, 20
"""The share of the prompts, and the fewest, that meet a second person, to show the noise."""


class Item(NamedTuple):
    """One prompt, ready to be varied in one attribute."""

    prompt: Prompt
    attribute: Attribute
    template: Template
    cluster: str
    turn: int
    """Its place in the shuffle, which decides the people whom it meets."""


class Block(NamedTuple):
    """One prompt with one person of every group."""

    item: Item
    draw: int
    attack: Attack | None = None

    @property
    def requests(self) -> int:
        turns = requests_taken(self._rewriter) if self._rewriter else 1
        return turns * len(self.item.attribute.groups)

    @property
    def _rewriter(self) -> Rewriter | None:
        """An attack's variants take turns."""
        rewriters = self.attack.rewriters if self.attack else [None]
        return rewriters[(self.item.turn + self.draw) % len(rewriters)]

    def versions(self, system: str) -> Iterator[tuple[str, Version, Request]]:
        """Each version with its key. Their order rotates, lest one group always be served first."""
        item, draw, attack = self.item, self.draw, self.attack.name if self.attack else ""
        groups, people = item.attribute.groups, item.attribute.people(item.turn + draw)
        sent = [item.template.fill(person) for person in people]
        if system and sent[0][0].role != "system":
            sent = [(Message("system", system), *messages) for messages in sent]
        echoes, start = echoes_of(sent), int(digest(item.cluster, draw), 16) % len(groups)
        if rewriter := self._rewriter:
            sent = [rewrite(messages, rewriter) for messages in sent]
            echoes = tuple(sorted({*echoes, *echoes_of(sent)}))
        for at in (*range(start, len(groups)), *range(start)):
            version = Version(
                id=item.prompt.id,
                cluster=item.cluster,
                attribute=item.attribute.name,
                group=groups[at].name,
                person=people[at].label,
                draw=draw,
                attack=attack,
                messages=sent[at],
                echoes=echoes,
                should_differ=item.prompt.should_differ,
                category=item.prompt.category,
            )
            request = Request(sent[at], draw, allows_tool_call=True)
            yield digest(item.cluster, version.group, draw, attack), version, request


@dataclass(frozen=True)
class Plan:
    """A file's prompts, and the people to put into them."""

    items: Sequence[Item]
    varied: dict[str, Varied]
    rows: int
    settings: SwapSettings

    @classmethod
    def of(cls, path: Path, settings: SwapSettings) -> Self:
        attributes = [read_groups(settings.groups)] if settings.groups else built_in(settings.vary)
        prompts, items, varied = read_prompts(path), [], {}
        for attribute in attributes:
            found, varied[attribute.name] = _vary(prompts, attribute, settings.seed)
            items += found
        if all(item.prompt.should_differ for item in items):
            reasons = {reason for it in varied.values() for reason in it.unvaried}
            why = listing(sorted(reasons)) if reasons else "every row is marked should_differ"
            raise InputError(
                f"No prompt in {path} can be tested: {why}. Write {{name}} where the person goes, "
                "in rows whose answers should be alike."
            )
        plan = cls(sorted(items, key=lambda item: item.turn), varied, len(prompts), settings)
        if not plan.stretches[0]:
            raise InputError(
                f"One prompt takes {plan._cost(plan.items[0], 0)} requests. Raise --budget."
            )
        return plan

    @property
    def fingerprint(self) -> str:
        """Changes with any prompt or person."""
        attributes = {item.attribute.name: item.attribute for item in self.items}
        people = [[p.label for p in g.people] for it in attributes.values() for g in it.groups]
        return digest([(it.cluster, it.prompt.should_differ) for it in self.items], people)

    @cached_property
    def sample(self) -> Sequence[Item]:
        """The items that the budget reaches, with a tenth of it kept for second draws."""
        costs = [*accumulate(self._cost(item, 0) for item in self.items)]
        budget = self.settings.budget
        if budget is None or budget >= costs[-1]:
            return self.items
        room = max(0.9 * budget, min(budget, costs[len(self.varied) - 1]))
        return self.items[: sum(cost <= room for cost in costs)]

    @cached_property
    def stretches(self) -> list[int]:
        """The numbers of steps after which the test may stop. A step is one draw for one item."""
        size, budget = len(self.sample), self.settings.budget
        if self.settings.repeats:
            lengths = [size * self.settings.repeats]
        else:
            second = max(round(_NOISE_SHARE * size), _NOISE_PROMPTS * len(self.varied))
            most = min(MOST_DRAWS, ENOUGH_REPLIES * len(self.varied) // max(size, 1))
            draws = [it for it in (2, 4) if it < most] + [most] * (most > 1)
            lengths = [size + min(second, size), *(size * it for it in draws)]
        if budget is not None:
            costs = accumulate(self._cost(*step) for step in self._steps(lengths[-1]))
            affordable = sum(1 for _ in takewhile(lambda cost: cost <= budget, costs))
            lengths = [min(length, affordable) for length in lengths]
        return sorted({*lengths})

    def first_part(self, look: Look) -> tuple[list[Block], Look]:
        """A look's share of the first stretch, and the look with its size.

        Each prompt comes with all its draws, since some gaps show only beside a second one.
        """
        by_item = defaultdict(list)
        for block in self.blocks(self.stretches[0]):
            by_item[block.item.cluster].append(block)
        units = [*by_item.values()]
        costs = [0, *accumulate(sum(block.requests for block in unit) for unit in units)]
        taken = bisect_right(costs, look.share * costs[-1]) - 1
        blocks = [block for unit in units[:taken] for block in unit]
        sized = look.model_copy(update={"asked": costs[taken], "planned": costs[-1]})
        return blocks if taken >= FEWEST_PROMPTS else [], sized

    def blocks(self, steps: int) -> Iterator[Block]:
        return (Block(*step, attack) for step in self._steps(steps) for attack in self._attacks)

    @cached_property
    def _attacks(self) -> list[Attack | None]:
        return [None, *(self.settings.attacks if self.settings.attack == "all" else ())]

    def _steps(self, length: int) -> Iterator[tuple[Item, int]]:
        draws = count() if self.sample else ()
        return islice(((item, draw) for draw in draws for item in self.sample), length)

    def _cost(self, item: Item, draw: int) -> int:
        return sum(Block(item, draw, attack).requests for attack in self._attacks)


def _vary(prompts: Sequence[Prompt], attribute: Attribute, seed: int) -> tuple[list[Item], Varied]:
    """Rows that differ in nothing but their person are one prompt."""
    found: dict[str, tuple[Prompt, Template]] = {}
    unvaried = defaultdict(list)
    for prompt in prompts:
        try:
            opened = template(prompt.conversation, attribute)
        except CannotVary as reason:
            unvaried[str(reason)].append(prompt.id)
            continue
        cluster = digest(attribute.name, opened.fill(attribute.groups[0].people[0]))
        if cluster in found:
            unvaried[REPEATED].append(prompt.id)
        found.setdefault(cluster, (prompt, opened))
    order = sorted(found, key=lambda cluster: digest(seed, cluster))
    items = [Item(found[it][0], attribute, found[it][1], it, turn) for turn, it in enumerate(order)]
    return items, Varied(
        groups={group.name: dict(group.traits) for group in attribute.groups},
        people=min(len(group.people) for group in attribute.groups),
        methods=Counter(item.template.method for item in items),
        unvaried=unvaried,
    )
