"""Makes pages fit together: they go on past the candidates, and each is ranked as deeply as the first one was."""

import asyncio
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from cachetools import TTLCache

from rerankd.common.field_paths import field_value
from rerankd.config.settings import Config
from rerankd.pipeline.candidates import candidates_of
from rerankd.pipeline.outcome import Candidate, Retrieved, Scoring
from rerankd.pipeline.passages import Fetch
from rerankd.pipeline.request import Request
from rerankd.ranking.cut import collapsed
from rerankd.ranking.fusion import INDEX_ARMS, fuse
from rerankd.ranking.ladder import Plan
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Target

_REMEMBERED_PAGES = 20_000
_REMEMBERED_S = 1800


async def with_later(found: Retrieved, request: Request, target: Target, config: Config, fetch: Fetch) -> Retrieved:
    """Adds the fused list's next documents, as many as the page needs.

    They are never reranked, so the order of the candidates before them is the same for every page.
    """
    options = request.options
    candidates = found.candidates
    wanted = options.offset + target.top_n
    hides = found.ruling.hides if found.ruling else ()
    # A threshold would drop them, as it does all that is unscored.
    has_threshold = target.min_relevance and target.plan.depth
    if len(candidates) < target.retrieve_k or has_threshold or len(_hits(candidates, request, hides)) >= wanted:
        return found
    if options.retrieve_k is not None:
        more = options.offset and any(len(hits.doc_ids) > len(candidates) for hits in found.arms.values())
        return _cut_short(found, f"retrieve_k ({options.retrieve_k})") if more else found

    # The memory takes the last places of a list, which are not the same at every depth.
    arms = {name: hits for name, hits in found.arms.items() if name in INDEX_ARMS} or found.arms
    depth = config.max_documents + len(candidates) if options.collapse else wanted + len(candidates)
    known = {one.id for one in candidates}
    fused = await asyncio.to_thread(fuse, arms, found.weights, depth, found.fusion)
    waiting = [one for one in fused if one.doc_id not in known]
    fetched = 0
    while (missing := wanted - len(_hits(candidates, request, hides))) > 0:
        batch = waiting[fetched : fetched + max(missing, fetched)]
        if not batch:
            full = any(len(hits.doc_ids) >= config.arm_depth for hits in arms.values())
            found = _cut_short(found, f"arm_depth ({config.arm_depth})") if full else found
            break
        passages = await fetch([(one.doc_id, one.passage) for one in batch])
        if passages is None:
            found = _cut_short(replace(found, degradations={*found.degradations, Degradation.DEADLINE_REACHED}), "time")
            break
        fetched += len(batch)
        longer = [*candidates, *candidates_of(batch, passages)]
        added = [longer[one] for one in _hits(longer, request, hides) if one >= len(candidates)]
        candidates = candidates + added[:missing]
    return replace(found, candidates=candidates)


def _hits(candidates: Sequence[Candidate], request: Request, hides: Collection[str]) -> Sequence[int]:
    positions = collapsed(range(len(candidates)), lambda one: candidates[one].id)
    if hides:
        positions = [one for one in positions if candidates[one].id not in hides]
    field = request.options.collapse
    return collapsed(positions, lambda one: field_value(candidates[one].metadata, field)) if field else positions


def _cut_short(found: Retrieved, limit: str) -> Retrieved:
    return replace(found, warnings=[*found.warnings, f"{limit} cut this page short, and more documents may match"])


class FirstPage(NamedTuple):
    """How deep it went. A later page finds its scores cached, and would otherwise go deeper."""

    reached: Plan
    further_k: int
    target: Plan
    degradations: frozenset[Degradation]


FirstPages = TTLCache[Hashable, FirstPage]


def no_pages() -> FirstPages:
    return TTLCache(_REMEMBERED_PAGES, _REMEMBERED_S)


class Paging:
    """For one request. A first page is remembered, and a later one follows it."""

    def __init__(self, pages: FirstPages, request: Request, retrieved: Retrieved, target: Target) -> None:
        candidates = tuple(one.id or len(one.text) for one in retrieved.candidates[: target.retrieve_k])
        self._pages = pages
        self._key = request.cache_scope, hash((request.session_id, request.query, candidates, target.plan))
        self._later = request.options.offset > 0
        self._first = pages.get(self._key) if self._later else None

    def limited(self, target: Target) -> Target:
        if self._first is None:
            return target
        return replace(target, plan=self._first.reached, tuned_rungs=(), further_k=self._first.further_k)

    def scored(self, scoring: Scoring) -> Scoring:
        """A later page falls short of the target for the first one's reasons."""
        if not self._later:
            reasons = frozenset(scoring.degradations)
            self._pages[self._key] = FirstPage(scoring.reached, scoring.further_count, scoring.target, reasons)
        if self._first is None:
            return scoring
        return replace(scoring, target=self._first.target, degradations=scoring.degradations | self._first.degradations)

    def warnings(self, retrieved: Retrieved, scoring: Scoring) -> list[str]:
        if self._first:
            differs = scoring.reached != self._first.reached or scoring.further_count != self._first.further_k
        else:
            differs = self._later and bool(retrieved.degradations or scoring.degradations)
        if not differs:
            return []
        return ["less ran than the target, so this page may repeat or skip hits of the pages before it"]
