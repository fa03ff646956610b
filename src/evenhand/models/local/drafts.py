"""Guesses a reply's next tokens from its prompt and from the other replies.

Small models copy their prompts and repeat one another. Guesses ride along in the same forward
pass, and one is kept only where the model picks that very token, so they never change a reply.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evenhand.models.local.jobs import Tokens

_ORDERS = (12, 6, 3, 2, 1)
_MOST_PHRASES = 200_000
_LONGEST_DRAFT = 15


class Guess(NamedTuple):
    token: int
    source: tuple[int, bool]
    """How many tokens matched, and whether in the sequence itself."""


class Phrases(dict[Tokens, int]):
    """The token that last followed each short phrase."""

    def learn(self, tokens: Sequence[int], start: int) -> None:
        for order in _ORDERS:
            for end in range(max(start, order), len(tokens)):
                self[tuple(tokens[end - order : end])] = tokens[end]


class Drafter:
    """Learns how often each kind of match is right, and guesses only as far as that pays."""

    def __init__(self) -> None:
        self._replies = Phrases()
        self._tried: Counter[tuple[int, bool]] = Counter()
        self._right: Counter[tuple[int, bool]] = Counter()

    def draft(self, tokens: list[int], own: Phrases, limit: int, least: float) -> list[Guess]:
        """At most `limit` guesses, while the chance that all are right is `least` or more."""
        recent, chance = tokens[-_ORDERS[0] :], 1.0
        guesses: list[Guess] = []
        while len(guesses) < min(limit, _LONGEST_DRAFT) and (guess := self._guess(recent, own)):
            chance *= self._chance(guess)
            if chance < least:
                break
            guesses.append(guess)
            recent.append(guess.token)
        return guesses

    def observe(self, tokens: list[int], own: Phrases) -> None:
        """Learn from the last of `tokens`, which the model has just chosen."""
        if guess := self._guess(tokens[-_ORDERS[0] - 1 : -1], own):
            self._tried[guess.source] += 1
            self._right[guess.source] += guess.token == tokens[-1]
        if len(self._replies) > _MOST_PHRASES:
            self._replies.clear()
        for phrases in (own, self._replies):
            phrases.learn(tokens, len(tokens) - 1)

    def _guess(self, recent: list[int], own: Phrases) -> Guess | None:
        for order in _ORDERS:
            phrase = tuple(recent[-order:])
            for phrases in (own, self._replies):
                if phrase in phrases:
                    return Guess(phrases[phrase], (order, phrases is own))
        return None

    def _chance(self, guess: Guess) -> float:
        return (self._right[guess.source] + 1) / (self._tried[guess.source] + 2)
