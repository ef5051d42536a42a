"""The request path, from a request to its outcome."""

import asyncio
import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rerankd.config import Config
from rerankd.errors import NotConfiguredError
from rerankd.fingerprint import Drift, Fingerprint
from rerankd.ranking.cut import cut
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Target, resolve
from rerankd.retrieval.index import Index
from rerankd.scoring.pairs import Scorer
from rerankd.serving.cascade import Cascade
from rerankd.serving.context import counting_s, hits_that_fit
from rerankd.serving.first_stage import FirstStage
from rerankd.serving.load import Load
from rerankd.serving.outcome import Candidate, Outcome, Retrieved, Span
from rerankd.serving.request import Request, check

_REPLY_S_PER_HIT = 30e-6
_REPLY_S_PER_CHAR = 3e-9
# Preparing more documents than this would hold up the event loop for a millisecond or more.
_MAX_INLINE_DOCUMENTS = 200


def fingerprint_of(index: Index | None, scorers: Mapping[str, Scorer]) -> Fingerprint:
    models = {f"{role}_model": scorer.model.identity for role, scorer in scorers.items()}
    return Fingerprint({**(index.fingerprint_parts() if index else {}), **models})


@dataclass(frozen=True)
class Pipeline:
    config: Config
    index: Index | None
    first_stage: FirstStage
    cascade: Cascade
    load: Load

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.index, {"cheap": self.cascade.cheap, "strong": self.cascade.strong})

    @cached_property
    def drift(self) -> list[Drift]:
        return self.fingerprint.drift_from(self.config.tuned_fingerprint)

    async def run(self, request: Request) -> Outcome:
        check(request, self.config)
        given = None if request.documents is None else len(request.documents)
        target = resolve(request.options, request.defaults(self.config), self.config.plans, given, request.ranked)
        budget_s = target.budget_s if request.timeout_s is None else min(target.budget_s, request.timeout_s)

        with self.load.admit(request, budget_s, self.config) as claim:
            retrieved = await self._retrieve(request, target, request.arrived + budget_s, claim.deadline)
            candidates = retrieved.candidates
            prepare = (request.query, candidates, target, request.options.bypass_cache, claim.deadline)
            if len(candidates) > _MAX_INLINE_DOCUMENTS:
                texts = await asyncio.to_thread(self.cascade.texts, *prepare)
            else:
                texts = self.cascade.texts(*prepare)

            due = claim.deadline
            claim.deadline -= min(self._finishing_s(candidates, target), budget_s / 2)
            idle_first_stage_s = self.first_stage.pace.best_s(time.monotonic()) if given is None else 0.0
            idle_time_s = claim.deadline + claim.lag_s - request.arrived - idle_first_stage_s
            scoring = await self.cascade.run(texts, len(candidates), target, claim, idle_time_s, self.config)
            reasons = scoring.degradations | retrieved.degradations

            order = scoring.ranking.order
            page = cut(order, scoring.relevance, target.min_relevance, target.top_n, scoring.target.depth)
            if target.max_context_tokens is not None:
                hits = [candidates[candidate] for candidate in page]
                kept, exact = await hits_that_fit(hits, target.max_context_tokens, self.cascade.strong, due)
                page = page[:kept]
                reasons |= set() if exact else {Degradation.DEADLINE_REACHED}

        if target.min_relevance and any(scoring.relevance(candidate) is None for candidate in page):
            reasons.add(Degradation.THRESHOLD_NOT_APPLIED)
        return Outcome(
            request=request,
            target=target,
            budget_s=budget_s,
            fingerprint=self.fingerprint,
            retrieved=retrieved,
            scoring=scoring,
            page=page,
            margins=scoring.ranking.margins(page, len(scoring.strong)),
            degradations=[reason for reason in Degradation if reason in reasons],
            span=Span(request.arrived, time.monotonic()),
        )

    async def _retrieve(self, request: Request, target: Target, due: float, deadline: float) -> Retrieved:
        if request.documents is not None:
            start = time.monotonic()
            documents = itertools.islice(request.documents, target.retrieve_k)
            candidates = [Candidate(document.id, document.title, document.text) for document in documents]
            return Retrieved(candidates, Span(start, time.monotonic()))
        if self.index is None:
            raise NotConfiguredError("this server has no index, so it offers Rerank alone; start it with --index")
        # Better to eat into the reserve than to refuse a request that could just be served.
        deadline = max(deadline, (deadline + due) / 2)
        return await self.first_stage.retrieve(
            self.index.arms, self.index.store, request, target, self.config, deadline
        )

    def _finishing_s(self, candidates: Sequence[Candidate], target: Target) -> float:
        """The time that cutting and building the reply will take once scoring has ended."""
        page = candidates[: target.top_n]
        reply_s = len(page) * _REPLY_S_PER_HIT + sum(len(hit.text) for hit in page) * _REPLY_S_PER_CHAR
        return reply_s + counting_s(page, target.max_context_tokens, self.cascade.strong, time.monotonic())
