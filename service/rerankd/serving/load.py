"""Who is in flight, who came lately, and how late the event loop runs. Used from the event loop only."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from rerankd.config import Config
from rerankd.errors import OverloadedError, Refusal, UnavailableError
from rerankd.ranking.planner import Capacity, reserve_s
from rerankd.scoring.scheduler import Claim, Scheduler
from rerankd.serving.request import Request

_WINDOW_S = 1.0
_TICK_S = 0.01
_LAG_HALF_LIFE_S = 0.1
_CROWDED_BACKLOG_S = 0.02
# A request is seen only once it has all been sent and read, which the caller has already waited for.
_RECEIVE_S_PER_BYTE = 5e-9


class Load:
    def __init__(self, scheduler: Scheduler) -> None:
        self.draining = False
        self.lag_s = 0.0
        self._scheduler = scheduler
        self._claims: dict[int, Claim] = {}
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
    def admit(self, request: Request, budget_s: float, config: Config) -> Iterator[Claim]:
        """The claim's deadline is when scoring must stop for the reply to reach the caller within the budget."""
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
        if config.adaptive and crowded and (behind_s := self.lag_s + request.backlog_s) > budget_s:
            raise OverloadedError(f"the server is running {behind_s * 1000:.0f} ms behind", Refusal.EVENT_LOOP_LAG)

        kept_s = reserve_s(budget_s, config.reply_reserve_ms / 1000)
        kept_s += min(request.size_bytes * _RECEIVE_S_PER_BYTE, budget_s / 4)
        lag_s = min(2 * self.lag_s, budget_s / 2)
        deadline = request.arrived + budget_s - kept_s - lag_s if config.adaptive else math.inf
        claim = Claim(deadline, lag_s, contended=crowded)
        if self._claims:
            # Any later ones were marked when they met the oldest.
            next(iter(self._claims.values())).contended = True
        self._claims[id(claim)] = claim
        self._bytes += request.size_bytes
        try:
            yield claim
        finally:
            del self._claims[id(claim)]
            self._bytes -= request.size_bytes

    def capacity(self, claim: Claim, now: float) -> Capacity:
        while self._recent and self._recent[0][0] < now - _WINDOW_S:
            self._recent.popleft()
        others_s = [other.left_s for other in self._claims.values() if other is not claim]
        return Capacity(
            time_s=min(claim.deadline - now, 1e9),
            workers=self._scheduler.workers,
            stretch=max(1.0, self._scheduler.stretch.value(now)),
            in_flight_s=others_s if claim.deadline < math.inf else (),
            recent_s=[work_s for _, work_s in self._recent] if others_s else (),
            window_s=_WINDOW_S,
        )

    def planned(self, work_s: float, now: float) -> None:
        # A caller that waits for each reply before it sends the next competes with nobody, however fast it goes.
        if self.in_flight > 1:
            self._recent.append((now, work_s))
