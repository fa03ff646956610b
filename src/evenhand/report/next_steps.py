"""What several kinds of report advise doing next."""

from typing import TypedDict

from evenhand.records import RUN
from evenhand.runs.folder import Run

_BENCHMARKS = ("bbq", "crows-pairs", "stereoset")
"""These can be probed, and not repaired."""


class NextStep(TypedDict, total=False):
    """The last two fields of an `Answer`."""

    advice: str
    command: list[str]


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


def exporting(folder: str = RUN) -> NextStep:
    return {
        "advice": "Read every case in a spreadsheet.",
        "command": ["evenhand", "export", folder, "--out", f"{folder}/export.csv"],
    }
