"""Chooses the deepest plan that is predicted to end in time. No clock, no tensors, no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rerankd.ranking.ladder import Plan

Seconds = NDArray[np.float64]

# Plans aim at this share of the time left, so that ordinary noise does not cut them short.
FILL = 0.93
# Recent arrivals say little about a time many windows ahead, and a burst must not cost depth however long the budget.
_MAX_WINDOWS_AHEAD = 1.0


@dataclass(frozen=True, slots=True)
class Capacity:
    """The time that a request has, and who shares the workers with it. Work is in seconds of one worker."""

    time_s: float
    workers: int
    # Wall time for each second of work. It rises when something else takes the cores.
    stretch: float = 1.0
    # What each of the same caller's other requests in flight has yet to do.
    in_flight_s: Sequence[float] = ()
    # What each of its requests that arrived in the last `window_s` planned to do.
    recent_s: Sequence[float] = ()
    window_s: float = 1.0
    # For each other caller, the sums of those two.
    others_s: Sequence[tuple[float, float]] = ()

    def finish_s(self, work_s: Seconds, tail_s: Seconds) -> Seconds:
        """When each of several amounts of work would end.

        Workers are shared equally, so another request delays this one by the lesser of their two amounts, and so does
        another caller. Requests keep arriving as they lately have, and on average one overlaps half of the time left.
        """
        shared = work_s
        windows = min(max(self.time_s, 0) / (2 * self.window_s), _MAX_WINDOWS_AHEAD)
        if self.in_flight_s or self.recent_s:
            present = np.minimum.outer(work_s, self.in_flight_s).sum(axis=1)
            coming = np.minimum.outer(work_s, self.recent_s).sum(axis=1) * windows
            shared = work_s + present + coming
        if self.others_s:
            shared = shared + np.minimum.outer(shared, np.array(self.others_s) @ (1, windows)).sum(axis=1)
        return (shared / self.workers + tail_s) * self.stretch


@dataclass(frozen=True, slots=True)
class Costs:
    """One model's predicted work for each candidate, in the order that it would score them; 0 if cached."""

    pairs_s: Seconds
    # What a stage pays however few its pairs are. Only a GPU has this.
    batch_s: float = 0.0

    def of_heads(self, depths: NDArray[np.int64]) -> Seconds:
        work: Seconds = np.concatenate(([0.0], np.cumsum(self.pairs_s)))[depths]
        return work

    def of_shortlists(self, pools: NDArray[np.int64], depths: NDArray[np.int64]) -> Seconds:
        """A shortlist is not known yet, so it is priced at the mean of the pool that it will come from.

        Cached pairs were on the same query's shortlist before, and are expected to be on it again.
        """
        if self.pairs_s.all():
            return self.of_heads(pools) * depths / np.maximum(pools, 1)
        cached = np.concatenate(([0], np.cumsum(self.pairs_s == 0)))[pools]
        work: Seconds = self.of_heads(pools) * np.maximum(depths - cached, 0) / np.maximum(pools - cached, 1)
        return work

    def tail_s(self, work_s: Seconds, depths: NDArray[np.int64], workers: int) -> Seconds:
        """Workers do not end a stage together, and one pair cannot be shared."""
        return work_s / np.maximum(depths, 1) * (1 - 1 / workers) + np.where(work_s > 0, self.batch_s, 0.0)


@dataclass(frozen=True, slots=True)
class Choice:
    rung: int
    plan: Plan
    cheap_work_s: float
    strong_work_s: float
    predicted_s: float

    @property
    def work_s(self) -> float:
        return self.cheap_work_s + self.strong_work_s


def choose(ladder: Sequence[Plan], cheap: Costs, strong: Costs, capacity: Capacity) -> Choice:
    """The highest rung that fits. The last rung needs no work, so one always does."""
    cheap_k, strong_k = np.array(ladder).T
    cheap_s = cheap.of_heads(cheap_k)
    strong_s = strong.of_shortlists(np.where(strong_k > 0, np.maximum(cheap_k, strong_k), 0), strong_k)
    tail_s = cheap.tail_s(cheap_s, cheap_k, capacity.workers) + strong.tail_s(strong_s, strong_k, capacity.workers)
    finish_s = capacity.finish_s(cheap_s + strong_s, tail_s)
    rung = int(np.argmax(finish_s <= max(capacity.time_s, 0) * FILL))
    return Choice(rung, ladder[rung], float(cheap_s[rung]), float(strong_s[rung]), float(finish_s[rung]))


def choose_again(ladder: Sequence[Plan], shortlist: Costs, capacity: Capacity) -> Choice:
    """The strong depth once the cheap stage has ended, from among those that the ladder's cascades use."""
    # A tuned ladder may have a strong stage on a lower rung and none in its target.
    most = ladder[0].strong_k
    depths = sorted({0, *(min(plan.strong_k, most) for plan in ladder if plan.cheap_k)}, reverse=True)
    return choose([Plan(0, depth) for depth in depths], Costs(np.zeros(0)), shortlist, capacity)
