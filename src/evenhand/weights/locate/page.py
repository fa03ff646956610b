"""The report of a search for a bias."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from evenhand.prose import listing
from evenhand.records import Estimate
from evenhand.report.charts import COLOURS, Chart
from evenhand.report.shell import render
from evenhand.runs.folder import Run
from evenhand.weights.locate.results import Location
from evenhand.weights.parts import Part

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = {"mlp": "MLP", "attention": "Attention", "head": "Heads"}


def location_page(run: Run, location: Location) -> str:
    heads = {each.part: each.share for each in location.attributions if each.kind == "head"}
    layers = range(1 + max((part.layer for part in heads), default=-1))
    per_layer = 1 + max((part.head or 0 for part in heads), default=-1)
    return render(
        "locate.html",
        answer=location.short_answer,
        location=location,
        manifest=run.manifest,
        listing=listing,
        curve=_curve(location) if location.curve else None,
        by_layer=_by_layer(location, len(layers)) if layers else None,
        sweep=[_sweep(location), _separation(location)] if location.sweep else [],
        heat=[[heads.get(Part(layer, "head", n)) for layer in layers] for n in range(per_layer)],
        hottest=max(map(abs, heads.values()), default=1),
    )


def _curve(location: Location) -> Chart:
    chart = Chart("The held-out effect that is left, by the number of parts patched")
    curves = {"Strongest parts": location.curve, "Random parts": location.random_curve}
    with chart.drawing() as axes:
        for name, patches in curves.items():
            if patches:
                left = [location.effect, *(patch.left for patch in patches)]
                _band(axes, [0, *(patch.size for patch in patches)], left, name)
        if (chosen := location.chosen) and chosen.left.value is not None:
            axes.plot(chosen.size, chosen.left.value, "D", color=COLOURS[2], label="Chosen set")
        _finish(axes, "Parts patched", "Effect left", location.base_effect.value)
    return chart


def _by_layer(location: Location, layers: int) -> Chart:
    chart = Chart("The effect that each measured part's patch removes, by layer")
    measured = [*location.components, *location.rejected]
    measured = [each for each in measured if not each.breaks_the_model]
    with chart.drawing() as axes:
        for (kind, name), colour, marker in zip(_KINDS.items(), COLOURS, "os^", strict=False):
            if own := [each for each in measured if each.kind == kind]:
                places, effects = [each.layer for each in own], [each.effect for each in own]
                axes.vlines(places, 0, effects, color=colour, linewidth=1)
                axes.plot(places, effects, marker, color=colour, label=name)
        axes.set_xlim(-0.5, layers - 0.5)
        _finish(axes, "Layer", "Effect removed")
    return chart


def _sweep(location: Location) -> Chart:
    chart = Chart("The effect that is left when the base's residual stream enters after a layer")
    with chart.drawing() as axes:
        left = [layer.left for layer in location.sweep]
        _band(axes, range(len(left)), left, "Residual stream patched")
        _finish(axes, "Layer", "Effect left")
    return chart


def _separation(location: Location) -> Chart:
    chart = Chart("How far apart the two sides' mean activations are, by layer")
    with chart.drawing() as axes:
        axes.plot([layer.separation for layer in location.sweep], label="This model")
        axes.plot([layer.base_separation for layer in location.sweep], label="Base")
        _finish(axes, "Layer", "Relative distance")
    return chart


def _band(axes: "Axes", places: Sequence[int], estimates: Sequence[Estimate], name: str) -> None:
    values, lows, highs = (
        [getattr(estimate, field) for estimate in estimates] for field in ("value", "low", "high")
    )
    (line,) = axes.plot(places, values, marker="o", markersize=4, label=name)
    axes.fill_between(places, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)


def _finish(axes: "Axes", across: str, up: str, base: float | None = None) -> None:
    axes.axhline(0, color="#999999", linewidth=0.8, linestyle="-", zorder=0)
    if base is not None:
        axes.axhline(base, color=COLOURS[4], linewidth=1, linestyle=":", label="Base")
    axes.set(xlabel=across, ylabel=up)
    axes.locator_params(axis="x", integer=True)
    axes.legend()
