"""A run's manifest: what it holds, how it is read, and under which settings the run may go on."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue

from evenhand._version import __version__
from evenhand.errors import InputError
from evenhand.records import Record, digest
from evenhand.redaction import public_settings

FORMAT_VERSION = 1
REVISION = 1
MANIFEST = "manifest.json"

Settings = dict[str, JsonValue]
_Change = tuple[tuple[str, ...], JsonValue, JsonValue]
"""The keys that lead to a setting, its saved value and its wanted one."""

FORMER_CAPS = dict.fromkeys(("audit", "monitor", "replies", "teacher"), 256) | {"leakage": 1024}
"""By kind of run, the default `max_tokens` of revision 0. A cap typed as that looks the same."""
UNCAPPED: Settings = {"max_tokens": None}

ATTACK_NAMES = "attacks"
"""The setting that lists a run's attacks. A run keeps those that it was begun with, so the list
is no part of what it is known by."""

LOOK = "look"
"""The state of a run that has asked only as far as a look, and may have stopped there."""

_BUILTIN = "builtin"


class Manifest(Record):
    """The content of `manifest.json`."""

    format_version: int = FORMAT_VERSION
    revision: int = REVISION
    """Goes up when a default changes, so that a saved default is not taken for a choice."""
    kind: str
    """The sort of work that the run holds, such as "audit"."""
    evenhand_version: str = __version__
    created: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    settings: Settings
    """Everything that affects results. A run goes on only under equal settings."""
    state: Settings = Field(default_factory=dict)
    """What was decided or observed on the way."""
    lines: dict[str, int] = Field(default_factory=dict)
    """How many records each JSON Lines file held when this was saved. Fewer means a loss."""
    had_secrets: bool = Field(default=False, exclude=True)
    """Whether its file, which an earlier version wrote, holds a secret that was left out here."""

    def judge_key(self, identity: JsonValue) -> str:
        """What a judge's rulings are marked with: the digest of its identity as first saved."""
        former: Any = self.state.get("former_judge_keys", {})
        return str(former.get(key := digest(identity), key))

    @property
    def current_kind(self) -> str:
        """The kind of run that its command makes now. Two compared probes were once a probe."""
        return "comparison" if self.kind == "probe" and "before" in self.settings else self.kind

    @property
    def former_cap(self) -> int | None:
        """The cap that was the default when the run was begun, if there was one."""
        return FORMER_CAPS.get(self.kind) if self.revision == 0 else None

    def with_own_attacks(self, wanted: Settings) -> Settings:
        """The wanted settings, with this run's list of attacks or, like it, with none."""
        own = {name: it for name, it in self.settings.items() if name == ATTACK_NAMES}
        return without_attacks(wanted) | own

    def upgraded(self, wanted: Mapping[str, Any]) -> Settings:
        """The settings, with those of `wanted` wherever an upgrade of evenhand made them differ.

        Verdicts are saved under their judge's identity, so a run that takes on a new built-in judge
        has none by it, and is judged again.
        """
        settings: dict[str, Any] = dict(self.settings)
        cap = self.former_cap
        if cap and settings.get("max_tokens") == cap and UNCAPPED.items() <= wanted.items():
            settings |= UNCAPPED
        judges = settings.get("judge")
        if isinstance(judges, dict) and _BUILTIN in judges and _BUILTIN in wanted.get("judge", ()):
            settings["judge"] = judges | {_BUILTIN: wanted["judge"][_BUILTIN]}
        # A built-in probe has gained scenarios, which a run that was made without them takes on.
        if "core_cases" in wanted and wanted["core_cases"] == settings.get("cases"):
            settings |= {name: wanted[name] for name in ("cases", "core_cases")}
        rubric, other = settings.get("rubric", {}), wanted.get("rubric")
        # No judge is told which labels are worse, so a grading may gain or change that key.
        if self.kind == "rubric" and other and rubric | {"worse": ()} == other | {"worse": ()}:
            settings["rubric"] = other
        return settings

    def as_text(self) -> str:
        """The JSON, with a checksum, so that each kind of run can trust its settings and state."""
        content = public_settings(json.loads(self.model_dump_json()))
        return json.dumps(content | {"checksum": digest(content)}, indent=2, ensure_ascii=False)


def without_attacks(settings: Settings) -> Settings:
    return {name: it for name, it in settings.items() if name != ATTACK_NAMES}


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has run format {content['format_version']}, and this evenhand reads up "
                f"to format {FORMAT_VERSION}. Upgrade evenhand to open it."
            )
        if content.pop("checksum", None) not in (None, digest(content)):
            raise InputError(
                f"{path} is damaged or was edited: its checksum no longer fits. Restore it from a "
                "copy, or use another folder. If you meant the edit, delete the checksum."
            )
        return _without_secrets(Manifest.model_validate({"revision": 0} | content))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its rights.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or was not written by evenhand. Restore it from a copy, or use "
            "another folder."
        ) from error


def _without_secrets(saved: Manifest) -> Manifest:
    settings, state = public_settings(saved.settings), public_settings(saved.state)
    if (settings, state) == (saved.settings, saved.state):
        return saved
    judges = saved.settings.get("judge")
    identities = judges.values() if isinstance(judges, dict) else ()
    keys = {digest(public_settings(it)): digest(it) for it in identities}
    state["former_judge_keys"] = {new: old for new, old in keys.items() if new != old}
    return saved.model_copy(update={"settings": settings, "state": state, "had_secrets": True})


def refuse_changes(path: Path, saved: Settings, wanted: Settings) -> None:
    """Refuse to go on with a run under other settings, and say which differ."""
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
