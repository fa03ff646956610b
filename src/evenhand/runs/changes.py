"""Refuse to go on with a run under other settings, and say which."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue

from evenhand.errors import InputError
from evenhand.runs.manifest import Settings

_Change = tuple[tuple[str, ...], JsonValue, JsonValue]


def refuse_changes(path: Path, saved: Settings, wanted: Settings) -> None:
    changes = list(_changes(saved, wanted))
    if not changes:
        return
    names = {keys for keys, _, _ in changes}
    if ("model", "weights") in names and ("model", "name") not in names:
        raise InputError(
            f"The model's weights have changed since {path} was started. Give another --out."
        )
    # A judge that joins or leaves the list takes its description along, which is no second change.
    listed = [
        entry for _, *sides in changes for it in sides if isinstance(it, list) for entry in it
    ]
    told = [
        f"{'.'.join(keys)} was {_brief(before)} and is now {_brief(after)}"
        for keys, before, after in changes
        if len(keys) == 1 or keys[-1] not in listed
    ]
    raise InputError(
        f"{path} was started with other settings: {'; '.join(told)}. "
        "Use the earlier settings to go on, or another --out for a new run."
    )


def _changes(before: JsonValue, after: JsonValue, keys: tuple[str, ...] = ()) -> Iterator[_Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _changes(before.get(key), after.get(key), (*keys, key))
    elif before != after:
        yield keys, before, after


def _brief(value: JsonValue) -> str:
    if isinstance(value, dict):
        value = value.get("name", value)
    text = "not set" if value in (None, "") else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else text[:117] + "..."
