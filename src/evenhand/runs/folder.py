"""A run's folder: its manifest, its lock and its files."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import JsonValue

from evenhand.command_line import COMMAND, recorded_arguments
from evenhand.disk import new_folder, write_atomically, writing
from evenhand.errors import InputError
from evenhand.records import RUN, Progress, digest
from evenhand.redaction import public_settings
from evenhand.runs import renewal
from evenhand.runs.journal import Journal, R, count_records
from evenhand.runs.manifest import (
    FORMER_CAPS,
    LOOK,
    MANIFEST,
    UNCAPPED,
    Manifest,
    read_manifest,
    refuse_changes,
    without_attacks,
)
from evenhand.runs.manifest import Settings as Settings

REPORT = "report.html"
SUMMARY = "summary.json"
COMPARISON_FOLDER = "comparison"
"""The folder, inside a run's, of its comparison with a baseline."""

_REVIEWS = {"labels.jsonl", "strata.jsonl"}
"""Reviewers write these beside the run, and may delete them to start again."""
_EARLIER = "earlier"
_TRANSLATIONS = "translations.jsonl"
_FROM_ANSWERS = ("attacked", "selected")
"""The state that was decided by a run's verdicts."""
_FINISHED_BY_DEFAULT = ("leakage", "monitor", "replies", "teacher")
"""Saved runs of these kinds may record only that they are unfinished."""
_DIGITS = 8
"""How much of the settings' digest is in a default folder's name."""
_JUDGING = ("judges", "judge", "escalate_below", "rubric")
"""The settings that may change after a failed trial while the replies are kept."""


class Run:
    """A folder of records. Reading needs no lock; write inside `start` or `locked`."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest.settings

    @property
    def state(self) -> dict[str, Any]:
        return self.manifest.state

    @property
    def is_finished(self) -> bool:
        """Whether its command came to its end. Some calls may still await a retry."""
        by_default = self.manifest.kind in _FINISHED_BY_DEFAULT and not self.state.get("unfinished")
        return bool(self.state.get("finished", by_default))

    @classmethod
    def open(cls, path: str | Path, kind: str | None = None) -> Self:
        """An existing run, which must be of `kind` if that is given."""
        path = Path(path)
        if not is_run(path):
            why = f"it has no {MANIFEST}" if os.path.lexists(path) else "there is no such folder"
            raise InputError(f"{path} is not a run: {why}. Give a run's folder.")
        run = cls(path, read_manifest(path))
        run._require_kind(kind)
        if loss := run._loss():
            raise InputError(
                f"{loss}. Restore it from a copy, or run the command that made the run again: it "
                "redoes what is missing."
            )
        return run

    @classmethod
    @contextmanager
    def start(cls, path: str | Path, kind: str, settings: Settings) -> Iterator[Self]:
        """Lock the folder and begin a run in it, or go on with the same run.

        The answers of a finished run that may be stale are set aside, as `renewal` decides.
        """
        path, settings = Path(path), public_settings(settings)
        with writing(path):
            _refuse_foreign(path)
        with _lock(path):
            run = cls(path, Manifest(kind=kind, settings=settings))
            command = renewal.current_command.get()
            if not (renewal.has_stale_subject(settings) or renewal.stale_sources(run.manifest)):
                command = None
            if is_run(path):
                saved = cls(path, read_manifest(path))
                has_result = saved.is_finished and "failed_trial" not in saved.state
                run = saved._continued_as(run)
                is_completing = saved.state.get(LOOK) and not (command and command.stops_early)
                if command and has_result and run is saved and not is_completing:
                    run._renew(command)
                if command and path.resolve() not in command.folders and run._has_records():
                    run.manifest.state["resumed"] = renewal.has_stale_subject(settings)
            if command:
                command.join(path)
            run.manifest.state.pop(COMMAND, None)
            if typed := recorded_arguments(path, RUN):
                run.manifest.state[COMMAND] = [*typed]
            run.update_state(**{"finished": False} if run._loss() else {})
            yield run

    def _require_kind(self, kind: str | None) -> None:
        if kind and self.manifest.kind != kind:
            raise InputError(
                f"{self.path} holds a run of kind {self.manifest.kind!r}, where one of kind "
                f"{kind!r} is needed. Give another folder."
            )

    def _continued_as(self, new: Self) -> Self:
        """This run under the new one's settings, or the new one if this one has nothing to keep."""
        if self.manifest.kind != new.manifest.kind == self.manifest.current_kind:
            self._start_over()
            return new
        self._require_kind(new.manifest.kind)
        wanted, state = new.settings, dict(self.state)
        # A first try that saved nothing (a misspelt name, say) must not block the second.
        if self.settings != wanted and not self._has_records():
            return new
        wanted = self.manifest.with_own_attacks(wanted)
        if renewal.is_edited(self.settings, wanted):
            copy = self._start_over()
            if command := renewal.current_command.get():
                note = (
                    f"The application was edited, and is asked afresh. Its run is kept in {copy}."
                )
                command.on_progress(Progress(note=note))
            return new
        settings = self.manifest.upgraded(wanted)
        failed = state.pop("failed_trial", None)
        if failed and not (self.path / "labels.jsonl").exists():
            judging = {name: wanted[name] for name in _JUDGING if name in wanted}
            # Other judges may be able to read the replies that are saved.
            if failed == "replies" and (settings == wanted or settings | judging != wanted):
                self._start_over()
                return new
            settings |= judging
        refuse_changes(self.path, settings, wanted)
        self.manifest = self.manifest.model_copy(update={"state": state})
        self.change_settings(wanted)
        return self

    def change_settings(self, settings: Settings) -> None:
        """Go on under other settings. The next `update_state` saves them and the former ones."""
        if former := {name: it for name, it in self.settings.items() if it != settings.get(name)}:
            earlier = [*self.state.get("earlier_settings", ()), former]
            state = self.state | {"earlier_settings": earlier}
            self.manifest = self.manifest.model_copy(update={"settings": settings, "state": state})

    def keep_copy(self) -> Path:
        """Copy the run, with the runs inside it, to `earlier/N` before its records are replaced."""
        copies = (self.path / _EARLIER / str(number) for number in count(1))
        copy = next(folder for folder in copies if not os.path.lexists(folder))
        left_out = shutil.ignore_patterns(".*", _EARLIER)
        with new_folder(copy) as draft:
            shutil.copytree(
                self.path,
                draft,
                ignore=left_out,
                copy_function=shutil.copyfile,
                ignore_dangling_symlinks=True,
                dirs_exist_ok=True,
            )
            for run in _runs(path.parent for path in sorted(draft.rglob(MANIFEST))):
                run.forget_secrets()
            for comparison in _runs([draft / COMPARISON_FOLDER]):
                comparison._follow_move(self.path.resolve())
        return copy

    def forget_secrets(self) -> None:
        """Clear the files in which an earlier version saved a key. `report` draws them again."""
        if self.manifest.had_secrets:
            self.write(MANIFEST, self.manifest.as_text())
            with writing(self.path):
                for name in (SUMMARY, REPORT):
                    (self.path / name).unlink(missing_ok=True)

    def _follow_move(self, origin: Path) -> None:
        """Have a comparison that was copied out of `origin` find the runs that lie outside that."""
        manifest = self.manifest.model_copy(deep=True)
        for paths in (manifest.settings.get("runs"), manifest.state.get("judged")):
            if isinstance(paths, list):
                for place, path in enumerate(map(str, paths)):
                    if not (origin / COMPARISON_FOLDER / path).resolve().is_relative_to(origin):
                        paths[place] = str(Path("..", "..", path))
        self.write(MANIFEST, manifest.as_text())

    def _start_over(self) -> Path:
        copy = self.keep_copy()
        self._remove(*self.path.glob("*.jsonl"))
        return copy

    def _renew(self, command: renewal.Command) -> None:
        """If an earlier command came to this result, keep a copy and drop its stale answers."""
        here = self.path.resolve()
        if os.path.realpath(command.baseline or os.devnull) == str(here):
            raise InputError(f"{self.path} is the baseline. Give --out another folder.")
        # The copies that `compare --judge` makes have no summary but that of their comparison.
        summaries = (it / SUMMARY for it in (here, *here.parents[:2]) if is_run(it))
        if not command.comes_after(here, next(filter(Path.exists, summaries), here / SUMMARY)):
            return
        renewal.end(self.path)  # After a kill from here on, the next command does all this again.
        if command.copied.isdisjoint(here.parents):
            command.copied.add(here)
            note = (
                f"The finished run of {self.manifest.created:%Y-%m-%d} is kept in "
                f"{self.keep_copy()}. Models that may have changed since then are asked again."
            )
            command.on_progress(Progress(note=note))
        if renewal.has_stale_subject(self.settings):
            self._remove(*(it for it in self.path.glob("*.jsonl") if it.name != _TRANSLATIONS))
            state = {}
        else:
            renewal.drop_records(self.path, renewal.stale_sources(self.manifest))
            self._remove()
            state = {name: it for name, it in self.state.items() if name not in _FROM_ANSWERS}
        self.manifest = Manifest(
            kind=self.manifest.kind, settings=self.settings, state=state | {"finished": False}
        )
        self.update_state()

    def _remove(self, *journals: Path) -> None:
        """Delete these journals, and all that was derived from the run's records."""
        with writing(self.path):
            for path in (*journals, self.path / SUMMARY, self.path / REPORT):
                path.unlink(missing_ok=True)
            for nested in _runs([self.path / COMPARISON_FOLDER]):
                if nested.manifest.kind == "comparison":
                    shutil.rmtree(nested.path)

    def locked(self) -> AbstractContextManager[None]:
        return _lock(self.path)

    def update_state(self, **state: JsonValue) -> None:
        """Add to the manifest's state and save it."""
        journals = (path for path in sorted(self.path.glob("*.jsonl")) if path.name not in _REVIEWS)
        lines = {path.name: count_records(path) for path in journals}
        changes = {"state": self.manifest.state | state, "lines": lines}
        self.manifest = self.manifest.model_copy(update=changes)
        self.write(MANIFEST, self.manifest.as_text())

    def journal(self, name: str, record_type: type[R], *key_fields: str) -> Journal[R]:
        """The file `name.jsonl`, whose records are known by `key` unless other fields are named."""
        return Journal(self.path / f"{name}.jsonl", record_type, key_fields or ("key",))

    def write(self, name: str, text: str) -> None:
        write_atomically(self.path / name, text)

    def _loss(self) -> str | None:
        """Which journal has fewer records than were saved, as after a copy that broke off."""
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
    """Where a run goes without --out: the same settings lead to the same folder, and resume.

    A run that was begun before an upgrade keeps the folder that its settings led to then.
    """
    settings = without_attacks(public_settings(settings))
    folder = _named(name, settings)
    if os.path.lexists(folder):
        return folder
    for cap in sorted({*FORMER_CAPS.values()}) if UNCAPPED.items() <= settings.items() else ():
        # Not every folder is named by its own manifest: one may hold the runs of many models.
        former = _named(name, settings | {"max_tokens": cap})
        if any(run.manifest.former_cap == cap for run in _runs([former, *former.glob("*")])):
            return former
    earlier = (
        run
        for run in default_runs(name)
        if without_attacks(run.manifest.upgraded(settings)) == settings
    )
    return next((run.path for run in earlier), folder)


def default_runs(name: str) -> Iterator[Run]:
    """The runs that `default_folder` has placed under this name, whatever their settings."""
    folder = _named(name, {})
    return _runs(sorted(folder.parent.glob(folder.name[:-_DIGITS] + "[0-9a-f]" * _DIGITS)))


def _named(name: str, settings: Settings) -> Path:
    stem = re.sub(r"[^\w.]+", "-", name.partition("@")[0].rstrip("/").rpartition("/")[2])
    return Path("runs") / f"{stem.strip('.-')[:60] or 'run'}-{digest(settings)[:_DIGITS]}"


def _runs(folders: Iterable[Path]) -> Iterator[Run]:
    for folder in filter(is_run, folders):
        with suppress(InputError):  # Damage to another run must not stop this one.
            yield Run(folder, read_manifest(folder))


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
