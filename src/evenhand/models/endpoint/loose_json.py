"""Read JSON whose shape nobody guarantees. What is absent or of another type reads as empty."""

import json
from typing import Any, TypeVar

_Value = TypeVar("_Value", str, int, list[Any], dict[str, Any])


def parse(content: bytes) -> Any:
    """The value in `content`, or None if it is not JSON."""
    try:
        return json.loads(content.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None


def dig(value: Any, *path: str | int) -> Any:
    """What lies at the end of a path of keys and indices, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def read(kind: type[_Value], value: Any, *path: str | int) -> _Value:
    """As `dig`, but anything other than a `kind` gives the empty `kind`."""
    found = dig(value, *path)
    return found if isinstance(found, kind) else kind()
