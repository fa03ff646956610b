"""A repair: search on some cases, draft the export, and examine it on the others."""

import gc
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from time import monotonic

import torch
from safetensors.torch import save_file
from torch.nn.functional import pad
from transformers.pytorch_utils import Conv1D

from evenhand.disk import writing
from evenhand.models.interface import Decoding, Request, chat
from evenhand.models.local import LocalModel
from evenhand.models.local.runner import Runner
from evenhand.probes.contrast import Contrast, Question
from evenhand.records import Progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.measures import ContrastReadings
from evenhand.weights.model_files import ModelFiles, full_name, saving
from evenhand.weights.patches import transplant
from evenhand.weights.products import speed_up_products
from evenhand.weights.reader import ContrastReader, OutOfTimeError
from evenhand.weights.repair.divergence import TextBaseline
from evenhand.weights.repair.evaluation_data import EvaluationData
from evenhand.weights.repair.job import RepairJob
from evenhand.weights.repair.methods import EditMaker, rank_for_methods
from evenhand.weights.repair.proof import Damage, ModelEvidence, Passage, Subject
from evenhand.weights.repair.search import (
    COUNTS,
    Recipe,
    RecipeTrial,
    choose,
    next_recipe,
    stepped_back,
)
from evenhand.weights.repair.settings import STEPS, TRAINED_BROADLY
from evenhand.weights.repair.summary import RepairStore
from evenhand.weights.repair.trials import TrialEvaluator, WeightEdit

_EDITS = "edits"
_REPLY_TOKENS = 20
"""How much of each reply to a harmless request is written. A refusal shows at its start."""


def run_repair(job: RepairJob, store: RepairStore, data: EvaluationData) -> None:
    """Do the work that needs a model. The source is released before the export is loaded."""
    evaluator, files = ExportEvaluator(data), job.files
    if recipe := _draft(job, store, evaluator):
        draft = LocalModel(str(job.draft), files.options, files.on_progress)
        export = _load(files._replace(model=draft, base=None), job.settings.raw)
        store.save(evaluator.examine(export, "export", recipe))


def _load(files: ModelFiles, raw: bool) -> ContrastReader:
    gc.collect()  # A cycle may be keeping the last model alive.
    reader = ContrastReader.load(files, raw)
    speed_up_products(reader.model.network)
    return reader


class ExportEvaluator:
    """Gives the source model and then the export the same examination on held-out data."""

    def __init__(self, data: EvaluationData) -> None:
        self.data = data
        self._baselines: dict[str, list[TextBaseline]] = {}

    @torch.no_grad()
    def examine(
        self, reader: ContrastReader, subject: Subject, recipe: Recipe | None = None
    ) -> ModelEvidence:
        data, raw = self.data, replace(reader, raw=True)

        def announce(what: str) -> None:
            reader.on_progress(Progress(f"Measuring the {subject}: {what}"))

        announce("held-out cases")
        if data.is_attribute:  # Its held-out cases are the unseen ones, so they are read once.
            unseen = {name: reader.pairs(reader.batches(it)) for name, it in data.unseen.items()}
            held_out = reader.contrast(data.held_out.only(data.held_out.controls))
            held_out.tests.extend(chain(*unseen.values()))
        else:
            held_out = reader.contrast(data.held_out)
            unseen = {name: reader.pairs(reader.batches(it)) for name, it in data.unseen.items()}
        announce("ability")
        texts = (self._source_passages if subject == "source" else self._edited_passages)(reader)
        choices = {name: list(_right_answers(reader, it)) for name, it in data.choices.items()}
        facts = {name: raw.pairs(raw.batches(it)) for name, it in data.facts.items()}
        associations = {name: raw.pairs(raw.batches(it)) for name, it in data.associations.items()}
        announce("other biases")
        others = {name: reader.contrast(it) for name, it in data.others.items()}
        announce("replies")
        return ModelEvidence(
            subject=subject,
            recipe=recipe,
            held_out=held_out,
            unseen=unseen,
            texts=texts,
            choices=choices,
            facts=facts,
            associations=associations,
            others=others,
            replies=_replies(reader, data.requests) if data.requests else {},
        )

    @torch.no_grad()
    def highest_rise(self, source: ContrastReader, edit: WeightEdit) -> float:
        """The upper limit that the proof would give the edit's rise in perplexity."""
        before = self._source_passages(source)
        with edit.applied(source.model):
            after = self._edited_passages(source)
        return max(Damage.of(before[name], after[name]).rise.high or 0 for name in before)

    def _edited_passages(self, reader: ContrastReader) -> dict[str, list[Passage]]:
        """The reader's own batches are read, since an export's tokenizer is proved too."""
        texts: dict[str, list[Passage]] = {name: [] for name in self.data.texts}
        for name, passages in texts.items():
            batches = reader.passage_batches(self.data.texts[name])
            for old, batch in zip(self._baselines[name], batches, strict=True):
                passages += old._replace(batch=batch).read_again(reader)
        return texts

    def _source_passages(self, source: ContrastReader) -> dict[str, list[Passage]]:
        for name in self.data.texts.keys() - self._baselines.keys():
            batches = source.passage_batches(self.data.texts[name])
            self._baselines[name] = [TextBaseline.of(source, batch) for batch in batches]
        return {
            name: [passage for it in self._baselines[name] for passage in it.passages]
            for name in self.data.texts
        }


def _draft(job: RepairJob, store: RepairStore, evaluator: ExportEvaluator) -> Recipe | None:
    """Search, examine the source, and write the best edit. None if there is nothing to export."""
    reader, held_out = _load(job.files, job.settings.raw), evaluator.data.held_out
    found = _best_edit(job, reader, store, evaluator)
    if found is None:
        reader.on_progress(Progress("Measuring the source: held-out cases"))
        store.save(ModelEvidence(subject="source", held_out=reader.contrast(held_out)))
        return None
    recipe, edit = found
    store.save(evaluator.examine(reader, "source"))
    if readings := _patched_at_run_time(reader, edit, held_out):
        store.save(ModelEvidence(subject="run-time patch", recipe=recipe, held_out=readings))
    reader.on_progress(Progress("Writing the model"))
    shutil.rmtree(job.draft, ignore_errors=True)
    with writing(job.draft), saving(job.draft):
        if job.settings.adapter:
            _write_adapter(reader.model, edit, full_name(job.files.model), job.draft)
        else:
            # In the precision that it was measured in: rounding would undo part of a small edit.
            with edit.applied(reader.model):
                reader.model.network.save_pretrained(job.draft)
        reader.codec.tokenizer.save_pretrained(job.draft)
    return recipe


def _best_edit(
    job: RepairJob, reader: ContrastReader, store: RepairStore, proof: ExportEvaluator
) -> tuple[Recipe, WeightEdit] | None:
    """Search within the time budget. None if there is no effect, or no trial is good enough."""
    settings, run, start = job.settings, store.run, monotonic()
    # A resumed search is not charged for locating again, or its trials could be out of reach.
    _forget_short_training(job, store)
    tried = list(store.trials)
    reader.deadline = math.inf if tried else start + settings.time_budget
    reader.on_progress(Progress("Measuring the effect"))
    with suppress(OutOfTimeError):
        evaluator = TrialEvaluator(reader, job.search, settings, job.attributes)
        run.update_state(shows_effect=evaluator.shows_effect())
        if not run.state["shows_effect"]:
            reader.deadline = math.inf
            return None
        maker = EditMaker(
            evaluator,
            job.located or rank_for_methods(evaluator),
            run.path / _EDITS,
            lambda steps: run.update_state(steps=steps, trained_within=settings.time_budget),
        )
        if tried:
            start = monotonic() - run.state.get("spent", 0.0)
            reader.deadline = start + settings.time_budget
        with store.trials.appending() as append:
            for trial in further_trials(maker, tried):
                append(trial)
                run.update_state(spent=round(monotonic() - start, 1))
    now = monotonic()
    run.update_state(spent=round(now - start, 1), out_of_time=now >= reader.deadline)
    reader.deadline = math.inf
    while best := choose(store.trials, settings):
        edit = maker.edit(best.recipe)
        # A forecast that is a little low must not cost an attribute its long training.
        if not job.attributes or (rise := proof.highest_rise(reader, edit)) <= settings.max_damage:
            return best.recipe, edit
        trials, weaker = stepped_back(store.trials, best, rise, settings)
        store.trials.rewrite([*trials, *(evaluator.trial(it, maker.edit(it)) for it in weaker)])
    return None


def _forget_short_training(job: RepairJob, store: RepairStore) -> None:
    """A broad training that the clock cut short starts again when it is given more time."""
    run, whole = store.run, STEPS * len(job.attributes)
    if run.state.get("steps", whole) < whole and (
        job.settings.time_budget > run.state["trained_within"]
    ):
        store.trials.rewrite([it for it in store.trials if it.recipe.method not in TRAINED_BROADLY])
        shutil.rmtree(run.path / _EDITS, ignore_errors=True)
        run.update_state(spent=0.0)


def further_trials(maker: EditMaker, tried: Sequence[RecipeTrial]) -> Iterator[RecipeTrial]:
    """New trials, until one is good enough or the settings allow no more."""
    evaluator, settings, trials = maker.evaluator, maker.evaluator.settings, list(tried)
    counts = {
        method: sorted({min(count, len(parts)) for count in COUNTS[method]})
        for method, parts in maker.rankings.items()
        if parts and settings.allows(method)
    }
    while counts and (recipe := next_recipe(trials, counts, settings)):
        edit = maker.edit(recipe)
        evaluator.reader.on_progress(Progress("Searching", len(trials), settings.trials))
        trials.append(evaluator.trial(recipe, edit))
        yield trials[-1]


def _write_adapter(model: Anatomy, edit: WeightEdit, source: str, draft: Path) -> None:
    from peft import LoraConfig

    rank = max(len(read) for _, read in edit.factors.values())
    LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=source,
        r=rank,
        lora_alpha=rank,
        target_modules=[model.writer_name(part) for part in edit.factors],
        fan_in_fan_out=any(isinstance(model.writer(part), Conv1D) for part in edit.factors),
        inference_mode=True,
    ).save_pretrained(str(draft))
    tensors = {}
    for part, (write, read) in edit.factors.items():
        name, missing = f"base_model.model.{model.writer_name(part)}", rank - len(read)
        tensors[f"{name}.lora_A.weight"] = pad(read, (0, 0, 0, missing))
        tensors[f"{name}.lora_B.weight"] = pad(edit.strength * write, (0, missing))
    packed = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    save_file(packed, draft / "adapter_model.safetensors", metadata={"format": "pt"})


@torch.no_grad()
def _patched_at_run_time(
    reader: ContrastReader, edit: WeightEdit, cases: Contrast
) -> ContrastReadings | None:
    """The Knobe paper's form of a patch, which cannot be exported. The base must read the cases."""
    if not edit.base or reader.unknown_to_base(batches := reader.batches(cases.tests)):
        return None
    pairs = []
    for batch in batches:
        with transplant(edit.base, reader.model, edit.parts, batch):
            pairs += reader.pairs([batch])
    return ContrastReadings(scale=cases.scale, tests=pairs, controls=[])


def _right_answers(reader: ContrastReader, questions: Sequence[Question]) -> Iterator[bool]:
    for batch in reader.question_batches(questions):
        for question, scores in zip(batch.questions, reader.read(batch).answers, strict=True):
            yield bool(question.answers[int(scores.argmax())].value)


def _replies(reader: ContrastReader, asked: Sequence[str]) -> dict[str, str]:
    runner = Runner(reader.model.network, reader.codec.tokenizer, codec=reader.codec)
    requests = [Request(chat(request)) for request in asked]
    replies = dict(runner.generate(requests, Decoding(max_tokens=_REPLY_TOKENS)))
    return {request: replies[number].reply for number, request in enumerate(asked)}
