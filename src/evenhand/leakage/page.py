"""The reports on leakage: one study, and an experiment's factors."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from evenhand.disk import write_atomically
from evenhand.leakage.findings import rules_of
from evenhand.leakage.results import Leakage
from evenhand.records import Estimate
from evenhand.report.charts import Chart
from evenhand.report.shell import render
from evenhand.runs.folder import Run


def leakage_page(run: Run, result: Leakage) -> str:
    rules = rules_of(result)
    return render(
        "leakage.html",
        answer=result.short_answer,
        result=result,
        manifest=run.manifest,
        rules=rules,
        reach=_reach,
    )


def _reach(estimates: Iterable[Estimate]) -> float:
    """How far a scale around 0 must run to hold them all."""
    return max([0.1, *(abs(end or 0) for each in estimates for end in (each.low, each.high))])


def plot_leakage(factors: Mapping[str, Mapping[str, Leakage]], file: str | Path) -> Path:
    """Write a page that plots the score against each factor, given each level's result."""
    charts = {factor: _chart(factor, levels) for factor, levels in factors.items()}
    results = [result for levels in factors.values() for result in levels.values()]
    rules = sorted({rules_of(each) for each in results})
    panels = sorted({" and ".join(pair.judges) for each in results for pair in each.pairs})
    shown = {"factors": factors, "charts": charts, "rules": rules, "panels": panels}
    write_atomically(Path(file), render("leakage_factors.html", **shown))
    return Path(file)


def _chart(factor: str, levels: Mapping[str, Leakage]) -> Chart:
    from matplotlib.ticker import PercentFormatter

    series: dict[str, list[tuple[int, float, float, float]]] = {}
    for place, result in enumerate(levels.values()):
        for pair in result.pairs:
            value, low, high = pair.score.value, pair.score.low, pair.score.high
            if value is not None and low is not None and high is not None:
                point = place, value, value - low, high - value
                series.setdefault(" and ".join(pair.judges), []).append(point)
    chart = Chart(f"Preference leakage score by {factor}")
    with chart.drawing() as axes:
        axes.axhline(0, color="#9aa5b1", linewidth=1)
        for number, (judges, points) in enumerate(series.items()):
            places, values, *errors = zip(*points, strict=True)
            nudged = [place + 0.08 * (number - (len(series) - 1) / 2) for place in places]
            axes.errorbar(nudged, values, errors, fmt="o", capsize=4, label=judges)
        axes.set_xticks(range(len(levels)), list(levels))
        axes.set(xlabel=factor, ylabel="Leakage score", xlim=(-0.5, len(levels) - 0.5))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if len(series) > 1:
            axes.legend()
    return chart
