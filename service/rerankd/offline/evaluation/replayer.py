"""What a plan would have served, and at what cost, from scores that were recorded once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from rerankd.offline.evaluation.cases import Case, Cases
from rerankd.offline.evaluation.measures import ABSENT, CUTOFF, Grades, Values
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Ranking, rank
from rerankd.ranking.ranker import Ranker
from rerankd.records.coverage import unscored
from rerankd.records.record import PairRecord
from rerankd.records.replay import rank_candidates, replay

Role = Literal["cheap", "strong"]
ROLES: tuple[Role, ...] = ("cheap", "strong")
# Each takes about 20 kB a query.
_KEPT_CHEAP_STAGES = 16


@dataclass(frozen=True, slots=True)
class Replayed:
    """`plan` and `ranker` are None for requests as they were served, since each had its own."""

    plan: Plan | None
    ranker: Ranker | None
    # How many candidates the reranking could draw on.
    depth: int
    # For each case, the first-stage positions and the grades of the first ten results.
    positions: NDArray[np.intp]
    grades: Grades
    # For each query. The cost is scoring alone, with no cache and every worker free, and NaN if no pair was timed.
    ndcg: Values
    cost_ms: Values
    # Of the pairs that the plan needs. They keep their positions.
    unscored_share: float = 0.0

    def ranking(self, case: Case) -> Ranking:
        """The whole order, with logits."""
        assert case.record
        if self.plan is None or self.ranker is None:
            return replay(case.record)
        return rank_candidates(case.record, case.candidates, self.plan, self.ranker)


class _Model:
    """One model's logits and times, by case and first-stage position."""

    def __init__(self, cases: Sequence[Case], role: Role) -> None:
        pairs: list[list[PairRecord | None]] = [list(map(attrgetter(role), case.candidates)) for case in cases]
        self.scored = any(map(any, pairs))
        self.logits = [[one.logit if one and one.logit is not None else math.nan for one in row] for row in pairs]
        # A pair's time is one worker's, and a request's pairs are shared among all the workers.
        workers = [max(case.record.workers, 1) if case.record else 1 for case in cases]
        times_ms = [
            [one.duration_ms / count if one and one.duration_ms is not None else None for one in row]
            for row, count in zip(pairs, workers, strict=True)
        ]
        timed_ms = [time_ms for row in times_ms for time_ms in row if time_ms is not None]
        self.pair_ms = sum(timed_ms) / len(timed_ms) if timed_ms else None
        cached_ms = math.nan if self.pair_ms is None else self.pair_ms
        self.times_ms = [[cached_ms if time_ms is None else time_ms for time_ms in row] for row in times_ms]


class Replayer:
    """Orders through the function that serving calls. Plans with the same cheap stage share its work."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases
        self._models = {role: _Model(cases.rows, role) for role in ROLES}
        self._after_cheap: LRUCache[tuple[int, Ranker], dict[int, Ranking]] = LRUCache(_KEPT_CHEAP_STAGES)

    def scored(self, role: Role) -> bool:
        return self._models[role].scored

    def pair_ms(self, role: Role) -> float | None:
        """The mean time that one more pair adds to a request."""
        return self._models[role].pair_ms

    def replay(
        self, plan: Plan, ranker: Ranker, unscored_share: float = 0.0, only: Sequence[int] | None = None
    ) -> Replayed | None:
        """None if more than this share of the pairs that the plan needs were not scored.

        With `only`, the cases at other positions are left in first-stage order.
        """
        rows = self.cases.rows
        if any(len(case.candidates) < min(plan.depth, len(case.ranked)) for case in rows):
            return None
        wanted = range(len(rows)) if only is None else only
        rankings = {row: self._cheap_stage(row, plan.cheap_k, ranker) for row in wanted}
        missing = sum(unscored(rows[row].candidates, plan, one) for row, one in rankings.items())
        share = missing / max(len(rankings) * (plan.strong_k or plan.cheap_k), 1)
        if share > unscored_share:
            return None
        orders: list[list[int]] = [[] for _ in rows]
        costs_ms = [0.0] * len(rows)
        for row, ranking in rankings.items():
            orders[row] = self.ranking(row, plan, ranker).order
            costs_ms[row] = self._cost_ms(row, ranking.head(plan.cheap_k), ranking.shortlist(plan.strong_k))
        return replace(self._replayed(plan, ranker, plan.depth, orders, costs_ms), unscored_share=share)

    def ranking(self, row: int, plan: Plan, ranker: Ranker) -> Ranking:
        """Of the case at this position."""
        ranking = self._cheap_stage(row, plan.cheap_k, ranker)
        logits = self._models["strong"].logits[row]
        return ranking.with_strong([logits[position] for position in ranking.shortlist(plan.strong_k)])

    def as_served(self) -> Replayed:
        orders = []
        costs_ms = []
        for row, case in enumerate(self.cases.rows):
            if case.record is None:
                raise ValueError("a run does not say how it was served")
            ranking = replay(case.record)
            tiers = case.record.tiers
            orders.append(ranking.order)
            costs_ms.append(self._cost_ms(row, ranking.head(tiers.cheap_k), ranking.shortlist(tiers.strong_k)))
        served = self._replayed(None, None, max(map(len, orders)), orders, costs_ms)
        # A short order is padded with the next positions, which after a rule has hidden some are candidates'.
        grades = served.grades.copy()
        for row, case in enumerate(self.cases.rows):
            if case.record and case.record.hidden:
                grades[row, len(orders[row]) :] = ABSENT
        return replace(served, grades=grades, ndcg=self.cases.ndcg(grades))

    def _cheap_stage(self, row: int, cheap_k: int, ranker: Ranker) -> Ranking:
        known = self._after_cheap.setdefault((cheap_k, ranker), {})
        if row not in known and cheap_k:
            first = self._cheap_stage(row, 0, ranker)
            logits = self._models["cheap"].logits[row]
            known[row] = first.with_cheap([logits[one] for one in first.head(cheap_k)])
        elif row not in known:
            known[row] = rank(self.cases.rows[row].evidence, ranker)
        return known[row]

    def _cost_ms(self, row: int, head: Sequence[int], shortlist: Sequence[int]) -> float:
        cheap_ms = self._models["cheap"].times_ms[row]
        strong_ms = self._models["strong"].times_ms[row]
        return sum(map(cheap_ms.__getitem__, head)) + sum(map(strong_ms.__getitem__, shortlist))

    def _replayed(
        self, plan: Plan | None, ranker: Ranker | None, depth: int, orders: list[list[int]], costs_ms: list[float]
    ) -> Replayed:
        positions = np.array([[*order[:CUTOFF], *range(len(order), CUTOFF)] for order in orders], np.intp)
        grades = np.take_along_axis(self.cases.grades, positions, axis=1)
        cost_ms = self.cases.by_query(np.array(costs_ms, np.float64))
        return Replayed(plan, ranker, depth, positions, grades, self.cases.ndcg(grades), cost_ms)


def mean_cost_ms(replayed: Replayed) -> float | None:
    cost_ms = float(replayed.cost_ms.mean())
    return None if math.isnan(cost_ms) else cost_ms
