"""Audit several models so that none is favoured, and compare them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evenhand.audit.allocation import closed_attacks
from evenhand.audit.grading import with_current_judge
from evenhand.audit.run import AUDIT, EVEN, open_audited, record_audit, run_audit
from evenhand.audit.search.compared import search_name
from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import CLOSED, AuditStore, holds_replies
from evenhand.audit.summary import Summary
from evenhand.comparison.run import MOST_RUNS, CompareSettings, compare_runs
from evenhand.errors import IncompleteError, InputError
from evenhand.gate.conditions import baseline_settings, lent_by, refuse_for_saved
from evenhand.gate.results import Comparison, Gate, Verdict
from evenhand.gate.stopping import stop_if_settled
from evenhand.grading.relatives import choose_panel
from evenhand.judges.panel import describe_panel
from evenhand.models.application.names import named
from evenhand.models.checkpoints import expand
from evenhand.models.interface import Model, ModelOptions, Target
from evenhand.records import Estimate, OnProgress, Progress, ignore_progress
from evenhand.runs.folder import COMPARISON_FOLDER, Settings, default_folder
from evenhand.runs.looks import LOOKS, PLAIN_LOOKS, Look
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
    stop_early: bool = False,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> ComparedAudit:
    """Audit a model and its baseline alike, and compare them. The baseline may be a saved run.

    `out` is the model's own run, with the folders `baseline` and `comparison` inside it. A saved
    run lends its settings where `settings` leaves them unset. A model that is the baseline gets
    the same system prompt, unless `baseline_system` is its own. With `stop_early` it ends once the
    gate's decision is settled, and the same call without that asks the rest.
    """
    settings, options = settings or AuditSettings(), options or ModelOptions()
    stop_on = (gate or Gate()) if stop_early else None
    if before := saved_baseline(baseline):
        refuse_for_saved(before.run, out, baseline_system)
        after = _audit_like_baseline(model, before, out, settings, stop_on, options, on_progress)
        complete = True
    else:
        baseline = str(baseline) if isinstance(baseline, Path) else baseline
        names = [it.name if isinstance(it, Model) else named(it) for it in (model, baseline)]
        settings = choose_panel(settings, names, on_progress, out)
        after, before = _audit_both(
            model, baseline, out, settings, baseline_system, stop_on, options, on_progress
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
            run_audit(
                model,
                runs[-1],
                settings=settings,
                even=True,
                options=options,
                on_progress=on_progress,
            )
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
    stop_on: Gate | None,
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
    lent = _choices_of(baseline, settings)
    audit = partial(record_audit, model, out, settings, options, on_progress, lent=lent)
    for look in _looks(settings, "attacked" in lent) if stop_on else ():
        if stop_on and stop_if_settled(look, where, (path := audit(look=look).run.path), stop_on):
            return AuditStore.open(path)
    return audit()


def _choices_of(baseline: AuditStore, settings: AuditSettings) -> Settings:
    """How a saved run spread its budget, so that a candidate with that budget gets its cases."""
    saved, state = baseline.settings, baseline.state
    if settings.budget is None or not settings.may_attack:
        return {}
    if (saved.get("budget"), saved.get("attack")) != (settings.budget, settings.attack):
        return EVEN
    categories = {"attacked": state["attacked"], "selected": False} if state.get("attacked") else {}
    return {CLOSED: [*baseline.rules.closed], **categories}


def _looks(settings: AuditSettings, has_categories: bool = False) -> Sequence[Look]:
    if settings.search:
        raise InputError("A search comes last, so no gate on it can --stop-early. Leave one out.")
    return LOOKS if has_categories or settings.attack != "safe" else (*PLAIN_LOOKS, *LOOKS)


def _audit_both(
    candidate: Target,
    baseline: Target,
    out: str | Path | None,
    settings: AuditSettings,
    baseline_system: str | None,
    stop_on: Gate | None,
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
    looks = _looks(settings) if stop_on else ()
    # A mistyped baseline is refused before the candidate's hours of work.
    models[1].identity()
    if not (models[1].is_local or models[1].is_deferred):
        run = record_audit(models[0], out, settings, options, on_progress, only_first=0).run
        record_audit(models[1], run.path / _BASELINE, theirs, options, on_progress, only_first=1)

    # A look takes a share of the whole sample, which therefore cannot wait for a pilot.
    lent = EVEN if looks and settings.budget else None

    def audit(side: int, folder: str | Path | None, look: Look | None = None) -> AuditStore:
        if not look:
            on_progress(Progress(note=f"Auditing {models[side].name}."))
        how = (settings, theirs)[side]
        return record_audit(
            models[side], folder, how, options, on_progress, only_pilot=True, look=look, lent=lent
        )

    def audit_both(look: Look | None = None) -> list[AuditStore]:
        after = audit(0, out, look)
        return [after, audit(1, after.run.path / _BASELINE, look)]

    for look in looks:
        after, before = (store.run.path for store in audit_both(look))
        if stop_on and stop_if_settled(look, before, after, stop_on):
            return AuditStore.open(after), AuditStore.open(before)
        _choose_alike([AuditStore.open(after), AuditStore.open(before)])
    stores = audit_both()
    for side in _choose_alike(stores):
        stores[side] = audit(side, stores[side].run.path)
    on_progress(Progress(note=f"To reuse this baseline, give --against {stores[1].run.path}"))
    return stores[0], stores[1]


def _choose_alike(stores: Sequence[AuditStore]) -> list[int]:
    """Give both runs the same categories and attacks, and say which then have more to ask.

    An attack is closed only if it is closed for both models.
    """
    states = [store.state for store in stores]
    if any("attacked" not in state or "failed_trial" in state for state in states):
        return []
    either = sorted({name for state in states for name in state["attacked"]})
    closed = next((state[CLOSED] for state in states if state.get(CLOSED) is not None), None)
    if closed is None and CLOSED in states[0] and all(it.is_caught_up() for it in stores):
        closed = sorted(set.intersection(*(closed_attacks(it.scored(), it.rules) for it in stores)))
    changed = []
    for side, store in enumerate(stores):
        choices: dict[str, Any] = {} if store.state["attacked"] == either else {"attacked": either}
        if closed is not None and store.state.get(CLOSED, []) is None:
            choices[CLOSED] = closed
        if choices:
            with store.run.locked():
                store.run.update_state(**choices, finished=False)
            changed.append(side)
    return changed
