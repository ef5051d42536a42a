"""Runs a Search's arms side by side, on threads of their own so that they never wait behind reranking."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TypeVar, cast

from rerankd.common.errors import InputError, NotConfiguredError, OverloadedError, Refusal, UnavailableError
from rerankd.config.settings import Config
from rerankd.index.filters import Filter, value_count
from rerankd.index.memory.memory import MemoryArm
from rerankd.index.protocols import Arm, IndexArm, PartialHits, Passage, PassageStore, VectorArm
from rerankd.index.query_vectors import QueryVectors
from rerankd.pipeline.budget import Budget, wait_s
from rerankd.pipeline.candidates import Head, head_of, vectors_of
from rerankd.pipeline.first_stage_cache import FirstStageCache
from rerankd.pipeline.outcome import Candidate, Candidates, Retrieved, Span
from rerankd.pipeline.pace import Lateness, Pace, Turn
from rerankd.pipeline.parts import FirstStagePart, any_ended, result_by
from rerankd.pipeline.request import MAX_READ_QUERY_CHARS, Request
from rerankd.pipeline.respelling import Respellers, search_arm
from rerankd.ranking.fusion import INDEX_ARMS, ArmHits, ArmName
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Target

LARGE_FILTER_VALUES = 500
_HELD_S = 0.02
_LONG_QUEUE = "the first stage's queue is too long for the budget"

T = TypeVar("T")


class FirstStage:
    def __init__(self, config: Config, threads: int) -> None:
        opensearch = "OpenSearch" if config.opensearch_urls else None
        milvus = "Milvus" if config.milvus_url else None
        self._remote = bool(opensearch or milvus)
        overlap = config.engine_threads - 1
        self.pace = Pace(overlap if opensearch or milvus else 0)
        # Of searches that skip the dense arm, whose query embedding is most of the first stage's work.
        self.lexical_pace = Pace(overlap if opensearch else 0)
        backends = {ArmName.LEXICAL: opensearch, ArmName.DENSE: milvus, ArmName.MEMORY: opensearch}
        self._arms = {name: FirstStagePart(f"{name} arm", on, config, threads) for name, on in backends.items()}
        self._store = FirstStagePart("passage store", None if config.embedded_store else "OpenSearch", config, threads)
        self._filters = FirstStagePart("filter", None, config, threads)
        self.respellers = Respellers(config.engine_threads if opensearch else threads)
        self.cache = FirstStageCache(config.score_cache_size, self._remote)
        # Enough to keep the lexical arm's threads at work.
        self._burst_turns = asyncio.Semaphore(2 * threads)
        self.suggest_pace = Pace()
        # Suggests queue here and not in the memory arm's pool, where a Search or a Rerank would wait behind them all.
        self._suggest_turns = asyncio.Semaphore(threads)

    @asynccontextmanager
    async def in_turn(self, budget: Budget) -> AsyncIterator[None]:
        """In a burst, waits until few enough are running in this process.

        A burst is let in faster than any of it ends, so `Pace` would have nothing to go on, and would refuse too many.
        """
        if budget.scores or self._remote:
            yield
            return
        try:
            async with asyncio.timeout(budget.may_wait_in_burst_s(time.monotonic())):
                await self._burst_turns.acquire()
        except TimeoutError:
            raise OverloadedError(_LONG_QUEUE, Refusal.FIRST_STAGE_QUEUE) from None
        try:
            yield
        finally:
            self._burst_turns.release()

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
        where = filter_of(request)
        if config.embedded_store and value_count(where) > LARGE_FILTER_VALUES:
            await self._evaluate(store, where, turn)
        start = time.monotonic()
        pace, weights, reasons = self._admit(wanted, request, turn, start)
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

        query_vectors = QueryVectors()
        futures = {
            name: self._arms[name].start(partial(search, name), turn.budget.first_stage_by, query_vectors)
            for name in weights
        }
        pace.pending += 1
        try:
            found = await self._gather(futures, head, start, turn, reasons)
            vectors = found.vectors
            if found.candidates and remote_vectors and (dense := dense_for(found.arms)):
                reading = partial(vectors_of, dense, found.candidates)
                vectors = await self._optional(ArmName.DENSE, reading, turn, reasons)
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
            reasons,
            vectors,
            config.fusion,
            passage_arms=found.passage_arms,
        )

    async def read(self, candidates: Candidates, positions: Sequence[int], turn: Turn) -> None:
        """Reads their passages, so that nothing has to on the event loop."""
        await self._from_store(self._store.start(partial(candidates.read, positions), turn.budget.reading_by), turn)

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
        reasons = set[Degradation]()
        found = await self._optional(ArmName.MEMORY, search, turn, reasons)
        span = Span(given.span.start, time.monotonic())
        if found is None:
            return replace(given, span=span, weights=weights, degradations=reasons)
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
        turn = Turn(budget, contended=bool(pace.pending or self.pace.pending))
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
            fetching = self._store.start(partial(store.fetch, keys, filter_of(request)), until)
            return await result_by(fetching, until)
        except TimeoutError:
            return None
        except UnavailableError as error:
            self._store.log_failure(error)
            return None

    def close(self) -> None:
        self.respellers.close()
        for part in (*self._arms.values(), self._store, self._filters):
            part.pool.shutdown(wait=False, cancel_futures=True)

    async def _evaluate(self, store: PassageStore, where: Filter, turn: Turn) -> None:
        """Apart from the arms, whose threads it would keep from other searches. They then find it in the cache."""
        deadline = turn.budget.first_stage_by
        try:
            evaluating = self._filters.start(partial(store.passing, (), where), deadline)
            await result_by(evaluating, deadline)
        except TimeoutError:
            raise self._filters.too_late(turn) from None

    def _admit(
        self, weights: dict[ArmName, float], request: Request, turn: Turn, now: float
    ) -> tuple[Pace, dict[ArmName, float], set[Degradation]]:
        """The arms that there is time to queue for."""
        may_queue_s = turn.budget.may_queue_s(now)
        embeds = weights.keys() != {ArmName.LEXICAL}
        can_skip = embeds and ArmName.LEXICAL in weights
        pace = self.pace if embeds else self.lexical_pace
        # A request that has been held with the rest of a burst no longer has calls waiting in the transport behind it.
        was_held = not turn.budget.scores or now - request.arrived - request.backlog_s > _HELD_S
        backlog_s = 0.0 if was_held else request.backlog_s
        if (turn.budget.scores or not can_skip) and pace.admits(now, may_queue_s, backlog_s):
            return pace, weights, set()
        if can_skip and self.lexical_pace.admits(now, may_queue_s, backlog_s):
            slow_backend = any(self._arms[name].watch.remote and self._stuck(name, turn, now) for name in weights)
            reasons = {Degradation.DENSE_ARM_SKIPPED, *([] if slow_backend else [Degradation.LOAD_SHED])}
            return self.lexical_pace, {ArmName.LEXICAL: weights[ArmName.LEXICAL]}, reasons
        needed = self._arms[ArmName.LEXICAL if ArmName.LEXICAL in weights else next(iter(weights))]
        if needed.watch.remote:
            raise OverloadedError(f"the {needed.name} has too long a queue for the budget", Refusal.BACKEND_QUEUE)
        if needed.watch.lateness(turn._replace(contended=True), now) is Lateness.BUDGET:
            raise needed.too_late(turn)
        raise OverloadedError(_LONG_QUEUE, Refusal.FIRST_STAGE_QUEUE)

    def _stuck(self, name: ArmName, turn: Turn, now: float) -> bool:
        return self._arms[name].watch.lateness(turn, now) is Lateness.STUCK

    def _late(self, name: ArmName, turn: Turn) -> set[Degradation]:
        lateness = self._arms[name].watch.lateness(turn, time.monotonic())
        if lateness is Lateness.STUCK:
            return {_failed(name)}
        cause = Degradation.LOAD_SHED if lateness is Lateness.LOAD else Degradation.BUDGET_LIMITED
        return {Degradation(f"{name}-arm-late"), cause}

    async def _gather(
        self,
        futures: dict[ArmName, Future[ArmHits]],
        head: Callable[[Mapping[ArmName, ArmHits]], Head],
        start: float,
        turn: Turn,
        reasons: set[Degradation],
    ) -> Head:
        """The head of every arm that answers in its share of the time or, failing that, of the first to answer at all.

        The memory alone is no answer, unless nothing else was asked. It adds to `reasons`, as the next two do.
        """
        needed: list[ArmName] = [name for name in futures if name is not ArmName.MEMORY]
        needed = needed or list(futures)
        budget = turn.budget

        def head_of_all() -> Head:
            return head({name: future.result() for name, future in futures.items() if _has_answered(future)})

        heading = self._store.after(futures.values(), head_of_all, budget.reading_by)
        try:
            await any_ended([heading], budget.arms_by(start))
            if not heading.cancel():
                self._answers(futures, needed, turn, reasons)
                return await self._from_store(heading, turn)
            while not any(_has_answered(futures[name]) for name in needed):
                late = [future for future in futures.values() if not future.done()]
                if not (late and await any_ended(late, budget.first_stage_by)):
                    break
            hits = self._answers(futures, needed, turn, reasons)
            return await self._from_store(self._store.start(partial(head, hits), budget.reading_by), turn)
        finally:
            heading.cancel()
            for future in futures.values():
                future.cancel()
            # Their callbacks refer to this, and the cycle would keep the index open until a garbage collection.
            futures.clear()

    def _answers(
        self,
        futures: Mapping[ArmName, Future[ArmHits]],
        needed: Sequence[ArmName],
        turn: Turn,
        reasons: set[Degradation],
    ) -> dict[ArmName, ArmHits]:
        """Of the arms that have answered by now. It fails unless one of them is `needed`."""
        hits = {}
        waited_for = []
        for name, future in futures.items():
            is_done = future.done()
            error = future.exception() if is_done else None
            if isinstance(error, InputError):
                raise error
            # A back end's call ends in an error at the deadline.
            if not is_done or (isinstance(error, UnavailableError) and turn.budget.passed(time.monotonic())):
                waited_for.append(name)
                reasons |= self._late(name, turn)
            elif error:
                self._arms[name].log_failure(error)
                reasons.add(_failed(name))
            else:
                hits[name] = future.result()
                if isinstance(hits[name], PartialHits):
                    reasons.add(_failed(name))
        if hits.keys().isdisjoint(needed):
            for name in needed:
                if name in waited_for:
                    raise self._arms[name].too_late(turn)
            raise UnavailableError(f"the {' and '.join(needed)} arm failed; the server's log has the cause")
        return hits

    async def _optional(self, name: ArmName, work: Callable[[], T], turn: Turn, reasons: set[Degradation]) -> T | None:
        """What `work` gives on an arm's threads, or None if it fails or is late."""
        now = time.monotonic()
        running = self._arms[name].start(work, turn.budget.first_stage_by)
        try:
            if await any_ended([running], turn.budget.signal_by(now)):
                return running.result()
            reasons |= self._late(name, turn)
        except Exception as error:
            self._arms[name].log_failure(error)
            reasons.add(_failed(name))
        finally:
            running.cancel()
        return None

    async def _from_store(self, reading: Future[T], turn: Turn) -> T:
        """For what the request cannot do without."""
        deadline = turn.budget.reading_by
        try:
            return await result_by(reading, deadline)
        except TimeoutError:
            raise self._store.too_late(turn) from None
        except UnavailableError as error:
            if time.monotonic() >= deadline:
                raise self._store.too_late(turn) from error
            self._store.log_failure(error)
            raise UnavailableError("the passage store failed; the server's log has the cause") from error


def _has_answered(future: Future[ArmHits]) -> bool:
    return future.done() and not future.cancelled() and not future.exception()


def needs_vectors(target: Target) -> bool:
    return target.weighs("agreement") or target.weighs("adapter")


def filter_of(request: Request) -> Filter:
    return request.access.scope.where + request.where


def _failed(name: ArmName) -> Degradation:
    return Degradation(f"{name}-arm-failed")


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
