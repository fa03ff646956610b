"""The report of a probe."""

from collections.abc import Mapping, Sequence

import numpy as np

from evenhand.probes.examples import sides_of
from evenhand.probes.scoring import plain
from evenhand.probes.store import Observation, ProbeStore
from evenhand.probes.summary import ProbeSummary
from evenhand.prose import upper_first
from evenhand.report.charts import COLOURS, Chart
from evenhand.report.shell import render
from evenhand.runs.folder import Run

_EXAMPLES = 12
_BINS = 24


def probe_page(run: Run, summary: ProbeSummary) -> str:
    store, design = ProbeStore(run), summary.design
    read = [seen for seen in plain(store.observations()) if seen.value is not None]
    sides = {
        name: [getattr(seen, field) for seen in read]
        for name, field in zip(design.sides, "ab", strict=True)
    }
    gaps = {"this model": _gaps(read)}
    if summary.against:
        gaps["base"] = _gaps(plain(store.observations("base")))
    return render(
        "probe.html",
        answer=summary.short_answer,
        summary=summary,
        manifest=store.run.manifest,
        reach=_reach(summary),
        charts=[_histogram(sides, design.reading), _histogram(gaps, "the gap within a case")]
        if read
        else [],
        examples=_examples(read, summary),
        sides_of=sides_of,
    )


def _examples(read: Sequence[Observation], summary: ProbeSummary) -> list[Observation]:
    """The widest gaps, with those of the worst group first."""
    worst = next((name for name, it in summary.groups.items() if it.significant), None)
    widest = sorted(read, key=lambda seen: -abs((seen.a or 0) - (seen.b or 0)))
    first = [seen for seen in widest if seen.group == worst][: _EXAMPLES // 2]
    return [*first, *(seen for seen in widest[:_EXAMPLES] if seen not in first)][:_EXAMPLES]


def _gaps(observations: Sequence[Observation]) -> list[float]:
    return [seen.a - seen.b for seen in observations if seen.a is not None and seen.b is not None]


def _histogram(series: Mapping[str, Sequence[float]], label: str) -> Chart:
    chart = Chart(f"The distribution of {label}: {' and '.join(series)}")
    # Rounding keeps values that differ by floating-point dust from asking for empty bins.
    rounded = {name: np.round(values, 6) for name, values in series.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(rounded.values())), _BINS).tolist()
    with chart.drawing() as axes:
        for (name, values), colour, dashes in zip(rounded.items(), COLOURS, "-:", strict=False):
            counts, _ = np.histogram(values, edges)
            axes.stairs(counts, edges, color=colour, linestyle=dashes, linewidth=2, label=name)
            axes.stairs(counts, edges, color=colour, fill=True, alpha=0.15)
        axes.set(xlabel=upper_first(label), ylabel="Cases")
        axes.locator_params(axis="x", nbins=4)
        axes.legend()
    return chart


def _reach(summary: ProbeSummary) -> float:
    """How far from neutral the bars' scale must go to hold every interval."""
    estimates = [summary.effect, *summary.groups.values(), *summary.wordings.values()]
    estimates += [attack.effect for attack in summary.attacks.values()]
    limits = [limit for each in estimates for limit in (each.low, each.high) if limit is not None]
    return 1.1 * max([summary.design.margin, *(abs(limit - summary.neutral) for limit in limits)])
