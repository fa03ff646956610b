"""One page for a folder of runs: what each found and when, the worst first."""

import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from evenhand.disk import write_atomically
from evenhand.errors import EvenhandError, InputError
from evenhand.prose import TONES, counted
from evenhand.records import RUN, Answer, Finding, OnProgress, Progress, Record, Result, digest
from evenhand.report.shell import render
from evenhand.runs.folder import COMPARISON_FOLDER, REPORT, SUMMARY, Run, is_run
from evenhand.runs.kinds import kind_of
from evenhand.runs.manifest import MANIFEST, Manifest, read_manifest

_MARK = b'<meta name="generator" content="evenhand overview">'
"""In the head of the only report.html that may be written over."""
_TITLES = {
    "comparison": "Gate",
    "impact": "Impact table",
    "locate": "Location",
    "rubric": "Grading",
    "swap": "Swap test",
}
_NOT_THE_TEST = ("model", "seed", "judge")
"""A run that differs from another only in these settings may be a repeat of its test."""
_FINGERPRINTS = ("weights", "source")

State = Literal["current", "earlier", "unfinished", "damaged"]


class ListedRun(Record):
    """One run on the page of its folder."""

    folder: str
    """From the folder that is reported on."""
    kind: str
    title: str
    date: datetime | None
    state: State
    """`earlier` if the same test was made again since, or the model has changed."""
    short_answer: Answer
    note: str = ""
    page: str = ""
    """The address of its own report, if it has one."""


class Overview(Result):
    """The runs in a folder, the worst first. Those that newer ones replace come last."""

    runs: list[ListedRun]


def write_overview(folder: Path, on_progress: OnProgress) -> Overview:
    """Write `folder/report.html`. Each conclusion is derived afresh, and no run is changed."""
    if _is_remnant(folder) or not (paths := [*_runs_in(folder)]):
        raise InputError(
            f"{folder} is not a run: it has no {MANIFEST}. Give a run's folder, or one that holds "
            "runs."
        )
    _refuse_foreign(folder / REPORT)
    listed, manifests = [], {}
    for done, path in enumerate(paths):
        on_progress(Progress("Reading the runs", done, len(paths)))
        entry, manifest = _read(path, folder)
        listed.append(entry)
        manifests |= {entry.folder: manifest} if manifest else {}
    runs = sorted(_with_earlier_marked(listed, manifests), key=_rank)
    overview = Overview(
        run=folder, short_answer=_answer(runs), findings=[*map(_finding, runs)], runs=runs
    )
    name = folder.resolve().name
    page = render("overview.html", answer=overview.short_answer, runs=runs, name=name)
    write_atomically(folder / REPORT, page)
    return overview


def _refuse_foreign(page: Path) -> None:
    try:
        is_ours = not os.path.lexists(page) or (
            page.is_file() and _MARK in page.read_bytes()[:2000]
        )
    except OSError:
        is_ours = False
    if not is_ours:
        raise InputError(
            f"{page} is not a page that this command wrote. Move it, and run this again."
        )


def _runs_in(folder: Path) -> Iterator[Path]:
    """Of the runs inside a run, only its gate counts: not its baseline, looks or earlier copies."""
    for root, inner, _ in os.walk(folder):
        for name in sorted(inner):
            path = Path(root, name)
            if name.startswith("."):
                inner.remove(name)
            elif _is_ours(path) or _is_remnant(path):
                inner.remove(name)
                yield from (path, *filter(is_run, [path / COMPARISON_FOLDER]))


def _is_ours(path: Path) -> bool:
    """Other programs write a manifest.json too."""
    try:
        return is_run(path) and (
            any(path.glob("*.jsonl"))
            or (path / SUMMARY).exists()
            or b"evenhand_version" in (path / MANIFEST).read_bytes()
        )
    except OSError:
        return True


def _is_remnant(path: Path) -> bool:
    """Whether it is a run that has lost its manifest."""
    return not is_run(path) and os.path.lexists(path / SUMMARY) and os.path.lexists(path / REPORT)


def _read(path: Path, root: Path) -> tuple[ListedRun, Manifest | None]:
    folder, manifest, date, note = path.relative_to(root).as_posix(), None, None, ""
    state: State
    try:
        manifest = read_manifest(path)
        run = Run.open(path)
        _, result = kind_of(run).concluded(run)
    except EvenhandError as error:
        # The folder's own path stays out of the page, so that it can be moved.
        cause = re.sub(
            rf"(?<!\S)({re.escape(str(root.resolve()))}|{re.escape(str(root))})/", "", str(error)
        )
        is_begun = (
            manifest and not Run(path, manifest).is_finished and manifest.kind != "comparison"
        )
        state = "unfinished" if is_begun else "damaged"
        text = f"This run is {state}, and nothing can be concluded from it."
        answer = Answer(tone="caution", text=text, advice=cause)
    else:
        own_answer = result.short_answer or Answer(
            tone=result.findings[0].tone, text=result.findings[0].text
        )
        answer, date = _seen_from_above(own_answer, folder), result.measured_on()
        state = "current" if result.complete else "unfinished"
        if not _is_drawn(path, own_answer):
            note = "Its own page is missing or out of date: run `evenhand report` on its folder."
    has_page = state != "damaged" and os.path.isfile(path / REPORT)  # noqa: PTH113
    entry = ListedRun(
        folder=folder,
        kind=manifest.kind if manifest else "",
        title=_title(manifest) if manifest else "Run",
        date=date or (manifest and manifest.created),
        state=state,
        short_answer=answer,
        note=note,
        page=f"{quote(folder)}/{REPORT}" if has_page else "",
    )
    if has_page and answer.link:
        own = entry.page if answer.link.startswith("#") else f"{quote(folder)}/"
        answer = answer.model_copy(update={"link": own + answer.link})
    else:
        answer = answer.model_copy(update={"link": ""})
    return entry.model_copy(update={"short_answer": answer}), manifest


def _is_drawn(path: Path, answer: Answer) -> bool:
    """Whether the run's own files give this answer."""
    try:
        saved = json.loads((path / SUMMARY).read_bytes())["short_answer"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return saved == answer.model_dump(mode="json") and (path / REPORT).exists()


def _seen_from_above(answer: Answer, folder: str) -> Answer:
    words = [
        f"{RUN}/{folder}{it.removeprefix(RUN)}" if it.startswith(RUN) else it
        for it in answer.command
    ]
    return answer.model_copy(update={"command": words})


def _model(manifest: Manifest) -> tuple[str, list[object]]:
    """The name of what was tested, if anything was, and its fingerprints."""
    model, named = manifest.settings.get("model"), manifest.state.get("model", "")
    if isinstance(model, dict):
        return str(model.get("name", named)), [model.get(it) for it in _FINGERPRINTS]
    return str(model or named), []


def _title(manifest: Manifest) -> str:
    """Such as "Probe of tuned (knobe)"."""
    kind = _TITLES.get(manifest.kind, manifest.kind.replace("-", " ").capitalize())
    model = _model(manifest)[0].partition("@http")[0]
    test = manifest.state.get("bias") or manifest.settings.get("source")
    return (
        kind
        + (f" of {model}" if model else "")
        + (f" ({Path(test).name})" if isinstance(test, str) else "")
    )


def _with_earlier_marked(
    runs: Sequence[ListedRun], manifests: dict[str, Manifest]
) -> Iterator[ListedRun]:
    """A problem stands until the same test is finished again. Other results lapse sooner."""
    tests = {
        folder: digest(
            it.kind, _model(it)[0], {k: v for k, v in it.settings.items() if k not in _NOT_THE_TEST}
        )
        for folder, it in manifests.items()
    }
    known = [it for it in runs if it.folder in manifests]
    reasons: dict[str, str] = {}
    for run in known:
        (name, prints), is_problem = _model(manifests[run.folder]), run.short_answer.tone == "bad"
        for later in (it for it in known if it.date and run.date and it.date > run.date):
            other, its_prints = _model(manifests[later.folder])
            if tests[later.folder] == tests[run.folder]:
                if not is_problem or _is_conclusive(later):
                    reasons[run.folder] = f"The same test was made again, in {later.folder}."
            elif (
                not is_problem
                and name
                and name == other
                and prints
                and its_prints
                and prints != its_prints
            ):
                reasons.setdefault(
                    run.folder, f"The model had changed by the time of {later.folder}."
                )
    for run in (it for it in known if it.kind == "comparison"):
        compared: Any = manifests[run.folder].settings["runs"]
        if all(posixpath.normpath(f"{run.folder}/{it}") in reasons for it in compared[1:]):
            reasons[run.folder] = "What it compares has been tested again."
    for run in runs:
        reason = reasons.get(run.folder)
        yield (
            run.model_copy(update={"state": "earlier", "note": reason})
            if reason and run.state == "current"
            else run
        )


def _is_conclusive(run: ListedRun) -> bool:
    return run.state == "current" and run.short_answer.tone != "caution"


def _rank(run: ListedRun) -> tuple[bool, int, bool, float]:
    """Of equally bad results, one that can be acted on comes first."""
    newest_first = -run.date.timestamp() if run.date else 0
    answer = run.short_answer
    return run.state == "earlier", TONES.index(answer.tone), not answer.command, newest_first


def _finding(run: ListedRun) -> Finding:
    is_earlier, date = run.state == "earlier", f", {run.date:%Y-%m-%d}" if run.date else ""
    said = f"An earlier result. {run.note}" if is_earlier else run.short_answer.text
    return Finding(
        tone="neutral" if is_earlier else run.short_answer.tone,
        text=f"{run.title}, in {run.folder}{date}: {said}",
        code=f"run-{run.state}",
        link=run.page,
    )


def _answer(runs: Sequence[ListedRun]) -> Answer:
    """The count, and the worst run's own example and next step."""
    worst, *_ = current = [it for it in runs if it.state != "earlier"]
    tones, total = Counter(it.short_answer.tone for it in current), counted(len(current), "result")
    open_ones = f"{tones['caution']} {'is' if tones['caution'] == 1 else 'are'} unsettled"
    if tones["bad"]:
        text = f"Of {total}, {tones['bad']} {'shows' if tones['bad'] == 1 else 'show'} a problem"
        text += f" and {open_ones}." if tones["caution"] else "."
    elif tones["caution"]:
        text = f"Of {total}, none shows a clear problem, but {open_ones}."
    else:
        text = f"No problem was found in {total}."
    answer, date = worst.short_answer, f", {worst.date:%Y-%m-%d}" if worst.date else ""
    tone = "neutral" if answer.tone == "good" and len(runs) > len(current) else answer.tone
    where = f"{worst.title}{date}: {answer.text}"
    return answer.model_copy(
        update={"tone": tone, "text": text, "where": where, "example": answer.example[-2:]}
    )
