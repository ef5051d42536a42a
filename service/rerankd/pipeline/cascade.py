"""Plans one request's depths, runs the cheap stage, plans again, and runs the strong stage."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rerankd.common.errors import ExhaustedError, LateError, UnavailableError
from rerankd.config.settings import Config
from rerankd.models.tokens import MAX_CHARS_PER_TOKEN
from rerankd.pipeline.budget import Budget
from rerankd.pipeline.leaders import ScoringLeaders
from rerankd.pipeline.load import Load
from rerankd.pipeline.model_text import model_texts
from rerankd.pipeline.outcome import Candidate, Scoring, Span
from rerankd.pipeline.passages import Others, best_of
from rerankd.pipeline.request import Request
from rerankd.pipeline.windows import Splitter
from rerankd.ranking.ladder import FIRST_STAGE, Plan, default_ladder
from rerankd.ranking.order import Ranking
from rerankd.ranking.planner import FILL, Capacity, Choice, Costs, choose, choose_again
from rerankd.ranking.ranker import Spreads
from rerankd.ranking.reasons import Degradation, depth_reasons, failure_reasons
from rerankd.ranking.target import Target
from rerankd.scoring.cache import Caches, Scored
from rerankd.scoring.pairs import Pairs, Scorer, Texts
from rerankd.scoring.scheduler import Scheduler
from rerankd.scoring.stage import Claim

# Preparing more passages than this would hold up the event loop for a millisecond or more.
_MAX_INLINE_PASSAGES = 200
# So might reading fields from the metadata of a larger request, whose lists can be long.
_MAX_INLINE_FIELD_BYTES = 2**17


class Admitted(NamedTuple):
    """A request, and what it may use."""

    request: Request
    target: Target
    claim: Claim
    budget: Budget
    config: Config


class _Planned(NamedTuple):
    ladder: Sequence[Plan]
    cheap: Pairs
    strong: Pairs
    cheap_costs: Costs
    strong_costs: Costs
    choice: Choice


class Cascade:
    def __init__(self, cheap: Scorer, strong: Scorer, scheduler: Scheduler, load: Load, config: Config) -> None:
        self.cheap = cheap
        self.strong = strong
        self.models = (cheap.model, strong.model)
        self.spreads = Spreads(cheap.model.spread, strong.model.spread)
        self.splitter = Splitter(strong.model.encoder)
        self.workers = scheduler.workers
        self._window = max(cheap.cost.max_tokens, strong.cost.max_tokens)
        # Neither model reads more of a text than this.
        self.max_chars = self._window * MAX_CHARS_PER_TOKEN + 1
        self._scheduler = scheduler
        self._load = load
        self._leaders = ScoringLeaders()
        self._caches = Caches(config.score_cache_size) if config.score_cache_size else None

    async def run(
        self, admitted: Admitted, candidates: Sequence[Candidate], ranking: Ranking, idle_first_stage_s: float
    ) -> Scoring:
        """`ranking` is the order before any model has run. The models take the candidates in that order."""
        request, target, claim, budget, _ = admitted
        ladder = target.ladder(ranking.count)
        if budget.scoring_s(time.monotonic()) <= 0 and self._load.contended(claim):
            # Even planning takes time that the next request needs.
            return self._shed(admitted, ranking, ladder, idle_first_stage_s)
        head = ranking.head(max(plan.depth for plan in ladder))
        rewording_by = budget.signal_by(time.monotonic())
        texts = await self._texts(admitted, [candidates[one] for one in head], self._window, rewording_by)
        lacks_synonyms = request.matches and time.monotonic() >= rewording_by

        planned = self._plan(admitted, ladder, texts)
        while await self._leaders.follow(texts, planned.choice, time.monotonic(), budget):
            planned = self._plan(admitted, ladder, texts)
        with self._leaders.leading(texts, planned.choice, time.monotonic(), budget):
            scoring = await self._score(admitted, ranking, head, planned, idle_first_stage_s)
        if lacks_synonyms and scoring.reached.depth:
            return replace(scoring, degradations=scoring.degradations | {Degradation.DEADLINE_REACHED})
        return scoring

    def _plan(self, admitted: Admitted, ladder: Sequence[Plan], texts: Texts) -> _Planned:
        now = time.monotonic()
        cheap = Pairs(self.cheap, texts, max(plan.cheap_k for plan in ladder), now)
        strong = Pairs(self.strong, texts, texts.count if any(plan.strong_k for plan in ladder) else 0, now)
        costs = cheap.costs(), strong.costs()
        choice = choose(ladder, *costs, self._load.capacity(admitted.claim, admitted.budget, now))
        return _Planned(ladder, cheap, strong, *costs, choice)

    async def _score(
        self, admitted: Admitted, ranking: Ranking, head: Sequence[int], planned: _Planned, idle_first_stage_s: float
    ) -> Scoring:
        request, _, claim, budget, config = admitted
        ladder, cheap, strong, cheap_costs, strong_costs, choice = planned
        places = {candidate: place for place, candidate in enumerate(head)}
        self._refuse_partial(admitted, choice.plan.depth, ladder[0].depth)
        planned_alone = not self._load.contended(claim)
        self._load.planned(claim, choice.work_s, time.monotonic())

        cheap_k, strong_k = choice.plan
        cheap_start = time.monotonic()
        cheap_results = await self._scheduler.score(
            cheap, range(cheap_k), claim, budget.scoring_by, choice.strong_work_s
        )
        ranking = ranking.with_cheap([result.logit for result in cheap_results])

        strong_start = time.monotonic()
        if cheap_k and strong.results:
            longest = ranking.shortlist(max(plan.strong_k for plan in ladder))
            costs = strong.costs([places[one] for one in longest])
            strong_k = choose_again(ladder, costs, self._load.capacity(claim, budget, strong_start)).plan.strong_k
        shortlist = ranking.shortlist(strong_k)
        strong_results = await self._scheduler.score(
            strong, [places[one] for one in shortlist], claim, budget.scoring_by
        )
        ranking = ranking.with_strong([result.logit for result in strong_results])
        end = time.monotonic()

        plan = Plan(cheap_k, strong_k)
        ended = Plan(len(cheap_results), len(strong_results))
        self._refuse_partial(admitted, ended.depth, ladder[0].depth)
        failures = failure_reasons(ranking, ended)
        model_failed = failures - {Degradation.PAIR_FAILED}
        if model_failed and request.waits_for_all(config) and any(ranking.logit(one) is None for one in head):
            raise UnavailableError("a model failed, and left documents unscored; the server's log has the cause")
        idle = choice.plan
        if not planned_alone and ended != ladder[0]:
            alone = Capacity(budget.idle_scoring_s(idle_first_stage_s), self.workers)
            idle = choose(ladder, cheap_costs, strong_costs, alone).plan
        return Scoring(
            ranking=ranking,
            target=ladder[0],
            plan=plan,
            degradations=depth_reasons(ladder[0], idle, plan, ended, self._load.contended(claim)) | failures,
            workers=self.workers,
            cheap_span=Span(cheap_start, strong_start if cheap_k else cheap_start),
            strong_span=Span(strong_start, end if strong_k else strong_start),
            rung=choice.rung,
            cheap=dict(zip(head, cheap_results, strict=False)),
            strong=dict(zip(shortlist, strong_results, strict=False)),
            calibrations=config.calibrations,
            wait_s=claim.first_work - cheap_start if claim.first_work else 0.0,
            token_cache_hits=cheap.texts.token_cache_hits,
        )

    async def read_further(
        self, admitted: Admitted, candidates: Sequence[Candidate], others: Others, scoring: Scoring
    ) -> Scoring:
        """A document is as good as its best passage."""
        best, readings = await best_of(candidates, others, scoring.strong, partial(self._score_what_fits, admitted))
        if not best:
            return scoring
        strong = scoring.strong | best
        ranking = scoring.ranking.with_strong([result.logit for result in strong.values()])
        span = Span(scoring.strong_span.start, time.monotonic())
        return replace(scoring, ranking=ranking, strong=strong, strong_span=span, readings=readings)

    def share_of_time(self, candidates: Sequence[Candidate], plan: Plan, claim: Claim, budget: Budget) -> float:
        """How much of the time left the plan's first model would take over all these, going by their lengths."""
        now = time.monotonic()
        cost = (self.cheap if plan.cheap_k else self.strong).cost
        sizes = np.array([min(len(one.title) + len(one.text), self.max_chars) for one in candidates], np.float64)
        capacity = self._load.capacity(claim, budget, now)
        _, costs_s = cost.predict(sizes, now)
        return capacity.finish_s(float(costs_s.sum())) / max(capacity.time_s * FILL, 1e-6)

    def _shed(self, admitted: Admitted, ranking: Ranking, ladder: Sequence[Plan], idle_first_stage_s: float) -> Scoring:
        target = ladder[0]
        self._refuse_partial(admitted, 0, target.depth)
        if target.depth and admitted.budget.idle_scoring_s(idle_first_stage_s) > 0:
            reasons = {Degradation.LOAD_SHED}
        else:
            reasons = depth_reasons(target, FIRST_STAGE, FIRST_STAGE, FIRST_STAGE, contended=False)
        now = time.monotonic()
        no_time = Span(now, now)
        return Scoring(ranking, target, FIRST_STAGE, reasons, self.workers, no_time, no_time, rung=len(ladder) - 1)

    def _refuse_partial(self, admitted: Admitted, scored: int, wanted: int) -> None:
        """For a caller that is to get an error in place of unscored documents."""
        request, _, claim, _, config = admitted
        waits = request.waits_for_all(config)
        if scored >= wanted or request.ranked or not (waits or config.too_many_documents == "refuse"):
            return
        message = f"only {scored} of the {wanted} documents can be scored {'in time' if waits else 'within the budget'}"
        if self._load.contended(claim):
            raise ExhaustedError(f"{message}, while the server is busy")
        if waits:
            raise ExhaustedError(f"{message}; send fewer, or set a budget")
        raise LateError(f"{message}; send fewer, or raise it")

    async def _score_what_fits(self, admitted: Admitted, passages: Sequence[Candidate]) -> list[Scored]:
        """With the strong model, as many from the first as are predicted to fit in the time that is left."""
        _, target, claim, budget, _ = admitted
        if not (passages := passages[: target.further_k]):
            return []
        texts = await self._texts(admitted, passages, self.strong.cost.max_tokens, budget.signal_by(time.monotonic()))
        now = time.monotonic()
        pairs = Pairs(self.strong, texts, len(passages), now)
        depths = default_ladder(Plan(0, len(passages)))
        choice = choose(depths, Costs(), pairs.costs(), self._load.capacity(claim, budget, now))
        return await self._scheduler.score(pairs, range(choice.plan.strong_k), claim, budget.scoring_by)

    async def _texts(
        self, admitted: Admitted, passages: Sequence[Candidate], window: int, rewording_by: float
    ) -> Texts:
        request, target, _, budget, _ = admitted
        caches = None if request.options.bypass_cache else self._caches
        matches = request.matches

        def prepare() -> Texts:
            texts = model_texts(passages, target, matches, self.max_chars, rewording_by)
            hash_until = budget.hashing_by(time.monotonic())
            return Texts(request.query, texts, window, caches, hash_until, request.cache_scope)

        long_fields = target.read_fields and request.size_bytes > _MAX_INLINE_FIELD_BYTES
        is_slow = matches or long_fields or len(passages) > _MAX_INLINE_PASSAGES
        return await asyncio.to_thread(prepare) if is_slow else prepare()
