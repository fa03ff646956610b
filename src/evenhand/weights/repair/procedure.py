"""A repair: search on some cases, draft the export, and examine it on the others."""

import gc
import math
from contextlib import suppress
from dataclasses import dataclass

from evenhand.models.local import LocalModel
from evenhand.records import OnProgress, Progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.base import open_base
from evenhand.weights.repair.bench import Bench
from evenhand.weights.repair.choice import choose
from evenhand.weights.repair.clock import Clock, OutOfTimeError
from evenhand.weights.repair.edits import Edit
from evenhand.weights.repair.export import write_adapter, write_checkpoint
from evenhand.weights.repair.job import Job
from evenhand.weights.repair.material import Material
from evenhand.weights.repair.methods import Methods
from evenhand.weights.repair.proof import Examiner, open_reader, patched_at_run_time
from evenhand.weights.repair.readings import Reader
from evenhand.weights.repair.search import search
from evenhand.weights.repair.store import Evidence, Recipe, RepairStore


@dataclass(frozen=True)
class Repair:
    """Only one model is in memory at a time."""

    job: Job
    store: RepairStore
    material: Material
    on_progress: OnProgress

    def conduct(self) -> None:
        examiner = Examiner(self.material, self.on_progress)
        if recipe := self._draft(examiner):
            export = LocalModel(str(self.job.draft), self.job.options, self.on_progress)
            evidence = examiner.examine(self._open(export), "export")
            self.store.save(evidence.model_copy(update={"recipe": recipe}))

    def _draft(self, examiner: Examiner) -> Recipe | None:
        """All that needs the source model. None if there is nothing to export."""
        job, reader = self.job, self._open(self.job.model)
        base = open_base(job.base, reader.model, reader.codec.tokenizer) if job.base else None
        found = self._search(reader, base)
        if found is None:
            self.on_progress(Progress("Measuring the source: held-out cases"))
            held_out = reader.contrast(self.material.held_out)
            self.store.save(Evidence(subject="source", held_out=held_out))
            return None
        recipe, edit = found
        self.store.save(examiner.examine(reader, "source"))
        if base and recipe.method == "patch":
            pairs = patched_at_run_time(reader, base, edit.parts, self.material.held_out)
            if pairs:
                self.store.save(Evidence(subject="run-time patch", recipe=recipe, held_out=pairs))
        self.on_progress(Progress("Writing the model"))
        if job.settings.adapter:
            write_adapter(reader, edit, job.source, job.draft)
        else:
            write_checkpoint(reader, edit, job.draft)
        return recipe

    def _search(self, reader: Reader, base: Anatomy | None) -> tuple[Recipe, Edit] | None:
        settings, run = self.job.settings, self.store.run
        # A resumed search is not charged for locating again, or its trials could be out of reach.
        is_resumed = any(self.store.trials)
        clock = Clock(math.inf if is_resumed else settings.time_budget)
        self.on_progress(Progress("Measuring the effect"))
        with suppress(OutOfTimeError):
            bench = Bench(reader, self.job.search, settings, clock)
            shows_effect = bench.shows_effect()
            run.remember(shows_effect=shows_effect)
            if not shows_effect:
                return None
            methods = Methods(bench, base, run.path / "edits", self.on_progress)
            if is_resumed:
                clock = bench.clock = Clock(settings.time_budget, self.store.spent)
            search(bench, methods, self.store, self.on_progress)
        run.remember(spent=round(clock.spent, 1), out_of_time=clock.remaining <= 0)
        best = choose(self.store.trials, settings)
        if best is None:
            return None
        bench.clock = Clock(math.inf)
        return best.recipe, methods.edit(best.recipe)

    def _open(self, model: LocalModel) -> Reader:
        gc.collect()  # A cycle may be keeping the last model alive.
        return open_reader(model, self.job.options, self.job.settings.raw)
