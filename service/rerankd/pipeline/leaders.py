"""Lets a request wait for an identical one that is being scored, and then find its scores in the cache."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from rerankd.pipeline.budget import wait_s
from rerankd.ranking.planner import Choice
from rerankd.scoring.pairs import Texts


@dataclass(frozen=True, slots=True)
class ScoringLeader:
    choice: Choice
    predicted_end: float
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait(self, deadline: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s(deadline, time.monotonic())):
                await self.ended.wait()


class ScoringLeaders:
    """Used from the event loop only."""

    def __init__(self) -> None:
        self._leaders: dict[bytes, ScoringLeader] = {}

    def worth_following(self, texts: Texts, choice: Choice, now: float, deadline: float) -> ScoringLeader | None:
        """One that is to go at least as deep, in time. So a flood's shallow requests never hold another caller back."""
        leader = self._leaders.get(texts.key)
        if leader is None or not choice.work_s or max(leader.predicted_end, now) >= deadline:
            return None
        theirs, ours = leader.choice.plan, choice.plan
        return leader if theirs.cheap_k >= ours.cheap_k and theirs.strong_k >= ours.strong_k else None

    @contextmanager
    def leading(self, texts: Texts, choice: Choice, now: float) -> Iterator[None]:
        if not texts.key or not choice.work_s:
            yield
            return
        leader = self._leaders[texts.key] = ScoringLeader(choice, now + choice.predicted_s)
        try:
            yield
        finally:
            leader.ended.set()
            if self._leaders.get(texts.key) is leader:
                del self._leaders[texts.key]
