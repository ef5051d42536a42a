"""Decides which arms a Search has time to queue for, and refuses one that has time for none."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from rerankd.common.errors import OverloadedError, Refusal, RerankdError
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.pace import Lateness, Pace, Turn
from rerankd.pipeline.parts import FirstStagePart
from rerankd.pipeline.request import Request
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.reasons import Degradation

# A request that has spent this long in the server was held with the rest of a burst.
_HELD_S = 0.02
_TOO_LONG = "the first stage's queue is too long for the budget"


class AdmittedArms(NamedTuple):
    # That of the queue which the Search joins.
    pace: Pace
    weights: dict[ArmName, float]
    degradations: set[Degradation]


class ArmQueue:
    """Used from the event loop only."""

    def __init__(self, arms: Mapping[ArmName, FirstStagePart], threads: int, engine_threads: int) -> None:
        self._arms = arms
        self.is_remote = any(arm.watch.remote for arm in arms.values())
        overlap = engine_threads - 1
        self.pace = Pace(overlap if self.is_remote else 0)
        # Of searches that skip the dense arm, whose query embedding is most of the first stage's work.
        self._lexical_pace = Pace(overlap if arms[ArmName.LEXICAL].watch.remote else 0)
        # Enough to keep the lexical arm's threads at work.
        self._turn_count = 2 * threads
        self._burst_turns = asyncio.Semaphore(self._turn_count)
        # No more of one caller's wait for those, so that another caller's are near the front.
        self._senders_turns = WeakValueDictionary[str, asyncio.Semaphore]()

    @asynccontextmanager
    async def in_turn(self, sender: str, budget: Budget) -> AsyncIterator[None]:
        """In a burst, waits until few enough are running in this process.

        A burst is let in faster than any of it ends, so `Pace` would have nothing to go on, and would refuse too many.
        """
        if budget.scores or self.is_remote:
            yield
            return
        own_turns = self._senders_turns.setdefault(sender, asyncio.Semaphore(self._turn_count))
        async with AsyncExitStack() as turns:
            try:
                async with asyncio.timeout(budget.may_wait_in_burst_s(time.monotonic())):
                    await turns.enter_async_context(own_turns)
                    await turns.enter_async_context(self._burst_turns)
            except TimeoutError:
                raise OverloadedError(_TOO_LONG, Refusal.FIRST_STAGE_QUEUE) from None
            yield

    def admit(self, weights: dict[ArmName, float], request: Request, turn: Turn, now: float) -> AdmittedArms:
        """All the arms in `weights`, or else the lexical arm alone."""
        may_queue_s = turn.budget.may_queue_s(now)
        embeds = weights.keys() != {ArmName.LEXICAL}
        can_skip = embeds and ArmName.LEXICAL in weights
        pace = self.pace if embeds else self._lexical_pace
        # A request that has been held with the rest of a burst no longer has calls waiting in the transport behind it.
        was_held = not turn.budget.scores or now - request.arrived - request.backlog_s > _HELD_S
        backlog_s = 0.0 if was_held else request.backlog_s
        if (turn.budget.scores or not can_skip) and pace.admits(now, may_queue_s, backlog_s):
            return AdmittedArms(pace, weights, set())
        if can_skip and self._lexical_pace.admits(now, may_queue_s, backlog_s):
            watches = [self._arms[name].watch for name in weights]
            slow_backend = any(watch.remote and watch.lateness(turn, now) is Lateness.STUCK for watch in watches)
            reasons = {Degradation.DENSE_ARM_SKIPPED, *([] if slow_backend else [Degradation.LOAD_SHED])}
            return AdmittedArms(self._lexical_pace, {ArmName.LEXICAL: weights[ArmName.LEXICAL]}, reasons)
        needed = ArmName.LEXICAL if ArmName.LEXICAL in weights else next(iter(weights))
        raise _refusal(self._arms[needed], turn, now)


def _refusal(needed: FirstStagePart, turn: Turn, now: float) -> RerankdError:
    if needed.watch.remote:
        return OverloadedError(f"the {needed.name} has too long a queue for the budget", Refusal.BACKEND_QUEUE)
    if needed.watch.lateness(turn._replace(contended=True), now) is Lateness.BUDGET:
        return needed.too_late(turn)
    return OverloadedError(_TOO_LONG, Refusal.FIRST_STAGE_QUEUE)
