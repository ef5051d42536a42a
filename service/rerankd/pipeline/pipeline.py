"""The request path, from a request to its outcome."""

import asyncio
import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from rerankd.common.errors import NotConfiguredError
from rerankd.config.settings import Config
from rerankd.index.embedded.opening import Index
from rerankd.index.memory.memory import Memory, MemoryArm
from rerankd.index.protocols import Arm
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.cascade import Cascade
from rerankd.pipeline.context_tokens import counting_s, hits_that_fit
from rerankd.pipeline.first_stage import FirstStage
from rerankd.pipeline.load import Load
from rerankd.pipeline.outcome import Candidate, Outcome, Retrieved, Scoring, Span
from rerankd.pipeline.pace import Turn
from rerankd.pipeline.request import LARGE_BYTES, GivenDocument, Request, check
from rerankd.ranking.cut import cut
from rerankd.ranking.experiment import Experiment, Variant
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.order import Ranking, rank
from rerankd.ranking.ranker import Spreads
from rerankd.ranking.reasons import Degradation
from rerankd.ranking.target import Target, resolve
from rerankd.records.fingerprint import Drift, Fingerprint
from rerankd.scoring.pairs import Scorer
from rerankd.scoring.scheduler import Claim

# Reading more fields of metadata than this, or a larger request's lists, would hold up the event loop.
_MAX_INLINE_BOOSTS, _MAX_INLINE_BYTES = 500, 32_768


def fingerprint_of(index: Index | None, scorers: Mapping[str, Scorer]) -> Fingerprint:
    models = {f"{role}_model": scorer.model.identity for role, scorer in scorers.items()}
    return Fingerprint({**(index.fingerprint_parts() if index else {}), **models})


def arms_of(index: Index, memory: Memory | None, measuring: bool = False) -> dict[ArmName, Arm]:
    return index.arms | ({ArmName.MEMORY: MemoryArm(memory, index.passing, measuring)} if memory else {})


def _given(documents: Iterable[GivenDocument]) -> list[Candidate]:
    return [Candidate(one.id, one.title, one.text, 0, one.metadata, given_score=one.score) for one in documents]


def first_order(request: Request, retrieved: Retrieved, target: Target, spreads: Spreads) -> Ranking:
    """By all the evidence but the models'."""
    evidence = retrieved.evidence(target.boosts, time.time())
    if request.documents is None:
        return rank(evidence, target.ranker({name: retrieved.weights[name] for name in retrieved.arms}, spreads))
    return rank(evidence, target.documents_ranker("given_score" in evidence.scores, bool(retrieved.memory), spreads))


@dataclass(frozen=True)
class Pipeline:
    config: Config
    index: Index | None
    first_stage: FirstStage
    cascade: Cascade
    load: Load
    memory: Memory | None = None
    experiment: Experiment | None = None
    # During an experiment, the control holds the candidate.
    candidate: "Pipeline | None" = None

    @cached_property
    def arms(self) -> dict[ArmName, Arm]:
        return arms_of(self.index, self.memory) if self.index else {}

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.index, {"cheap": self.cascade.cheap, "strong": self.cascade.strong})

    @cached_property
    def drift(self) -> list[Drift]:
        return self.fingerprint.drift_from(self.config.tuned_fingerprint)

    def serving(self, session_id: str, request_id: str) -> "Pipeline":
        """The pipeline that should run this request."""
        chosen = self.experiment and self.experiment.variant(session_id or request_id) is Variant.CANDIDATE
        return (chosen and self.candidate) or self

    async def run(self, request: Request) -> Outcome:
        """Admit, retrieve, order, score, cut."""
        check(request, self.config)
        given = None if request.documents is None else len(request.documents)
        target = resolve(request.options, request.defaults(self.config), self.config.plans, given, request.ranked)
        asked = Budget.of(request.arrived, target.budget_s, request.timeout_s)

        await self.load.wait(request, asked, self.config)
        with self.load.admit(request, asked, self.config) as (claim, budget):
            retrieved = await self._retrieve(request, target, budget, self.load.contended(claim))
            ranking = await self._order(request, retrieved, target)
            scoring = await self._score(request, retrieved.candidates, ranking, target, claim, budget)
            page, cut_reasons = await self._cut(retrieved.candidates, scoring, target, budget)

        reasons = retrieved.degradations | scoring.degradations | cut_reasons
        return Outcome(
            request=request,
            target=target,
            budget_s=budget.total_s,
            fingerprint=self.fingerprint,
            retrieved=retrieved,
            scoring=scoring,
            page=page,
            margins=scoring.ranking.margins(page, len(scoring.strong)),
            degradations=[reason for reason in Degradation if reason in reasons],
            span=Span(request.arrived, time.monotonic()),
            generation=self.index.generation if self.index and given is None else None,
            unknown_filter_fields=self.index.unknown_fields(request.where) if self.index and request.where else (),
            experiment=self.experiment,
            variant=(Variant.CONTROL if self.candidate else Variant.CANDIDATE) if self.experiment else None,
        )

    async def _retrieve(self, request: Request, target: Target, budget: Budget, contended: bool) -> Retrieved:
        if request.documents is not None:
            start = time.monotonic()
            read = partial(_given, itertools.islice(request.documents, target.retrieve_k))
            candidates = await asyncio.to_thread(read) if request.size_bytes > LARGE_BYTES else read()
            given = Retrieved(candidates, Span(start, time.monotonic()))
            if self.memory and target.weighs("memory") and any(one.id for one in candidates):
                return await self.first_stage.recall(
                    MemoryArm(self.memory), request.query, given, Turn(budget, contended)
                )
            return given
        if self.index is None:
            raise NotConfiguredError("this server has no index, so it offers Rerank alone; start it with --index")
        return await self.first_stage.retrieve(
            self.arms, self.index.store, request, target, self.config, Turn(budget, contended)
        )

    async def _order(self, request: Request, retrieved: Retrieved, target: Target) -> Ranking:
        order = partial(first_order, request, retrieved, target, self.cascade.spreads)
        boosts = len(target.boosts)
        slow = (
            boosts * len(retrieved.candidates) > _MAX_INLINE_BOOSTS or boosts * request.size_bytes > _MAX_INLINE_BYTES
        )
        return await asyncio.to_thread(order) if slow else order()

    async def _score(
        self,
        request: Request,
        candidates: Sequence[Candidate],
        ranking: Ranking,
        target: Target,
        claim: Claim,
        budget: Budget,
    ) -> Scoring:
        """Each stage orders its tier as it ends, since the cheap tier's order picks the strong model's shortlist."""
        page, now = [candidates[one] for one in ranking.head(target.top_n)], time.monotonic()
        tokenising_s = counting_s(page, target.max_context_tokens, self.cascade.strong, now)
        budget = budget.finishing(len(page), sum(len(hit.text) for hit in page), tokenising_s)
        idle_first_stage_s = self.first_stage.pace.best_s(now) if request.documents is None else 0.0
        return await self.cascade.run(
            request, candidates, ranking, target, claim, budget, idle_first_stage_s, self.config
        )

    async def _cut(
        self, candidates: Sequence[Candidate], scoring: Scoring, target: Target, budget: Budget
    ) -> tuple[list[int], set[Degradation]]:
        page = cut(scoring.ranking.order, scoring.relevance, target.min_relevance, target.top_n, scoring.target.depth)
        reasons = set()
        if target.max_context_tokens is not None:
            hits = [candidates[candidate] for candidate in page]
            kept, exact = await hits_that_fit(hits, target.max_context_tokens, self.cascade.strong, budget.work_by)
            page = page[:kept]
            if not exact:
                reasons.add(Degradation.DEADLINE_REACHED)
        if target.min_relevance and any(scoring.relevance(candidate) is None for candidate in page):
            reasons.add(Degradation.THRESHOLD_NOT_APPLIED)
        return page, reasons
