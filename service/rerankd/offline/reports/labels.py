"""Keeps a drawn plot's labels from running into each other, by measuring them."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import Bbox

from rerankd.offline.reports.plots import Mark
from rerankd.offline.reports.words import shortened

_GAP_PIXELS = 8
_POINTS_PER_INCH = 72
# The labels of marks lie in rows above the panel.
_MARK_ROWS = 4
_MARK_ROW_POINTS = 13
_MARK_CHARS = 36


def add_legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """In as many columns as fit. The figure grows by its height."""
    if not entries:
        return
    for columns in (4, 3, 2, 1):
        legend = figure.legend(list(entries.values()), list(entries), loc="outside upper right", ncols=columns)
        box = legend.get_window_extent()
        if box.width + 2 * _GAP_PIXELS <= figure.bbox.width or columns == 1:
            figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)
            return
        legend.remove()


def fit_x_labels(axes: Axes) -> None:
    """Wraps the axis's name to the panel's width, and keeps only as many ticks as have room."""
    name = axes.xaxis.label
    if (width := name.get_window_extent().width) > axes.bbox.width:
        chars = int(0.9 * len(name.get_text()) * axes.bbox.width / width)
        name.set_text(textwrap.fill(name.get_text(), max(chars, 8)))

    low, high = sorted(axes.get_xlim())
    ticks = zip(axes.get_xticks(), axes.get_xticklabels(), strict=True)
    boxes = {float(value): label.get_window_extent() for value, label in ticks if low <= value <= high}
    values = sorted(boxes)
    step = 1
    while not all(_apart(boxes[left], boxes[right]) for left, right in pairwise(values[::step])):
        step += 1
    axes.xaxis.set_major_locator(FixedLocator(values[::step]))


def label_marks(axes: Axes, marks: Sequence[Mark]) -> float:
    """Each label goes in the lowest row with room, and is left out if none has. Returns the rows' height in inches."""
    low, high = sorted(axes.get_xlim())
    rows: list[list[Bbox]] = [[] for _ in range(_MARK_ROWS)]
    for mark in marks:
        if not mark.label or not low <= mark.value <= high:
            continue
        label = axes.annotate(
            shortened(" ".join(mark.label.split()), _MARK_CHARS),
            (mark.value, 1),
            xytext=(0, 0),
            xycoords=axes.get_xaxis_transform(),
            textcoords="offset points",
            color=mark.colour,
            fontsize=8.5,
            verticalalignment="bottom",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5},
        )
        if label.get_window_extent().x1 > axes.bbox.x1:
            label.set_horizontalalignment("right")
        if label.get_window_extent().x0 < 0:
            label.set_horizontalalignment("center")
        box = label.get_window_extent()
        row = next((number for number, taken in enumerate(rows) if all(_apart(box, one) for one in taken)), None)
        if row is None:
            label.remove()
            continue
        rows[row].append(box)
        label.set_y(2 + row * _MARK_ROW_POINTS)
        # Carries the mark's line up to its label, behind the labels of lower rows.
        line = {"arrowstyle": "-", "color": mark.colour, "linestyle": "dotted", "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", label.xy, label.get_position(), label.xycoords, "offset points", line, zorder=1)
    return sum(1 for taken in rows if taken) * _MARK_ROW_POINTS / _POINTS_PER_INCH


def _apart(one: Bbox, other: Bbox) -> bool:
    return bool(one.x1 + _GAP_PIXELS <= other.x0 or other.x1 + _GAP_PIXELS <= one.x0)
