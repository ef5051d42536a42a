"""Sweeps depth and rate for the limits of undegraded service. It decides what to run, and sends nothing itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rerankd_loadtest.cores import CpuTime, ProcessLayout, layout
from rerankd_loadtest.summary import Summary

DEPTHS = (10, 25, 50, 100, 200)
# Below this a run with enough requests to judge takes minutes.
MIN_RATE = 0.5
MAX_RUNS = 7
# The search ends when a rate that failed is within this factor of one that passed.
PRECISION = 1.3


@dataclass(frozen=True, slots=True)
class SizingCell:
    """One run. A rate of None is one request at a time."""

    retrieve_k: int
    rate: float | None
    undegraded: bool
    stopped_early: bool
    summary: Summary
    # None if the server did not say.
    cpu_time: CpuTime | None = None


Measure = Callable[[int, float | None], SizingCell]


def label(retrieve_k: int, rate: float | None) -> str:
    return f"retrieve-k {retrieve_k}, {f'{rate:g}/s' if rate else 'idle'}"


@dataclass(frozen=True, slots=True)
class Depth:
    """The runs at one retrieve-k."""

    idle: SizingCell
    loaded: tuple[SizingCell, ...] = ()

    @property
    def retrieve_k(self) -> int:
        return self.idle.retrieve_k

    @property
    def highest_rate(self) -> float | None:
        return max((cell.rate for cell in self.loaded if cell.rate and cell.undegraded), default=None)

    @property
    def failing_rate(self) -> float | None:
        return min((cell.rate for cell in self.loaded if cell.rate and not cell.undegraded), default=None)

    def replicas(self, target_rate: float) -> int | None:
        return math.ceil(target_rate / self.highest_rate - 1e-9) if self.highest_rate else None

    @property
    def cpu_time(self) -> CpuTime | None:
        """Of the run at the highest rate, in which the event loop's idle work counts for least."""
        times = (cell.cpu_time for cell in self.loaded if cell.undegraded and cell.rate == self.highest_rate)
        return next(times, None)

    @property
    def usable_cores(self) -> int | None:
        return self.cpu_time.usable_cores if self.cpu_time else None

    def layout(self, target_rate: float, workers: int) -> ProcessLayout | None:
        if not (self.highest_rate and self.cpu_time):
            return None
        return layout(target_rate / self.highest_rate, workers, self.cpu_time)


def deepest(depths: Sequence[Depth], rate: float) -> Depth | None:
    """The deepest that ran undegraded at this rate or a higher one."""
    able = (depth for depth in depths if (depth.highest_rate or 0) >= rate)
    return max(able, key=lambda depth: depth.retrieve_k, default=None)


def sweep_idle(measure: Measure, depths: Sequence[int]) -> list[SizingCell]:
    """Go deeper until even an idle server degrades, or the candidates run out."""
    cells: list[SizingCell] = []
    for depth in sorted(set(depths)):
        cell = measure(depth, None)
        found = cell.summary.depths.retrieved if cell.summary.depths else depth
        if found < depth:
            # Calling this run by the depth asked for would promise a depth that never ran.
            if not cells or found > cells[-1].retrieve_k:
                cells.append(replace(cell, retrieve_k=max(found, 1)))
            break
        cells.append(cell)
        if not cell.undegraded:
            break
    return cells


def sweep_rates(measure: Measure, idle: SizingCell, own_rate: float, rates: Sequence[float], max_rate: float) -> Depth:
    """Climb `rates` until one fails, or with none given search for the highest. Then settle `own_rate`."""
    depth = Depth(idle)
    if not idle.undegraded:
        return depth

    def after(rate: float) -> Depth:
        return Depth(idle, (*depth.loaded, measure(idle.retrieve_k, rate)))

    while rate := _next_listed(depth, rates) if rates else _next_searched(depth, max_rate):
        depth = after(rate)
    if (depth.highest_rate or 0) < own_rate < (depth.failing_rate or math.inf):
        depth = after(own_rate)
    return depth


def _next_listed(depth: Depth, rates: Sequence[float]) -> float | None:
    if depth.failing_rate:
        return None
    return min((rate for rate in rates if rate > (depth.highest_rate or 0)), default=None)


def _next_searched(depth: Depth, max_rate: float) -> float | None:
    """Double or halve until the limit is bracketed, and then bisect."""
    low, high = depth.highest_rate, depth.failing_rate
    if len(depth.loaded) >= MAX_RUNS or (low and high and high <= low * PRECISION):
        return None
    if low and high:
        rate = math.sqrt(low * high)
    elif low:
        rate = low * 2
    elif high:
        rate = high / 2
    else:
        # The rate that would keep the server busy half of the time.
        rate = 500 / depth.idle.summary.latency.p50_ms if depth.idle.summary.latency else MIN_RATE
    rate = min(max(float(f"{rate:.2g}"), MIN_RATE), max_rate)
    return None if rate in (low, high) else rate
