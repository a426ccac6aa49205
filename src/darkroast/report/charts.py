"""Line charts as SVG."""

import io
import math
from collections.abc import Mapping, Sequence

Series = Sequence[tuple[float, float | None]]

_COLOURS = ("#8a4b20", "#1f6f8b", "#3f7d3a", "#b03060", "#6a5acd", "#7a7a7a")
_MOST_POINTS = 1500
_MARKED_UP_TO = 40  # points
_STYLE = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}


def line_chart(series: Mapping[str, Series]) -> str:
    """Return an <svg> element. Values that span over a factor of 50 get a log scale."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.6, 2.9))
        axes = figure.add_axes((0.12, 0.15, 0.85, 0.81))
        values, lines = [], []
        for number, points in enumerate(series.values()):
            xs, ys = _thinned(points)
            marker = "o" if len(xs) <= _MARKED_UP_TO else ""
            colour = _COLOURS[number % len(_COLOURS)]
            lines += axes.plot(xs, ys, color=colour, linewidth=1.2, marker=marker, markersize=3)
            values += ys
        if values and min(values) > 0 and max(values) > 50 * min(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set_xlabel("iteration")
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if len(series) > 1:
            axes.legend(lines, list(series), frameon=False)
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = text.getvalue()
    return svg[svg.index("<svg") :]


def _thinned(points: Series) -> tuple[list[float], list[float]]:
    """Average neighbours, so that a long run's chart stays small."""
    known = [(x, y) for x, y in points if y is not None]
    width = max(1, math.ceil(len(known) / _MOST_POINTS))
    groups = [known[at : at + width] for at in range(0, len(known), width)]
    return [g[-1][0] for g in groups], [sum(y for _, y in g) / len(g) for g in groups]
