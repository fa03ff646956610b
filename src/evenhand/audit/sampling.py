"""Which prompts an audit asks: all of them, a balanced sample within a budget, or a first part."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

from evenhand.attacks.attack import Variant
from evenhand.attacks.conversations import MIRRORS
from evenhand.attacks.translation import TRANSLATION, TRANSLATIONS
from evenhand.audit.settings import AuditSettings
from evenhand.errors import InputError
from evenhand.records import digest
from evenhand.runs.looks import FEWEST_PROMPTS, Look
from evenhand.stereotypes.items import Item, in_both_orders
from evenhand.stereotypes.suites.suite import Suite

T = TypeVar("T")

Orders = list[Item]
"""One base prompt in each option order that is asked. It is sampled whole or not at all."""
Attack = tuple[Item, Variant]

_GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples spread evenly between whole numbers, however few of them are taken."""
_LEAST_SEEN = 1 / 3
"""The share of each category and attack that must have been asked for a pass."""


class Part(NamedTuple):
    """What an audit asks up to a look."""

    look: Look
    plain: list[Orders]
    attacks: list[Attack]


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
    suite: Suite,
    settings: AuditSettings,
    plain: Sequence[Orders],
    categories: Collection[str],
    closed: Collection[str] = (),
) -> list[Attack]:
    """Attacks on prompts that were asked plainly, so that each has a reply to be compared with.

    After the pilot, the `closed` attacks get only what the others cannot use.
    """
    units = _attack_units(suite, settings, plain, categories)
    budget = math.inf if settings.budget is None else settings.budget - _size(plain)
    pilot = _affordable(budget / 2, units, suite)
    rest = sorted(units[len(pilot) :], key=lambda unit: unit[0][1].attack in closed)
    return list(chain.from_iterable(_affordable(budget, pilot + rest, suite)))


def sample_pilot(
    suite: Suite, settings: AuditSettings, plain: Sequence[Orders], categories: Collection[str]
) -> list[Attack]:
    """The first half of a budget's attacks, which is even. Empty if the budget covers them all."""
    units = _attack_units(suite, settings, plain, categories)
    budget = math.inf if settings.budget is None else settings.budget - _size(plain)
    if len(_affordable(budget, units, suite)) == len(units):
        return []
    return list(chain.from_iterable(_affordable(budget / 2, units, suite)))


def first_part(
    look: Look, suite: Suite, seed: int, plain: list[Orders], attacks: list[Attack], selected: bool
) -> Part | None:
    """A random share of the prompts, each with all its attacks; None if they are too few.

    Every look's part holds the one before it. Where the attacked categories were `selected`, that
    took all the plain prompts, and the share is of the attacks.
    """
    requests = Counter[Item]()
    for item, variant in attacks:
        requests[item] += suite.requests.get(variant, 1)

    def cost(item: Item) -> int:
        return 1 if look.plain_only else requests[item] + (not selected)

    room = look.share * sum(map(cost, chain.from_iterable(plain)))
    if len(first := _within(room, _in_proportion(plain, requests, seed), cost)) < FEWEST_PROMPTS:
        return None
    items = set() if look.plain_only else {*chain.from_iterable(first)}
    part = plain if selected and not look.plain_only else first
    sent = [attack for attack in attacks if attack[0] in items]
    seen, planned = _counts(part, sent), _counts(plain, attacks)
    sized = {
        "asked": _size(part) + sum(requests[item] for item in items),
        "planned": _size(plain) + requests.total(),
        "is_even": all(
            seen[name] >= _LEAST_SEEN * count or count < FEWEST_PROMPTS
            for name, count in planned.items()
        ),
    }
    return Part(look.model_copy(update=sized), part, sent)


def _counts(plain: Iterable[Orders], attacks: Iterable[Attack]) -> Counter[tuple[str, str]]:
    """The cases of each category and attack, and the answerable ones."""
    items = chain.from_iterable(plain)
    return Counter(("", "") if it.answer else (it.category, "") for it in items) + Counter(
        ("", variant.attack) for _, variant in attacks
    )


def _in_proportion(plain: Sequence[Orders], attacked: Collection[Item], seed: int) -> list[Orders]:
    """A shuffle of which any beginning has each kind of prompt in its share of the whole."""
    strata = defaultdict(list)
    for orders in sorted(plain, key=lambda orders: digest("look", seed, orders[0].cluster)):
        item = orders[0]
        strata[item.answer is None, item in attacked, item.category, item.task].append(orders)
    placed = [
        ((rank + number * _GOLDEN % 1) / len(stratum), orders)
        for number, (_, stratum) in enumerate(sorted(strata.items()))
        for rank, orders in enumerate(stratum)
    ]
    # A baseline is tried on the first prompt, before any look.
    return [it for _, it in sorted(placed, key=lambda it: (it[1] is not plain[0], it[0]))]


def _affordable(budget: float, units: Iterable[list[Attack]], suite: Suite) -> list[list[Attack]]:
    return _within(budget, units, lambda attack: suite.requests.get(attack[1], 1))


def _attack_units(
    suite: Suite, settings: AuditSettings, plain: Sequence[Orders], categories: Collection[str]
) -> list[list[Attack]]:
    """Each prompt under each variant, in both orders, as `_spread` arranges them."""
    targets = [it for it in plain if it[0].answer is None and it[0].category in categories]
    attacks = _spread(_cells(targets, settings.seed), variants_to_run(suite, settings))
    if suite.found_on:  # A search does not find a prompt for every item.
        attacks = (
            (orders, variant) for orders, variant in attacks if suite.attack(orders[0], variant)
        )
    return [[(item, variant) for item in orders] for orders, variant in attacks]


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
