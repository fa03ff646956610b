"""A repair: search on some cases, draft the export, and examine it on the others."""

import gc
import math
from contextlib import suppress
from dataclasses import dataclass

from evenhand.models.local import LocalModel
from evenhand.models.local.checkpoint import find_checkpoint
from evenhand.records import OnProgress, Progress
from evenhand.weights.parts import Part
from evenhand.weights.repair.base import BaseWeights
from evenhand.weights.repair.bench import Bench
from evenhand.weights.repair.choice import choose
from evenhand.weights.repair.clock import Clock, OutOfTimeError
from evenhand.weights.repair.edits import Edit
from evenhand.weights.repair.export import write_adapter, write_checkpoint
from evenhand.weights.repair.job import Job
from evenhand.weights.repair.material import Material
from evenhand.weights.repair.methods import Methods
from evenhand.weights.repair.proof import Examiner, activations, open_reader, patched_pairs
from evenhand.weights.repair.readings import Reader
from evenhand.weights.repair.search import search
from evenhand.weights.repair.store import Evidence, Pairs, Recipe, RepairStore


@dataclass(frozen=True)
class Repair:
    """Only one model is in memory at a time."""

    job: Job
    store: RepairStore
    material: Material
    on_progress: OnProgress

    def conduct(self) -> None:
        examiner = Examiner(self.material, self.on_progress)
        if drafted := self._draft(examiner):
            recipe, parts = drafted
            export = LocalModel(str(self.job.draft), self.job.options)
            evidence = examiner.examine(self._open(export), "export")
            self.store.save(evidence.model_copy(update={"recipe": recipe}))
            base = self.job.base if recipe.method == "patch" else None
            if base and (pairs := self._patch_at_run_time(base, parts)):
                self.store.save(Evidence(subject="run-time patch", recipe=recipe, held_out=pairs))

    def _draft(self, examiner: Examiner) -> tuple[Recipe, list[Part]] | None:
        """All that needs the source model. None if there is nothing to export."""
        job, reader = self.job, self._open(self.job.model)
        found = self._search(reader)
        if found is None:
            self.on_progress(Progress("Measuring the source: held-out cases"))
            held_out = reader.contrast(self.material.held_out)
            self.store.save(Evidence(subject="source", held_out=held_out))
            return None
        recipe, edit = found
        self.store.save(examiner.examine(reader, "source"))
        self.on_progress(Progress("Writing the model"))
        if job.settings.adapter:
            write_adapter(reader, edit, job.source, job.draft)
        else:
            write_checkpoint(reader, edit, job.draft)
        return recipe, list(edit.parts)

    def _search(self, reader: Reader) -> tuple[Recipe, Edit] | None:
        settings, run, base = self.job.settings, self.store.run, self._open_base(reader)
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

    def _patch_at_run_time(self, base: LocalModel, parts: list[Part]) -> Pairs | None:
        """The Knobe paper's patch, which cannot be exported. The base reads the model's tokens."""
        held_out = self.material.held_out
        batches = self._open(self.job.model).batches(held_out.tests)
        recorded = activations(self._open(base).model, batches, parts)
        if recorded is None:
            return None
        pairs = patched_pairs(self._open(self.job.model).model, batches, recorded)
        return Pairs(scale=held_out.scale, tests=pairs, controls=[])

    def _open(self, model: LocalModel) -> Reader:
        self.on_progress(Progress(f"Loading {model.name}"))
        gc.collect()  # A cycle may be keeping the last model alive.
        return open_reader(model, self.job.options, self.job.settings.raw)

    def _open_base(self, reader: Reader) -> BaseWeights | None:
        if self.job.base is None:
            return None
        name, with_code = self.job.base.name, self.job.options.trust_remote_code
        checkpoint = find_checkpoint(name, with_code=with_code, on_progress=self.on_progress)
        return BaseWeights(checkpoint, reader.model)
