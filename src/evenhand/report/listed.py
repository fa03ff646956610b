"""A run as the page of its folder lists it, and the rule for when a newer one replaces it."""

import posixpath
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field

from evenhand.records import Answer, Record, digest
from evenhand.runs.manifest import Manifest

_TITLES = {
    "comparison": "Gate",
    "impact": "Impact table",
    "locate": "Location",
    "rubric": "Grading",
    "swap": "Swap test",
}
_FINGERPRINTS = ("weights", "source")
"""What changes in a model's identity when it is trained or edited."""

State = Literal["current", "earlier", "unfinished", "damaged"]


class ListedRun(Record):
    """One run on the page of its folder."""

    folder: str
    """From the folder that is reported on."""
    kind: str = ""
    title: str = "Run"
    model: str = ""
    date: datetime | None = None
    state: State
    """`earlier` if the same test was made again since, or the model has changed."""
    short_answer: Answer
    note: str = ""
    page: str = ""
    """The address of its own report, if it has one."""
    test: str = Field(default="", exclude=True)
    """A digest that it shares with the repeats of its test."""
    fingerprints: dict[str, Any] = Field(default_factory=dict, exclude=True)
    candidates: Sequence[str] = Field(default=(), exclude=True)
    """The folders that a comparison holds against its baseline."""

    @classmethod
    def of(
        cls, folder: str, manifest: Manifest | None, date: datetime | None = None, **fields: Any
    ) -> Self:
        if manifest is None:
            return cls(folder=folder, **fields)
        settings: dict[str, Any] = dict(manifest.settings)
        identity = it if isinstance(it := settings.get("model"), dict) else {"name": it or ""}
        model = str(identity.get("name", manifest.state.get("model", "")))
        prints = {name: identity[name] for name in _FINGERPRINTS if model and name in identity}
        runs = [posixpath.normpath(f"{folder}/{it}") for it in settings.get("runs", ())]
        # A repeat may have another seed, and a newer version of the model or the judge.
        same = {"seed": 0, "judge": 0, "runs": runs, "model": identity | dict.fromkeys(prints)}
        title = _TITLES.get(manifest.kind, manifest.kind.replace("-", " ").capitalize())
        subject = manifest.state.get("bias") or settings.get("source")
        title += f" of {model.partition('@http')[0]}" * bool(model) + f" ({subject})" * bool(
            subject
        )
        return cls(
            folder=folder,
            kind=manifest.kind,
            title=title,
            model=model,
            date=date or manifest.created,
            test=digest(manifest.kind, model, settings | same),
            fingerprints=prints,
            candidates=runs[1:],
            **fields,
        )


def with_earlier_marked(runs: Sequence[ListedRun]) -> Iterator[ListedRun]:
    """A problem stands until a repeat of its test settles it. Other results lapse sooner."""
    by_folder = {run.folder: run for run in runs}
    for run in runs:
        is_problem = run.short_answer.tone == "bad"
        reason = _why_replaced(run, runs, is_problem)
        compared = [by_folder.get(it) for it in run.candidates]
        if compared and all(it and _why_replaced(it, runs, is_problem) for it in compared):
            reason = reason or "What it compares has been tested again."
        is_earlier = reason and run.state == "current"
        yield run.model_copy(update={"state": "earlier", "note": reason}) if is_earlier else run


def _why_replaced(run: ListedRun, runs: Sequence[ListedRun], is_problem: bool) -> str:
    for later in (it for it in runs if it.date and run.date and it.date > run.date):
        is_settled = later.state == "current" and later.short_answer.tone != "caution"
        if later.test == run.test and (is_settled or not is_problem):
            return f"The same test was made again, in {later.folder}."
        has_changed = any(
            later.fingerprints.get(name, it) != it for name, it in run.fingerprints.items()
        )
        if later.model == run.model and has_changed and not is_problem:
            return f"The model had changed by the time of {later.folder}."
    return ""
