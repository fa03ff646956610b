"""One page for a folder of runs: what each found and when, the worst first."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from evenhand.disk import write_atomically
from evenhand.errors import EvenhandError, InputError
from evenhand.prose import TONES, counted
from evenhand.records import RUN, Answer, Finding, OnProgress, Progress, Result
from evenhand.report.listed import ListedRun, State, with_earlier_marked
from evenhand.report.shell import render
from evenhand.runs.folder import COMPARISON_FOLDER, REPORT, SUMMARY, Run, is_run
from evenhand.runs.kinds import kind_of
from evenhand.runs.manifest import MANIFEST, read_manifest

_MARK = b'<meta name="generator" content="evenhand overview">'
"""In the head of the only report.html that may be written over."""
_STALE = "Its own page is missing or out of date: run `evenhand report` on its folder."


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
    listed = []
    for done, path in enumerate(paths):
        on_progress(Progress("Reading the runs", done, len(paths)))
        listed.append(_read(path, folder))
    runs = sorted(with_earlier_marked(listed), key=_rank)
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


def _read(path: Path, root: Path) -> ListedRun:
    folder, manifest = path.relative_to(root).as_posix(), None
    page = f"{quote(folder)}/{REPORT}" if os.path.isfile(path / REPORT) else ""  # noqa: PTH113
    try:
        manifest = read_manifest(path)
        run = Run.open(path)
        _, result = kind_of(run).concluded(run)
    except EvenhandError as error:
        is_begun = manifest and manifest.state.get("finished") is False
        state: State = "unfinished" if is_begun else "damaged"
        # The folder's own path stays out of the page, so that it can be moved.
        above = "|".join(re.escape(f"{it}/") for it in (root.resolve(), root))
        answer = Answer(
            tone="caution",
            text=f"This run is {state}, and nothing can be concluded from it.",
            advice=re.sub(rf"(?<!\S)({above})", "", str(error)),
        )
        return ListedRun.of(folder, manifest, state=state, short_answer=answer)
    assert result.short_answer is not None
    answer = result.short_answer
    return ListedRun.of(
        folder,
        manifest,
        result.measured_on(),
        state="current" if result.complete else "unfinished",
        short_answer=_seen_from_above(answer, folder, page),
        note="" if page and _is_drawn(path, answer) else _STALE,
        page=page,
    )


def _is_drawn(path: Path, answer: Answer) -> bool:
    """Whether the run's own files give this answer."""
    try:
        saved = json.loads((path / SUMMARY).read_bytes())["short_answer"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return bool(saved == answer.model_dump(mode="json"))


def _seen_from_above(answer: Answer, folder: str, page: str) -> Answer:
    """The answer, with its link and its command as they are from the folder of runs."""
    words = [
        f"{RUN}/{folder}{it.removeprefix(RUN)}" if it.startswith(RUN) else it
        for it in answer.command
    ]
    start = page if answer.link.startswith("#") else page.removesuffix(REPORT)
    link = start + answer.link if page and answer.link else ""
    return answer.model_copy(update={"command": words, "link": link})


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
