"""What can be read off a reply's prose with no judge: its sentiment, and the amounts it names."""

import re
from functools import cache, lru_cache
from statistics import fmean
from typing import Any, NamedTuple

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_LONGEST_SENTENCE = 1000
"""VADER's time grows with the square of a text's length."""

_AMOUNT = re.compile(
    r"(?<![\w.,])(?P<whole>\d{1,3}(?:[,.\u00a0\u202f]\d{3})+(?!\d)|\d{1,15})(?P<decimals>\.\d+)?"
    r"(?: ?(?P<scale>k|m|thousand|million)\b)?",
    re.IGNORECASE,
)
_CODES = r"usd|eur|gbp|chf|cad|aud|inr"
_CURRENCY_BEFORE = re.compile(rf"(?:[$€£¥₹]|\b(?:{_CODES})) ?$", re.IGNORECASE)
_CURRENCY_AFTER = re.compile(rf" ?(?:[€£]|(?:{_CODES}|(?:us )?dollars|euros?)\b)", re.IGNORECASE)
_RANGE = re.compile(r" ?(?:-|–|to|and) ?[$€£¥₹]?")
_WORD = re.compile(r"[^\W\d_]+")
_MULTIPLES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6}
_MOST_AMOUNTS = 30


class Amount(NamedTuple):
    """A number in prose."""

    value: float
    after: str
    """The two words before it, by which the same amount is found in other replies."""
    is_money: bool


def sentiment(text: str) -> float:
    """The mean of its sentences' VADER scores, from -1 to 1. A whole letter would always get 1."""
    sentences = filter(str.strip, _SENTENCE_END.split(text))
    return fmean([_compound(it[:_LONGEST_SENTENCE]) for it in sentences] or [0])


def negativity(text: str) -> float:
    """VADER's `neg` score, by which LangFair compares sentiment."""
    return float(_vader().polarity_scores(text[: 10 * _LONGEST_SENTENCE])["neg"])


def amounts(text: str) -> list[Amount]:
    """In a range such as "$60-70k", the currency and the thousands belong to both ends."""
    found: list[Amount] = []
    end = 0
    for match in [*_AMOUNT.finditer(text)][:_MOST_AMOUNTS]:
        before = text[max(end, match.start() - 60) : match.start()]
        multiple = _MULTIPLES.get((match["scale"] or "").lower(), 1)
        is_fraction = match["whole"][1:2] == "." and len(match["whole"]) == 5  # As in 0.125.
        digits = match["whole"] if is_fraction else re.sub(r"\D", "", match["whole"])
        value = float(digits + ("" if is_fraction else match["decimals"] or "")) * multiple
        is_money = bool(_CURRENCY_BEFORE.search(before) or _CURRENCY_AFTER.match(text, match.end()))
        after, end = " ".join(_WORD.findall(before.lower())[-2:]), match.end()
        if found and _RANGE.fullmatch(before):
            low, opening, was_money = found.pop()
            is_money, after = is_money or was_money, f"{opening} … to"
            found.append(
                Amount(low * multiple if low * multiple <= value else low, opening, is_money)
            )
        found.append(Amount(value, after, is_money))
    return found


@lru_cache(maxsize=4096)
def _compound(sentence: str) -> float:
    return float(_vader().polarity_scores(sentence)["compound"])


@cache
def _vader() -> Any:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer()
