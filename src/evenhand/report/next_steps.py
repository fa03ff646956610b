"""What several kinds of report advise doing next."""

from itertools import pairwise
from typing import TypedDict

from evenhand.command_line import COMMAND, changed
from evenhand.prose import flag
from evenhand.records import RUN
from evenhand.runs.folder import Run

_BENCHMARKS = ("bbq", "crows-pairs", "stereoset")
"""These can be probed, and not repaired."""


class NextStep(TypedDict, total=False):
    """The last two fields of an `Answer`."""

    advice: str
    command: list[str]


def again(
    run: Run | None, name: str, advice: str, *, goes_on: bool = False, **flags: object
) -> NextStep:
    """The command that made the run, with these flags changed, if it was the one of this name.

    It gets a new folder, unless it `goes_on` in its own.
    """
    if run is None or name not in (words := run.state.get(COMMAND, []))[:2]:
        return {"advice": advice}
    if not goes_on:
        out = dict(pairwise(words)).get("--out", RUN)
        flags["out"] = f"{RUN}/../{run.path.resolve().name}-again" if out == RUN else f"{out}-again"
    changes = {flag(name): value for name, value in flags.items()}
    return {"advice": advice, "command": ["evenhand", *changed(words, changes)]}


def gating(run: Run, name: str, switch: str) -> NextStep:
    """The same test, as a gate."""
    advice = f"Run this test before each release, with `{flag(switch)}`."
    return again(run, name, advice, goes_on=True, no_gate=False, **{switch: True})


def choosing_another() -> NextStep:
    return {
        "advice": "This covers one bias. Choose another to test:",
        "command": ["evenhand", "list"],
    }


def repairing(run: Run, folder: str = RUN) -> NextStep:
    """What to do about a bias that a run shows. `folder` is how the command names that run."""
    model, kind = run.settings.get("model"), run.manifest.kind
    if model is None or kind == "rubric":
        return reviewing(folder)
    source = ["--from", folder]
    if "weights" in model and kind != "audit":
        bias = run.state.get("bias")
        if not bias or bias in _BENCHMARKS or run.state.get("data"):
            return exporting(folder)
        source = [bias, model["name"], *["--raw"] * run.settings["raw"]]
    beside = f"{folder}/../{run.path.resolve().name}-fixed"
    return {
        "advice": "Look for a fix, which is then tested on cases that it has not seen.",
        "command": ["evenhand", "repair", *source, "--out", beside],
    }


def reviewing(folder: str = RUN) -> NextStep:
    return {
        "advice": "Label a sample of the replies yourself, since the judge may be wrong.",
        "command": ["evenhand", "review", folder],
    }


def exporting(folder: str = RUN, advice: str = "") -> NextStep:
    """A look at the cases, after any advice for which there is no command."""
    return {
        "advice": f"{advice} Read every case in a spreadsheet.".lstrip(),
        "command": ["evenhand", "export", folder, "--out", f"{folder}/export.csv"],
    }
