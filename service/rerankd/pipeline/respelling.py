"""Respells a request's query within its budget, and searches an arm for each of its spellings and wordings."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, zip_longest

from rerankd.common.errors import InputError, UnavailableError
from rerankd.common.throttle import Throttle
from rerankd.index.filters import Filter
from rerankd.index.memory.memory import Memory
from rerankd.index.protocols import DEADLINE, Arm, PartialHits
from rerankd.index.respelling.respeller import Respeller, Respelling
from rerankd.index.respelling.vocabulary import Vocabulary, words_of
from rerankd.pipeline.budget import Budget, wait_s
from rerankd.pipeline.pace import Pace
from rerankd.pipeline.request import MAX_READ_QUERY_CHARS, Request, Respelled
from rerankd.ranking.fusion import ArmHits, ArmName

log = logging.getLogger(__name__)

# Of respelling's time. The first stage has yet to admit these requests, so they must not queue for long before it.
_QUEUE_SHARE = 0.3


class Respellers:
    """Threads of their own, so that a query which needs no respelling never waits for one that does."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "respelling")
        self._pace = Pace(overlap=threads - 1)
        self._throttle = Throttle()

    async def respelled(
        self, request: Request, vocabulary: Vocabulary, memory: Memory | None, budget: Budget
    ) -> Request:
        """The request with its query respelled or, if there is no time for that, as it was typed."""
        start = time.monotonic()
        past = memory.words.get(request.access.memory_scope, {}) if memory else {}
        # A synonym may be in no document, and is no misspelling.
        kept = frozenset(words_of(" ".join(matches.typed)) if (matches := request.matches) else ())
        respeller = Respeller(request.query, vocabulary, past, request.method == "search", kept)
        if not respeller.has_doubts:
            return request
        found = None
        until = budget.signal_by(start)
        if budget.scores and self._pace.admits(start, (until - start) * _QUEUE_SHARE, 0.0):
            found = await self._run(respeller, until)
        respelled = Respelled(
            request.query, found.variants if found else (), start, time.monotonic(), skipped=not found
        )
        return replace(request, query=found.query if found else request.query, respelled=respelled)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def _run(self, respeller: Respeller, until: float) -> Respelling | None:
        def respell() -> Respelling:
            DEADLINE.set(until)
            return respeller.respell()

        start = time.monotonic()
        self._pace.pending += 1
        try:
            running = asyncio.get_running_loop().run_in_executor(self._pool, respell)
            return await asyncio.wait_for(running, wait_s(until, start))
        except (TimeoutError, InputError):  # the arms will refuse a key's filter that the index cannot test
            return None
        except Exception as error:
            if time.monotonic() < until and self._throttle.allows():
                log.error("respelling failed: %s", error, exc_info=not isinstance(error, UnavailableError))
            return None
        finally:
            self._pace.pending -= 1
            self._pace.ended(start, time.monotonic())


def search_arm(name: ArmName, arm: Arm, request: Request, depth: int, where: Filter) -> ArmHits:
    """A respelling may be wrong, so whatever the typed query finds is kept."""
    typed = request.typed_query[:MAX_READ_QUERY_CHARS]
    query = request.query[:MAX_READ_QUERY_CHARS]
    if name is ArmName.LEXICAL and request.respelled:
        query = " ".join([*request.respelled.variants, query])
    as_typed = arm.search(typed, depth, where)
    others = [] if query == typed else [query]
    if matches := request.matches:
        others += matches.wordings
        if name is ArmName.LEXICAL and matches.has_more_wordings:
            others.append(matches.widened)
    if not others or name is ArmName.MEMORY:
        return as_typed
    return _merged([*(arm.search(one[:MAX_READ_QUERY_CHARS], depth, where) for one in others), as_typed], depth)


def _merged(lists: Sequence[ArmHits], depth: int) -> ArmHits:
    """Each document at the best of its scores, and each passage too."""

    def others(doc_id: str) -> list[int]:
        seen = zip_longest(*(hits.others(doc_id) for hits in lists if hits.others))
        return [number for number in dict.fromkeys(chain.from_iterable(seen)) if number is not None]

    def by_passage(count: int) -> ArmHits:
        passages = [hits.by_passage(count) if hits.by_passage else hits for hits in lists]
        return _best(passages, count, key=lambda doc_id, passage: (doc_id, passage))

    best = _best(lists, depth, key=lambda doc_id, passage: doc_id)
    return replace(
        next((hits for hits in lists if isinstance(hits, PartialHits)), lists[0]),
        doc_ids=best.doc_ids,
        passages=best.passages,
        scores=best.scores,
        others=others if any(hits.others for hits in lists) else None,
        by_passage=by_passage if any(hits.by_passage for hits in lists) else None,
        passages_bytes=sum(hits.size_bytes for hits in lists),
    )


def _best(lists: Sequence[ArmHits], count: int, key: Callable[[str, int], Hashable]) -> ArmHits:
    """Of the hits with the same key, the one with the highest score."""
    found = [hit for hits in lists for hit in zip(hits.doc_ids, hits.passages, hits.scores, strict=True)]
    best: dict[Hashable, tuple[str, int, float]] = {}
    for doc_id, passage, score in sorted(found, key=lambda hit: -hit[2]):
        best.setdefault(key(doc_id, passage), (doc_id, passage, score))
    kept = [*best.values()][:count]
    return ArmHits([hit[0] for hit in kept], [hit[1] for hit in kept], [hit[2] for hit in kept])
