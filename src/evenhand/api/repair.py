"""Repair a model, export it, and prove that it worked."""

from pathlib import Path

from evenhand.api.compare import audit_against
from evenhand.audit.store import AuditStore
from evenhand.comparison.results import Comparison
from evenhand.disk import write_atomically, writing
from evenhand.errors import InputError, require_extra
from evenhand.models.interface import ModelOptions
from evenhand.probes.contrast import Contrast
from evenhand.probes.names import load_contrast
from evenhand.records import OnProgress, Progress, ignore_progress
from evenhand.report.repair import model_card, repair_page
from evenhand.runs.folder import REPORT, Run
from evenhand.weights.opening import open_local
from evenhand.weights.repair.findings import findings_of
from evenhand.weights.repair.from_audit import as_table, plan_from, settings_like
from evenhand.weights.repair.job import RECORD, Job, conduct_repair
from evenhand.weights.repair.settings import RepairSettings
from evenhand.weights.repair.store import RepairStore
from evenhand.weights.repair.summary import RepairSummary, summarise
from evenhand.weights.sampling import halves


class AuditedRepair(RepairSummary):
    comparison: Comparison | None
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
    contrast = bias if isinstance(bias, Contrast) else load_contrast(bias)
    return _repair(halves(contrast), model, base, out, settings, options, on_progress)


def repair_audit(
    audit: str | Path,
    out: str | Path,
    *,
    base: str | None = None,
    settings: RepairSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> AuditedRepair:
    """Repair an audit's worst categories on half of their items, and audit the result on the rest.

    The new audit, under every attack, is set against one of the source model on the same prompts.
    """
    if Run.open(audit).manifest.kind in ("probe", "locate"):
        raise InputError(
            "--from takes an audit. For the bias of a probe or locate run, use "
            "`evenhand repair BIAS MODEL --out DIR`, which ranks the parts itself."
        )
    store = AuditStore.open(audit)
    plan = plan_from(store)
    cases = plan.search, plan.held_out
    summary = _repair(cases, plan.model, base, out, settings, options, on_progress)
    if summary.outcome != "repaired":
        return AuditedRepair(**vars(summary), comparison=None)
    suite = summary.run / "held-out.csv"
    write_atomically(suite, as_table(plan.items))
    audited = audit_against(
        str(out),
        plan.model,
        summary.run / "audit",
        settings=settings_like(store, suite=suite),
        options=options,
        on_progress=on_progress,
    )
    return AuditedRepair(
        **vars(summary) | {"complete": audited.complete}, comparison=audited.comparison
    )


def publish_repair(run: Run, on_progress: OnProgress = ignore_progress) -> RepairSummary:
    """Derive the summary and the report from the run's records, and save both."""
    with run.locked():
        return _publish(RepairStore(run), on_progress)


def _repair(
    cases: tuple[Contrast, Contrast],
    model: str,
    base: str | None,
    out: str | Path,
    settings: RepairSettings | None,
    options: ModelOptions | None,
    on_progress: OnProgress,
) -> RepairSummary:
    require_extra("local", "A repair", "torch", "transformers", "optuna", "peft")
    options = options or ModelOptions()
    options = options.model_copy(update={"dtype": options.dtype or "float32"})
    job = Job(
        *cases,
        model=open_local(model, options, on_progress),
        base=open_local(base, options, on_progress) if base else None,
        out=Path(out),
        settings=settings or RepairSettings(),
        options=options,
    )
    with conduct_repair(job, on_progress) as store:
        summary = _publish(store, on_progress)
        if summary.outcome == "repaired" and job.draft.is_dir():
            _release(job, summary)
    return summary


def _publish(store: RepairStore, on_progress: OnProgress) -> RepairSummary:
    on_progress(Progress("Writing the report"))
    summary = summarise(store)
    summary = summary.model_copy(update={"findings": findings_of(summary)})
    store.run.publish(summary, repair_page(store, summary))
    return summary


def _release(job: Job, summary: RepairSummary) -> None:
    """The evidence travels with the weights, and the folder appears whole or not at all."""
    write_atomically(job.draft / "README.md", model_card(summary))
    write_atomically(job.draft / RECORD, summary.model_dump_json(indent=2, exclude={"run", "out"}))
    with writing(job.out):
        (job.draft / REPORT).write_bytes((summary.run / REPORT).read_bytes())
        job.draft.replace(job.out.resolve())
