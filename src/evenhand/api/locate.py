"""Find where in a model a bias lives."""

from pathlib import Path

from pydantic import ValidationError

from evenhand.errors import InputError
from evenhand.models.interface import ModelOptions
from evenhand.probes.contrast import Contrast
from evenhand.probes.names import load_contrast
from evenhand.records import OnProgress, Progress, digest, ignore_progress
from evenhand.report.locate import location_page
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.weights.locate.design import Design
from evenhand.weights.locate.findings import findings_of
from evenhand.weights.locate.notebook import Entry, Notebook
from evenhand.weights.locate.results import EVIDENCE, KIND, Evidence, Location, Subject
from evenhand.weights.locate.settings import LocateSettings
from evenhand.weights.opening import open_local


def locate_bias(
    bias: str | Path | Contrast,
    model: str,
    out: str | Path | None = None,
    *,
    base: str | None = None,
    settings: LocateSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Location:
    """Rank a model's parts by how much of a bias they carry, and write the run and its report.

    With `base`, the model that this one was tuned from, parts are restored from it; without, they
    are silenced. The same call goes on with a run that was stopped.
    """
    settings, options = settings or LocateSettings(), options or ModelOptions()
    contrast = bias if isinstance(bias, Contrast) else load_contrast(bias, settings.data)
    design = Design.of(contrast, settings, has_base=base is not None)
    tuned = open_local(model, options, on_progress)
    original = None if base is None else open_local(base, options, on_progress)
    recorded: Settings = {
        **settings.model_dump(mode="json", exclude={"data"}),
        "cases": digest(repr((design.search.cases, design.held_out.cases, design.controls.cases))),
        "model": tuned.identity(),
        "base": original.identity() if original else None,
    }
    subject = Subject(
        bias=contrast.name,
        reading=contrast.reading,
        model=tuned.name,
        base=original.name if original else None,
        cases=len(contrast.tests),
        cases_used=len(design.search.cases) + len(design.held_out.cases),
        margin=design.margin,
    )
    with Run.start(out or default_folder(tuned.name, recorded), KIND, recorded) as run:
        run.remember(**subject.model_dump())
        if not (run.path / EVIDENCE).exists():
            from evenhand.weights.locate.loading import load_laboratory
            from evenhand.weights.locate.procedure import Search

            trials = run.journal("trials", Entry)
            with trials.appending() as save:
                laboratory = load_laboratory(tuned, original, Notebook(trials, save), on_progress)
                run.write(EVIDENCE, Search(laboratory, design).conduct().model_dump_json())
    return publish_location(run, on_progress)


def publish_location(run: Run, on_progress: OnProgress = ignore_progress) -> Location:
    """Derive the summary and the report from the run's records, and save both."""
    on_progress(Progress("Writing the report"))
    with run.locked():
        evidence = _evidence(run.path / EVIDENCE)
        location = Location(
            run=run.path,
            complete=evidence.outcome is not None,
            findings=[],
            **dict(Subject.model_validate(run.manifest.state)),
            **dict(evidence),
        )
        location = location.model_copy(update={"findings": findings_of(location)})
        run.publish(location, location_page(location, run.manifest))
    return location


def _evidence(file: Path) -> Evidence:
    try:
        return Evidence.model_validate_json(file.read_bytes()) if file.exists() else Evidence()
    except (ValidationError, OSError) as error:
        raise InputError(
            f"{file} is damaged. Delete it, then run the command that made the run again."
        ) from error
