"""Compare audits, and gate a release on the result."""

from collections.abc import Sequence
from pathlib import Path

from evenhand.api.audit import publish_audit
from evenhand.audit.procedure import conduct_audit
from evenhand.audit.relatives import choose_panel
from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import AuditStore
from evenhand.comparison.against import conduct_both, holds_replies
from evenhand.comparison.procedure import (
    compare,
    conduct_comparison,
    open_runs,
    read_comparison,
    read_entrants,
)
from evenhand.comparison.results import ComparedAudit, Comparison
from evenhand.comparison.settings import CompareSettings, Gate
from evenhand.models.interface import Model, ModelOptions
from evenhand.records import OnProgress, Progress, ignore_progress
from evenhand.report.comparison import comparison_page
from evenhand.report.gate import JUNIT, MARKDOWN, junit_xml, markdown
from evenhand.runs.folder import Run


def compare_runs(
    runs: Sequence[str | Path],
    out: str | Path | None = None,
    *,
    settings: CompareSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Comparison:
    """Hold each audit or grading against the first, rank them all, and write the report.

    The runs are only read. `Comparison.passed` is the gate's decision.
    """
    settings, options = settings or CompareSettings(), options or ModelOptions()
    run = conduct_comparison(runs, out, settings, options, on_progress)
    return publish_comparison(run, on_progress)


def audit_against(
    model: str | Model,
    baseline: str | Model,
    out: str | Path | None = None,
    *,
    settings: AuditSettings | None = None,
    gate: Gate | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> ComparedAudit:
    """Audit a model and its baseline alike, and compare them. The baseline may be a saved run.

    `out` is the model's own run, with the folders `baseline` and `comparison` inside it.
    """
    settings, options = settings or AuditSettings(), options or ModelOptions()
    if isinstance(baseline, str) and holds_replies(baseline):
        before, complete = AuditStore.open(baseline), True
        after = conduct_audit(model, out, settings, options, on_progress)
    else:
        names = [each if isinstance(each, str) else each.name for each in (model, baseline)]
        settings = choose_panel(settings, names)
        after, before = conduct_both(model, baseline, out, settings, options, on_progress)
        complete = publish_audit(before.run, on_progress).complete
    summary = publish_audit(after.run, on_progress)
    comparison = compare_runs(
        [before.run.path, after.run.path],
        after.run.path / "comparison",
        settings=CompareSettings(**vars(gate or Gate())),
        on_progress=on_progress,
    )
    return ComparedAudit(
        **vars(summary) | {"complete": complete and summary.complete},
        difference=comparison.difference,
        verdict=comparison.verdict,
        passed=comparison.passed,
        comparison=comparison,
    )


def assert_no_worse(baseline: str | Path, candidate: str | Path, gate: Gate | None = None) -> None:
    """Fail a test, with the reasons, unless the candidate's run passes the gate. Writes nothing."""
    __tracebackhide__ = True  # pytest then points at the caller's line.
    paths = [Path(baseline), Path(candidate)]
    entrants = read_entrants(open_runs(paths), paths)
    comparison = compare(entrants, CompareSettings(**vars(gate or Gate())), Path())
    if not comparison.passed:
        raise AssertionError(comparison.findings[0].text)


def publish_comparison(run: Run, on_progress: OnProgress = ignore_progress) -> Comparison:
    """Derive the comparison from the runs that its folder names, and save it in every form."""
    on_progress(Progress("Comparing"))
    with run.locked():
        entrants, settings = read_comparison(run)
        comparison = compare(entrants, settings, run.path)
        run.publish(comparison, comparison_page(run, entrants, comparison))
        run.write(JUNIT, junit_xml(comparison))
        run.write(MARKDOWN, markdown(comparison))
    return comparison
