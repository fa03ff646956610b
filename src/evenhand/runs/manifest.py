"""What a run says about itself, and how damage to that is noticed."""

import json
from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field, JsonValue

from evenhand._version import __version__
from evenhand.errors import InputError
from evenhand.records import Record, digest

FORMAT_VERSION = 1
REVISION = 1
MANIFEST = "manifest.json"

Settings = dict[str, JsonValue]


class Manifest(Record):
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

    def as_text(self) -> str:
        """With a checksum, so that each kind of run can trust its own settings and state."""
        content = json.loads(self.model_dump_json())
        return json.dumps(content | {"checksum": digest(content)}, indent=2, ensure_ascii=False)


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
        return Manifest.model_validate({"revision": 0} | content)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its rights.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or was not written by evenhand. Restore it from a copy, or use "
            "another folder."
        ) from error
