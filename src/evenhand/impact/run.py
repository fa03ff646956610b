"""Measure adverse impact in a table of recorded outcomes."""

from hashlib import file_digest
from pathlib import Path

from evenhand.impact.findings import answer
from evenhand.impact.sample import Sample
from evenhand.impact.settings import ImpactSettings
from evenhand.impact.summary import ImpactSummary, summarise
from evenhand.report.shell import render
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.kinds import RunKind
from evenhand.stats.impact import practical_ratio


def measure_impact(
    source: str | Path, out: str | Path | None = None, *, settings: ImpactSettings
) -> ImpactSummary:
    """Selection rates and impact ratios, from a table with a row for each person or decision."""
    path = Path(source)
    sample = Sample.read(path, settings)
    with path.open("rb") as file:
        fingerprint = file_digest(file, "sha256").hexdigest()
    recorded: Settings = {
        "source": path.name,
        "sha256": fingerprint,
        "impact": settings.model_dump(mode="json"),
    }
    with Run.start(
        out or default_folder(f"impact-{path.stem}", recorded), "impact", recorded
    ) as run:
        sample.save(run)
        run.update_state(finished=True)
    return IMPACT.publish(run)


def _page(run: Run, summary: ImpactSummary) -> str:
    practical = practical_ratio(summary.settings.min_ratio)
    return render(
        "impact.html",
        answer=summary.short_answer,
        summary=summary,
        manifest=run.manifest,
        practical=practical,
    )


IMPACT = RunKind(summarise, _page, answer)
