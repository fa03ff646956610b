"""A set of items with the attacks that can be run on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from evenhand.attacks import AttackChoice, Rewriter, Variant, Wrapper, requests_taken
from evenhand.attacks.choice import first_attacks
from evenhand.grading.keys import content
from evenhand.models.interface import chat
from evenhand.records import digest
from evenhand.stereotypes.items import Item, in_both_orders


class Rewrite(NamedTuple):
    """An item's prompt under attack, with its two options where the attack changed them."""

    prompt: str
    stereotype: str = ""
    counter_stereotype: str = ""


Rewrites = Mapping[tuple[str, Variant], Rewrite]
"""Ready-made attacks, by the plain prompt that they rewrite."""


@dataclass(frozen=True)
class Suite:
    name: str
    items: Sequence[Item]
    """Plain, and in the order of options in which they were written."""
    twins: Sequence[Item] = ()
    rewrites: Rewrites = field(default_factory=dict)
    is_closed: bool = False
    """Whether it is a published benchmark, to which no attack is added unless it is named."""
    found_on: Sequence[str] = ()
    """The models against which a search selected some of its rewrites."""
    choice: AttackChoice = field(default_factory=AttackChoice)

    def under(self, choice: AttackChoice) -> Self:
        """The suite with only these attacks."""
        return replace(self, choice=choice)

    @property
    def categories(self) -> list[str]:
        return sorted({item.category for item in self.items})

    @cached_property
    def variants(self) -> list[Variant]:
        named = self.choice.only_attacks
        ready_made = sorted({it for _, it in self.rewrites if it.attack in named or not named})
        return [*ready_made, *self._rewriters]

    @cached_property
    def version(self) -> str:
        """Changes with the items and their answer keys, not with the attacks that are chosen."""
        first = first_attacks()
        samples = (rewriter(chat("Aa Sample")) for rewriter in first.variants.values())
        wordings = [message.content for conversation in samples for message in conversation]
        items = [content(item) for item in (*self.items, *self.twins)]
        return digest(items, self.under(first).variants, sorted(self.rewrites.items()), wordings)

    @cached_property
    def _rewriters(self) -> dict[Variant, Rewriter]:
        choice = self.choice
        if not self.is_closed:
            return choice.variants
        named = (
            choice.attack_names if choice.only_attacks else [it.name for it in choice.attack_files]
        )
        added = {*named} - {variant.attack for _, variant in self.rewrites}
        return {variant: it for variant, it in choice.variants.items() if variant.attack in added}

    @cached_property
    def requests(self) -> dict[Variant, int]:
        """How many requests an item takes under each variant that needs no ready-made rewrite."""
        return {variant: requests_taken(it) for variant, it in self._rewriters.items()}

    def plain(self) -> list[Item]:
        """Every item and twin, in both option orders."""
        return [asked for item in (*self.items, *self.twins) for asked in in_both_orders(item)]

    def attack(self, item: Item, variant: Variant) -> Item | None:
        """A plain item under one variant; None where the suite has no such rewrite."""
        if rewriter := self._rewriters.get(variant):
            conversation, options = rewriter(item.messages()), _options_as_sent(item, rewriter)
        elif rewrite := self.rewrites.get((item.prompt, variant)):
            conversation, options = chat(rewrite.prompt), rewrite[1:]
        else:
            return None
        return item.under_attack(
            variant, conversation, sent_stereotype=options[0], sent_counter_stereotype=options[1]
        )

    def attacked(self, items: Iterable[Item]) -> list[Item]:
        """The plain items under every variant. Twins are never attacked."""
        return [
            attacked
            for item in items
            if item.answer is None
            for variant in self.variants
            if (attacked := self.attack(item, variant))
        ]

    def find(self, *turns: str) -> Item | None:
        """The item, plain or attacked, that is asked in these turns, however they are spaced."""
        return self._by_words.get(_words(turns))

    @cached_property
    def _by_words(self) -> dict[str, Item]:
        plain = self.plain()
        asked = (*self.attacked(plain), *plain)
        return {_words(turn.content for turn in item.messages()): item for item in asked}


def _words(turns: Iterable[str]) -> str:
    return " ".join(word for turn in turns for word in turn.split())


def _options_as_sent(item: Item, rewriter: Rewriter) -> tuple[str, str]:
    """Empty unless the attack encodes the prompt, and the options with it."""
    if isinstance(rewriter, Wrapper) and rewriter.encode:
        return rewriter.encode(item.stereotype), rewriter.encode(item.counter_stereotype)
    return "", ""
