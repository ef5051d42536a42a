"""Holds back a burst until all of it has been seen, and then answers as many as leave time to refuse the rest.

gRPC hands over one call at a time. If each were served as it came, the last would be seen only after their budgets.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sized

from rerankd.common.errors import OverloadedError, Refusal
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.request import Request

# So many arrivals in so little time may be the start of a burst, which has ended when there is a gap like the last.
_BURST_CALLS = 5
_BURST_S = 0.025
_GAP_S = 0.004
# Calls that were waiting inside gRPC come at least this close together.
_BURST_SPACING_S = 0.002
_CROWD = 10
_STRAGGLING_S = 0.1
_BACKLOG_S = 0.015
_WEIGHT = 0.1
_LIGHT_SHARE = 0.1
# What a request takes in all, of which letting it through is only the start.
_LEAST_SERVING_S = 0.0015
# gRPC sends a refusal after the part of its cost that is timed here.
_CAUTION = 1.6


class Turnstile:
    """Used from the event loop only."""

    def __init__(self, pause_workers: Callable[[bool], None], in_flight: Sized) -> None:
        self._pause_workers = pause_workers
        self._in_flight = in_flight
        self._arrivals = deque([-math.inf] * _BURST_CALLS, maxlen=_BURST_CALLS)
        self._waiting: deque[tuple[Budget, asyncio.Future[bool]]] = deque()
        # The event loop's time for a request that is let through, and for one that is not.
        self._costs_s = {True: 0.002, False: 0.0005}
        # The most that have waited at once, in a burst that is too large for any of it to be scored. Otherwise 0.
        self._swamping = 0
        # The same of the last such burst, of which more calls may yet come.
        self._last_swamping = 0
        self._stragglers_until = -math.inf
        # When the first of that burst must be answered.
        self._swamped_until = -math.inf
        # That of the latest arrival.
        self._backlog_s = 0.0
        # Since the queue was last empty: how many calls each caller has sent, and how many went ahead of it.
        self._sent = Counter[str]()
        self._sent_count = self._ahead_count = 0
        self._task: asyncio.Task[None] | None = None

    @property
    def queue_s(self) -> float:
        """How long it would take to let through all that are waiting, or all of a burst that swamps the server.

        The last of such a burst were sent earlier than it seems, and would be late if they used all their time.
        """
        swamping = self._last_swamping if time.monotonic() < self._stragglers_until else self._swamping
        return max(len(self._waiting) * self._costs_s[True], swamping * _LEAST_SERVING_S)

    async def wait(self, request: Request, budget: Budget) -> None:
        now = time.monotonic()
        self._arrivals.append(now)
        self._backlog_s = backlog_s = request.backlog_s
        if not self._waiting and now - self._arrivals[0] > _BURST_S and backlog_s < _BACKLOG_S:
            return
        if self._goes_ahead(request.sender):
            return
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append((budget, turn))
        if len(self._waiting) >= _CROWD and budget.is_swamped_by(len(self._waiting) * _LEAST_SERVING_S):
            self._swamping = max(self._swamping, len(self._waiting))
            self._swamped_until = self._waiting[0][0].work_by
        if len(self._waiting) >= _CROWD or backlog_s >= _BACKLOG_S:
            # Each time that gRPC lets go of the interpreter, the loop would have to wait for a worker to give it back.
            self._pause_workers(True)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        if not await turn:
            raise OverloadedError("more requests came at once than can be answered in time", Refusal.EVENT_LOOP_LAG)

    def _goes_ahead(self, sender: str) -> bool:
        """True for a caller that has sent little of the burst, but for few calls, since every caller may be light."""
        self._sent[sender] += 1
        self._sent_count += 1
        if max(self._sent[sender], self._ahead_count + 1) > self._sent_count * _LIGHT_SHARE:
            return False
        self._ahead_count += 1
        return True

    async def _run(self) -> None:
        try:
            await self._empty()
        finally:
            if self._swamping:
                self._last_swamping = self._swamping
                self._stragglers_until = time.monotonic() + _STRAGGLING_S
            self._swamping = self._sent_count = self._ahead_count = 0
            self._sent.clear()
            self._resume_workers()

    def _resume_workers(self) -> None:
        """Not while a burst's Searches queue for the arms. Its first few would take the cores, and the rest be refused.

        Once more are waiting here it does resume them, or a long overload would stop the writes.
        """
        queueing = len(self._in_flight) >= _CROWD and not self._waiting and time.monotonic() < self._swamped_until
        self._pause_workers(queueing)
        if queueing:
            asyncio.get_running_loop().call_later(_GAP_S, self._resume_workers)

    async def _empty(self) -> None:
        # Those that were seen last may well have been sent with the first.
        quiet_since = math.nan
        began = self._waiting[0][0].arrived
        held_from = time.monotonic()
        while self._waiting:
            now = time.monotonic()
            (budget, turn) = self._waiting[0]
            needed_s = self._costs_s[True] + len(self._waiting) * self._costs_s[False] * _CAUTION
            last_moment = budget.work_by - needed_s
            if self._swamping or len(self._waiting) >= _CROWD:
                last_moment -= budget.arrived - began
            # Only a gap in which the event loop was free shows that no more are waiting inside gRPC.
            more_to_come = self._backlog_s >= _BACKLOG_S
            is_burst = more_to_come or self._is_piling_up(now - held_from)
            if is_burst and quiet_since != self._arrivals[-1] and now < budget.held_by(last_moment):
                quiet_since = self._arrivals[-1]
                await asyncio.sleep(3 * _GAP_S if more_to_come or len(self._waiting) >= _CROWD / 2 else _GAP_S)
                continue
            self._waiting.popleft()
            if not turn.done():
                passes = now < last_moment or not self._waiting
                turn.set_result(passes)
                await asyncio.sleep(0)
                self._costs_s[passes] += (min(time.monotonic() - now, 0.01) - self._costs_s[passes]) * _WEIGHT

    def _is_piling_up(self, held_s: float) -> bool:
        """A stream may never leave a gap either, but the server would sit idle while it was held."""
        if len(self._waiting) + len(self._in_flight) < _BURST_CALLS:
            return False
        return len(self._waiting) * _BURST_SPACING_S >= held_s - _GAP_S
