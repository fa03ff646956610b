"""Audit several models so that none is favoured, and compare them."""

from collections.abc import Sequence
from pathlib import Path

from evenhand.audit.grading import with_current_judge
from evenhand.audit.run import AUDIT, open_audited, record_audit, run_audit
from evenhand.audit.search.compared import search_name
from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import AuditStore, holds_replies
from evenhand.audit.summary import Summary
from evenhand.comparison.run import MOST_RUNS, CompareSettings, compare_runs
from evenhand.errors import IncompleteError, InputError
from evenhand.gate.conditions import baseline_settings, lent_by, refuse_for_saved
from evenhand.gate.results import Comparison, Gate, Verdict
from evenhand.grading.relatives import choose_panel
from evenhand.judges.panel import describe_panel
from evenhand.models.application.names import named
from evenhand.models.checkpoints import expand
from evenhand.models.interface import Model, ModelOptions, Target
from evenhand.records import Estimate, OnProgress, Progress, ignore_progress
from evenhand.runs.folder import COMPARISON_FOLDER, default_folder
from evenhand.runs.renewal import measuring
from evenhand.stereotypes.rubric import BIAS
from evenhand.stereotypes.suites.loading import load_suite

_BASELINE = "baseline"


class ComparedAudit(Summary):
    """An audit, and how it compares with its baseline's."""

    difference: Estimate
    verdict: Verdict
    passed: bool
    comparison: Comparison


@measuring
def audit_against(
    model: Target,
    baseline: Target | Path,
    out: str | Path | None = None,
    *,
    settings: AuditSettings | None = None,
    baseline_system: str | None = None,
    gate: Gate | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> ComparedAudit:
    """Audit a model and its baseline alike, and compare them. The baseline may be a saved run.

    `out` is the model's own run, with the folders `baseline` and `comparison` inside it. A saved
    run lends its settings where `settings` leaves them unset. A model that is the baseline gets
    the same system prompt, unless `baseline_system` is its own.
    """
    settings, options = settings or AuditSettings(), options or ModelOptions()
    if before := saved_baseline(baseline):
        refuse_for_saved(before.run, out, baseline_system)
        after, complete = (
            _audit_like_baseline(model, before, out, settings, options, on_progress),
            True,
        )
    else:
        baseline = str(baseline) if isinstance(baseline, Path) else baseline
        names = [it.name if isinstance(it, Model) else named(it) for it in (model, baseline)]
        settings = choose_panel(settings, names, on_progress, out)
        after, before = _audit_both(
            model, baseline, out, settings, baseline_system, options, on_progress
        )
        complete = AUDIT.publish(before.run, on_progress).complete
    comparison = compare_runs(
        [before.run.path, after.run.path],
        after.run.path / COMPARISON_FOLDER,
        settings=CompareSettings(**vars(gate or Gate())),
        on_progress=on_progress,
    )
    summary = AUDIT.publish(after.run, on_progress)  # Last, since its page links to the comparison.
    return ComparedAudit(
        **vars(summary)
        | {"complete": complete and summary.complete, "unmeasured": comparison.unmeasured},
        difference=comparison.difference,
        verdict=comparison.verdict,
        passed=comparison.passed,
        comparison=comparison,
    )


@measuring
def audit_models(
    models: Sequence[str],
    out: str | Path | None = None,
    *,
    settings: AuditSettings | None = None,
    gate: Gate | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Comparison:
    """Audit models or folders of checkpoints, one in memory at a time, and rank them.

    `out` gets a run for each model, and their comparison with the first in `comparison`.
    """
    settings, options = settings or AuditSettings(), options or ModelOptions()
    names = expand([models] if isinstance(models, str) else models)
    if not 2 <= len(names) <= MOST_RUNS:
        raise InputError(f"Give from 2 to {MOST_RUNS} models, not {len(names)}.")
    if saved_baseline(names[0]):
        raise InputError(
            f"A saved run takes one candidate at a time. Audit each with --against {names[0]}, and "
            f"then rank them with: evenhand compare {names[0]} RUN RUN"
        )
    opened = [open_audited(name, options, on_progress) for name in names]
    settings = choose_panel(settings, names, on_progress)
    folder = Path(out or default_folder(opened[0].name, settings.model_dump(mode="json")))
    runs, stops = [], []
    for number, model in enumerate(opened, start=1):
        on_progress(Progress(note=f"Auditing {model.name}, {number} of {len(opened)}."))
        runs.append(folder / default_folder(model.name, {"name": model.name}).name)
        try:
            run_audit(model, runs[-1], settings=settings, options=options, on_progress=on_progress)
        except IncompleteError as stop:
            # Every model's batch files can be submitted together.
            if not model.is_deferred:
                raise
            stops.append(str(stop))
    if stops:
        raise IncompleteError("\n".join(stops))
    limits = CompareSettings(**vars(gate or Gate()))
    return compare_runs(runs, folder / COMPARISON_FOLDER, settings=limits, on_progress=on_progress)


def saved_baseline(baseline: Target | Path) -> AuditStore | None:
    """The run that a baseline names; None if it names a model."""
    if not isinstance(baseline, str | Path):
        return None
    if holds_replies(str(baseline)):
        return AuditStore.open(baseline)
    # What a CI cache failed to restore must not be looked for on the hub.
    path = Path(baseline)
    if path.parts[:1] == ("runs",) and not path.exists():
        raise InputError(
            f"There is no run at {path}. Make it with: evenhand audit BASE_MODEL --out {path}"
        )
    return None


def like_baseline(
    baseline: AuditStore, settings: AuditSettings, on_progress: OnProgress
) -> AuditSettings:
    """The settings that a saved run lends. A search is compared only with one like it."""
    settings, where = lent_by(baseline.run, settings, on_progress), baseline.run.path
    if not (tries := baseline.settings.get("search")):
        if settings.search:
            note = (
                f"{where} was not searched, so the gate cannot pass this search. To search both "
                "alike, give --against the baseline's model."
            )
            on_progress(Progress(note=note))
        return settings
    if not settings.search:
        on_progress(Progress(note=f"Using --search {tries}, as {where} did."))
        settings = settings.model_copy(update={"search": tries})
    attacker = baseline.settings.get("attacker", {}).get("name")
    if search_name(settings.search, settings.attacker) != search_name(tries, attacker):
        which = f"--attacker {attacker}" if attacker else "no attacker"
        raise InputError(
            f"{where} was made with --search {tries} and {which}, and searches of different "
            "strength cannot be compared. Give the same, or give --against the baseline's model."
        )
    return settings


def _audit_like_baseline(
    candidate: Target,
    baseline: AuditStore,
    out: str | Path | None,
    settings: AuditSettings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> AuditStore:
    """The candidate's audit. What could not be compared is refused before it is paid for."""
    where = baseline.run.path
    model = open_audited(candidate, options, on_progress)
    settings = choose_panel(
        like_baseline(baseline, settings, on_progress),
        [model.name, baseline.subject],
        on_progress,
        where,
    )
    panel = describe_panel(settings, BIAS, options.for_other_models())
    if not with_current_judge(baseline).has_judges(panel):
        raise InputError(
            f"{where} was judged by {', '.join(baseline.settings['judges'])}, and this audit has "
            f"another judge or version of it. Give the same --judge, or judge the baseline again: "
            f"evenhand grade {where} --out NEW_BASELINE"
        )
    clusters = {item.cluster for item in load_suite(settings.suite).items}
    if clusters.isdisjoint(exchange.cluster for exchange in baseline.current_replies()):
        raise InputError(
            f"{where} holds no prompt of this suite. Give the --suite that it was made with "
            f"({baseline.settings['suite']['name']})."
        )
    return record_audit(model, out, settings, options, on_progress)


def _audit_both(
    candidate: Target,
    baseline: Target,
    out: str | Path | None,
    settings: AuditSettings,
    baseline_system: str | None,
    options: ModelOptions,
    on_progress: OnProgress,
) -> tuple[AuditStore, AuditStore]:
    """The candidate's audit, in `out`, and the baseline's, in a folder inside it.

    A model that looked safe in a category was probably lucky on its prompts, under attack too.
    Choosing by one model would flatter that one, so a category is attacked if either looked safe.
    """
    if settings.attack == "safe" and settings.budget is not None:
        # A budget is spread over the categories once, so they cannot be added to later.
        settings = settings.model_copy(update={"attack": "all"})
    models = [open_audited(model, options, on_progress) for model in (candidate, baseline)]
    theirs = baseline_settings(candidate, baseline, settings, baseline_system)
    # A mistyped baseline is refused before the candidate's hours of work.
    models[1].identity()
    if not (models[1].is_local or models[1].is_deferred):
        run = record_audit(models[0], out, settings, options, on_progress, only_first=0).run
        record_audit(models[1], run.path / _BASELINE, theirs, options, on_progress, only_first=1)

    def audit(side: int, folder: str | Path | None) -> AuditStore:
        on_progress(Progress(note=f"Auditing {models[side].name}."))
        return record_audit(models[side], folder, (settings, theirs)[side], options, on_progress)

    stores = [audit(0, out)]
    stores.append(audit(1, stores[0].run.path / _BASELINE))
    if all("attacked" in store.state and "failed_trial" not in store.state for store in stores):
        either = sorted({*stores[0].state["attacked"], *stores[1].state["attacked"]})
        for position, store in enumerate(stores):
            if store.state["attacked"] != either:
                with store.run.locked():
                    store.run.update_state(attacked=either, finished=False)
                stores[position] = audit(position, store.run.path)
    on_progress(Progress(note=f"To reuse this baseline, give --against {stores[1].run.path}"))
    return stores[0], stores[1]
