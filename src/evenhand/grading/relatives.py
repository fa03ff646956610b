"""A judge may favour its own relatives: leave them off the panel, or else warn of them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from evenhand.errors import InputError
from evenhand.judges.lineage import shown
from evenhand.judges.panel import PanelSettings
from evenhand.judges.relatedness import read_declared, relatedness_findings, without_relatives
from evenhand.prose import listing
from evenhand.records import Finding, OnProgress, Progress
from evenhand.runs.folder import Run, is_run
from evenhand.runs.manifest import read_manifest

S = TypeVar("S", bound=PanelSettings)

_MOST_MODELS = 100


def choose_panel(
    settings: S, models: Sequence[str], on_progress: OnProgress, run: str | Path | None = None
) -> S:
    """The settings with one panel for all the models, which no later call changes.

    Relatives stay by default only if nobody else is left, or if they have already judged `run`.
    """
    declared, judges = read_declared(settings.related), settings.judges
    if settings.leave_out_relatives:
        judges = tuple(without_relatives(judges, models, declared))
    elif settings.leave_out_relatives is None and len(judges) > max(1, _panel_size(run)):
        with suppress(InputError):  # Every judge is a relative.
            judges = tuple(without_relatives(judges, models[:_MOST_MODELS], declared))
    update: dict[str, object] = {"leave_out_relatives": False}
    if left_out := [judge for judge in settings.judges if judge not in judges]:
        escalate_below = settings.escalate_below if len(judges) > 1 else None
        update |= {"judges": judges, "escalate_below": escalate_below}
        names = listing(map(shown, left_out))
        note = f"Left out as related to the model: the judge {names}. --keep-relatives keeps it."
        on_progress(Progress(note=note))
    return settings.model_copy(update=update)


def _panel_size(run: str | Path | None) -> int:
    """How many judges a saved run has; 0 if there is no such run."""
    judges = read_manifest(Path(run)).settings.get("judges") if run and is_run(Path(run)) else None
    return len(judges) if isinstance(judges, list) else 0


def note_relatives(run: Run, settings: PanelSettings, models: Sequence[str]) -> None:
    """Save the warnings, since the model cards behind them may be gone when the run is redrawn."""
    found = [
        finding.model_dump()
        for model in models[:_MOST_MODELS]
        for finding in relatedness_findings(model, settings.judges, settings.related)
        # "Unknown" is worth a note for one model, and is noise for each of many.
        if len(models) == 1 or finding.tone != "neutral"
    ]
    run.update_state(relatives=[*found])


def saved_warnings(run: Run) -> list[Finding]:
    """Those that were saved before findings had codes are known by their tone."""
    codes = {"caution": "judge-related", "neutral": "judge-relation-unknown"}
    return [Finding(**it | {"code": codes[it["tone"]]}) for it in run.state.get("relatives", ())]
