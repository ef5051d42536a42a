"""Who is in flight, who came lately, and how late the event loop runs. Used from the event loop only."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

from rerankd.common.errors import OverloadedError, Refusal, UnavailableError
from rerankd.config.settings import Config
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.request import Request
from rerankd.pipeline.turnstile import Turnstile
from rerankd.ranking.planner import Capacity, OtherCaller
from rerankd.scoring.scheduler import Scheduler
from rerankd.scoring.stage import Claim

_WINDOW_S = 1.0
_MAX_RECENT = 4096
# A caller that has planned more than this part of the workers' time in the window has its share cut in proportion.
_LIGHT_USE = 0.25
_TICK_S = 0.01
_LAG_HALF_LIFE_S = 0.1
# A busy server's lag comes in waves, and the next one may meet the reply to a request that came in a calm.
_PEAK_HALF_LIFE_S = 1.0
_CROWDED_BACKLOG_S = 0.02
_LARGE_STALLS_S = 0.3
_STALL_MEMORY_S = 5.0


class Load:
    def __init__(self, scheduler: Scheduler) -> None:
        self.draining = False
        self.lag_s = 0.0
        self._peak_lag_s = 0.0
        self._scheduler = scheduler
        # Oldest first, each with whether another request has been in flight beside it.
        self._claims: dict[Claim, bool] = {}
        self._turnstile = Turnstile(scheduler.pause, self._claims)
        self._large_at = -math.inf
        # When each stall came, and how long it was.
        self._stalls: deque[tuple[float, float]] = deque(maxlen=256)
        # When each plan of the window was made and for whom, and each caller's plans' work in the same order.
        self._recent: deque[tuple[float, str]] = deque()
        self._recent_s: dict[str, deque[float]] = {}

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
            self._peak_lag_s *= 0.5 ** ((_TICK_S + late_s) / _PEAK_HALF_LIFE_S)
            if self.in_flight > 1:
                self._peak_lag_s = max(self._peak_lag_s, self.lag_s)
            if due - self._large_at < _LARGE_STALLS_S and late_s > _TICK_S:
                self._stalls.append((due, late_s))

    def saw_large(self, now: float) -> None:
        """gRPC stops the event loop to copy a large message. Another is likely, so replies leave room for it."""
        self._large_at = now
        self._stalls.append((now, self.lag_s))

    def _stall_s(self, now: float) -> float:
        while self._stalls and self._stalls[0][0] < now - _STALL_MEMORY_S:
            self._stalls.popleft()
        return max((late_s for _, late_s in self._stalls), default=0.0)

    async def wait(self, request: Request, budget: Budget, config: Config) -> None:
        if config.adaptive:
            await self._turnstile.wait(request, budget.enforced(config.reply_reserve_ms / 1000))

    @contextmanager
    def admit(self, request: Request, budget: Budget, config: Config) -> Iterator[tuple[Claim, Budget]]:
        """Gives a claim on the workers, and the budget less what this server now needs to get a reply out."""
        if self.draining and not request.accepted:
            raise UnavailableError("the server is shutting down")
        if self.in_flight >= config.max_requests_in_flight:
            message = f"max_requests_in_flight ({config.max_requests_in_flight}) reached"
            raise OverloadedError(message, Refusal.REQUESTS_IN_FLIGHT)
        # Calls that wait to be accepted are a lag too, and the cure is the same: leave the cores more time.
        self.lag_s = max(self.lag_s, request.backlog_s / 2)
        crowded = bool(self._claims or self._turnstile.queue_s) or request.backlog_s > _CROWDED_BACKLOG_S
        behind_s = self.lag_s + request.backlog_s
        if config.adaptive and crowded and behind_s > _CROWDED_BACKLOG_S and budget.missed(behind_s):
            raise OverloadedError(f"the server is running {behind_s * 1000:.0f} ms behind", Refusal.EVENT_LOOP_LAG)

        if config.adaptive:
            lag_s = max(self.lag_s, self._peak_lag_s if crowded else 0.0, self._stall_s(request.arrived) / 2)
            budget = budget.enforced(config.reply_reserve_ms / 1000, request.size_bytes, lag_s)
            budget = budget.behind(self._turnstile.queue_s)
        if self._claims:
            # Any later ones were marked when they met the oldest.
            self._claims[next(iter(self._claims))] = True
        claim = Claim(request.sender)
        self._claims[claim] = crowded
        try:
            yield claim, budget
        finally:
            del self._claims[claim]

    def contended(self, claim: Claim) -> bool:
        return self._claims[claim]

    def capacity(self, claim: Claim, budget: Budget, now: float) -> Capacity:
        time_s, workers = budget.scoring_s(now), self._scheduler.workers
        stretch = max(1.0, self._scheduler.stretch.value(now))
        if self.in_flight == 1 or budget.scoring_by == math.inf:
            return Capacity(time_s, workers, stretch)
        self._forget(now)
        in_flight = defaultdict[str, list[float]](list)
        for other in self._claims:
            if other is not claim:
                in_flight[other.caller].append(other.left_s)
        own_s = [*self._recent_s.get(claim.caller, ())]
        heaviness = self._heaviness(sum(own_s))
        others = []
        for caller in {**in_flight, **self._recent_s}:
            if caller != claim.caller:
                recent_s = sum(self._recent_s.get(caller, ()))
                others.append(OtherCaller(sum(in_flight[caller]), recent_s, heaviness / self._heaviness(recent_s)))
        return Capacity(time_s, workers, stretch, in_flight[claim.caller], own_s, _WINDOW_S, others)

    def planned(self, claim: Claim, work_s: float, now: float) -> None:
        self._forget(now)
        claim.heaviness = self._heaviness(sum(self._recent_s.get(claim.caller, ())))
        # A caller that waits for each reply before it sends the next competes with nobody, however fast it goes.
        if self.in_flight > 1 and work_s:
            self._recent.append((now, claim.caller))
            self._recent_s.setdefault(claim.caller, deque()).append(work_s)

    def _heaviness(self, recent_s: float) -> float:
        """Equal shares at every moment would halve a light caller's time, though it has had far less than half."""
        used = recent_s / (self._scheduler.workers * _WINDOW_S)
        return max(1.0, min(used, 1.0) / _LIGHT_USE)

    def _forget(self, now: float) -> None:
        while self._recent and (self._recent[0][0] < now - _WINDOW_S or len(self._recent) > _MAX_RECENT):
            _, caller = self._recent.popleft()
            self._recent_s[caller].popleft()
            if not self._recent_s[caller]:
                del self._recent_s[caller]
