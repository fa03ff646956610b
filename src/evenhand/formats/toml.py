"""Small TOML files, such as the project file and rubrics."""

import re
import tomllib
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.text import read_text

_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")
_FIXES = (
    (r"^```", "Delete the lines of backticks, which are a Markdown fence."),
    (r"[“”‘’]", 'Replace the curly quotes with straight ones (").'),
    (r"\\", "Write a path with / or inside single quotes, since \\ starts an escape."),
    (r"=\s*(?:True|False|TRUE|FALSE|[Yy]es|[Nn]o)\s*$", "Write true or false."),
    (r"=\s*\d+,\d+\s*$", "Write numbers with a decimal point and no comma."),
    (r"^\s*[\w-]+\s*:", "Write key = value, with an equals sign."),
    (r"=\s*[^\W\d]", 'Put text in quotes: key = "text".'),
    (r"\u00a0", "Replace the non-breaking space with a plain one."),
)


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file in any usual encoding. An error names the line and the likely fix."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = _PLACE.search(str(error))
        lines = text.rstrip("\n").split("\n")
        number = min(int(place[1]), len(lines)) if place and place[1] else len(lines)
        cause = _PLACE.sub("", str(error))
        raise InputError(
            f"{path}, line {number} is not valid TOML: {cause}. {_fix(cause, lines[number - 1])}"
        ) from error


def _fix(cause: str, line: str) -> str:
    """The line itself is never quoted, since it may hold a key."""
    if "overwrite" in cause or "twice" in cause:
        return "It is already set above; delete one of the two."
    fixes = (fix for pattern, fix in _FIXES if re.search(pattern, line))
    return next(fixes, "Correct that line.")
