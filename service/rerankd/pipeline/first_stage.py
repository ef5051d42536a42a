"""Runs a Search's arms side by side, on threads of their own so that they never wait behind reranking."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import cast

from rerankd.common.errors import NotConfiguredError, OverloadedError, Refusal, UnavailableError
from rerankd.config.settings import Config
from rerankd.index.filters import Filter, value_count
from rerankd.index.memory.memory import MemoryArm
from rerankd.index.protocols import Arm, IndexArm, Passage, PassageStore, VectorArm
from rerankd.pipeline.arm_calls import ArmCalls
from rerankd.pipeline.arm_queue import ArmQueue
from rerankd.pipeline.budget import Budget, wait_s
from rerankd.pipeline.candidates import Head, fetch_candidates, head_of, needs_vectors, vectors_of
from rerankd.pipeline.first_stage_cache import FirstStageCache
from rerankd.pipeline.outcome import Candidate, Candidates, Retrieved, Span
from rerankd.pipeline.pace import Pace, Turn
from rerankd.pipeline.parts import FirstStagePart, result_by
from rerankd.pipeline.request import LARGE_FILTER_VALUES, MAX_READ_QUERY_CHARS, Request
from rerankd.pipeline.respelling import Respellers, search_arm
from rerankd.ranking.fusion import INDEX_ARMS, ArmHits, ArmName, as_fused
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.rules import Ruling
from rerankd.ranking.target import Target
from rerankd.ranking.why import Why

_PINS_UNREAD = "a rule's documents could not be read in time, so this reply may lack some that are pinned"


class FirstStage:
    def __init__(self, config: Config, threads: int) -> None:
        opensearch = "OpenSearch" if config.opensearch_urls else None
        milvus = "Milvus" if config.milvus_url else None
        backends = {ArmName.LEXICAL: opensearch, ArmName.DENSE: milvus, ArmName.MEMORY: opensearch}
        self._arms = {name: FirstStagePart(f"{name} arm", on, config, threads) for name, on in backends.items()}
        self._store = FirstStagePart("passage store", None if config.embedded_store else "OpenSearch", config, threads)
        self._filters = FirstStagePart("filter", None, config, threads)
        # No plan allows for this work, so however many ask, it takes one core at most.
        self._questions = FirstStagePart("search behind a why", None, config, threads=1)
        self.respellers = Respellers(config.engine_threads if opensearch else threads)
        self.queue = ArmQueue(self._arms, threads, config.engine_threads)
        self.cache = FirstStageCache(config.score_cache_size, self.queue.is_remote)
        self.suggest_pace = Pace()
        # Suggests queue here and not in the memory arm's pool, where a Search or a Rerank would wait behind them all.
        self._suggest_turns = asyncio.Semaphore(threads)

    async def retrieve(
        self,
        arms: Mapping[ArmName, Arm],
        store: PassageStore,
        request: Request,
        target: Target,
        config: Config,
        turn: Turn,
        read_count: int | None = None,
    ) -> Retrieved:
        """With `read_count`, the passages past that many candidates may be left for `read`."""
        wanted = arm_weights(arms, target, config)
        began = time.monotonic()
        scope = request.access.scope
        where = request.scoped_where
        if config.embedded_store and value_count(where) > LARGE_FILTER_VALUES:
            await self._evaluate(store, where, turn)
        start = time.monotonic()
        pace, weights, reasons = self.queue.admit(wanted, request, turn, start)
        calls = ArmCalls(self._arms, self._store, turn)
        spans: dict[ArmName, Span] = {}
        remote_vectors = bool(config.milvus_url)

        def search(name: ArmName) -> ArmHits:
            began = time.monotonic()
            arm = arms[name]
            if scope.id and name in INDEX_ARMS:
                arm = cast(IndexArm, arm).within(scope)
            found = search_arm(name, arm, request, config.arm_depth, where)
            spans[name] = Span(began, time.monotonic())
            return found

        def head(hits: Mapping[ArmName, ArmHits]) -> Head:
            found = head_of(hits, weights, store, where, target, config, read_count)
            if found.candidates and not remote_vectors and (dense := dense_for(hits)):
                return found._replace(vectors=vectors_of(dense, found.candidates))
            return found

        def dense_for(hits: Mapping[ArmName, ArmHits]) -> VectorArm | None:
            return cast(VectorArm, arms[ArmName.DENSE]) if ArmName.DENSE in hits and needs_vectors(target) else None

        pace.pending += 1
        try:
            found = await calls.gather(list(weights), search, head)
            vectors = found.vectors
            if found.candidates and remote_vectors and (dense := dense_for(found.arms)):
                vectors = await calls.optional(ArmName.DENSE, partial(vectors_of, dense, found.candidates))
        finally:
            pace.pending -= 1
        if found.is_short:  # a remote store is the lexical arm's back end
            reasons.add(Degradation.LEXICAL_ARM_FAILED)
        end = time.monotonic()
        pace.ended(start, end)
        return Retrieved(
            found.candidates,
            Span(began, end),
            found.arms,
            {name: spans[name] for name in found.arms},
            weights,
            reasons | calls.degradations,
            vectors,
            config.fusion,
            passage_arms=found.passage_arms,
        )

    async def read(self, candidates: Candidates, positions: Sequence[int], turn: Turn) -> None:
        """Reads their passages, so that nothing has to on the event loop."""
        reading = self._store.start(partial(candidates.read, positions), turn.budget.reading_by)
        await self._store.required(reading, turn)

    async def visible(self, ruling: Ruling, store: PassageStore, where: Filter, turn: Turn) -> Ruling:
        """What it says of the documents that are in the index and pass the filter."""
        checking = self._store.start(
            partial(store.passing, [*ruling.pins, *ruling.hides], where), turn.budget.reading_by
        )
        ids = await self._store.required(checking, turn)
        return Ruling([one for one in ruling.pins if one in ids], {one for one in ruling.hides if one in ids})

    async def with_pinned(
        self, found: Retrieved, pins: Sequence[str], store: PassageStore, where: Filter, turn: Turn
    ) -> Retrieved:
        """Adds the pinned documents that the candidates lack, if they are in the index and pass the filter."""
        known = set(found.ids)
        if not (missed := [doc_id for doc_id in pins if doc_id not in known]):
            return found

        def fetch() -> list[Candidate]:
            passing = store.passing(missed, where)
            return fetch_candidates(store, [as_fused(one, found.arms) for one in missed if one in passing], where)

        deadline = turn.budget.reading_by
        try:
            added = await result_by(self._store.start(fetch, deadline), deadline)
        except (TimeoutError, UnavailableError) as error:
            if isinstance(error, UnavailableError):
                self._store.log_failure(error)
            reasons = {*found.degradations, Degradation.DEADLINE_REACHED}
            return replace(found, degradations=reasons, warnings=[*found.warnings, _PINS_UNREAD])
        span = Span(found.span.start, time.monotonic())
        return replace(found, candidates=found.candidates + added, brought_in=len(added), span=span)

    async def recall(self, memory: MemoryArm, query: str, given: Retrieved, turn: Turn) -> Retrieved:
        """A Rerank's documents, with the memory's votes. It adds no document of its own."""

        def search() -> tuple[ArmHits, list[Candidate], Span]:
            began = time.monotonic()
            hits = memory.search(query[:MAX_READ_QUERY_CHARS], len(given.candidates), ())
            ranks = dict(zip(hits.doc_ids, count(1)))

            def with_votes(one: Candidate) -> Candidate:
                if not (rank := ranks.get(hits.aliases.get(one.id, one.id))):
                    return one
                return one._replace(
                    arm_ranks={ArmName.MEMORY: rank}, arm_scores={ArmName.MEMORY: hits.scores[rank - 1]}
                )

            return hits, [*map(with_votes, given.candidates)], Span(began, time.monotonic())

        weights = {ArmName.MEMORY: 1.0}
        calls = ArmCalls(self._arms, self._store, turn)
        found = await calls.optional(ArmName.MEMORY, search)
        span = Span(given.span.start, time.monotonic())
        if found is None:
            return replace(given, span=span, weights=weights, degradations=calls.degradations)
        hits, candidates, arm_span = found
        return Retrieved(candidates, span, {ArmName.MEMORY: hits}, {ArmName.MEMORY: arm_span}, weights)

    async def suggest(self, find: Callable[[], list[str]], budget: Budget, config: Config) -> list[str]:
        """What `find` gives on the memory arm's threads. It is refused if it would be late."""
        arm = self._arms[ArmName.MEMORY]
        pace = self.suggest_pace
        start = time.monotonic()
        if pace.pending >= config.max_requests_in_flight:
            message = f"max_requests_in_flight ({config.max_requests_in_flight}) reached"
            raise OverloadedError(message, Refusal.REQUESTS_IN_FLIGHT)
        if not pace.admits(start, budget.may_queue_s(start), 0.0):
            raise OverloadedError("the memory's queue is too long for the budget", Refusal.FIRST_STAGE_QUEUE)
        turn = Turn(budget, contended=bool(pace.pending or self.queue.pace.pending))
        pace.pending += 1
        try:
            async with asyncio.timeout(wait_s(budget.first_stage_by, start)), self._suggest_turns:
                ids = await asyncio.wrap_future(arm.start(find, budget.first_stage_by))
        except TimeoutError:
            raise arm.too_late(turn) from None
        except Exception as error:
            arm.log_failure(error)
            raise UnavailableError("the memory arm failed; the server's log has the cause") from error
        finally:
            pace.pending -= 1
        pace.ended(start, time.monotonic())
        return ids

    async def passages(
        self, store: PassageStore, request: Request, keys: Sequence[tuple[str, int]], until: float
    ) -> list[Passage] | None:
        """None if they are late or the store fails, for a request that can do without them."""
        try:
            fetching = self._store.start(partial(store.fetch, keys, request.scoped_where), until)
            return await result_by(fetching, until)
        except TimeoutError:
            return None
        except UnavailableError as error:
            self._store.log_failure(error)
            return None

    async def why(self, find: Callable[[], Why], until: float) -> Why | None:
        """On a thread of its own, since it may search far deeper than a request does. None if it is late or fails."""
        try:
            return await result_by(self._questions.start(find, until), until)
        except TimeoutError:
            return None
        except UnavailableError as error:
            self._questions.log_failure(error)
            return None

    def close(self) -> None:
        self.respellers.close()
        for part in (*self._arms.values(), self._store, self._filters, self._questions):
            part.pool.shutdown(wait=False, cancel_futures=True)

    async def _evaluate(self, store: PassageStore, where: Filter, turn: Turn) -> None:
        """Apart from the arms, whose threads it would keep from other searches. They then find it in the cache."""
        deadline = turn.budget.first_stage_by
        try:
            evaluating = self._filters.start(partial(store.passing, (), where), deadline)
            await result_by(evaluating, deadline)
        except TimeoutError:
            raise self._filters.too_late(turn) from None


def arm_weights(arms: Mapping[ArmName, Arm], target: Target, config: Config) -> dict[ArmName, float]:
    """An arm that is asked for by name runs even if its configured weight is 0."""
    for name in target.arms or ():
        if name not in arms:
            raise NotConfiguredError(f"arms: this {'server' if name is ArmName.MEMORY else 'index'} has no {name} arm")
    own: list[ArmName] = [name for name in arms if name is not ArmName.MEMORY]
    names = target.arms or [name for name in own if config.arm_weights[name]] or own
    if not target.arms and ArmName.MEMORY in arms and target.remembers:
        names = [*names, ArmName.MEMORY]
    return {name: config.arm_weights.get(name) or 1.0 for name in names}
