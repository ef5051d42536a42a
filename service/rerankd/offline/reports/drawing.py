"""Draws a plot: as SVG for a page, or into an image file."""

import io
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.axis import YAxis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from rerankd.offline.reports.labels import add_legend, fit_x_labels, label_marks
from rerankd.offline.reports.plots import GREY, Axis, Panel, Plot, Series

_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#afb8c1",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.color": "#eaeef2",
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "rerankd",  # the same data gives the same file
    "text.parse_math": False,  # a label may hold a user's `$`
    "xtick.color": GREY,
    "ytick.color": GREY,
}
_MARKERS: dict[str, dict[str, Any]] = {
    "point": {"marker": "."},
    "dot": {"marker": "o"},
    "ring": {"marker": "o", "markersize": 10, "fillstyle": "none"},
    "diamond": {"marker": "D", "markersize": 9, "markeredgecolor": "white"},
    "cross": {"marker": "x"},
    "none": {},
}
# From this many, a series' points are drawn small, and as one bitmap.
_MANY_POINTS = 1000
_DAY_S = 86_400
# For ticks that are years, months, days, hours, minutes and seconds apart, and for the first of a larger unit.
_DATE_FORMATS = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
_FIRST_FORMATS = ["%Y", "%b %Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"]
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def svg(plot: Plot, narrow: bool = False) -> str:
    """`narrow` is for a phone."""
    file = io.StringIO()
    draw(plot, file, narrow, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return _NOT_IN_XML.sub("\ufffd", file.getvalue())


def draw(plot: Plot, file: Path | io.StringIO, narrow: bool = False, **saving: Any) -> None:
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure_of(plot, narrow).savefig(file, **saving)


def figure_of(plot: Plot, narrow: bool = False) -> Figure:
    first, count = plot.panels[0], len(plot.panels)
    lines = max((name.count("\n") + 1 for name in _row_names(first, narrow)), default=0)
    height = 0.9 + (0.2 + 0.18 * lines) * len(first.y.rows) if lines else 2.8 if narrow else 3.2
    figure = Figure(
        figsize=(4.2, height * count) if narrow else (9, height),
        layout=ConstrainedLayoutEngine(hspace=0.08, wspace=0.05),
    )
    shape = (count, 1) if narrow else (1, count)
    all_axes = figure.subplots(*shape, squeeze=False, sharey=bool(lines)).ravel()
    legend: dict[str, Artist] = {}
    for axes, panel in zip(all_axes, plot.panels, strict=True):
        _draw_panel(axes, panel, narrow)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    add_legend(figure, legend)
    # What fits is known only once the panels have their sizes.
    figure.draw_without_rendering()
    added_inches = []
    for axes, panel in zip(all_axes, plot.panels, strict=True):
        fit_x_labels(axes)
        added_inches.append(label_marks(axes, [replace(one, value=_at(panel.x, one.value)) for one in panel.marks]))
    figure.set_figheight(figure.get_figheight() + (sum if narrow else max)(added_inches))
    return figure


def _row_names(panel: Panel, narrow: bool) -> list[str]:
    return [textwrap.fill(name, 18 if narrow else 44, max_lines=3, placeholder="...") for name in panel.y.rows]


def _draw_panel(axes: Axes, panel: Panel, narrow: bool) -> None:
    rows = range(len(panel.y.rows))
    starts = np.zeros(len(rows))
    for bars in panel.bars:
        drawn = axes.barh(rows, bars.lengths, 0.62, starts, color=bars.colour, label=bars.label)
        if bars is panel.bars[0]:
            axes.bar_label(drawn, fmt="%.3f", label_type="center", color="white")
        starts = starts + bars.lengths
    for series in panel.series:
        _draw_series(axes, series, panel.x)
    for draw_rule, axis in ((axes.axvline, panel.x), (axes.axhline, panel.y)):
        for rule in axis.rules:
            draw_rule(_at(axis, rule.value), color=rule.colour, linestyle=rule.line, linewidth=1, label=rule.label)
    for mark in panel.marks:
        axes.axvline(_at(panel.x, mark.value), color=mark.colour, linestyle="dotted", linewidth=1)

    axes.set(xscale="log" if panel.x.log else "linear", yscale="log" if panel.y.log else "linear")
    _label(axes.xaxis, panel.x)
    _label(axes.yaxis, panel.y)
    x_limits = [None if limit is None else _at(panel.x, limit) for limit in (panel.x.low, panel.x.high)]
    axes.set(xlim=x_limits, ylim=(panel.y.low, panel.y.high))
    if rows:
        axes.set_yticks(rows, _row_names(panel, narrow))
        axes.set_ylim(len(rows) - 0.5, -0.5)


def _draw_series(axes: Axes, series: Series, x_axis: Axis) -> None:
    x, y = [_at(x_axis, value) for value in series.x], _with_gaps(series.y)
    style = _MARKERS[series.marker]
    if len(series.x) >= _MANY_POINTS:
        style = style | {"markersize": 3, "rasterized": True}
    axes.plot(x, y, color=series.colour, linestyle=series.line, label=series.label, **style)
    if series.shares:
        axes.scatter(x, y, [8 + 400 * share for share in series.shares], series.colour, alpha=0.6)
    if series.band:
        lows, highs = map(_with_gaps, series.band)
        axes.fill_between(x, lows, highs, color=series.colour, alpha=0.15, linewidth=0)


def _label(drawn: DrawnAxis, axis: Axis) -> None:
    drawn.set_label_text(textwrap.fill(axis.label, 32) if isinstance(drawn, YAxis) else axis.label)
    if axis.log:
        # 1, 2, 5, 10. The usual labels are written as maths, which the style turns off.
        drawn.set_major_locator(LogLocator(subs=(1, 2, 5)))
        drawn.set_major_formatter(StrMethodFormatter("{x:g}"))
        drawn.set_minor_locator(NullLocator())
    if axis.percent:
        drawn.set_major_formatter(lambda share, _: f"{round(100 * share, 6) + 0.0:g}%")
    if axis.time:
        locator = AutoDateLocator(UTC, minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
        drawn.set_major_locator(locator)
        dates = ConciseDateFormatter(  # type: ignore[no-untyped-call]
            locator, UTC, _DATE_FORMATS, zero_formats=_FIRST_FORMATS, show_offset=False
        )
        drawn.set_major_formatter(dates)
    if axis.ticks:
        drawn.set_ticks([_at(axis, tick) for tick in axis.ticks])


def _at(axis: Axis, value: float) -> float:
    """matplotlib counts time in days."""
    return value / _DAY_S if axis.time else value


def _with_gaps(values: Sequence[float | None]) -> list[float]:
    return [np.nan if value is None else value for value in values]
