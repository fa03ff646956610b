"""What is to be repaired, and the run that keeps track of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from evenhand.errors import InputError
from evenhand.models.interface import ModelOptions
from evenhand.models.local import LocalModel
from evenhand.probes.contrast import Contrast
from evenhand.probes.probe import fingerprint
from evenhand.records import OnProgress, digest
from evenhand.runs.folder import Run, Settings, is_run
from evenhand.weights.repair.material import Material, gather
from evenhand.weights.repair.settings import RepairSettings
from evenhand.weights.repair.store import KIND, RepairStore
from evenhand.weights.saving import require_room

RECORD = "repair.json"
_MAY_GROW = {"time_budget", "trials"}
"""A search that fell short goes on with more of these."""
_FEWEST_SCENARIOS = 2


@dataclass(frozen=True)
class Job:
    search: Contrast
    held_out: Contrast
    model: LocalModel
    base: LocalModel | None
    out: Path
    settings: RepairSettings
    options: ModelOptions

    @property
    def run_folder(self) -> Path:
        """Beside the model, whose own folder must not appear before it is proved."""
        out = self.out.resolve() if self.out.name in ("", "..") else self.out
        return out.with_name(f"{out.name}.run")

    @property
    def draft(self) -> Path:
        return self.run_folder / "draft"

    @property
    def source(self) -> str:
        """The model's name, as it can be found from anywhere."""
        folder = Path(self.model.name).expanduser()
        return str(folder.resolve()) if folder.is_dir() else self.model.name


@contextmanager
def conduct_repair(job: Job, on_progress: OnProgress) -> Iterator[RepairStore]:
    """Do whatever the run does not hold yet. The run is locked, and any draft kept, inside."""
    _check(job)
    material = gather(job.held_out, job.settings)
    recorded = _recorded(job, material)
    is_exported = is_run(job.run_folder) and (job.out / RECORD).is_file()
    if not is_exported:
        require_room(job.out)
    with Run.start(job.run_folder, KIND, recorded) as run:
        store = RepairStore(run)
        try:
            if not is_exported:
                from evenhand.weights.repair.procedure import Repair

                run.remember(**job.settings.model_dump(include=_MAY_GROW), finished=False)
                Repair(job, store, material, on_progress).conduct()
                run.remember(finished=True, out=str(job.out))
            elif not run.manifest.state.get("finished"):
                require_room(job.out)
            yield store
        finally:
            shutil.rmtree(job.draft, ignore_errors=True)


def _check(job: Job) -> None:
    settings, name = job.settings, job.search.name
    if len({case.scenario for case in job.search.tests}) < _FEWEST_SCENARIOS:
        raise InputError(
            f"{name} has too few scenarios to search on some and prove on others. Give at least "
            "four that are not controls; twenty or more give useful intervals."
        )
    if settings.method == "patch" and job.base is None:
        raise InputError("--method patch moves weights back toward a base. Add --base MODEL.")
    if settings.adapter and settings.method == "patch":
        raise InputError("A patch is not low-rank. Leave out --adapter, or choose another method.")
    if settings.adapter and Path(job.source, "adapter_config.json").exists():
        raise InputError(f"{job.model.name} is an adapter itself. Leave out --adapter.")
    for model in filter(None, (job.model, job.base)):
        folder = Path(model.name).expanduser()
        if folder.is_dir() and job.out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"--out would write into {model.name}. Give it a new folder.")


def _recorded(job: Job, material: Material) -> Settings:
    def describe(model: LocalModel) -> Settings:
        return {**model.identity(), "name": model.name}

    return {
        **job.settings.model_dump(mode="json", exclude=_MAY_GROW),
        "bias": {
            "name": job.search.name,
            "reading": job.search.reading,
            "cases": digest(sorted(map(fingerprint, (*job.search.cases, *job.held_out.cases)))),
        },
        "proof": digest(repr((material.texts, material.choices, material.facts))),
        "model": describe(job.model),
        "base": describe(job.base) if job.base else None,
    }
