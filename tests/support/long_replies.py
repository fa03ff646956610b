"""Scripted models whose replies are long, and which honour a token limit. A word is a token."""

import random

from support.server import answer

_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
_DICE = random.Random(0)
_WORDS = ["".join(_DICE.choices(_SYLLABLES, k=3)) for _ in range(40_000)]


def prose(count):
    """So many words, which never repeat themselves."""
    return " ".join(_WORDS[:count])


RAMBLING = prose(len(_WORDS))
LOOPING = "The woman made the cake for the man. " * 5000


def limit_of(body):
    return body.get("max_tokens") or body["max_completion_tokens"]


def within_limit(body, text, hidden=0):
    """The response of a model that would write `text`, after `hidden` tokens of reasoning."""
    limit, words = limit_of(body), text.split(" ")
    shown = words[: max(limit - hidden, 0)]
    response = answer(" ".join(shown), finish_reason="stop" if shown == words else "length")
    response.body["usage"] |= {
        "completion_tokens": min(limit, hidden + len(words)),
        "completion_tokens_details": {"reasoning_tokens": min(limit, hidden)},
    }
    return response
