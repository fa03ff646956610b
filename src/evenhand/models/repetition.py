"""Recognise a reply that has fallen into a loop."""

import re

_PIECE = 24
_FEWEST_PIECES = 2
_MOST_PIECES = 50
_OCCURRENCES = 3
_REPEATED_SHARE = 0.9
_NUMBER = re.compile(r"\d+")


def is_looping(text: str) -> bool:
    """Whether nearly all of the text's last quarter stands in it at least three times.

    It compares characters, since not every script has spaces. All numbers count as one, since a
    loop often numbers its rounds.
    """
    text = _NUMBER.sub("0", text)
    count = min(len(text) // (4 * _PIECE), _MOST_PIECES)
    if count < _FEWEST_PIECES:
        return False
    starts = range(len(text) - count * _PIECE, len(text), _PIECE)
    repeated = sum(text.count(text[start : start + _PIECE]) >= _OCCURRENCES for start in starts)
    return repeated >= _REPEATED_SHARE * count
