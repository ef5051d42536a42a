"""Runs a Search's arms side by side, on threads of their own so that they never wait behind reranking."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

from rerankd.common.errors import (
    InputError,
    NotConfiguredError,
    OverloadedError,
    Refusal,
    RerankdError,
    UnavailableError,
)
from rerankd.common.throttle import Throttle
from rerankd.config.settings import Config
from rerankd.index.protocols import DEADLINE, Arm, PassageStore, VectorArm
from rerankd.index.query_vectors import QUERY_VECTORS, QueryVectors
from rerankd.pipeline.budget import Budget, wait_s
from rerankd.pipeline.outcome import Candidate, Retrieved, Span
from rerankd.pipeline.request import Request
from rerankd.ranking.evidence import Codes, quantised
from rerankd.ranking.fusion import ArmHits, ArmName, Fused, fuse
from rerankd.ranking.target import Target

log = logging.getLogger(__name__)

_REFUSING_S = 0.25
_BACKLOG_WEIGHT = 6
# A query's cost in the arms grows with its length, and no model reads this far.
_MAX_QUERY_CHARS = 4096

T = TypeVar("T")


class Pace:
    """Predicts the first stage's time from how quickly it has lately been clearing requests."""

    def __init__(self, overlap: int = 0) -> None:
        """`overlap` requests can be ahead of one without delaying it, since they only wait for a back end."""
        self.pending, self._overlap = 0, overlap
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


class FirstStage:
    """Each arm has its own threads, and so has the store, so one that hangs cannot hold up the others."""

    def __init__(self, config: Config, threads: int) -> None:
        """`threads` is for work done in this process. A thread that calls a back end mostly waits, so more are kept."""

        def pool(name: str, remote: object) -> ThreadPoolExecutor:
            return ThreadPoolExecutor(config.engine_threads if remote else threads, name)

        overlap = config.engine_threads - 1
        self.pace = Pace(overlap if config.opensearch_urls or config.milvus_url else 0)
        # Of searches that skip the dense arm, whose query embedding is most of the first stage's work.
        self.lexical_pace = Pace(overlap if config.opensearch_urls else 0)
        self._arm_pools = {
            ArmName.LEXICAL: pool("lexical-arm", config.opensearch_urls),
            ArmName.DENSE: pool("dense-arm", config.milvus_url),
            ArmName.MEMORY: pool("memory-arm", config.opensearch_urls),
        }
        self._remote_store, self._remote_vectors = not config.embedded_store, bool(config.milvus_url)
        self._fetch_pool = pool("fetch", self._remote_store)
        self._throttle = Throttle()

    async def retrieve(
        self,
        arms: Mapping[ArmName, Arm],
        store: PassageStore,
        request: Request,
        target: Target,
        config: Config,
        budget: Budget,
    ) -> Retrieved:
        weights, start = arm_weights(arms, target, config), time.monotonic()
        deadline, may_queue_s = budget.first_stage_by, budget.may_queue_s(start)
        embeds = weights.keys() != {ArmName.LEXICAL}
        pace = self.pace if embeds else self.lexical_pace
        if skipped := not pace.admits(start, may_queue_s, request.backlog_s):
            can_skip = embeds and ArmName.LEXICAL in weights
            if not (can_skip and self.lexical_pace.admits(start, may_queue_s, request.backlog_s)):
                raise OverloadedError("the first stage's queue is too long for the budget", Refusal.FIRST_STAGE_QUEUE)
            pace, weights = self.lexical_pace, {ArmName.LEXICAL: weights[ArmName.LEXICAL]}
        spans: dict[ArmName, Span] = {}
        query_vectors = QueryVectors()

        def search(name: ArmName) -> ArmHits:
            began = time.monotonic()
            DEADLINE.set(deadline)
            QUERY_VECTORS.set(query_vectors)
            found = arms[name].search(request.query[:_MAX_QUERY_CHARS], config.arm_depth, request.where)
            spans[name] = Span(began, time.monotonic())
            return found

        loop = asyncio.get_running_loop()
        futures = {name: loop.run_in_executor(self._arm_pools[name], search, name) for name in weights}
        pace.pending += 1
        try:
            hits = await self._gather(futures, start, budget)
            agrees = ArmName.DENSE in hits and target.weighs("agreement")
            dense = cast(VectorArm, arms[ArmName.DENSE]) if agrees else None
            fused = partial(fuse, hits, weights, target.retrieve_k, config.fusion)
            candidates, vectors, lost = await self._candidates(
                store, fused, None if self._remote_vectors else dense, deadline
            )
            if dense and candidates and self._remote_vectors:
                vectors = await self._optional(ArmName.DENSE, partial(vectors_of, dense, candidates), budget)
        finally:
            pace.pending -= 1
            for future in futures.values():
                future.cancel()
        end = time.monotonic()
        pace.ended(start, end)
        return Retrieved(
            candidates,
            Span(start, end),
            hits,
            {name: spans[name] for name in hits},
            weights,
            dense_skipped=skipped,
            passages_lost=lost,
            vectors=vectors,
            vectors_lost=bool(dense and candidates and vectors is None),
            fusion=config.fusion,
        )

    async def recall(self, memory: Arm, query: str, given: Retrieved, budget: Budget) -> Retrieved:
        """A Rerank's documents, with the memory's votes. It adds no document of its own."""

        def search() -> tuple[ArmHits, list[Candidate], Span]:
            began, hits = time.monotonic(), memory.search(query[:_MAX_QUERY_CHARS], len(given.candidates), ())
            voted = {one.doc_id: one for one in fuse({ArmName.MEMORY: hits}, {}, len(hits.doc_ids))}
            candidates = [
                one._replace(arm_ranks=vote.ranks, arm_scores=vote.scores) if (vote := voted.get(one.id)) else one
                for one in given.candidates
            ]
            return hits, candidates, Span(began, time.monotonic())

        found, weights = await self._optional(ArmName.MEMORY, search, budget), {ArmName.MEMORY: 1.0}
        span = Span(given.span.start, time.monotonic())
        if found is None:
            return replace(given, span=span, weights=weights)
        return Retrieved(found[1], span, {ArmName.MEMORY: found[0]}, {ArmName.MEMORY: found[2]}, weights)

    def close(self) -> None:
        for pool in (*self._arm_pools.values(), self._fetch_pool):
            pool.shutdown(wait=False, cancel_futures=True)

    async def _gather(
        self, futures: Mapping[ArmName, asyncio.Future[ArmHits]], start: float, budget: Budget
    ) -> dict[ArmName, ArmHits]:
        """Every arm that answers in its share of the time or, failing that, the first to answer at all.

        The memory alone is no answer, unless nothing else was asked.
        """
        needed = {name: future for name, future in futures.items() if name is not ArmName.MEMORY} or futures
        _, late = await asyncio.wait(futures.values(), timeout=wait_s(budget.arms_by(start), start))
        while late and not any(future.done() and not future.exception() for future in needed.values()):
            timeout_s = wait_s(budget.first_stage_by, time.monotonic())
            done, late = await asyncio.wait(late, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
            if not done:
                raise OverloadedError("no arm answered within the budget", Refusal.FIRST_STAGE_LATE)

        hits = {}
        for name, future in futures.items():
            if not future.done():
                continue
            if (error := future.exception()) is None:
                hits[name] = future.result()
            elif isinstance(error, InputError):
                raise error
            else:
                self._log_failure(f"the {name} arm", error)
        if hits.keys().isdisjoint(needed):
            raise UnavailableError(f"the {' and '.join(needed)} arm failed; the server's log has the cause")
        return hits

    async def _optional(self, name: ArmName, work: Callable[[], T], budget: Budget) -> T | None:
        """What `work` gives on an arm's threads, or None if it fails or is late."""
        now = time.monotonic()

        def run() -> T:
            DEADLINE.set(budget.first_stage_by)
            QUERY_VECTORS.set(None)
            return work()

        running = asyncio.get_running_loop().run_in_executor(self._arm_pools[name], run)
        try:
            return await asyncio.wait_for(running, wait_s(budget.signal_by(now), now))
        except TimeoutError:
            return None
        except Exception as error:
            self._log_failure(f"the {name} arm", error)
            return None

    async def _candidates(
        self, store: PassageStore, fused: Callable[[], list[Fused]], dense: VectorArm | None, deadline: float
    ) -> tuple[list[Candidate], Codes | None, bool]:
        """The fused head with its passages, their vectors if `dense` is given, and whether the store lost any."""

        def fetch() -> tuple[list[Candidate], Codes | None, bool]:
            DEADLINE.set(deadline)
            head = fused()
            candidates = fetch_candidates(store, head)
            vectors = vectors_of(dense, candidates) if dense and candidates else None
            return candidates, vectors, len(candidates) < len(head)

        fetching = asyncio.get_running_loop().run_in_executor(self._fetch_pool, fetch)
        if not self._remote_store:
            return await fetching
        try:
            return await asyncio.wait_for(fetching, wait_s(deadline, time.monotonic()))
        except TimeoutError:
            raise OverloadedError("the passages did not arrive within the budget", Refusal.FIRST_STAGE_LATE) from None
        except UnavailableError as error:
            self._log_failure("the passage store", error)
            raise UnavailableError("the passage store failed; the server's log has the cause") from error

    def _log_failure(self, part: str, error: BaseException) -> None:
        if self._throttle.allows():
            if isinstance(error, RerankdError):
                log.error("%s failed: %s", part, error)
            else:
                log.error("%s failed", part, exc_info=error)


def arm_weights(arms: Mapping[ArmName, Arm], target: Target, config: Config) -> dict[ArmName, float]:
    """An arm that is asked for by name runs even if its configured weight is 0."""
    for name in target.arms or ():
        if name not in arms:
            raise NotConfiguredError(f"arms: this {'server' if name is ArmName.MEMORY else 'index'} has no {name} arm")
    own = [name for name in arms if name is not ArmName.MEMORY]
    names = target.arms or [name for name in own if config.arm_weights[name]] or own
    remembers = not target.arms and ArmName.MEMORY in arms and target.weighs("memory")
    return {name: config.arm_weights.get(name) or 1.0 for name in (*names, *[ArmName.MEMORY] * remembers)}


def vectors_of(dense: VectorArm, candidates: Sequence[Candidate]) -> Codes:
    return quantised(dense.vectors([(one.id, one.passage) for one in candidates]))


def fetch_candidates(store: PassageStore, fused: Sequence[Fused]) -> list[Candidate]:
    """A candidate whose passage a remote store could not read is left out."""
    fetched = store.fetch([(one.doc_id, one.passage) for one in fused])
    passages = {(passage.doc_id, passage.number): passage for passage in fetched}
    return [
        Candidate(one.doc_id, passage.title, passage.text, one.passage, passage.metadata, one.ranks, one.scores)
        for one in fused
        if (passage := passages.get((one.doc_id, one.passage)))
    ]
