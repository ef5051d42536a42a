"""Chooses the deepest plan that is predicted to end in time. No clock, no tensors, no I/O."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from rerankd.ranking.ladder import FIRST_STAGE, Plan

# Plans aim at this share of the time left, so that ordinary noise does not cut them short.
FILL = 0.93
# Recent arrivals say little about a time many windows ahead, and a burst must not cost depth however long the budget.
_MAX_WINDOWS_AHEAD = 1.0


class OtherCaller(NamedTuple):
    """The work that another caller has in flight and has lately planned, and its share of the workers against ours."""

    in_flight_s: float
    recent_s: float
    share: float = 1.0


class _Rivals:
    """Amounts of work that share the workers equally with ours. Each delays it by the lesser of the two."""

    def __init__(self, works_s: Iterable[float]) -> None:
        self._works_s = sorted(works_s)
        self._before_s = [0.0, *accumulate(self._works_s)]

    def delay_s(self, work_s: float) -> float:
        smaller = bisect_left(self._works_s, work_s)
        return self._before_s[smaller] + work_s * (len(self._works_s) - smaller)


@dataclass(frozen=True)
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
    others: Sequence[OtherCaller] = ()

    def finish_s(self, work_s: float, tail_s: float = 0.0) -> float:
        """When so much work would end.

        Requests keep arriving as they lately have, and on average one overlaps half of the time left.
        """
        windows = min(max(self.time_s, 0) / (2 * self.window_s), _MAX_WINDOWS_AHEAD)
        own_s = work_s
        if self.in_flight_s or self.recent_s:
            present, coming = self._rivals
            own_s += present.delay_s(work_s) + coming.delay_s(work_s) * windows
        others_s = sum(min(own_s * one.share, one.in_flight_s + one.recent_s * windows) for one in self.others)
        return ((own_s + others_s) / self.workers + tail_s) * self.stretch

    @cached_property
    def _rivals(self) -> tuple[_Rivals, _Rivals]:
        return _Rivals(self.in_flight_s), _Rivals(self.recent_s)


class Costs:
    """One model's predicted work for each candidate, in the order that it would score them; 0 if cached."""

    def __init__(self, pairs_s: Sequence[float] = (), batch_s: float = 0.0) -> None:
        """`batch_s` is what a stage pays however few its pairs are. Only a GPU has this."""
        self.pairs_s = pairs_s
        self._batch_s = batch_s
        self._before_s = [0.0, *accumulate(pairs_s)]

    def of_head(self, depth: int) -> float:
        return self._before_s[depth]

    def of_shortlist(self, pool: int, depth: int) -> float:
        """A shortlist is not known yet, so it is priced at the mean of the pool that it will come from.

        Cached pairs were on the same query's shortlist before, and are expected to be on it again.
        """
        if depth <= (cached := self.pairs_s[:pool].count(0.0)):
            return 0.0
        return self.of_head(pool) * (depth - cached) / (pool - cached)

    def tail_s(self, work_s: float, depth: int, workers: int) -> float:
        """Workers do not end a stage together, and one pair cannot be shared."""
        return work_s / depth * (1 - 1 / workers) + self._batch_s if work_s else 0.0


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
    """The highest rung that fits. The last is first-stage order, which needs no work."""
    for rung, plan in enumerate(ladder[:-1]):
        cheap_s = cheap.of_head(plan.cheap_k)
        strong_s = strong.of_shortlist(plan.depth, plan.strong_k)
        tail_s = cheap.tail_s(cheap_s, plan.cheap_k, capacity.workers)
        tail_s += strong.tail_s(strong_s, plan.strong_k, capacity.workers)
        finish_s = capacity.finish_s(cheap_s + strong_s, tail_s)
        if finish_s <= max(capacity.time_s, 0) * FILL:
            return Choice(rung, plan, cheap_s, strong_s, finish_s)
    return Choice(len(ladder) - 1, FIRST_STAGE, 0.0, 0.0, 0.0)


def choose_again(ladder: Sequence[Plan], shortlist: Costs, capacity: Capacity) -> Choice:
    """The strong depth once the cheap stage has ended, from among those that the ladder's cascades use."""
    # A tuned ladder may have a strong stage on a lower rung and none in its target.
    most = ladder[0].strong_k
    depths = sorted({0, *(min(plan.strong_k, most) for plan in ladder if plan.cheap_k)}, reverse=True)
    return choose([Plan(0, depth) for depth in depths], Costs(), shortlist, capacity)
