"""Replays settings on a sweep: each query's nDCG@10 and scoring time under them, each worked out once."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.evaluation.cases import Case, Cases, under_weights
from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.replayer import ROLES, Replayer
from rerankd.offline.fitting.lists import Mask, Measured
from rerankd.offline.tuning.inputs import Swept, wording
from rerankd.pipeline.budget import Budget
from rerankd.ranking.fusion import INDEX_ARMS, ArmName
from rerankd.ranking.ladder import Plan, default_ladder
from rerankd.ranking.planner import FILL
from rerankd.ranking.ranker import Ranker
from rerankd.ranking.target import RETRIEVE_K, STRONG_K
from rerankd.records.coverage import cheap_depths, default_ranker

ArmWeights = Mapping[ArmName, float]

EQUAL_WEIGHTS: ArmWeights = dict.fromkeys(INDEX_ARMS, 1.0)
_STRONG_DEPTHS = (2, 4, 6, 8, 10, 13, 16, 20, 25, 30, 40, 50, 75, 100, 150, 200, 300, 500)


@dataclass(frozen=True, slots=True)
class Setting:
    """What a config sets. The ladder starts with its target and ends in first-stage order."""

    weights: ArmWeights
    ranker: Ranker
    ladder: tuple[Plan, ...]

    @property
    def remembers(self) -> bool:
        return bool(self.weights.get(ArmName.MEMORY))


class _Replays:
    """Those of one first stage."""

    def __init__(self, cases: Sequence[Case], workers: int) -> None:
        self.replayer = Replayer(Cases(cases))
        # Workers do not end a stage together, as the planner knows.
        self._tails_ms = [(self.replayer.pair_ms(role) or 0.0) * (workers - 1) for role in ROLES]
        self._known: dict[tuple[Ranker, Plan], Values] = {}

    def of(self, ranker: Ranker, plan: Plan, queries: Mask) -> Values:
        """A row of nDCG@10 and a row of costs."""
        known = self._known.setdefault((ranker, plan), np.full((2, len(queries)), np.nan))
        if rows := np.flatnonzero(queries & np.isnan(known[0])).tolist():
            # A sweep cannot foresee fitted weights, so a few of the pairs that they shortlist have no score.
            replayed = self.replayer.replay(plan, ranker, math.inf, rows)
            assert replayed
            tail_ms = sum(tail_ms for tail_ms, depth in zip(self._tails_ms, plan, strict=True) if depth)
            known[:, rows] = replayed.ndcg[rows], replayed.cost_ms[rows] + tail_ms
        return known[:, queries]


class Grid:
    def __init__(self, swept: Swept) -> None:
        self.swept = swept
        limit = swept.limit
        self.cheap_depths = [0, *cheap_depths(limit.cheap_k)] if limit.cheap_k else [0]
        self.strong_depths = sorted({0, limit.strong_k, *(k for k in _STRONG_DEPTHS if k < limit.strong_k)})
        target = Plan(min(RETRIEVE_K, limit.cheap_k), min(STRONG_K, limit.strong_k))
        self.default = Setting(EQUAL_WEIGHTS, self.default_ranker(EQUAL_WEIGHTS), default_ladder(target))
        self.everything: Mask = np.ones(len(swept.cases), bool)
        # For each query, a number that it shares with its repeats.
        self.groups = np.unique([wording(case) for case in swept.cases], return_inverse=True)[1]
        self._replays: dict[tuple[float, ...], _Replays] = {}
        self._remembering: dict[tuple[float, ...], _Replays] = {}

    def with_votes(self, cases: Sequence[Case]) -> "Grid":
        """For the same queries with other votes from the memory. What does not depend on those is shared."""
        other = copy.copy(self)
        other.swept = replace(self.swept, cases=cases)
        other._remembering = {}
        return other

    @property
    def has_adapter(self) -> bool:
        records = (case.record for case in self.swept.cases if case.record)
        return any("adapter" in (one.signals or ()) for record in records for one in record.candidates[:1])

    def default_ranker(self, weights: ArmWeights) -> Ranker:
        return default_ranker(self.swept.example, weights)

    def plan(self, cheap: int, strong: int) -> Plan:
        return Plan(self.cheap_depths[cheap], self.strong_depths[strong])

    def replayer(self, weights: ArmWeights) -> Replayer:
        return self._under(weights).replayer

    def scoring_ms(self, budget_ms: float) -> float:
        """The time that an idle server plans to fill."""
        budget = Budget(0.0, budget_ms / 1000).enforced(self.swept.reply_reserve_ms / 1000)
        return 1000 * max(budget.idle_scoring_s(self.swept.first_stage_ms / 1000), 0) * FILL

    def serve(self, setting: Setting, budget_ms: float, queries: Mask | None = None) -> Measured:
        """As an idle server would: each query gets the highest rung that fits it. Its quality is nDCG@10."""
        queries = self.everything if queries is None else queries
        replays = self._under(setting.weights)
        waiting = queries.copy()
        ndcg, cost_ms = np.zeros((2, len(queries)))
        for plan in setting.ladder:
            ndcg[waiting], cost_ms[waiting] = replays.of(setting.ranker, plan, waiting)
            waiting &= ~(cost_ms <= self.scoring_ms(budget_ms))  # a cost of NaN never fits
        return Measured(ndcg, cost_ms, self.groups).among(queries)

    def rungs(self, setting: Setting, budget_ms: float) -> NDArray[np.intp]:
        """The one that `serve` gives each query."""
        fits = np.array([self.alone(setting, plan).cost_ms <= self.scoring_ms(budget_ms) for plan in setting.ladder])
        fits[-1] = True
        return np.asarray(fits.argmax(axis=0))

    def alone(self, setting: Setting, plan: Plan, queries: Mask | None = None) -> Measured:
        """One plan for every query, however long it takes."""
        return self.serve(replace(setting, ladder=(plan,)), 0, queries)

    def plans(self, setting: Setting, queries: Mask) -> tuple[Values, Values]:
        """nDCG@10 and cost, by cheap depth, strong depth and query. A plan that is never worth running has no cost."""
        ndcg, cost_ms = np.full((2, len(self.cheap_depths), len(self.strong_depths), int(queries.sum())), np.nan)
        for cheap, strong in np.ndindex(ndcg.shape[:2]):
            plan = self.plan(cheap, strong)
            if 0 < plan.cheap_k <= plan.strong_k:  # the same order as with no cheap stage
                ndcg[cheap, strong] = ndcg[0, strong]
            else:
                served = self.alone(setting, plan, queries)
                ndcg[cheap, strong] = served.quality
                cost_ms[cheap, strong] = served.cost_ms
        return ndcg, cost_ms

    def _under(self, weights: ArmWeights) -> _Replays:
        known = self._remembering if weights.get(ArmName.MEMORY) else self._replays
        if (key := tuple(weights.get(arm, 0.0) for arm in ArmName)) not in known:
            known[key] = _Replays([under_weights(case, weights) for case in self.swept.cases], self.swept.workers)
        return known[key]
