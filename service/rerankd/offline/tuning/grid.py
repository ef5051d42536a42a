"""Every setting that the records cover, replayed once: each query's nDCG@10 and scoring time under it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rerankd.config.settings import Config
from rerankd.offline.evaluation.cases import Cases, under_weights
from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.replayer import ROLES, Replayer
from rerankd.offline.tuning.inputs import Swept, wording
from rerankd.pipeline.budget import Budget
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ladder import Plan, default_ladder
from rerankd.ranking.planner import FILL
from rerankd.ranking.target import PRIOR_WEIGHT, RETRIEVE_K, STRONG_K
from rerankd.records.coverage import FUSIONS, PRIOR_WEIGHTS, cheap_depths

Weights = Mapping[ArmName, float]

EQUAL_WEIGHTS: Weights = dict.fromkeys(ArmName, 1.0)
_STRONG_DEPTHS = (2, 4, 6, 8, 10, 13, 16, 20, 25, 30, 40, 50, 75, 100, 150, 200, 300, 500)


@dataclass(frozen=True, slots=True)
class Setting:
    """What a config sets. The ladder starts with its target and ends in first-stage order."""

    weights: Weights
    prior_weight: float
    ladder: tuple[Plan, ...]


class Served(NamedTuple):
    """For each query."""

    ndcg: Values
    cost_ms: Values
    rung: NDArray[np.intp]


class Grid:
    """Its arrays run over fusion, prior weight, cheap depth, strong depth and query, and are NaN where not covered."""

    def __init__(self, swept: Swept, track: Callable[[Sequence[int]], Iterable[int]] = iter) -> None:
        self.swept, limit = swept, swept.limit
        self.fusions: Sequence[Weights] = FUSIONS if swept.has_two_arms else [EQUAL_WEIGHTS]
        self.cheap_depths = [0, *cheap_depths(limit.cheap_k)] if limit.cheap_k else [0]
        self.strong_depths = sorted({0, limit.strong_k, *(k for k in _STRONG_DEPTHS if k < limit.strong_k)})
        target = Plan(min(RETRIEVE_K, limit.cheap_k), min(STRONG_K, limit.strong_k))
        self.default = Setting(EQUAL_WEIGHTS, PRIOR_WEIGHT, default_ladder(target))
        self._cases = [
            Cases([under_weights(one, weights) for one in swept.cases] if swept.has_two_arms else swept.cases)
            for weights in self.fusions
        ]
        self.query_ids = self._cases[0].query_ids
        wordings = {case.query_id: wording(case) for case in swept.cases}
        # For each query, a number that it shares with its repeats.
        self.groups = np.unique([wordings[name] for name in self.query_ids], return_inverse=True)[1]
        self._rungs: dict[tuple[int, float, Plan], tuple[Values, Values] | None] = {}

        shape = (len(self.fusions), len(PRIOR_WEIGHTS), len(self.cheap_depths), len(self.strong_depths))
        self.ndcg, self.cost_ms = np.full((2, *shape, len(self.query_ids)), np.nan)
        for number in track(range(shape[0] * shape[1])):
            fusion, prior = divmod(number, shape[1])
            self._fill(fusion, prior)

    def plan(self, cheap: int, strong: int) -> Plan:
        return Plan(self.cheap_depths[cheap], self.strong_depths[strong])

    def replayer(self, weights: Weights) -> Replayer:
        return Replayer(self._cases[self.fusions.index(weights)])

    def scoring_ms(self, budget_ms: float) -> float:
        """The time that an idle server plans to fill."""
        budget = Budget(0.0, budget_ms / 1000).enforced(Config.model_fields["reply_reserve_ms"].default / 1000)
        return 1000 * max(budget.idle_scoring_s(self.swept.first_stage_ms / 1000), 0) * FILL

    def serve(self, setting: Setting, budget_ms: float) -> Served:
        """As an idle server would: each query gets the highest rung that fits it."""
        fusion, count = self.fusions.index(setting.weights), len(self.query_ids)
        unknown = np.zeros(count), np.full(count, np.inf)
        rungs = [self._rungs.get((fusion, setting.prior_weight, plan)) or unknown for plan in setting.ladder]
        ndcg, cost_ms = np.array(rungs).transpose(1, 0, 2)
        rung, queries = np.argmax(cost_ms <= self.scoring_ms(budget_ms), axis=0), np.arange(count)
        return Served(ndcg[rung, queries], cost_ms[rung, queries], rung)

    def alone(self, setting: Setting, plan: Plan) -> Served:
        """One plan for every query, however long it takes."""
        return self.serve(replace(setting, ladder=(plan,)), 0)

    def _fill(self, fusion: int, prior: int) -> None:
        replayer, prior_weight = Replayer(self._cases[fusion]), PRIOR_WEIGHTS[prior]
        # Workers do not end a stage together, as the planner knows.
        tails_ms = [(replayer.pair_ms(role) or 0.0) * (self.swept.workers - 1) for role in ROLES]

        def measured(plan: Plan) -> tuple[Values, Values] | None:
            replayed = replayer.replay(plan, prior_weight)
            tail_ms = sum(tail_ms for tail_ms, depth in zip(tails_ms, plan, strict=True) if depth)
            return (replayed.ndcg, replayed.cost_ms + tail_ms) if replayed else None

        for cheap, strong in product(range(len(self.cheap_depths)), range(len(self.strong_depths))):
            at, plan = (fusion, prior, cheap, strong), self.plan(cheap, strong)
            if 0 < plan.cheap_k <= plan.strong_k:  # the same order as with no cheap stage, so never worth its cost
                self.ndcg[at] = self.ndcg[fusion, prior, 0, strong]
            elif found := measured(plan):
                self.ndcg[at], self.cost_ms[at] = found
                self._rungs[fusion, prior_weight, plan] = self.ndcg[at], self.cost_ms[at]
        if (self.fusions[fusion], prior_weight) == (self.default.weights, self.default.prior_weight):
            self._rungs |= {(fusion, prior_weight, plan): measured(plan) for plan in self.default.ladder}
