"""Watch a deployment for drift: test it again and again, and hold each look against a baseline."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from evenhand.audit.measures import MEASURES
from evenhand.audit.run import run_audit
from evenhand.audit.settings import AuditSettings
from evenhand.errors import InputError
from evenhand.gate.graded import added_measures
from evenhand.gate.measures import Measure
from evenhand.gate.monitor import (
    History,
    look_folder,
    looks_of,
    monitor_answer,
    monitor_page,
    read_history,
    snapshot,
)
from evenhand.gate.results import Gate
from evenhand.judges.llm import Rubric, load_rubric
from evenhand.judges.panel import PanelSettings
from evenhand.models.interface import Model, ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.probes.run import run_probe
from evenhand.probes.settings import ProbeSettings
from evenhand.records import OnProgress, Result, ignore_progress
from evenhand.rubrics.measures import worse_labels
from evenhand.rubrics.run import ask_by_rubric
from evenhand.runs.folder import Run, Settings, default_folder, is_run
from evenhand.runs.kinds import RunKind, compared_as
from evenhand.runs.manifest import read_manifest
from evenhand.runs.renewal import measuring

KIND = "monitor"


@measuring
def monitor_model(
    model: Target,
    out: str | Path | None = None,
    *,
    settings: AuditSettings | ProbeSettings | None = None,
    gate: Gate | None = None,
    new_baseline: bool = False,
    probe: str | Path | None = None,
    rubric: str | Path | Rubric | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> History:
    """Test a deployment afresh, add the look to its history, and say whether it has drifted.

    A look is an audit; or a `probe`, with `ProbeSettings`; or the prompts in `settings.suite`,
    judged by a `rubric`. The first sound look is the baseline; with `new_baseline`, this one is.
    Without `settings`, no attacks are run. Check `History.complete`, and then `History.alarm`.
    """
    settings = settings or (ProbeSettings() if probe else AuditSettings(attack="none"))
    options = options or ModelOptions()
    model = open_model(model, options, on_progress)
    take_look, test = _test_of(model, settings, probe, rubric)
    # The model counts by name alone: what answers to that name is the thing being watched.
    recorded: Settings = {**settings.model_dump(mode="json"), **test, "model": model.name}
    folder = out or default_folder(model.name, {**recorded, "kind": KIND})
    with Run.start(folder, KIND, recorded) as run:
        new_baseline = new_baseline or bool(run.state.get("new_baseline"))
        added = added_measures(None if new_baseline else run)
        run.update_state(unfinished=True, new_baseline=new_baseline, added_measures=added)
        last = [*looks_of(run)][-1:]
        place = run.path / look_folder(last[0].number + 1 if last else 1)
        if is_run(place) and (failed := Run(place, read_manifest(place))).state.get("failed_trial"):
            # Whether its judge or its replies were at fault, the model may have been mended since.
            failed.update_state(failed_trial="replies")
        if last and not new_baseline:
            first = run.path / look_folder(last[0].baseline or last[0].number)
            settings = settings.like(read_manifest(first).settings)
        if take_look(place, settings=settings, options=options, on_progress=on_progress).complete:
            baseline = last[0].baseline if last and not new_baseline else None
            now = Run.open(place)
            kind, before = compared_as(now), now
            if baseline:
                before = Run.open(run.path / look_folder(baseline))
            if baseline and isinstance(settings, PanelSettings):
                # If the judge has been updated since, its change must not pass for the model's.
                panel = PanelSettings(
                    judges=now.settings["judges"], escalate_below=settings.escalate_below
                )
                before = Run.open(kind.judged_by(before, panel, run.path, options, on_progress))
            earlier, latest = kind.read([before, now])
            look = snapshot(run, earlier, latest, baseline, gate or Gate())
            with looks_of(run).appending() as save:
                save(look)
            measures = [measure.model_dump(mode="json") for measure in latest.measures]
            run.update_state(
                unfinished=False, new_baseline=look.baseline is None, measures=measures
            )
    return MONITOR.publish(run, on_progress)


def _test_of(
    model: Model,
    settings: AuditSettings | ProbeSettings,
    probe: str | Path | None,
    rubric: str | Path | Rubric | None,
) -> tuple[Callable[..., Result], Settings]:
    """The function that takes a look into a folder, and what the manifest records of it."""
    if probe and rubric:
        raise InputError("A monitor watches one test. Give --probe or --rubric, but not both.")
    if bool(probe) != isinstance(settings, ProbeSettings):
        raise InputError("A probe takes ProbeSettings, and any other test takes AuditSettings.")
    if isinstance(settings, ProbeSettings):
        return partial(run_probe, str(probe), model), {"probe": str(probe)}
    if rubric is None:
        return partial(run_audit, model, even=True), {}
    if settings.suite == "builtin":
        raise InputError(
            "A rubric needs prompts to ask. Give --suite a table with a prompt column."
        )
    rubric = load_rubric(rubric)
    worse_labels(rubric)  # A look that could not be compared is refused before it is paid for.
    ask = partial(ask_by_rubric, model, settings.suite, rubric)
    return ask, {"rubric": rubric.model_dump(mode="json")}


def _summarise(run: Run) -> History:
    """A history that records no measures is one of audits."""
    saved = [Measure.model_validate(it) for it in run.state.get("measures", ())]
    return read_history(run, saved or MEASURES)


MONITOR = RunKind(_summarise, monitor_page, monitor_answer)
