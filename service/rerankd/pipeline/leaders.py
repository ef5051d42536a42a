"""Lets a request wait for an identical one that is being scored, and then find its scores in the cache."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from rerankd.pipeline.budget import Budget, wait_s
from rerankd.ranking.ladder import Plan
from rerankd.ranking.planner import FILL, Choice
from rerankd.scoring.pairs import Texts


@dataclass(frozen=True, slots=True)
class _Leader:
    plan: Plan
    predicted_end: float
    due: float
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def worth_waiting_until(self, choice: Choice, budget: Budget) -> float:
        """When a request with this choice and budget should give up on it, and score for itself."""
        # So a flood's shallow requests never hold another caller back.
        if self.plan.cheap_k < choice.plan.cheap_k or self.plan.strong_k < choice.plan.strong_k:
            return -math.inf
        if self.due <= budget.due and self.predicted_end < budget.scoring_by:
            return budget.scoring_by
        # Scores reach the cache only when their stage ends, so one that is slow would leave the follower with none.
        latest_start = budget.scoring_by - choice.predicted_s / FILL
        if self.predicted_end >= latest_start:
            return -math.inf
        # Either prediction may be wrong, so each gets half of the time to spare.
        return (self.predicted_end + latest_start) / 2


class ScoringLeaders:
    """Used from the event loop only."""

    def __init__(self) -> None:
        self._leaders: dict[bytes, _Leader] = {}

    async def follow(self, texts: Texts, choice: Choice, now: float, budget: Budget) -> bool:
        """Waits for an identical request, if one is worth it, and says whether it did."""
        leader = self._leaders.get(texts.key)
        if leader is None or not choice.work_s or (until := leader.worth_waiting_until(choice, budget)) <= now:
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s(until, now)):
                await leader.ended.wait()
        return True

    @contextmanager
    def leading(self, texts: Texts, choice: Choice, now: float, budget: Budget) -> Iterator[None]:
        if not texts.key or not choice.work_s:
            yield
            return
        leader = self._leaders[texts.key] = _Leader(choice.plan, now + choice.predicted_s, budget.due)
        try:
            yield
        finally:
            leader.ended.set()
            if self._leaders.get(texts.key) is leader:
                del self._leaders[texts.key]
