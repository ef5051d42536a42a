"""How long the first stage and its parts have lately taken, which tells what will be late, and why something was."""

import math
import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple

from rerankd.pipeline.budget import Budget

_REFUSING_S = 0.25
_BACKLOG_WEIGHT = 6
# A call that has run for this long, and for this many times its usual time, is not just short of budget.
_STUCK_S = 0.1
_STUCK_RATIO = 10


class Pace:
    """Predicts the first stage's time from how quickly it has lately been clearing requests."""

    def __init__(self, overlap: int = 0) -> None:
        """`overlap` requests can be ahead of one without delaying it, since they only wait for a back end."""
        self.pending = 0
        self._overlap = overlap
        self._gaps_s: deque[float] = deque(maxlen=32)
        self._last_end = self._last_refusal = -math.inf

    def best_s(self, now: float) -> float:
        # An old measurement is dropped, or one slow spell could refuse every request that might correct it.
        return min(self._gaps_s, default=0.0) if now - self._last_end < 1 else 0.0

    def queue_s(self) -> float:
        return max(self.pending - self._overlap, 0) * sum(self._gaps_s) / max(len(self._gaps_s), 1)

    def admits(self, now: float, may_queue_s: float, backlog_s: float) -> bool:
        """Once it is refusing, it refuses enough to keep the backlog short, since refusals wait in that too."""
        weight = _BACKLOG_WEIGHT if now - self._last_refusal < _REFUSING_S else 1
        if self.pending and self.queue_s() + weight * backlog_s > may_queue_s:
            self._last_refusal = now
            return False
        return True

    def ended(self, start: float, now: float) -> None:
        self._gaps_s.append(now - max(start, self._last_end))
        self._last_end = now


class Turn(NamedTuple):
    """A request's time, and whether it came to a server that had other work."""

    budget: Budget
    contended: bool


class Lateness(Enum):
    BUDGET = auto()
    LOAD = auto()
    STUCK = auto()


class Stopwatch:
    """For one arm, or the passage store. Its threads time their calls, and the event loop reads."""

    def __init__(self, remote: bool) -> None:
        self.remote = remote
        self._durations_s: deque[float] = deque(maxlen=32)
        self._running: dict[object, float] = {}

    @contextmanager
    def timing(self) -> Iterator[None]:
        call = object()
        self._running[call] = time.monotonic()
        try:
            yield
            self._durations_s.append(time.monotonic() - self._running[call])
        finally:
            del self._running[call]

    def lateness(self, turn: Turn, given_up: float) -> Lateness:
        """Only LOAD is a reason to add replicas, which would make neither a budget longer nor a back end quicker."""
        running_s = given_up - min(self._running.copy().values(), default=given_up)
        if running_s > max(_STUCK_S, _STUCK_RATIO * statistics.median(self._recent_s())):
            return Lateness.STUCK
        is_load = turn.contended and self.fits_if_idle(turn.budget) and not self.remote
        return Lateness.LOAD if is_load else Lateness.BUDGET

    def fits_if_idle(self, budget: Budget) -> bool:
        return min(self._recent_s()) < budget.arms_by(budget.arrived) - budget.arrived

    def _recent_s(self) -> list[float]:
        return list(self._durations_s) or [0.0]
