"""Probe a model for one bias."""

from pathlib import Path

from evenhand.errors import IncompleteError, InputError
from evenhand.gate.conditions import baseline_settings, lent_by, refuse_for_saved
from evenhand.gate.results import Gate
from evenhand.models.interface import Model, ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.probes.answer import probe_answer
from evenhand.probes.contrast import Contrast
from evenhand.probes.page import probe_page
from evenhand.probes.probe import fingerprint, select
from evenhand.probes.procedure import check_fit, record_probe
from evenhand.probes.registry import load_probe
from evenhand.probes.rereading import reread
from evenhand.probes.scoring import plain
from evenhand.probes.settings import ProbeSettings
from evenhand.probes.store import KIND, ProbeStore
from evenhand.probes.summary import ProbeSummary, summarise
from evenhand.records import OnProgress, ignore_progress
from evenhand.runs.folder import Run, is_run
from evenhand.runs.kinds import RunKind
from evenhand.runs.renewal import measuring
from evenhand.runs.served import Served

PROBE = RunKind(summarise, probe_page, probe_answer)


@measuring
def run_probe(
    bias: str | Path | Contrast,
    model: Target,
    out: str | Path | None = None,
    *,
    against: Target | Path | None = None,
    settings: ProbeSettings | None = None,
    baseline_system: str | None = None,
    gate: Gate | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> ProbeSummary:
    """Measure one bias of a model, and write the run and its report.

    `against` is a base model, which is probed in the run's folder `base`, or an earlier probe run.
    That run lends its settings. A model gets the same system prompt, unless `baseline_system` is
    its own. `gate` has the limits of the comparison. The same call goes on with a stopped run.
    """
    settings, options = settings or ProbeSettings(), options or ModelOptions()
    probe = load_probe(bias, settings.data)
    named, model = model, open_model(model, options, on_progress)
    base = None if against is None else _open_base(against, options, on_progress)
    if isinstance(base, Model):  # A mistyped base must not come to light after hours of work.
        theirs = baseline_settings(named, against, settings, baseline_system)
        check_fit(probe, base, theirs)
        base.identity()
    elif base:
        refuse_for_saved(base.run, out, baseline_system)
        settings = lent_by(base.run, settings, on_progress)
        cases = map(fingerprint, select(probe, settings))
        if {seen.case for seen in plain(base.observations())}.isdisjoint(cases):
            raise InputError(
                f"{against} shares no case with this run. Probe both models on the same cases."
            )
    store = record_probe(probe, model, out, settings, on_progress)
    if isinstance(base, Model):
        base = record_probe(probe, base, store.run.path / "base", theirs, on_progress)
        PROBE.publish(base.run, on_progress)
    if base:
        # The base's observations are copied, so that the report can be redrawn from one folder.
        with store.run.locked():
            store.save(reread(base, probe).observations(), "base")
            store.run.update_state(
                against=base.model,
                base_settings=base.run.settings,
                base_incomplete=not base.is_complete,
                base_failed=base.failed_share,
                base_served=Served.of(base.used_replies).model_dump(),
                base_observations=base.run.state.get("observations"),
                gate=(gate or Gate()).model_dump(),
            )
    return PROBE.publish(store.run, on_progress)


def _open_base(
    against: Target | Path, options: ModelOptions, on_progress: OnProgress
) -> Model | ProbeStore:
    if not isinstance(against, str | Path) or not is_run(Path(against)):
        return open_model(
            str(against) if isinstance(against, Path) else against, options, on_progress
        )
    if not (store := ProbeStore(Run.open(against, KIND))).is_complete:
        raise IncompleteError(f"{against} is incomplete. Run the command that made it again first.")
    return store
