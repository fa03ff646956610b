"""Numbers as people write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)?"
    )
    for mark, grouping in ((".", ","), (",", "."))
}


def is_blank(text: str) -> bool:
    """Whether a cell in a column of numbers says that there is no number."""
    return text.strip().casefold() in _BLANKS


def readings(text: str) -> dict[str, float]:
    """What a cell is worth under each decimal mark that fits it: "1,234" has two values."""
    text = unicodedata.normalize("NFKC", text).strip().casefold().replace("−", "-")
    if text in _WORDS:
        return dict.fromkeys(_PATTERNS, _WORDS[text])
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    values = {
        mark: float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, ".")) / scale
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that a column proves it uses: "2,5" can only be read one way."""
    return {mark for found in map(readings, cells) if len(found) == 1 for mark in found}
