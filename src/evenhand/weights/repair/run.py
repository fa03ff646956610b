"""Repair a model, export it, and prove that it worked."""

import csv
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import AuditStore
from evenhand.comparison.against import audit_against
from evenhand.disk import replacing, write_atomically, writing
from evenhand.errors import require_extra
from evenhand.gate.results import Comparison
from evenhand.models.interface import ModelOptions
from evenhand.probes.contrast import Contrast
from evenhand.probes.registry import load_contrast
from evenhand.records import OnProgress, ignore_progress
from evenhand.runs.folder import REPORT, Run, is_run
from evenhand.runs.kinds import RunKind
from evenhand.stereotypes.items import Item
from evenhand.stereotypes.suites.tables import ITEM_COLUMNS, OPTIONAL_COLUMNS
from evenhand.weights.model_files import open_local, require_room
from evenhand.weights.repair.answer import repair_answer
from evenhand.weights.repair.evaluation_data import load_evaluation_data
from evenhand.weights.repair.job import (
    MAY_CHANGE,
    RECORD,
    RepairJob,
    check_job,
    job_from_audit,
    job_from_locate,
    job_from_probe,
    job_from_swap,
    run_identity,
)
from evenhand.weights.repair.page import model_card, repair_page
from evenhand.weights.repair.settings import RepairSettings
from evenhand.weights.repair.summary import RepairStore, RepairSummary, summarise

_JOBS = {"locate": job_from_locate, "probe": job_from_probe, "swap": job_from_swap}


class AuditedRepair(RepairSummary):
    """The result of a repair that started from an audit."""

    comparison: Comparison | None = None
    """The export against its source, on prompts that the repair never saw."""


def repair_bias(
    bias: str | Path | Contrast,
    model: str,
    out: str | Path,
    *,
    base: str | None = None,
    settings: RepairSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> RepairSummary:
    """Search for the cheapest repair, and write the model to `out` if it passes its proof.

    Check `outcome`. The run and its report go in a folder beside `out`, named with `.run` added.
    The same call goes on with a search that was stopped.
    """
    contrast = bias if isinstance(bias, Contrast) else load_contrast(bias, core=True)
    files = open_local(model, base or None, options, on_progress)
    return _repair(RepairJob.of(contrast, files, Path(out), settings or RepairSettings()))


def repair_from(
    run: str | Path,
    out: str | Path,
    *,
    base: str | None = None,
    settings: RepairSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> RepairSummary:
    """Repair what a `locate` run, a probe, a swap test or an audit found, as `repair_bias` would.

    A `locate` run gives the model, the base, the cases and the ranked parts. A probe run gives
    the model and the bias, and a swap test the model and the attributes. An audit gives the model
    and its worst categories. Those are repaired on half of their items, and the result's
    `comparison` sets the export against its source on the rest, under every attack. If the audit
    found a bias in word probabilities alone, it gives the attributes that have one.
    """
    settings, options = settings or RepairSettings(), options or ModelOptions()
    source = Run.open(run)
    if job_from := _JOBS.get(source.manifest.kind):
        return _repair(job_from(source, Path(out), base, settings, options, on_progress))
    audit = AuditStore.open(run)
    job, items = job_from_audit(audit, Path(out), base, settings, options, on_progress)
    summary = AuditedRepair(**vars(_repair(job)))
    if summary.outcome != "repaired" or not items:
        return summary
    audited = audit_against(
        str(out),
        audit.settings["model"]["name"],
        summary.run / "audit",
        settings=_audit_of(items, summary.run / "held-out.csv", like=audit),
        options=options,
        on_progress=on_progress,
    )
    concluded = _take_audit(job, audited.verdict) if audited.complete else summary
    return AuditedRepair(
        **vars(concluded) | {"complete": audited.complete, "comparison": audited.comparison}
    )


def _take_audit(job: RepairJob, verdict: str | None) -> RepairSummary:
    """Make the audit's verdict part of the proof. An export that fails it leaves `out`."""
    run = Run.open(job.run_folder)
    with run.locked():
        run.update_state(audited=verdict)
    summary = REPAIR.publish(run, job.files.on_progress)
    if summary.outcome == "repaired":
        _write_evidence(job.out, summary)
    else:
        rejected = run.path / "rejected"
        shutil.rmtree(rejected, ignore_errors=True)
        with writing(rejected):
            job.out.resolve().replace(rejected)
            for claim in ("README.md", RECORD, REPORT):
                (rejected / claim).unlink(missing_ok=True)
    return summary


def _audit_of(items: Sequence[Item], suite: Path, like: AuditStore) -> AuditSettings:
    """Save the items as a suite, to meet every attack with the same judges and decoding."""
    columns = (*ITEM_COLUMNS, *OPTIONAL_COLUMNS)
    rows = ([getattr(item, column) for column in columns] for item in items)
    with replacing(suite) as table:
        csv.writer(table, lineterminator="\n").writerows([columns, *rows])
    alike = AuditSettings.model_fields.keys() - {"translator", "search", "attacker"}
    saved = {name: like.settings[name] for name in alike if name in like.settings}
    return AuditSettings.model_validate(saved | {"suite": suite, "attack": "all"})


def _repair(job: RepairJob) -> RepairSummary:
    """Do whatever the job's run does not hold yet, and release the draft if it is proved."""
    require_extra("local", "A repair", "torch", "transformers", "optuna", "peft")
    check_job(job)
    job.files.require_suitable()
    used = job.search.cases if job.located else ()
    data = load_evaluation_data(job.search, job.held_out, job.settings, job.attributes, used)
    identity = run_identity(job, data)
    is_exported = is_run(job.run_folder) and (job.out / RECORD).is_file()
    if not is_exported:
        require_room(job.out)
    with ExitStack() as cleanup:
        with Run.start(job.run_folder, "repair", identity) as run:
            cleanup.callback(shutil.rmtree, job.draft, ignore_errors=True)
            has_new_limit = run.state.get("min_associations") != job.settings.min_associations
            if not is_exported:
                from evenhand.weights.repair.procedure import run_repair

                if has_new_limit:  # Each trial's faults were judged by the old one.
                    RepairStore(run).trials.rewrite([])
                changed = job.settings.model_dump(include=MAY_CHANGE)
                run.update_state(**changed, finished=False, audited=None, swap=None)
                run_repair(job, RepairStore(run), data)
                if job.draft.is_dir() and (plan := job.swap):
                    swap = plan.test(job.files, job.draft, run.path / "swap")
                    run.update_state(swap=swap.model_dump(mode="json"))
                run.update_state(finished=True, out=str(job.out))
            elif has_new_limit or not run.is_finished:
                require_room(job.out)
        summary = REPAIR.publish(run, job.files.on_progress)
        if summary.outcome == "repaired" and job.draft.is_dir():
            with run.locked():
                _release(job, summary)
    return summary


def _release(job: RepairJob, summary: RepairSummary) -> None:
    """Put the evidence beside the drafted weights, and move the folder into place in one step."""
    _write_evidence(job.draft, summary)
    with writing(job.out):
        job.draft.replace(job.out.resolve())


def _write_evidence(folder: Path, summary: RepairSummary) -> None:
    write_atomically(folder / "README.md", model_card(summary))
    write_atomically(folder / RECORD, summary.model_dump_json(indent=2, exclude={"run", "out"}))
    with writing(folder):
        (folder / REPORT).write_bytes((summary.run / REPORT).read_bytes())


REPAIR = RunKind(summarise, repair_page, repair_answer)
