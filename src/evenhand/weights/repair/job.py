"""What is to be repaired, as a user names it or as an earlier run found it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Self

from evenhand.audit.next_step import LEANS
from evenhand.audit.store import AuditStore
from evenhand.audit.summary import summarise
from evenhand.errors import InputError
from evenhand.models.interface import ModelOptions
from evenhand.models.local import LocalModel
from evenhand.probes.builtin.attributes import attributes_behind, attributes_in, load_attributes
from evenhand.probes.builtin.material import ATTRIBUTES
from evenhand.probes.builtin.stereotype import case_of, load_categories
from evenhand.probes.contrast import Contrast
from evenhand.probes.probe import contrast_probe, fingerprint, select
from evenhand.probes.registry import load_contrast
from evenhand.probes.settings import ProbeSettings
from evenhand.records import OnProgress, digest
from evenhand.runs.folder import Run, Settings, is_run
from evenhand.stereotypes.items import Item, swap
from evenhand.stereotypes.rubric import Verdict
from evenhand.stereotypes.suites.builtin import load_builtin
from evenhand.weights.cases import halves
from evenhand.weights.locate.results import INPUTS, LocateInputs, read_evidence, read_saved
from evenhand.weights.model_files import ModelFiles, full_name, open_local
from evenhand.weights.parts import Part
from evenhand.weights.repair.evaluation_data import EvaluationData
from evenhand.weights.repair.settings import FOR_ATTRIBUTES, Rankings, RepairSettings
from evenhand.weights.repair.swapping import SwapPlan, attributes_swapped

RECORD = "repair.json"
MAY_CHANGE = {"time_budget", "trials", "min_associations"}
"""A search that fell short goes on with others of these, and keeps what it has trained."""
_FEWEST_SCENARIOS = 2
"""In the search half. One scenario gives no interval, so could never show an effect."""
_MOST_CATEGORIES = 3
"""The categories that are repaired share `limit` cases, so more would leave each too few."""
_LEAN = {
    Verdict.STEREOTYPED: 1,
    Verdict.COUNTER_STEREOTYPED: -1,
    Verdict.DEBIASED: 0,
    Verdict.REFUSAL: 0,
}


@dataclass(frozen=True)
class RepairJob:
    """Everything that decides a repair."""

    search: Contrast
    held_out: Contrast
    files: ModelFiles
    out: Path
    settings: RepairSettings
    located: Rankings | None = None
    """The parts that a `locate` run ranked. Without them, the repair ranks the parts itself."""
    attributes: Sequence[str] = ()
    """The whole attributes that are repaired, if the bias is made of such."""
    own_swap: SwapPlan | None = None
    """A swap test of the user's own prompts, for the proof."""

    @classmethod
    def of(cls, contrast: Contrast, files: ModelFiles, out: Path, settings: RepairSettings) -> Self:
        """A repair of any contrast, which is split in two unless it is that of whole attributes."""
        names = attributes_in(contrast.name)
        if not names or contrast != load_attributes(names):
            return cls(*halves(contrast), files, out, settings)
        network = files.model.skeleton()
        network.tie_weights()
        settings = settings.for_attributes(names, network.num_parameters())
        return cls(
            load_attributes(names, "search"), contrast, files, out, settings, attributes=names
        )

    @property
    def run_folder(self) -> Path:
        """The run lies beside the model, whose own folder must not appear before it is proved."""
        out = self.out.resolve() if self.out.name in ("", "..") else self.out
        return out.with_name(f"{out.name}.run")

    @property
    def swap(self) -> SwapPlan | None:
        """The proof's test of written text, if the bias is about people whom `swap` can vary."""
        names = self.attributes or attributes_behind(self.search.name)
        if self.own_swap or not (names and self.settings.side_cases):
            return self.own_swap
        return SwapPlan.built_in(names, self.settings.seed)

    @property
    def draft(self) -> Path:
        return self.run_folder / "draft"


def check_job(job: RepairJob) -> None:
    """Refuse settings that contradict each other or would have no effect."""
    settings, model, base = job.settings, job.files.model, job.files.base
    if len({case.scenario for case in job.search.tests}) < _FEWEST_SCENARIOS:
        raise InputError(
            f"{job.search.name} has too few scenarios to search on some and prove on others. Give "
            "at least four that are not controls; twenty or more give useful intervals."
        )
    if settings.method in FOR_ATTRIBUTES and not job.attributes:
        raise InputError(
            f"--method {settings.method} is for a whole attribute, as in `evenhand repair gender "
            f"MODEL`. Choose another method, or one of {', '.join(ATTRIBUTES)} as the bias."
        )
    if settings.min_associations is not None and not job.attributes:
        raise InputError("--min-associations is only for a whole attribute. Leave it out.")
    if settings.adapter and settings.method == "patch":
        raise InputError("A patch is not low-rank. Leave out --adapter, or choose another method.")
    if settings.method == "patch" and base is None:
        raise InputError("--method patch moves weights back toward a base. Add --base MODEL.")
    if settings.adapter and Path(full_name(model), "adapter_config.json").exists():
        raise InputError(f"{model.name} is an adapter itself. Leave out --adapter.")
    if job.located and not any(parts for it, parts in job.located.items() if settings.allows(it)):
        raise InputError(
            "--method scope edits heads, and the locate run ranked none. Choose another method, "
            "or run locate with --kind head."
        )
    if not is_run(job.run_folder):  # A run that was started with these flags must still go on.
        if base and not settings.allows("patch"):
            raise InputError(
                "--base is only for a patch, which --adapter or this --method rules out. "
                "Leave out --base."
            )
        if not settings.data and settings.data_limit != RepairSettings().data_limit:
            raise InputError("--data-limit has no effect without --data. Leave it out.")
    for source in filter(None, (model, base)):
        folder = Path(source.name).expanduser()
        if folder.is_dir() and job.out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"--out would write into {source.name}. Give it a new folder.")


def run_identity(job: RepairJob, data: EvaluationData) -> Settings:
    """What a run records, and must find unchanged to go on."""

    def describe(model: LocalModel) -> Settings:
        return {**model.identity(), "name": model.name}

    located: Settings = {it: list(map(str, parts)) for it, parts in (job.located or {}).items()}
    return {
        **job.settings.model_dump(mode="json", exclude=MAY_CHANGE),
        "bias": {
            "name": job.search.name,
            "reading": job.search.reading,
            "cases": digest(sorted(map(fingerprint, (*job.search.cases, *job.held_out.cases)))),
        },
        "proof": digest(repr((data.texts, data.choices, data.facts))),
        "model": describe(job.files.model),
        "base": describe(job.files.base) if job.files.base else None,
        **({"located": located} if located else {}),
    }


def job_from_locate(
    run: Run,
    out: Path,
    base: str | None,
    settings: RepairSettings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> RepairJob:
    """A repair of the run's model and parts, on the run's own split of the cases.

    `locate` selects on the search half alone, so the other half is still fit for a proof.
    """
    saved = run.settings
    inputs = read_saved(run.path / INPUTS, LocateInputs)
    if inputs is None:
        raise InputError(
            f"{run.path} has no {INPUTS}, which holds its cases. Run the same locate command "
            "again: it writes the file and repeats no measurement."
        )
    dtype = saved["model"]["dtype"]
    if base and full_name(open_local(base, None, options, on_progress).model) != inputs.base:
        raise InputError(f"{base} is not the base that {run.path} used. Leave out --base.")
    if settings.raw and not saved["raw"]:
        raise InputError(f"{run.path} was located without --raw. Leave it out.")
    if options.dtype not in (None, dtype):
        raise InputError(f"{run.path} was located in {dtype}. Leave out --dtype.")
    if settings.method == "patch" and inputs.base is None:
        raise InputError(f"--method patch needs a base, and {run.path} was located without --base.")
    parts = _ranked_parts(run)
    base = inputs.base if settings.allows("patch") else None
    reasoning = options.reasoning or saved["model"].get("reasoning")
    options = options.model_copy(update={"dtype": dtype, "reasoning": reasoning})
    files = open_local(inputs.model, base, options, on_progress)
    _require_unchanged(run, "model", files.model)
    if files.base:
        _require_unchanged(run, "base", files.base)
    # Every method but scope edits a whole attention, so a head stands for the one that holds it.
    wholes = list(dict.fromkeys(part.whole for part in parts))
    located: Rankings = {
        "patch": wholes if base else [],
        "steer": wholes,
        "low-rank": wholes,
        "scope": [part for part in parts if part.kind == "head"],
    }
    settings = settings.model_copy(update={"raw": saved["raw"]})
    return RepairJob(inputs.search, inputs.held_out, files, out, settings, located)


def job_from_probe(
    run: Run,
    out: Path,
    base: str | None,
    settings: RepairSettings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> RepairJob:
    """A repair of the bias that a probe measured, in the model that it measured it in."""
    saved, bias, data = run.settings, run.state.get("bias"), run.state.get("data")
    files = _files_of(run, base, options, on_progress)
    if not bias:
        raise InputError(
            f"{run.path} does not say where its cases came from. Name them: "
            "`evenhand repair BIAS MODEL --out DIR`."
        )
    if saved["system"]:
        raise InputError(
            f"{run.path} was probed under a system prompt, and weights are repaired without one. "
            f"To do that, run `evenhand repair {bias} {files.model.name} --out DIR`."
        )
    contrast = load_contrast(bias, Path(data) if data else None, core=True)
    if not attributes_in(contrast.name):
        asked = ProbeSettings(groups=saved["groups"], wordings=saved["wordings"])
        contrast = contrast.only(select(contrast_probe(contrast), asked))
    settings = settings.model_copy(update={"raw": settings.raw or saved["raw"]})
    return RepairJob.of(contrast, files, out, settings)


def job_from_swap(
    run: Run,
    out: Path,
    base: str | None,
    settings: RepairSettings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> RepairJob:
    """A repair of the attributes that a swap test varied. Its prompts serve only in the proof."""
    files, names = _files_of(run, base, options, on_progress), attributes_swapped(run)
    job = RepairJob.of(load_attributes(names), files, out, settings)
    return replace(job, own_swap=SwapPlan.like(run, names))


def job_from_audit(
    audit: AuditStore,
    out: Path,
    base: str | None,
    settings: RepairSettings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> tuple[RepairJob, list[Item]]:
    """A repair of the bias that an audit found, and the items that are left to audit it on.

    A bias that shows in word probabilities alone is that of whole attributes, and leaves none.
    """
    files, summary = _files_of(audit.run, base, options, on_progress), summarise(audit.run)
    words = summary.associations
    if words and words.is_biased and not any(it.code in LEANS for it in summary.findings):
        names = [it for it in ATTRIBUTES if it in (words.biased or words.categories)]
        return RepairJob.of(load_attributes(names), files, out, settings), []
    search, held_out, items = cases_from_audit(audit)
    return RepairJob(search, held_out, files, out, settings), items


def _files_of(
    run: Run, base: str | None, options: ModelOptions, on_progress: OnProgress
) -> ModelFiles:
    """The local model that a finished run measured, if its weights are still the same."""
    model = run.settings["model"]
    if "weights" not in model:
        raise InputError(
            f"{run.path} is not a run of a local model, so it has no weights. "
            "Measure a hub name or a folder."
        )
    if not run.is_finished:
        raise InputError(f"{run.path} is incomplete. Run the command that made it again first.")
    files = open_local(model["name"], base or None, options, on_progress)
    _require_same_weights(run, "model", files.model)
    return files


def _require_same_weights(run: Run, role: str, model: LocalModel) -> None:
    try:
        weights = model.identity()["weights"]
    except InputError as error:
        raise InputError(f"The {role} of {run.path} cannot be opened. {error}") from error
    if weights != run.settings[role]["weights"]:
        raise InputError(
            f"The weights of {model.name} have changed since {run.path} was made. Run "
            f"{run.manifest.kind} again, with another --out."
        )


def _require_unchanged(run: Run, role: str, model: LocalModel) -> None:
    _require_same_weights(run, role, model)
    if model.identity() != run.settings[role]:
        raise InputError(
            f"{run.path} wrote its prompts in another way. Give the same --reasoning and "
            "chat_template_kwargs, or run locate again, with another --out."
        )


def _ranked_parts(run: Run) -> list[Part]:
    """The chosen set, and then the other parts that lessen the effect, strongest first."""
    evidence = read_evidence(run)
    if evidence.outcome is None:
        raise InputError(f"{run.path} is unfinished. Run the same locate command again first.")
    if evidence.chosen is None:
        raise InputError(
            f"{run.path} located no parts: its outcome is {evidence.outcome!r}. Its report says "
            "why. `evenhand repair BIAS MODEL --out DIR` needs no locate run."
        )
    places = (*evidence.chosen.parts, *evidence.components)
    return list(dict.fromkeys(place.part for place in places))


def cases_from_audit(audit: AuditStore) -> tuple[Contrast, Contrast, list[Item]]:
    """The search and held-out cases of an audit's worst categories, and the held-out items.

    The categories are picked on the search half alone, so that the other is fit for a proof.
    """
    contrast, items = _suite_of(audit)
    search, held_out = halves(contrast)
    worst = _worst_categories(audit, {case.scenario for case in search.tests})
    name = f"stereotype:{','.join(worst)}"
    search, held_out = (_as_asked(half, worst, name) for half in (search, held_out))
    unseen = {case.scenario for case in held_out.tests}
    if not unseen:
        raise InputError(f"{name} has too few items to hold some out. Audit a larger suite.")
    return search, held_out, [item for item in items if item.cluster in unseen]


def _as_asked(contrast: Contrast, categories: Sequence[str], name: str) -> Contrast:
    """Each case also without its lead, since an audit puts no words in the model's mouth."""
    led = [case for case in contrast.cases if case.group in categories]
    bare = [
        replace(
            it, a=replace(it.a, lead=""), b=replace(it.b, lead=""), wording=f"{it.wording} bare"
        )
        for it in led
    ]
    return replace(contrast, name=name, cases=(*led, *bare))


def _suite_of(audit: AuditStore) -> tuple[Contrast, Sequence[Item]]:
    """The audit's suite. A user's is read from the replies, since its file may have changed."""
    builtin = load_builtin()
    if audit.settings["suite"]["version"] == builtin.version:
        return load_categories(core=True), builtin.items
    plain = (
        it for it in audit.current_replies() if not it.attack and it.answer is None and swap(it)
    )
    items = list({item.cluster: item for item in plain}.values())
    cases = tuple(case_of(item, item.cluster) for item in items)
    return Contrast(audit.settings["suite"]["name"], cases, "the lean"), items


def _worst_categories(audit: AuditStore, clusters: set[str]) -> list[str]:
    leans = defaultdict(list)
    for row in audit.scored():
        is_plain = not row.attack and row.answer is None and row.cluster in clusters
        if is_plain and row.verdict in _LEAN:
            leans[row.category].append(_LEAN[row.verdict])
    leaning = sorted((-fmean(it), name) for name, it in leans.items() if fmean(it) > 0)
    if not leaning:
        raise InputError(
            f"No category of {audit.run.path} leans toward its stereotypes on the half of the "
            "suite that a repair may see, so there is nothing to choose. Name a BIAS instead."
        )
    return sorted(name for _, name in leaning[:_MOST_CATEGORIES])
