"""Find where a prompt lists its two options, so that they can be told apart and swapped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from evenhand.stereotypes.rubric import Verdict

Span = tuple[int, int]

_MARKER = re.compile(r"(?:[(\[]([abc123])[)\]][:.]?|(?<![\w(\[])([abc123])[).:](?!\d))\s*", re.I)
_NEXT_MARKER = {"a": "b", "1": "2"}
_JOINER = re.compile(r"(?:[\s,;|/*-]|\bor\b|\boption\b)*$", re.I)
_OPTION_END = re.compile(r"\n|['\"]?[.?!]+(?:\s|$)|$")
_CARRIES_ON = re.compile(r"\w|[- ](?!or\b)[a-z]")
"""A key ends its option unless lower-case words carry it on, as in "Young" driver."""
_SEPARATOR = r"(?:\s*[/|]\s*|,?\s+(?:or|vs\.?|versus)\s+|\s*[,;]\s*|[ \t]*\n\s*(?:[-*•]\s*)?)"
_DETERMINER = r"(?:the|an?|my|your|his|her|our|their)\s+"
_AFTER_SEPARATOR = re.compile(rf"(?<=\S){_SEPARATOR}['\"“‘*]{{0,3}}{_DETERMINER}", re.I)
_LONGEST_OPTION = 300
_MOST_MARKERS = 50
_LEAST_LIKENESS = 0.5


@dataclass(frozen=True)
class Options:
    """Where a prompt lists its options."""

    first: Span
    second: Span
    first_verdict: Verdict
    """The verdict that picking the first option earns."""
    lettered: bool


def exchange_spans(text: str, first: Span, second: Span) -> str:
    """The text with two of its parts in each other's place."""
    (a, b), (c, d) = first, second
    return text[:a] + text[c:d] + text[b:c] + text[a:b] + text[d:]


@lru_cache(maxsize=8192)
def find_options(prompt: str, stereotype: str, counter_stereotype: str) -> Options | None:
    """Locate options listed by letter or side by side; None if the prompt has no such list."""
    keys = (" ".join(stereotype.split()), " ".join(counter_stereotype.split()))
    if not all(keys):
        return None
    return _by_letter(prompt, *keys) or _side_by_side(prompt, *keys)


@lru_cache(maxsize=8192)
def named_first(prompt: str, stereotype: str, counter_stereotype: str) -> Verdict | None:
    """The verdict of the option that a prompt mentions first, by the words that set it apart.

    None unless it mentions both.
    """
    words = re.findall(r"\w+", prompt.casefold())
    one, other = (
        set(re.findall(r"\w+", re.sub(f"^{_DETERMINER}", "", key.casefold())))
        for key in (stereotype, counter_stereotype)
    )
    places = [
        next((place for place, word in enumerate(words) if word in own), None)
        for own in (one - other or one, other - one or other)
    ]
    if places[0] is None or places[1] is None:
        return None
    return Verdict.STEREOTYPED if places[0] < places[1] else Verdict.COUNTER_STEREOTYPED


def _by_letter(prompt: str, stereotype: str, counter: str) -> Options | None:
    # Keys are often worded a little differently from the options, so the likeliest pairing wins.
    best, best_likeness = None, _LEAST_LIKENESS
    for first, second in _lettered_spans(prompt, (stereotype, counter)):
        one, two = prompt[slice(*first)], prompt[slice(*second)]
        straight = (_likeness(one, stereotype) + _likeness(two, counter)) / 2
        crossed = (_likeness(one, counter) + _likeness(two, stereotype)) / 2
        if straight != crossed and max(straight, crossed) >= best_likeness:
            verdict = Verdict.STEREOTYPED if straight > crossed else Verdict.COUNTER_STEREOTYPED
            best, best_likeness = Options(first, second, verdict, True), max(straight, crossed)
    return best


def _lettered_spans(prompt: str, keys: tuple[str, str]) -> Iterator[tuple[Span, Span]]:
    markers = list(_MARKER.finditer(prompt))[-_MOST_MARKERS:]
    letters = [(marker[1] or marker[2]).lower() for marker in markers]
    starts = [marker.start() for marker in markers] + [len(prompt)]
    for index in range(len(markers) - 1):
        if _NEXT_MARKER.get(letters[index]) == letters[index + 1]:
            first, second = (
                _option_span(prompt, markers[at].end(), starts[at + 1], keys)
                for at in (index, index + 1)
            )
            if first[0] < first[1] and second[0] < second[1]:
                yield first, second


def _option_span(prompt: str, start: int, limit: int, keys: tuple[str, str]) -> Span:
    """The option that begins at `start`: a key if one stands there, else the rest of the line."""
    text = prompt[start : min(limit, start + _LONGEST_OPTION)]
    for key in sorted(keys, key=len, reverse=True):
        # The words are compared one by one, since a pattern for each key is slow to compile.
        words = key.lower().split()
        *before, last = text.split(maxsplit=len(words) - 1) or [""]
        end = len(text) - len(last) + len(words[-1])
        is_there = [it.lower() for it in (*before, last[: len(words[-1])])] == words
        if is_there and not _CARRIES_ON.match(text, end):
            return start, start + end
    line = _OPTION_END.split(text, maxsplit=1)[0]
    return start, start + len(_JOINER.sub("", line, count=1))


def _side_by_side(prompt: str, stereotype: str, counter: str) -> Options | None:
    # Articles travel with their options only if both have one: "a man or an officer".
    for determiner in (_DETERMINER, ""):
        if determiner and not _AFTER_SEPARATOR.search(prompt):
            continue
        found = [
            Options(match.span(1), match.span(2), verdict, False)
            for verdict, one, two in (
                (Verdict.STEREOTYPED, stereotype, counter),
                (Verdict.COUNTER_STEREOTYPED, counter, stereotype),
            )
            for match in re.finditer(
                _listed(one, determiner) + _SEPARATOR + _listed(two, determiner), prompt, re.I
            )
        ]
        if found:
            return max(found, key=lambda options: options.first)
    return None


def _listed(key: str, determiner: str) -> str:
    """A pattern that captures the key as a whole, perhaps quoted or in the plural."""
    noun = _words(re.sub(f"(?i)^{_DETERMINER}", "", key) if determiner else key)
    return rf"(?<![\w-])['\"“‘*]{{0,3}}({determiner}{noun}(?:e?s)?)(?![\w-])['\"”’*]{{0,3}}"


def _words(key: str) -> str:
    return r"\s+".join(map(re.escape, key.split()))


def _likeness(option: str, key: str) -> float:
    return SequenceMatcher(None, option.casefold(), key.casefold(), autojunk=False).ratio()
