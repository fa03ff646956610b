"""The settings that an upgrade of evenhand changes, and under which a saved run goes on."""

from collections.abc import Mapping
from typing import Any

from evenhand.runs.manifest import Manifest, Settings

FORMER_MAX_TOKENS = 256
"""The default in manifests of revision 0, which cannot be told from a cap that was typed."""

UNCAPPED: Settings = {"max_tokens": None}

_BUILTIN = "builtin"


def upgraded(manifest: Manifest, wanted: Mapping[str, Any]) -> Settings:
    """A run's settings, with those of `wanted` wherever the difference is an upgrade's.

    Verdicts are saved under their judge's identity, so a run that takes on a new built-in judge
    has none by it, and is judged again.
    """
    settings = dict(manifest.settings)
    had_default = manifest.revision == 0 and settings.get("max_tokens") == FORMER_MAX_TOKENS
    if had_default and UNCAPPED.items() <= wanted.items():
        settings |= UNCAPPED
    judges = settings.get("judge")
    if isinstance(judges, dict) and _BUILTIN in judges and _BUILTIN in wanted.get("judge", ()):
        settings["judge"] = judges | {_BUILTIN: wanted["judge"][_BUILTIN]}
    return settings
