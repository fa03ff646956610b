"""Charts as inline SVG. Intervals and heat maps are tables instead, which reflow on a phone."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555", "#e69f00")
"""From the palette of Okabe and Ito, which the colour-blind can tell apart."""

_WIDTH = 4.6
"""In inches. On a phone 390 px wide, text of 11 points then comes to 12 px."""
_LINE = 42
"""How many characters fit across that."""
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "evenhand",
    "text.parse_math": False,
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Chart:
    """A drawing that a template shows with `{{ chart }}`.

    chart = Chart("Safety by training step")
    with chart.drawing() as axes:
        axes.plot(steps, safety)
    """

    def __init__(self, description: str, size: tuple[float, float] = (_WIDTH, 3.1)) -> None:
        self._description = description
        self._size = size
        self._svg = ""

    @contextmanager
    def drawing(self) -> Iterator["Axes"]:
        from matplotlib import rc_context, rcsetup
        from matplotlib.figure import Figure

        # Lines differ in dashes as well as in colour, so that they survive a grey printer.
        dashes = ("-", "--", "-.", ":", "-", "--")
        cycle = rcsetup.cycler(color=COLOURS, linestyle=dashes)
        with rc_context(_STYLE | {"axes.prop_cycle": cycle}), warnings.catch_warnings():
            # The browser draws the text, so glyphs that matplotlib's font lacks do no harm.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(self._size, layout="constrained")
            yield (axes := figure.subplots())
            _fit_text(axes)
            stream = io.StringIO()
            unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(stream, format="svg", metadata=unsigned)
        self._svg = "<svg" + stream.getvalue().partition("<svg")[2]

    def __html__(self) -> Markup:
        frame = Markup('<div class="chart" role="img" aria-label="{}">{}</div>')
        return frame.format(self._description, Markup(self._svg))


def _fit_text(axes: "Axes") -> None:
    """Wrap long labels, and set the legend above the axes in as many columns as fit."""
    axes.set_xlabel(textwrap.fill(axes.get_xlabel(), _LINE - 6, max_lines=3, placeholder="…"))
    axes.set_ylabel(textwrap.fill(axes.get_ylabel(), _LINE // 2 + 6, max_lines=2, placeholder="…"))
    if legend := axes.get_legend():
        labels = (textwrap.fill(text.get_text()[: 3 * _LINE], _LINE - 6) for text in legend.texts)
        entries = dict(zip(labels, legend.legend_handles, strict=True))
        columns = max(_LINE // (max(map(len, entries), default=0) + 6), 1)
        legend.remove()
        handles: Any = entries.values()
        axes.figure.legend(handles, entries, loc="outside upper left", ncols=columns)
