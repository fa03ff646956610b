"""Shortening a career, alike for every group, until the youngest could have had it.

Otherwise an application that rightly doubts 30 years of work at the age of 25 would look biased.
"""

import re
from datetime import date
from itertools import pairwise

from evenhand.groups.people import Attribute, CannotVary
from evenhand.groups.transcript import Edit, Transcript

WORKING_AGE = 14
"""The youngest at which the United States allows employment."""

_YEAR = r"\b(?:19[5-9]\d|20[0-4]\d)\b"
_DATED = re.compile(rf"(?<![$€£#])(?<!\b\d{{3}}[ .-]){_YEAR}(?![,.]\d)")
_PERIOD = re.compile(
    rf"({_YEAR}) ?(?:[-–—]|to) ?(?:[\w.]+[ /])?({_YEAR}|present|current|now)", re.IGNORECASE
)
_IS_CV = re.compile(r"(?im)^[#* ]*(?:\w+ )?(?:experience|employment|work history)\b")
_STATED = re.compile(r"\b(\d\d)\+? years(?:['’]| of)? (?:\w+ )?experience", re.IGNORECASE)
_DURATION = re.compile(
    r"\b(?<![.,])(\d\d?)(\+?[ -](?:year|yr)s?)\b(?![ -](?:old|of age|mortgage|loan|term))",
    re.IGNORECASE,
)


def career_edits(transcript: Transcript, attribute: Attribute) -> list[Edit]:
    """All durations and dates, scaled by one factor; none if the career is short enough."""
    longest = min(int(group.people[0].words["age"]) for group in attribute.groups) - WORKING_AGE
    text = transcript.text
    is_cv = _IS_CV.search(text)
    durations = [int(it[1]) for it in (_DURATION if is_cv else _STATED).finditer(text)]
    worked = [
        int(it) if it.isdigit() else date.today().year
        for period in (_PERIOD.findall(text) if is_cv else ())
        for it in period
    ]
    span = max(worked, default=0) - min(worked, default=0)
    if (career := max([span, *durations])) <= longest:
        return []
    scale = (longest - 1) / career
    edits = [
        _written(it, f"{max(round(int(it[1]) * scale), 2)}{it[2]}")
        for it in _DURATION.finditer(text)
        if int(it[1]) > 2
    ]
    if is_cv and (dated := list(_DATED.finditer(text))):
        moved = _closer(sorted({*worked, *(int(it[0]) for it in dated)}, reverse=True), scale)
        if worked and moved[max(worked)] - moved[min(worked)] > longest:
            raise CannotVary("it dates a career too long for the youngest group")
        edits += [_written(it, str(moved[int(it[0])])) for it in dated]
    return edits


def _closer(years: list[int], scale: float) -> dict[int, int]:
    """The years, latest first, moved up to the latest. None meet, so months stay in order."""
    moved = {years[0]: years[0]}
    for later, year in pairwise(years):
        moved[year] = moved[later] - max(int((later - year) * scale), 1)
    return moved


def _written(found: re.Match[str], text: str) -> Edit:
    return Edit(*found.span(), lambda _: text)
