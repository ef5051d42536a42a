"""The ways of reranking one first stage that the report tries, as far as the records cover them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import mode

import numpy as np

from rerankd.offline.evaluation.cases import Cases
from rerankd.offline.evaluation.measures import Grades, Values, best_first
from rerankd.offline.evaluation.replayer import ROLES, Replayed, Replayer
from rerankd.offline.headroom.rules import PLAIN, has_signals, rule_name
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import rank
from rerankd.ranking.ranker import Ranker
from rerankd.records.coverage import cheap_depths, default_ranker
from rerankd.records.record import Record
from rerankd.records.replay import ranker_of

AS_SERVED = "as served"
NO_MODEL = "no model"


def ranker_under(swept: Record, arms: Mapping[ArmName, float]) -> Ranker:
    """The swept settings' ranker if other arms had answered. Only default weights follow the arms."""
    recorded = ranker_of(swept)
    follows = has_signals(recorded) and recorded == default_ranker(swept, swept.arm_weights)
    return default_ranker(swept, arms) if follows else recorded


@dataclass(frozen=True, slots=True)
class Curve:
    """One way of reranking, at each depth that is covered, from the shallowest."""

    # "strong", "cheap", "cascade" or AS_SERVED.
    method: str
    ranker: Ranker | None
    points: Sequence[Replayed]

    @property
    def name(self) -> str:
        return f"{self.method}, {rule_name(self.ranker)}" if self.ranker else self.method

    def at(self, depth: int) -> Replayed | None:
        """The deepest point within `depth`. What was served is what it is, whatever the depth."""
        return next((one for one in reversed(self.points) if one.depth <= depth or one.plan is None), None)


class Trials:
    def __init__(self, name: str, cases: Cases, depth: int, ranker: Ranker | None = None) -> None:
        """`ranker` replaces the recorded one."""
        self.name = name
        self.cases = cases
        self.depth = depth
        self.replayer = Replayer(cases)
        # In the order that the arms were fused in, or the run's, before any signal has moved a candidate.
        self.now: Values = cases.ndcg(cases.grades)
        self.oracle: Values = cases.ndcg(cases.oracle(depth))
        self.headroom: Values = self.oracle - self.now
        # From the oracle up to a perfect search: what relevant documents outside the candidates cost.
        self.presence_loss: Values = cases.attainable() - self.oracle
        self.precision: Values = cases.precision(cases.grades)
        self.recall: Values = cases.recall(cases.top(depth))
        self.hit_rate: Values = cases.hit_rate(cases.top(depth))
        self._records = [case.record for case in cases.rows if case.record]
        self.recorded_ranker = mode([ranker_of(record) for record in self._records] or [PLAIN])
        self.ranker = ranker or self.recorded_ranker
        self.candidate_count = max(len(case.candidates) for case in cases.rows)
        # The usual target. A record's own is cut down to the candidates that it had.
        self.target = Plan(*mode([(one.target.cheap_k, one.target.strong_k) for one in self._records] or [(0, 0)]))
        self.scored_roles = {role for role in ROLES if self.replayer.scored(role)}
        self._first_grades: dict[Ranker, Grades] = {}

    @cached_property
    def depths(self) -> list[int]:
        """Those worth trying. They go beyond the report's depth if the records do."""
        deepest = self.candidate_count
        swept = {record.sweep.strong_depth for record in self._records if record.sweep}
        return sorted(one for one in {*cheap_depths(deepest), *swept, self.depth} if 0 < one <= deepest)

    @property
    def searches(self) -> bool:
        """Whether the candidates were rerankd's own, and not another engine's."""
        return any(record.call == "search" for record in self._records)

    @property
    def retrieve_k(self) -> int:
        """What was asked for, which a small index may not have had."""
        return mode([record.retrieve_k or self.candidate_count for record in self._records] or [self.depth])

    @property
    def read_further(self) -> bool:
        """Whether the strong model read several passages of any document."""
        return any(one.strong and one.strong.passage is not None for row in self.cases.rows for one in row.candidates)

    @cached_property
    def boosts(self) -> list[str]:
        return sorted({name for case in self.cases.rows for one in case.candidates for name in one.boosts or ()})

    @cached_property
    def no_model(self) -> Replayed | None:
        """A reply for which no model ran, unless that is the order of `now`."""
        point = self.replayer.replay(Plan(0, 0), self.ranker) if self._reorders(self.ranker) else None
        return replace(point, depth=self.candidate_count) if point else None

    @property
    def free(self) -> Values:
        """The nDCG that takes no model, and that a model has to beat."""
        return self.no_model.ndcg if self.no_model else self.now

    @cached_property
    def curves(self) -> list[Curve]:
        return [curve for curve in self._curves() if curve.points]

    @cached_property
    def at_depth(self) -> list[tuple[Curve, Replayed]]:
        return [(curve, point) for curve in self.curves if (point := curve.at(self.depth))]

    @property
    def orders(self) -> dict[str, Replayed]:
        """By name, each order at the report's depth, other than that of `now`."""
        return ({NO_MODEL: self.no_model} if self.no_model else {}) | {one.name: point for one, point in self.at_depth}

    @cached_property
    def headline(self) -> tuple[Curve, Replayed] | None:
        """What was served, or else the best model that reaches deepest, under the ranker. Quality plays no part."""
        eligible = [pair for pair in self.at_depth if pair[1].ranker in (None, self.ranker)]
        return max(eligible, key=lambda pair: (pair[1].plan is None, pair[1].depth), default=None)

    @cached_property
    def swept_cascade(self) -> Replayed | None:
        """A sweep's own order, if both models had a part in it. Its headline is the strong model's alone."""
        swept = bool(self._records and self._records[0].sweep)
        return self.replayer.replay(self.target, self.ranker) if swept and all(self.target) else None

    def best_order(self, depth: int, ranker: Ranker | None) -> Grades:
        """The oracle of the candidates that a model at this depth reads. The ranker's first tier picks them."""
        if ranker is None or not self._reorders(ranker):
            return self.cases.oracle(depth)
        if ranker not in self._first_grades:
            self._first_grades[ranker] = self.cases.grades.copy()
            for row, case in zip(self._first_grades[ranker], self.cases.rows, strict=True):
                row[: len(case.candidates)] = row[rank(case.evidence, ranker).order]
        grades = self._first_grades[ranker]
        return np.hstack([best_first(grades[:, :depth]), grades[:, depth:]])

    def _reorders(self, ranker: Ranker) -> bool:
        return bool(self.candidate_count) and (has_signals(ranker) or bool(self.boosts))

    def _curves(self) -> Iterator[Curve]:
        scored = self.scored_roles
        rankers = dict.fromkeys([PLAIN, self.ranker])
        reordered = self.boosts or any(has_signals(ranker_of(record)) for record in self._records)
        if (scored or reordered) and not self._records[0].sweep:
            yield Curve(AS_SERVED, None, [self.replayer.as_served()])
        if "strong" in scored:
            yield from (self._curve("strong", [Plan(0, k) for k in self.depths], ranker) for ranker in rankers)
        if len(scored) == 2 and (strong_k := self.target.strong_k):
            yield self._curve("cascade", [Plan(k, strong_k) for k in self.depths if k > strong_k], self.ranker)
        if "cheap" in scored:
            yield from (self._curve("cheap", [Plan(k, 0) for k in self.depths], ranker) for ranker in rankers)

    def _curve(self, method: str, plans: Sequence[Plan], ranker: Ranker) -> Curve:
        return Curve(method, ranker, [point for plan in plans if (point := self.replayer.replay(plan, ranker))])
