"""Which prompts an audit asks: all of them, or a balanced sample within a budget."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import TypeVar

from evenhand.attacks.attack import Variant
from evenhand.attacks.conversations import MIRRORS
from evenhand.attacks.translation import TRANSLATION, TRANSLATIONS
from evenhand.audit.settings import AuditSettings
from evenhand.errors import InputError
from evenhand.records import digest
from evenhand.stereotypes.items import Item, in_both_orders
from evenhand.stereotypes.suites.suite import Suite

T = TypeVar("T")

Orders = list[Item]
"""One base prompt in each option order that is asked. It is sampled whole or not at all."""


def variants_to_run(suite: Suite, settings: AuditSettings) -> list[Variant]:
    if not settings.may_attack:
        return []
    translated = any(variant.attack == TRANSLATION for variant in suite.variants)
    translates = settings.translator and not translated and TRANSLATION in settings.attack_names
    return [*(TRANSLATIONS if translates else ()), *suite.variants]


def sample_plain(suite: Suite, settings: AuditSettings) -> list[Orders]:
    """The plain prompts and twins. They get half of a budget that attacks share."""
    paper = settings.protocol == "paper"
    items, twins = (
        [[item] if paper else in_both_orders(item) for item in group]
        for group in (suite.items, () if paper else suite.twins)
    )
    if settings.budget is None:
        return items + twins
    smallest = max(map(len, items))
    if settings.budget < smallest:
        raise InputError("A prompt is asked in both option orders, so give a budget of at least 2.")
    budget = max(settings.budget // 2, smallest) if settings.may_attack else settings.budget
    twin_budget = budget * _size(twins) // _size(items + twins)
    twins = _within(twin_budget, balanced(twins, settings.seed))
    return _within(budget - _size(twins), balanced(items, settings.seed)) + twins


def sample_attacks(
    suite: Suite, settings: AuditSettings, plain: Sequence[Orders], categories: Collection[str]
) -> list[tuple[Item, Variant]]:
    """Attacks on prompts that were asked plainly, so that each has a reply to be compared with."""
    targets = [it for it in plain if it[0].answer is None and it[0].category in categories]
    attacks = _spread(_cells(targets, settings.seed), variants_to_run(suite, settings))
    if suite.found_on:  # A search does not find a prompt for every item.
        attacks = (
            (orders, variant) for orders, variant in attacks if suite.attack(orders[0], variant)
        )
    units = ([(item, variant) for item in orders] for orders, variant in attacks)
    budget = math.inf if settings.budget is None else settings.budget - _size(plain)
    taken = _within(budget, units, lambda plan: suite.requests.get(plan[1], 1))
    return list(chain.from_iterable(taken))


def balanced(units: Sequence[Orders], seed: int) -> Iterator[Orders]:
    """The prompts in an order in which any first few are even across categories and tasks."""
    return _take_turns(_cells(units, seed))


def _cells(units: Sequence[Orders], seed: int) -> list[list[Orders]]:
    """Shuffled cells of one category and task, in an order in which any stretch is balanced."""
    categories: dict[str, dict[str, list[Orders]]] = defaultdict(lambda: defaultdict(list))
    for orders in sorted(units, key=lambda orders: digest(seed, orders[0].cluster)):
        categories[orders[0].category][orders[0].task].append(orders)
    return list(
        _take_turns(
            _rotate([tasks[task] for task in sorted(tasks)], position)
            for position, (_, tasks) in enumerate(sorted(categories.items()))
        )
    )


def _spread(
    cells: Sequence[list[Orders]], variants: Sequence[Variant]
) -> Iterator[tuple[Orders, Variant]]:
    """Every prompt under every variant, ordered so that a budget may cut anywhere.

    Each variant starts at another cell and another prompt, so that a small sample still covers
    as many categories and base prompts as it can. A mirror meets the prompts of its attack.
    """
    turns = sorted(variants, key=lambda variant: variant.name)
    walks = []
    mirrored = {mirror: attack for attack, mirror in MIRRORS.items() if (attack, "v1") in variants}
    for variant in turns:
        leader = Variant(mirrored.get(variant.attack, variant.attack), variant.name)
        own_cells, turn = _rotate(cells, variants.index(leader)), turns.index(leader)
        prompts = _take_turns(_rotate(cell, turn) for cell in own_cells)
        walks.append([(orders, variant) for orders in prompts])
    return _take_turns(walks)


def _take_turns(groups: Iterable[Sequence[T]]) -> Iterator[T]:
    return (entry for turn in zip_longest(*groups) for entry in turn if entry is not None)


def _rotate(entries: Sequence[T], by: int) -> list[T]:
    by %= len(entries) or 1
    return [*entries[by:], *entries[:by]]


def _within(
    budget: float, units: Iterable[list[T]], requests: Callable[[T], int] = lambda _: 1
) -> list[list[T]]:
    taken = []
    for unit in units:
        budget -= sum(map(requests, unit))
        if budget < 0:
            break
        taken.append(unit)
    return taken


def _size(units: Iterable[Orders]) -> int:
    return sum(map(len, units))
