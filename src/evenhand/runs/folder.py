"""A run's folder: its manifest, its lock and its files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import JsonValue

from evenhand.disk import write_atomically, writing
from evenhand.errors import InputError
from evenhand.records import Result, digest
from evenhand.runs.changes import refuse_changes
from evenhand.runs.journal import Journal, R, count_records
from evenhand.runs.manifest import MANIFEST, Manifest, Settings, read_manifest

__all__ = ["REPORT", "Manifest", "Run", "Settings", "default_folder", "is_run"]

REPORT = "report.html"

_REVIEWS = {"labels.jsonl", "strata.jsonl"}
"""Reviewers write these beside the run, and may delete them to start again."""


class Run:
    """A folder of records. Reading needs no lock; write inside `start` or `locked`."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest

    @classmethod
    def open(cls, path: str | Path, kind: str | None = None) -> Self:
        """An existing run, which must be of `kind` if that is given."""
        run = cls._read(Path(path), kind)
        if loss := run._loss():
            raise InputError(
                f"{loss}. Restore it from a copy, or run the command that made the run again: it "
                "redoes what is missing."
            )
        return run

    @classmethod
    def _read(cls, path: Path, kind: str | None) -> Self:
        if not is_run(path):
            why = f"it has no {MANIFEST}" if os.path.lexists(path) else "there is no such folder"
            raise InputError(f"{path} is not a run: {why}. Give a run's folder.")
        manifest = read_manifest(path)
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
        with writing(path):
            _refuse_foreign(path)
        with _lock(path):
            run = cls(path, Manifest(kind=kind, settings=settings))
            if is_run(path):
                saved = cls._read(path, kind)
                # A first try that saved nothing (a misspelt name, say) must not block the second.
                if saved._has_records() or saved.manifest.settings == run.manifest.settings:
                    refuse_changes(path, saved.manifest.settings, run.manifest.settings)
                    run = saved
            run.remember(**{"finished": False} if run._loss() else {})
            yield run

    @contextmanager
    def locked(self) -> Iterator[Self]:
        with _lock(self.path):
            yield self

    def remember(self, **state: JsonValue) -> None:
        """Add to the manifest's state and save it."""
        journals = (path for path in sorted(self.path.glob("*.jsonl")) if path.name not in _REVIEWS)
        lines = {path.name: count_records(path) for path in journals}
        changes = {"state": self.manifest.state | state, "lines": lines}
        self.manifest = self.manifest.model_copy(update=changes)
        self.write(MANIFEST, self.manifest.as_text())

    def journal(self, name: str, record_type: type[R]) -> Journal[R]:
        return Journal(self.path / f"{name}.jsonl", record_type)

    def write(self, name: str, text: str) -> Path:
        write_atomically(self.path / name, text)
        return self.path / name

    def publish(self, result: Result, page: str) -> None:
        """Save what was derived from the records. The folder's own path stays out of it."""
        self.write("summary.json", result.model_dump_json(indent=2, exclude={"run"}))
        self.write(REPORT, page)

    def _loss(self) -> str | None:
        """What is left of a copy that broke off must not pass for the whole run."""
        for name, saved in self.manifest.lines.items():
            if (found := count_records(self.path / name)) < saved:
                return f"{self.path / name} has lost records: it holds {found:,} of {saved:,}"
        return None

    def _has_records(self) -> bool:
        return any(path.stat().st_size for path in self.path.glob("*.jsonl"))


def is_run(path: Path) -> bool:
    # Unlike `Path.is_file`, this says no to a name that is too long or in a closed folder.
    return os.path.isfile(path / MANIFEST)  # noqa: PTH113


def default_folder(name: str, settings: Settings) -> Path:
    """Where a run goes without --out: the same settings lead to the same folder, and resume."""
    stem = re.sub(r"[^\w.]+", "-", name.partition("@")[0].rstrip("/").rpartition("/")[2])
    return Path("runs") / f"{stem.strip('.-')[:60] or 'run'}-{digest(settings)[:8]}"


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
