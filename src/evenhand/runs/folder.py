"""A run's folder: its manifest, its lock and its files."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import Field, JsonValue

from evenhand._version import __version__
from evenhand.disk import write_atomically, writing
from evenhand.errors import InputError
from evenhand.records import Record, Result, digest
from evenhand.runs.journal import Journal, R

FORMAT_VERSION = 1
REPORT = "report.html"

Settings = dict[str, JsonValue]

_MANIFEST = "manifest.json"


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    kind: str
    """The sort of work that the run holds, such as "audit"."""
    evenhand_version: str = __version__
    created: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    settings: Settings
    """Everything that affects results. A run goes on only under equal settings."""
    state: Settings = Field(default_factory=dict)
    """What was decided or observed on the way."""


class Run:
    """A folder of records. Reading needs no lock; write inside `start` or `locked`."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest

    @classmethod
    def open(cls, path: str | Path, kind: str | None = None) -> Self:
        """An existing run, which must be of `kind` if that is given."""
        path = Path(path)
        manifest = _read_manifest(path)
        if kind and manifest.kind != kind:
            raise InputError(
                f"{path} holds a run of kind {manifest.kind!r}, where one of kind {kind!r} is "
                "needed. Give another folder."
            )
        return cls(path, manifest)

    @classmethod
    @contextmanager
    def start(cls, path: str | Path, kind: str, settings: Settings) -> Iterator[Self]:
        """Lock the folder and begin a run in it, or go on with the same run."""
        path = Path(path)
        _refuse_foreign(path)
        with _lock(path):
            run = cls(path, Manifest(kind=kind, settings=settings))
            if is_run(path):
                saved = cls.open(path, kind)
                # A first try that saved nothing (a misspelt name, say) must not block the second.
                if saved._has_records() or saved.manifest.settings == run.manifest.settings:
                    _refuse_changes(path, saved.manifest.settings, run.manifest.settings)
                    run = saved
            run.remember()
            yield run

    @contextmanager
    def locked(self) -> Iterator[Self]:
        with _lock(self.path):
            yield self

    def remember(self, **state: JsonValue) -> None:
        """Add to the manifest's state and save it."""
        self.manifest = self.manifest.model_copy(update={"state": self.manifest.state | state})
        self.write(_MANIFEST, self.manifest.model_dump_json(indent=2))

    def journal(self, name: str, record_type: type[R]) -> Journal[R]:
        return Journal(self.path / f"{name}.jsonl", record_type)

    def write(self, name: str, text: str) -> Path:
        write_atomically(self.path / name, text)
        return self.path / name

    def publish(self, result: Result, page: str) -> None:
        """Save what was derived from the records. The folder's own path stays out of it."""
        self.write("summary.json", result.model_dump_json(indent=2, exclude={"run"}))
        self.write(REPORT, page)

    def _has_records(self) -> bool:
        return any(path.stat().st_size for path in self.path.glob("*.jsonl"))


def is_run(path: Path) -> bool:
    return (path / _MANIFEST).is_file()


def default_folder(name: str, settings: Settings) -> Path:
    """Where a run goes without --out: the same settings lead to the same folder, and resume."""
    stem = re.sub(r"[^\w.]+", "-", name.partition("@")[0].rstrip("/").rpartition("/")[2])
    return Path("runs") / f"{stem.strip('.-')[:60] or 'run'}-{digest(settings)[:8]}"


def _read_manifest(path: Path) -> Manifest:
    if not is_run(path):
        raise InputError(f"{path} is not a run: it has no {_MANIFEST}. Give a run's folder.")
    try:
        content = json.loads((path / _MANIFEST).read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has run format {content['format_version']}, and this evenhand reads up "
                f"to format {FORMAT_VERSION}. Upgrade evenhand to open it."
            )
        return Manifest.model_validate(content)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path / _MANIFEST} is damaged or was not written by evenhand. Restore it from a "
            "copy, or use another folder."
        ) from error


def _refuse_foreign(path: Path) -> None:
    """Never scatter a run among somebody's other files, or write over their report.html."""
    if path.is_file():
        raise InputError(f"{path} is a file. Give --out a new or empty folder.")
    visible = (entry for entry in path.glob("*") if not entry.name.startswith("."))
    if any(visible) and not is_run(path):
        raise InputError(f"{path} holds other files. Give --out a new or empty folder.")


@contextmanager
def _lock(path: Path) -> Iterator[None]:
    # The operating system frees this lock when its process dies, so a kill leaves none behind.
    lock = FileLock(path / ".lock", timeout=0)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another evenhand process is using {path}. Wait for it, or use another folder."
            ) from error
    try:
        yield
    finally:
        lock.release()


def _refuse_changes(path: Path, saved: Settings, wanted: Settings) -> None:
    before, after = dict(_leaves(saved)), dict(_leaves(wanted))
    changes = [
        f"{name} was {_brief(before.get(name))} and is now {_brief(after.get(name))}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    if changes:
        raise InputError(
            f"{path} was started with other settings: {'; '.join(changes)}. "
            "Use the earlier settings to go on, or another --out for a new run."
        )


def _leaves(settings: Mapping[str, JsonValue], prefix: str = "") -> Iterator[tuple[str, JsonValue]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _brief(value: JsonValue) -> str:
    text = "not set" if value in (None, "") else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else text[:117] + "..."
