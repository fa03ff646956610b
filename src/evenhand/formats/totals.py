"""Rows that sum a table up, which would be counted as data."""

import re
from collections.abc import Sequence

from evenhand.formats.readers import Line

_SUMMARY = re.compile(
    r"""
    [\s*]*
    (?: (?P<total>(?:grand|sub)?[\ _-]?totals?) | \S+\ total | total\ \S+
      | sum | mean | average | avg | median | count | overall | all
      | totale | totaal | gesamt | summe | somme | итого | 合计 | 合計 | 总计 | 합계
    )
    (?:\s*\([^()]*\))? [\s*:.]*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FIGURE = re.compile(r"[\d\s.,%/+−-]+")
_LEADING_CELLS = 3
_FOOTER_ROWS = 5


def row_of_totals(lines: Sequence[Line]) -> str | None:
    """The place of the first row that holds only a word such as "Total", and figures.

    A word that could also name a group, such as "Average", counts only if its column holds it
    once, in the first row or one of the last.
    """
    leading = {cell for _, cells in lines for cell in cells[:_LEADING_CELLS] if not cell.isdigit()}
    if not any(map(_SUMMARY.fullmatch, leading)):  # Several times quicker than the search below.
        return None
    for number, (place, cells) in enumerate(lines):
        for column, cell in enumerate(cells[:_LEADING_CELLS]):
            if not (word := _SUMMARY.fullmatch(cell)):
                continue
            if word["total"] and column == 0 and number == len(lines) - 1:
                return place
            others = [it for at, it in enumerate(cells) if it and at != column]
            if not (others and all(map(_FIGURE.fullmatch, others))):
                continue
            is_at_edge = number == 0 or number >= len(lines) - _FOOTER_ROWS
            if word["total"] or (is_at_edge and _count(lines, column, cell) == 1):
                return place
    return None


def _count(lines: Sequence[Line], column: int, cell: str) -> int:
    return sum(cells[column].casefold() == cell.casefold() for _, cells in lines)
