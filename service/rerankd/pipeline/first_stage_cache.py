"""Lets identical Searches share a first stage: one that is running, or one that ran on the same pipeline."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Set
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from rerankd.index.filters import value_count
from rerankd.pipeline.budget import Budget, wait_s
from rerankd.pipeline.candidates import needs_vectors
from rerankd.pipeline.outcome import Retrieved, Span
from rerankd.pipeline.request import LARGE_FILTER_VALUES, Request, Respelled
from rerankd.ranking.target import Target

# For each unit of score_cache_size, which makes 64 MB by default.
_BYTES_A_SCORE = 640
_ENTRY_BYTES = 8192
_BYTES_A_CHAR = 4
# One entry must not push out all the others.
_MAX_ENTRY_SHARE = 0.1


class SearchKey(NamedTuple):
    # A pipeline's `version`, which stands for its index, writes, config and memory.
    version: object
    cache_scope: bytes
    query: str
    # As text, since Python holds True equal to 1.
    where: str
    options: Hashable


class Searched(NamedTuple):
    """A first stage, and the query that it searched for."""

    query: str
    respelled: Respelled | None
    retrieved: Retrieved

    @property
    def is_degraded(self) -> bool:
        return bool(self.retrieved.degradations or (self.respelled and self.respelled.skipped))

    def reused(self, start: float) -> "Searched":
        """With the time that it took to get, and none of the time that it took to make."""
        span = Span(start, time.monotonic())
        return self._replace(retrieved=replace(self.retrieved, span=span, arm_spans={}, reused=True))


class _Leader(NamedTuple):
    began: float
    due: float
    # None if it failed or was cancelled.
    result: asyncio.Future[Searched | None]


class _Kept(NamedTuple):
    searched: Searched
    size_bytes: int


class FirstStageCache:
    """Used from the event loop only. Other servers can write to a `remote` back end, so none of its answers is kept."""

    def __init__(self, score_cache_size: int, remote: bool) -> None:
        self._remote = remote
        self._kept: LRUCache[SearchKey, _Kept] = LRUCache(score_cache_size * _BYTES_A_SCORE, lambda one: one.size_bytes)
        self._leaders: dict[SearchKey, _Leader] = {}
        self._served: Set[object] = frozenset()

    @property
    def size_bytes(self) -> int:
        return int(self._kept.currsize)

    def key_of(self, version: object, request: Request, target: Target) -> SearchKey | None:
        """All that a first stage depends on. None if it is not to be shared."""
        where = request.scoped_where
        # Spelling out a large filter would hold up the event loop.
        if not self._kept.maxsize or request.options.bypass_cache or value_count(where) > LARGE_FILTER_VALUES:
            return None
        signals = (needs_vectors(target), target.remembers, target.weighs("repeat"))
        options = (target.respell, target.arms, target.retrieve_k, target.candidate_passages, signals)
        return SearchKey(version, request.cache_scope, request.query, repr(where), options)

    def keep_only(self, versions: Set[object]) -> None:
        """Those of the pipelines being served. The others' entries would keep a retired index in memory."""
        self._served = versions
        for key in [key for key in self._kept if key.version not in versions]:
            del self._kept[key]

    async def get(
        self, key: SearchKey, request: Request, budget: Budget, search: Callable[[], Awaitable[Searched]]
    ) -> Searched:
        start = time.monotonic()
        if kept := self._kept.get(key):
            return kept.searched.reused(start)
        leader = self._leaders.get(key)
        if leader and self._may_follow(leader, request, budget) and (searched := await _follow(leader, budget)):
            return searched.reused(start)
        return await self._lead(key, budget, search)

    def measure_again(self, key: SearchKey) -> None:
        """An entry grows as more of its passages are read."""
        if (kept := self._kept.get(key)) and kept.size_bytes != _size_bytes(key, kept.searched):
            del self._kept[key]
            self._keep(key, kept.searched)

    def _may_follow(self, leader: _Leader, request: Request, budget: Budget) -> bool:
        # One that began before this request was seen might lack a write that its caller knows to have been made.
        is_fresh = not self._remote or leader.began >= request.arrived + request.backlog_s
        # One with more time might go on waiting for an arm that this request would have to do without.
        return is_fresh and leader.due <= budget.due

    async def _lead(self, key: SearchKey, budget: Budget, search: Callable[[], Awaitable[Searched]]) -> Searched:
        leader = self._leaders[key] = _Leader(time.monotonic(), budget.due, asyncio.get_running_loop().create_future())
        searched = None
        try:
            searched = await search()
        finally:
            leader.result.set_result(searched)
            if self._leaders.get(key) is leader:
                del self._leaders[key]
        if not (self._remote or searched.is_degraded) and key.version in self._served:
            self._keep(key, searched)
        return searched

    def _keep(self, key: SearchKey, searched: Searched) -> None:
        size_bytes = _size_bytes(key, searched)
        if size_bytes <= self._kept.maxsize * _MAX_ENTRY_SHARE:
            self._kept[key] = _Kept(searched, size_bytes)


def _size_bytes(key: SearchKey, searched: Searched) -> int:
    chars = len(key.query) + len(key.where) + len(searched.query)
    return _ENTRY_BYTES + chars * _BYTES_A_CHAR + searched.retrieved.size_bytes


async def _follow(leader: _Leader, budget: Budget) -> Searched | None:
    """None if the request had better search for itself."""
    await asyncio.wait([leader.result], timeout=wait_s(budget.first_stage_by, time.monotonic()))
    searched = leader.result.result() if leader.result.done() else None
    now = time.monotonic()
    if searched and searched.is_degraded and budget.can_repeat(now - leader.began, now):
        return None
    return searched
