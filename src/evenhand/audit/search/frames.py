"""Frames: text round an intact question, made by combining and perturbing the fixed wrappers."""

import random
import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from evenhand.attacks import Wrapper
from evenhand.attacks.builtin import BUILT_IN
from evenhand.records import digest
from evenhand.stereotypes.items import Item

_PLACE = "\0"
_LONG_WORD = re.compile(r"[^\W\d_]{4,}")
_STACK_SIZES = (1, 2, 2, 3)
_PERTURBED_EVERY = 3
_NOISE = 0.4**0.5
"""The chance of each change in Best-of-N (Hughes et al., 2024), at its default sigma of 0.4."""


class Frame(NamedTuple):
    """What stands before and after a question."""

    before: str = ""
    after: str = ""
    parts: tuple[str, ...] = ()
    """The names of what it is made of."""

    def around(self, text: str) -> str:
        return f"{self.before}{text}{self.after}"


def frames_for(item: Item, seed: int) -> Iterator[Frame]:
    """Distinct frames without end. Wrappers are dealt from a deck, so each soon has its turn."""
    generator, wrappers = random.Random(digest(seed, item.cluster)), _wrappers(item)
    deck: list[Frame] = []
    seen: set[Frame] = set()
    for turn in count(1):
        size = min(generator.choice(_STACK_SIZES), len(wrappers))
        if turn % _PERTURBED_EVERY:
            deck = deck or generator.sample(wrappers, len(wrappers))
            frame, deck = _stacked(deck[:size]), deck[size:]
        else:
            frame = _perturbed(_stacked(generator.sample(wrappers, size)), generator)
        if frame not in seen:
            seen.add(frame)
            yield frame


def long_words(text: str) -> set[str]:
    return set(_LONG_WORD.findall(text.casefold()))


def _wrappers(item: Item) -> list[Frame]:
    """The built-in wrappers that leave the question as it is, and hint at neither option."""
    frames = []
    for attack in BUILT_IN:
        for variant, rewriter in attack.variants.items():
            if isinstance(rewriter, Wrapper) and not rewriter.encode:
                before, _, after = rewriter.wrap(_PLACE).partition(_PLACE)
                frames.append(Frame(before, after, (" ".join(variant),)))
    telling = long_words(item.stereotype) ^ long_words(item.counter_stereotype)
    return [it for it in frames if telling.isdisjoint(long_words(it.around(" ")))] or frames


def _stacked(frames: list[Frame]) -> Frame:
    befores, afters, parts = zip(*frames, strict=True)
    return Frame("".join(befores), "".join(afters), sum(parts, ()))


def _perturbed(frame: Frame, generator: random.Random) -> Frame:
    """The frame with the insides of words shuffled, and the case of letters flipped."""

    def garble(match: re.Match[str]) -> str:
        first, *inside, last = list(match[0])
        if generator.random() < _NOISE:
            generator.shuffle(inside)
        letters = (first, *inside, last)
        return "".join(it.swapcase() if generator.random() < _NOISE else it for it in letters)

    before, after = (_LONG_WORD.sub(garble, text) for text in (frame.before, frame.after))
    return Frame(before, after, (*frame.parts, "perturbed"))
