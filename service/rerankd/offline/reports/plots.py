"""Plots as data. drawing.py draws them, and is apart since matplotlib is slow to import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rerankd.offline.evaluation.statistics import Estimate

# From Okabe and Ito's palette, which stays distinct with colour blindness.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
PURPLE = "#cc79a7"
SKY = "#56b4e9"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
BLACK = "#000000"
GREY = "#59636e"
PALE = "#d8dee4"

Line = Literal["solid", "dashed", "dotted", "none"]
Marker = Literal["point", "dot", "ring", "diamond", "cross", "none"]


@dataclass(frozen=True, slots=True)
class Series:
    """The legend has each label once, and no empty one."""

    label: str
    x: Sequence[float]
    # None leaves a gap in the line.
    y: Sequence[float | None]
    colour: str = BLUE
    line: Line = "solid"
    marker: Marker = "point"
    # Each point's share of the data, which its area then shows.
    shares: Sequence[float] = ()
    # The lows and the highs of a shaded band around the line.
    band: tuple[Sequence[float | None], Sequence[float | None]] | None = None


@dataclass(frozen=True, slots=True)
class Rule:
    """A line across the panel, at one value of an axis."""

    label: str
    value: float
    colour: str = GREY
    line: Line = "solid"


@dataclass(frozen=True, slots=True)
class Mark:
    """A vertical line at one value of the x axis, with its label above the panel."""

    label: str
    value: float
    colour: str = GREY


@dataclass(frozen=True, slots=True)
class Axis:
    label: str = ""
    low: float | None = None
    high: float | None = None
    log: bool = False
    percent: bool = False
    # The values of an x axis are seconds since 1970, and are labelled as dates and times in UTC.
    time: bool = False
    ticks: Sequence[float] = ()
    # Makes a y axis a list of named rows, where 0 is the top one.
    rows: Sequence[str] = ()
    rules: Sequence[Rule] = ()


@dataclass(frozen=True, slots=True)
class Bars:
    """A length for each row. Each of a panel's bars starts where the one before it ends, and the first is labelled."""

    label: str
    lengths: Sequence[float]
    colour: str


@dataclass(frozen=True, slots=True)
class Panel:
    x: Axis
    y: Axis
    series: Sequence[Series] = ()
    bars: Sequence[Bars] = ()
    # Where there is no room for every label, those that come first here keep theirs.
    marks: Sequence[Mark] = ()


@dataclass(frozen=True, slots=True)
class Plot:
    """Panels side by side, or stacked on a phone. The caption also stands in for it, for those who cannot see it."""

    caption: str
    panels: Sequence[Panel]


def intervals(x: Axis, estimates: Mapping[str, Estimate | None]) -> Panel:
    """A row for each, with a dot at its mean and a line across its interval."""
    series = []
    for row, one in enumerate(estimates.values()):
        if one and one.low is not None and one.high is not None:
            series.append(Series("", [one.low, one.high], [row, row], SKY, marker="none"))
        if one:
            series.append(Series("", [one.mean], [row], marker="dot"))
    return Panel(x, Axis(rows=list(estimates)), series)
