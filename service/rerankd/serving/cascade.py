"""Plans one request's depths, runs the cheap stage, plans again, and runs the strong stage."""

import time
from collections.abc import Sequence

from rerankd.config import Config
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Ranking, reorder
from rerankd.ranking.planner import Capacity, choose, choose_again
from rerankd.ranking.reasons import Degradation, depth_reasons, failure_reasons
from rerankd.ranking.target import Target
from rerankd.scoring.cache import Caches
from rerankd.scoring.pairs import Pairs, Scorer, Texts
from rerankd.scoring.scheduler import Claim, Scheduler
from rerankd.serving.load import Load
from rerankd.serving.outcome import Candidate, Scoring, Span

# Hashing megabytes for the caches can outlast a short budget, in which only the first few passages would be scored.
_HASHING_SHARE = 0.05
_MIN_HASHING_S = 0.001


class Cascade:
    def __init__(self, cheap: Scorer, strong: Scorer, scheduler: Scheduler, load: Load, config: Config) -> None:
        self.cheap, self.strong = cheap, strong
        self._scheduler, self._load = scheduler, load
        self._caches = Caches(config.score_cache_size) if config.score_cache_size else None

    def texts(
        self, query: str, candidates: Sequence[Candidate], target: Target, bypass_cache: bool, deadline: float
    ) -> Texts:
        depth = max(plan.depth for plan in target.ladder(len(candidates)))
        window = max(self.cheap.cost.max_tokens, self.strong.cost.max_tokens)
        passages = [candidate.scored_text for candidate in candidates[:depth]]
        now = time.monotonic()
        hash_until = now + max((deadline - now) * _HASHING_SHARE, _MIN_HASHING_S)
        return Texts(query, passages, window, None if bypass_cache else self._caches, hash_until)

    async def run(
        self, texts: Texts, count: int, target: Target, claim: Claim, idle_time_s: float, config: Config
    ) -> Scoring:
        """`idle_time_s` is the time that scoring would have on an idle server."""
        ladder, now = target.ladder(count), time.monotonic()
        cheap = Pairs(self.cheap, texts, max(plan.cheap_k for plan in ladder), now)
        strong = Pairs(self.strong, texts, texts.count if any(plan.strong_k for plan in ladder) else 0, now)
        cheap_costs, strong_costs = cheap.costs(now), strong.costs(now)
        choice = choose(ladder, cheap_costs, strong_costs, self._load.capacity(claim, now))
        planned_alone = not claim.contended
        self._load.planned(choice.cheap_work_s + choice.strong_work_s, now)

        claim.later_s, cheap_k, strong_k = choice.strong_work_s, *choice.plan
        cheap_start = time.monotonic()
        cheap_results = await self._scheduler.score(cheap, range(cheap_k), claim)
        cheap_tier = reorder(range(count), [result.logit for result in cheap_results], target.prior_weight)

        claim.later_s, strong_start = 0.0, time.monotonic()
        if cheap_k and strong.results:
            shortlist = cheap_tier.order[: max(plan.strong_k for plan in ladder)]
            capacity = self._load.capacity(claim, strong_start)
            strong_k = choose_again(ladder, strong.costs(strong_start, shortlist), capacity).plan.strong_k
        strong_results = await self._scheduler.score(strong, cheap_tier.order[:strong_k], claim)
        strong_tier = reorder(cheap_tier.order, [result.logit for result in strong_results], target.prior_weight)
        end = time.monotonic()

        plan, ended = Plan(cheap_k, strong_k), Plan(len(cheap_results), len(strong_results))
        idle = choice.plan
        if not planned_alone and ended != ladder[0]:
            idle = choose(ladder, cheap_costs, strong_costs, Capacity(idle_time_s, self._scheduler.workers)).plan
        return Scoring(
            ranking=Ranking(cheap_tier, strong_tier),
            target=ladder[0],
            plan=plan,
            rung=choice.rung,
            cheap=dict(enumerate(cheap_results)),
            strong=dict(zip(cheap_tier.order, strong_results, strict=False)),
            cheap_span=Span(cheap_start, strong_start if cheap_k else cheap_start),
            strong_span=Span(strong_start, end if strong_k else strong_start),
            wait_s=claim.first_work - cheap_start if claim.first_work else 0.0,
            degradations=depth_reasons(ladder[0], idle, plan, ended, claim.contended)
            | failure_reasons(cheap_tier, ended.cheap_k, Degradation.CHEAP_MODEL_FAILED)
            | failure_reasons(strong_tier, ended.strong_k, Degradation.STRONG_MODEL_FAILED),
            workers=self._scheduler.workers,
            token_cache_hits=texts.token_cache_hits,
            calibrations=config.calibrations,
        )
