"""Who is in flight, who came lately, and how late the event loop runs. Used from the event loop only."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from rerankd.common.errors import OverloadedError, Refusal, UnavailableError
from rerankd.config.settings import Config
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.request import Request
from rerankd.ranking.planner import Capacity
from rerankd.scoring.scheduler import Claim, Scheduler

_WINDOW_S = 1.0
_TICK_S = 0.01
_LAG_HALF_LIFE_S = 0.1
_CROWDED_BACKLOG_S = 0.02


class Load:
    def __init__(self, scheduler: Scheduler) -> None:
        self.draining = False
        self.lag_s = 0.0
        self._scheduler = scheduler
        # Oldest first, each with whether another request has been in flight beside it.
        self._claims: dict[Claim, bool] = {}
        self._bytes = 0
        self._recent: deque[tuple[float, float]] = deque(maxlen=4096)

    @property
    def in_flight(self) -> int:
        return len(self._claims)

    async def watch_lag(self) -> None:
        """A request waits this long before it is seen, and its reply as long again. Peaks fade over a few ticks."""
        while True:
            due = time.monotonic() + _TICK_S
            await asyncio.sleep(_TICK_S)
            late_s = max(0.0, time.monotonic() - due - 0.001)  # asyncio rounds timers up to a millisecond
            self.lag_s = max(late_s, self.lag_s * 0.5 ** ((_TICK_S + late_s) / _LAG_HALF_LIFE_S))

    @contextmanager
    def admit(self, request: Request, budget: Budget, config: Config) -> Iterator[tuple[Claim, Budget]]:
        """Gives a claim on the workers, and the budget less what this server now needs to get a reply out."""
        if self.draining and not request.accepted:
            raise UnavailableError("the server is shutting down")
        if self.in_flight >= config.max_requests_in_flight:
            message = f"max_requests_in_flight ({config.max_requests_in_flight}) reached"
            raise OverloadedError(message, Refusal.REQUESTS_IN_FLIGHT)
        if self._claims and self._bytes + request.size_bytes > config.max_bytes_in_flight:
            raise OverloadedError(
                f"max_bytes_in_flight ({config.max_bytes_in_flight}) reached", Refusal.BYTES_IN_FLIGHT
            )
        # Calls that wait to be accepted are a lag too, and the cure is the same: leave the cores more time.
        self.lag_s = max(self.lag_s, request.backlog_s / 2)
        crowded = bool(self._claims) or request.backlog_s > _CROWDED_BACKLOG_S
        if config.adaptive and crowded and budget.missed(behind_s := self.lag_s + request.backlog_s):
            raise OverloadedError(f"the server is running {behind_s * 1000:.0f} ms behind", Refusal.EVENT_LOOP_LAG)

        if config.adaptive:
            budget = budget.enforced(config.reply_reserve_ms / 1000, request.size_bytes, self.lag_s)
        if self._claims:
            # Any later ones were marked when they met the oldest.
            self._claims[next(iter(self._claims))] = True
        claim = Claim()
        self._claims[claim] = crowded
        self._bytes += request.size_bytes
        try:
            yield claim, budget
        finally:
            del self._claims[claim]
            self._bytes -= request.size_bytes

    def contended(self, claim: Claim) -> bool:
        return self._claims[claim]

    def capacity(self, claim: Claim, budget: Budget, now: float) -> Capacity:
        while self._recent and self._recent[0][0] < now - _WINDOW_S:
            self._recent.popleft()
        others_s = [other.left_s for other in self._claims if other is not claim]
        return Capacity(
            time_s=budget.scoring_s(now),
            workers=self._scheduler.workers,
            stretch=max(1.0, self._scheduler.stretch.value(now)),
            in_flight_s=others_s if budget.scoring_by < math.inf else (),
            recent_s=[work_s for _, work_s in self._recent] if others_s else (),
            window_s=_WINDOW_S,
        )

    def planned(self, work_s: float, now: float) -> None:
        # A caller that waits for each reply before it sends the next competes with nobody, however fast it goes.
        if self.in_flight > 1:
            self._recent.append((now, work_s))
