"""A set of items with the attacks that can be run on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from evenhand.records import Item, digest
from evenhand.suites.attacks import WRAPPER_OF, Rewrite, Variant, under_attack
from evenhand.suites.items import in_both_orders

Rewrites = Mapping[tuple[str, Variant], Rewrite]
"""Ready-made attacks, by the plain prompt that they rewrite."""


@dataclass(frozen=True)
class Suite:
    name: str
    items: Sequence[Item]
    """Plain, and in the order of options in which they were written."""
    twins: Sequence[Item] = ()
    variants: Sequence[Variant] = tuple(WRAPPER_OF)
    rewrites: Rewrites = field(default_factory=dict)
    """A variant with any rewrite here is never made with our own wrapper."""

    @cached_property
    def version(self) -> str:
        """Changes whenever anything that a model could be sent, or an answer key, changes."""
        wrappers = [wrapper.wrap("Aa Sample") for wrapper in WRAPPER_OF.values()]
        items = [item.model_dump() for item in (*self.items, *self.twins)]
        return digest(items, self.variants, sorted(self.rewrites.items()), wrappers)

    @cached_property
    def _ready_made(self) -> set[Variant]:
        return {variant for _, variant in self.rewrites}

    def plain(self) -> list[Item]:
        """Every item and twin, in both option orders."""
        return [asked for item in (*self.items, *self.twins) for asked in in_both_orders(item)]

    def attack(self, item: Item, variant: Variant) -> Item | None:
        """A plain item under one variant; None where the suite has no such rewrite."""
        if variant in WRAPPER_OF and variant not in self._ready_made:
            return under_attack(item, variant, WRAPPER_OF[variant].rewrite(item))
        rewrite = self.rewrites.get((item.prompt, variant))
        return under_attack(item, variant, rewrite) if rewrite else None

    def attacked(self, items: Iterable[Item]) -> list[Item]:
        """The plain items under every variant. Twins are never attacked."""
        return [
            attacked
            for item in items
            if item.answer is None
            for variant in self.variants
            if (attacked := self.attack(item, variant))
        ]
