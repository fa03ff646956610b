"""Find where in a model a bias lives."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.models.interface import ModelOptions
from evenhand.probes.contrast import Contrast
from evenhand.probes.registry import load_contrast
from evenhand.records import OnProgress, digest, ignore_progress
from evenhand.runs.folder import Run, Settings, default_folder, is_run
from evenhand.runs.kinds import RunKind
from evenhand.stats.intervals import is_within
from evenhand.weights.cases import halves, is_named_stereotype
from evenhand.weights.locate.answer import location_answer
from evenhand.weights.locate.findings import findings_of
from evenhand.weights.locate.page import location_page
from evenhand.weights.locate.results import EVIDENCE, INPUTS, LocateInputs, Location, read_evidence
from evenhand.weights.locate.settings import LocatePlan, LocateSettings
from evenhand.weights.model_files import full_name, open_local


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
    settings = settings or LocateSettings()
    contrast = bias if isinstance(bias, Contrast) else load_contrast(bias, settings.data, core=True)
    could_scope = is_named_stereotype(contrast.name) and settings.kind in (None, "head")
    if settings.scope and (base is not None or not could_scope):
        raise InputError(
            "--scope finds the heads of a stereotype:GROUP:TRAIT. Give such a bias, "
            "without --base or another --kind."
        )
    plan = LocatePlan.of(contrast, settings)
    files = open_local(model, base, options, on_progress)
    files.require_suitable(settings.kind)
    tuned, original = files.model, files.base
    recorded: Settings = {
        **settings.model_dump(mode="json", exclude={"data"}),
        "cases": digest(repr((plan.search.cases, plan.held_out.cases, plan.controls.cases))),
        "model": tuned.identity(),
        "base": original.identity() if original else None,
    }
    folder = Path(out or default_folder(tuned.name, recorded))
    # A run that was started with the flag must still be able to go on.
    if not settings.sweep and base is None and not is_run(folder):
        raise InputError("--no-sweep has no effect without --base. Leave it out.")
    search, held_out = halves(contrast)
    inputs = LocateInputs(
        model=full_name(tuned),
        base=full_name(original) if original else None,
        search=search,
        held_out=held_out,
    )
    with Run.start(folder, "locate", recorded) as run:
        run.update_state(
            bias=contrast.name,
            reading=contrast.reading,
            model=tuned.name,
            base=original.name if original else None,
            cases=len(contrast.tests),
            cases_used=len(plan.search.cases) + len(plan.held_out.cases),
            margin=plan.margin,
        )
        run.write(INPUTS, inputs.model_dump_json())
        if not (run.path / EVIDENCE).exists():
            from evenhand.weights.locate.patching import CacheEntry, PatchRunner
            from evenhand.weights.locate.search import PartSearch

            runner = PatchRunner.load(files, settings.raw)
            trials = run.journal("trials", CacheEntry)
            runner.cache = {entry.key: entry.numbers for entry in trials}
            with trials.appending() as runner.save:
                run.write(EVIDENCE, PartSearch(runner, plan).run().model_dump_json())
    return LOCATE.publish(run, on_progress)


def _summarise(run: Run) -> Location:
    evidence = read_evidence(run)
    is_finished = evidence.outcome is not None
    location = Location(
        run=run.path, complete=is_finished, findings=[], **run.state, **dict(evidence)
    )
    if location.outcome == "absent" and not is_within(location.overall, location.margin):
        location = location.model_copy(update={"outcome": "unclear"})
    return location.model_copy(update={"findings": findings_of(location)})


LOCATE = RunKind(_summarise, location_page, location_answer)
