"""The ways of reranking one first stage that the report tries, as far as the records cover them."""

from rerankd.ranking.ranker import Ranker
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mode

from rerankd.offline.evaluation.cases import Cases
from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.replayer import ROLES, Replayed, Replayer
from rerankd.ranking.ladder import Plan
from rerankd.records.coverage import cheap_depths

AS_SERVED = "as served"


@dataclass(frozen=True, slots=True)
class Curve:
    """One way of reranking, at each depth that is covered, from the shallowest."""

    # "strong", "cheap", "cascade" or AS_SERVED.
    method: str
    points: Sequence[Replayed]

    @property
    def name(self) -> str:
        weight = self.points[0].prior_weight
        return self.method if weight is None else f"{self.method}, {f'prior {weight:g}' if weight else 'plain'}"

    def at(self, depth: int) -> Replayed | None:
        """The deepest point within `depth`. What was served is what it is, whatever the depth."""
        return next((one for one in reversed(self.points) if one.depth <= depth or one.plan is None), None)


class Trials:
    def __init__(self, name: str, cases: Cases, depth: int, prior_weight: float | None = None) -> None:
        """`prior_weight` replaces the recorded one."""
        self.name, self.cases, self.depth, self.replayer = name, cases, depth, Replayer(cases)
        self.now: Values = cases.ndcg(cases.grades)
        self.oracle: Values = cases.ndcg(cases.oracle(depth))
        self._records = [case.record for case in cases.rows if case.record]
        recorded = mode([record.prior_weight for record in self._records] or [0.0])
        self.prior_weight = recorded if prior_weight is None else prior_weight
        # The usual target. A record's own is cut down to the candidates that it had.
        self.target = Plan(*mode([(one.target.cheap_k, one.target.strong_k) for one in self._records] or [(0, 0)]))

    @cached_property
    def depths(self) -> list[int]:
        """Those worth trying. They go beyond the report's depth if the records do."""
        deepest = max(len(case.candidates) for case in self.cases.rows)
        swept = {record.sweep.strong_depth for record in self._records if record.sweep}
        return sorted(one for one in {*cheap_depths(deepest), *swept, self.depth} if 0 < one <= deepest)

    @cached_property
    def curves(self) -> list[Curve]:
        return [curve for curve in self._curves() if curve.points]

    @cached_property
    def at_depth(self) -> list[tuple[Curve, Replayed]]:
        return [(curve, point) for curve in self.curves if (point := curve.at(self.depth))]

    @cached_property
    def headline(self) -> tuple[Curve, Replayed] | None:
        """What was served, or else the best model that reaches deepest, at the prior weight. Quality plays no part."""
        eligible = [pair for pair in self.at_depth if pair[1].prior_weight in (None, self.prior_weight)]
        return max(eligible, key=lambda pair: (pair[1].plan is None, pair[1].depth), default=None)

    @cached_property
    def swept_cascade(self) -> Replayed | None:
        """A sweep's own order, if both models had a part in it. Its headline is the strong model's alone."""
        swept = bool(self._records and self._records[0].sweep)
        return self.replayer.replay(self.target, Ranker.prior(self.prior_weight)) if swept and all(self.target) else None

    def _curves(self) -> Iterator[Curve]:
        scored = {role for role in ROLES if self.replayer.scored(role)}
        weights = dict.fromkeys([0.0, self.prior_weight])
        if scored and not self._records[0].sweep:
            yield Curve(AS_SERVED, [self.replayer.as_served()])
        if "strong" in scored:
            yield from (self._curve("strong", [Plan(0, k) for k in self.depths], weight) for weight in weights)
        if len(scored) == 2 and (strong_k := self.target.strong_k):
            yield self._curve("cascade", [Plan(k, strong_k) for k in self.depths if k > strong_k], self.prior_weight)
        if "cheap" in scored:
            yield from (self._curve("cheap", [Plan(k, 0) for k in self.depths], weight) for weight in weights)

    def _curve(self, method: str, plans: Sequence[Plan], prior_weight: float) -> Curve:
        return Curve(method, [point for plan in plans if (point := self.replayer.replay(plan, Ranker.prior(prior_weight)))])
