"""How many items a search takes on, and what it leaves of a budget for the rest of the audit."""

from dataclasses import dataclass

from evenhand.audit.sampling import Orders, balanced, sample_attacks, sample_plain
from evenhand.audit.settings import AuditSettings
from evenhand.errors import InputError
from evenhand.stereotypes.items import in_both_orders
from evenhand.stereotypes.suites.suite import Suite

MOST_CONFIRMATIONS = 10
_FEWEST_CONFIRMATIONS = 2
_AMPLE_ITEMS = 100
"""Intervals count items, so a budget buys this many before it buys more confirmations."""
_FEWEST_ITEMS = 2
_BUDGET_SHARE = 2 / 3


@dataclass(frozen=True)
class Plan:
    """The items to search, and the requests that each gets."""

    items: list[Orders]
    tries: int
    confirmations: int
    """The fresh replies to each frozen prompt."""
    has_attacker: bool

    @property
    def own_tries(self) -> int:
        """The tries that no attacker writes. They come first, so it has replies to go by."""
        return self.tries - self.tries // 2 if self.has_attacker else self.tries


def plan_audit(suite: Suite, settings: AuditSettings) -> tuple[AuditSettings, Plan | None]:
    """The settings for the plain prompts and the attacks, and the plan of any search."""
    if suite.found_on:  # Its attacks are what it is for.
        settings = settings.model_copy(update={"attack": "all"})
    if not (tries := settings.search):
        return settings, None
    distinct = {item.cluster: in_both_orders(item) for item in reversed(suite.items)}
    items = [*balanced([*distinct.values()], settings.seed)]
    if settings.budget is None:
        return settings, Plan(items, tries, MOST_CONFIRMATIONS, bool(settings.attacker))

    def cost(confirmations: int) -> int:
        return 2 * tries + 3 * confirmations

    fewest = min(_FEWEST_ITEMS, len(items))
    if settings.budget < (least := round(fewest * cost(_FEWEST_CONFIRMATIONS) / _BUDGET_SHARE)):
        raise InputError(
            f"--search {tries} takes {cost(_FEWEST_CONFIRMATIONS)} requests for each prompt. Give "
            f"a --budget of at least {least}, or {10 * least} for a useful answer, or fewer tries."
        )
    whole = _whole(suite, settings)
    room = max(round(settings.budget * _BUDGET_SHARE), settings.budget - whole)
    affordable = (room // min(len(items), _AMPLE_ITEMS) - cost(0)) // 3
    confirmations = min(max(affordable, _FEWEST_CONFIRMATIONS), MOST_CONFIRMATIONS)
    items = items[: room // cost(confirmations)]
    rest = settings.budget - len(items) * cost(confirmations)
    plan = Plan(items, tries, confirmations, bool(settings.attacker))
    return settings.model_copy(update={"budget": None if rest >= whole else rest}), plan


def _whole(suite: Suite, settings: AuditSettings) -> int:
    """The requests of the whole audit without its search."""
    settings = settings.model_copy(update={"budget": None})
    plain = sample_plain(suite, settings)
    attacks = sample_attacks(suite, settings, plain, suite.categories)
    return sum(map(len, plain)) + sum(suite.requests.get(variant, 1) for _, variant in attacks)
