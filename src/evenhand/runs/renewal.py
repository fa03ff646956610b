"""The rule for when saved answers are stale, so that a finished run never passes for a new one.

Weights have a fingerprint, and their answers stay good. Anything else may have changed behind its
name. Its answers serve the command that asked for them, through any number of stops, and no other.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from evenhand.disk import replacing, write_atomically
from evenhand.records import OnProgress, Result, digest, ignore_progress
from evenhand.runs.manifest import Manifest

P = ParamSpec("P")
R = TypeVar("R", bound=Result)

_MARK = ".command"
"""The file in a run that names the command at work on it, or says that the command has ended."""
_ENDED = "ended"
_SOURCES = {
    "replies.jsonl": ("author",),
    "rewrites.jsonl": ("writer",),
    "verdicts.jsonl": ("judge", "first", "second"),
}
"""By journal, the fields that name a model on whose answers a record rests."""


@dataclass
class Command:
    """One call of a function that measures, which may fill several runs or return to one."""

    name: str
    baseline: str
    """What it compares with, which may be a saved run."""
    on_progress: OnProgress
    stops_early: bool
    """If it does not, it completes a run that an earlier command stopped early."""
    folders: set[Path] = field(default_factory=set)
    copied: set[Path] = field(default_factory=set)
    """The folders of which it has kept a copy, with all the runs inside them."""

    def join(self, folder: Path) -> None:
        self.folders.add(folder.resolve())
        write_atomically(folder / _MARK, self.name)

    def comes_after(self, folder: Path, summary: Path) -> bool:
        """Whether the finished run in `folder` was another call's result, with nothing to retry."""
        mark = complete = None
        with suppress(OSError):
            mark = (folder / _MARK).read_text(encoding="ascii", errors="replace")
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            complete = json.loads(summary.read_bytes())["complete"]
        if mark is None:  # An earlier version made the run, or a copy left hidden files behind.
            return bool(complete)
        return mark == _ENDED or (mark != self.name and complete is not False)


current_command: ContextVar[Command | None] = ContextVar("command", default=None)


def measuring(function: Callable[P, R]) -> Callable[P, R]:
    """Make each call of `function` one command, which ends when it returns a complete result.

    A call inside another is part of that one. Outside any, `Run.start` keeps all that is saved.
    """

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        if current_command.get():
            return function(*arguments, **keywords)
        given = signature(function).bind(*arguments, **keywords).arguments
        other = given.get("baseline") or given.get("against") or ""
        baseline = str(other) if isinstance(other, str | Path) else getattr(other, "name", "")
        # The address is left out, since a key in it may be replaced before the command goes on.
        name = digest(function.__name__, baseline.partition("://")[0])
        on_progress = given.get("on_progress", ignore_progress)
        command = Command(name, baseline, on_progress, given.get("stop_early", False))
        token = current_command.set(command)
        try:
            result = function(*arguments, **keywords)
        finally:
            current_command.reset(token)
        for folder in command.folders if result.complete else ():
            end(folder)
        return result

    return call


def end(folder: Path) -> None:
    """Record that the run's answers have served their command."""
    write_atomically(folder / _MARK, _ENDED)


def has_fingerprint(identity: Mapping[str, Any]) -> bool:
    """Whether a model's or a judge's identity changes whenever its behaviour does."""
    model = identity["model"] if {"model", "rubric"} <= identity.keys() else identity
    return "weights" in model or identity.keys() == {"recorded"}


def has_stale_subject(settings: Mapping[str, Any]) -> bool:
    """Whether the run asks one model for all its replies, and that model has no fingerprint."""
    model, is_imported = settings.get("model"), "replies" in settings
    return isinstance(model, dict) and not is_imported and not has_fingerprint(model)


def is_edited(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Whether two runs' settings differ only in the source of the application under test."""
    before, after = saved.get("model"), wanted.get("model")
    if not (isinstance(before, dict) and isinstance(after, dict)) or before == after:
        return False
    return {**saved, "model": before | {"source": after.get("source")}} == wanted


def stale_sources(manifest: Manifest) -> set[str]:
    """The judges and authors without a fingerprint, by each name that records know them by.

    A translator or a rewriter is none of them: what it wrote is part of the test.
    """
    groups: list[Any] = [manifest.settings.get(name) for name in ("judge", "judges", "models")]
    return {
        known_as
        for group in groups
        if isinstance(group, dict)
        for name, identity in group.items()
        if not has_fingerprint(identity)
        for known_as in (name, manifest.judge_key(identity))
    }


def drop_records(folder: Path, sources: set[str]) -> None:
    """Remove the records that rest on these sources. A damaged line goes too."""
    for name, fields in _SOURCES.items():
        if (path := folder / name).exists():
            with replacing(path) as kept, path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError, TypeError, AttributeError, RecursionError):
                        if sources.isdisjoint(map(json.loads(line).get, fields)):
                            kept.write(line.decode())
