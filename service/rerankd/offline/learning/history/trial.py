"""Fits an order to a history, and serves it to the held-out events."""

from collections.abc import Sequence

import numpy as np

from rerankd.offline.evaluation.measures import CUTOFF
from rerankd.offline.fitting.fitter import rounded
from rerankd.offline.fitting.gate import MIN_QUERIES
from rerankd.offline.fitting.lists import Mask
from rerankd.offline.learning.history.fitting import PROBED, FirstStageLists, TierLists, with_logit
from rerankd.offline.learning.history.samples import EventSample, Pages, sample
from rerankd.offline.learning.history.searching import HistorySearcher, Order
from rerankd.offline.learning.memories import Earlier
from rerankd.offline.learning.traffic import Traffic
from rerankd.offline.learning.usage import PERIODS
from rerankd.offline.learning.weighing import Weighing, field_keys
from rerankd.offline.tuning.incumbent import Incumbent, weight_keys
from rerankd.pipeline.outcome import Outcome
from rerankd.ranking.ladder import FIRST_STAGE, Plan
from rerankd.ranking.ranker import Ranker, Stage, Weights

# No model reads these, so each takes a few hundredths of a second.
_QUERIES_A_PERIOD = 400
# Too small to change the candidates' order, which the fit does not read anyway.
_PROBE_WEIGHT = 0.001
# Enough to fit each model's weight, for requests that bring a longer budget.
_LEAST_FITTED_PLAN = Plan(20, 5)
HELD = PERIODS - 1


class Trial:
    """The first stage's weights come from the periods before the held-out one.

    The models are too slow to read those too. So the held-out queries are halved, and each half is measured with the
    models' weights from the other.
    """

    def __init__(
        self,
        traffic: Traffic,
        searcher: HistorySearcher,
        earlier: Earlier,
        current: Incumbent,
        held: EventSample,
        budget_ms: float,
    ) -> None:
        self._searcher = searcher
        self._current = current
        self._held = held
        self._memory = earlier(held.start_s)
        self._newest_s = float(traffic.history.events.times_unix_s.max())
        self._default = default = searcher.default_ranker(current)
        self.plan = searcher.plan(Order(current.without_weights()), held.asked, budget_ms)
        self._tiers = {
            stage: TierLists(stage, held, default.tiers[stage].logit / searcher.spreads.of(stage))
            for stage in (Stage.CHEAP, Stage.STRONG)
        }

        lists = FirstStageLists(default.first_stage)
        probe = default.first_stage._replace(**dict.fromkeys(PROBED, _PROBE_WEIGHT))
        config = self._config(default.with_tiers({Stage.FIRST_STAGE: probe}), Weighing({}, ()), held.start_s)
        # Weights have to hold for new queries, so a history of few different ones only earns a memory.
        for period in range(1, PERIODS) if len(held.asked) >= MIN_QUERIES else ():
            events = sample(traffic.history, period, _QUERIES_A_PERIOD)
            order = Order(config, earlier(events.start_s))
            lists.add(period, events, searcher.outcomes("Searching again", order, events.asked, FIRST_STAGE))
        self._periods = np.array(lists.periods)
        self._fitter = lists.fitter() if (self._periods < HELD).any() else None

    def learned_pages(self) -> dict[str, Pages]:
        """By "learned" and "no_model"."""
        weighing = self._weighing(self._periods < HELD)
        asked = self._held.asked
        halves = [(asked[0::2], asked[1::2]), (asked[1::2], asked[0::2])]

        def order(seen: Sequence[int], fitting: Stage | None = None) -> Order:
            ranker = self._ranker(weighing, seen, fitting)
            return Order(self._config(ranker, weighing, self._held.start_s), self._memory)

        deepest = Plan(*map(max, self.plan, _LEAST_FITTED_PLAN))
        for stage, plan in ((Stage.CHEAP, Plan(deepest.cheap_k, 0)), (Stage.STRONG, deepest)):
            for measured, seen in halves if self._fitter else ():
                title = f"Scoring with the {stage} model"
                self._tiers[stage].add(self._searcher.outcomes(title, order(seen, stage), measured, plan))
        pages: dict[str, Pages] = {"learned": {}, "no_model": {}}
        for measured, seen in halves:
            for query, one in self._searcher.outcomes("Measuring the learned order", order(seen), measured, self.plan):
                pages["learned"][query] = _ids(one, one.page)
                pages["no_model"][query] = _ids(one, one.scoring.ranking.first_stage.order)
        return pages

    def final(self) -> tuple[Ranker, Incumbent]:
        """From all the periods."""
        weighing = self._weighing(self._periods <= HELD)
        ranker = self._ranker(weighing, self._held.asked)
        return ranker, self._config(ranker, weighing, self._newest_s)

    def pages(self, name: str, order: Order) -> Pages:
        outcomes = self._searcher.outcomes(f"Measuring {name}", order, self._held.asked, self.plan)
        return {query: _ids(one, one.page) for query, one in outcomes}

    def _weighing(self, seen: Mask) -> Weighing:
        return self._fitter.fitted(seen) if self._fitter else Weighing({}, ())

    def _ranker(self, weighing: Weighing, seen: Sequence[int], fitting: Stage | None = None) -> Ranker:
        """The tier that is being fitted has the weights that its fit starts from."""
        if not weighing.weights:
            return self._default
        first_stage = Weights(**{name: rounded(weight) for name, weight in weighing.weights.items()})
        tiers = {
            stage: lists.fitted(first_stage, () if stage is fitting else seen) for stage, lists in self._tiers.items()
        }
        return self._default.with_tiers({Stage.FIRST_STAGE: with_logit(first_stage, 1.0, 0.0), **tiers})

    def _config(self, ranker: Ranker, weighing: Weighing, newest_s: float) -> Incumbent:
        parts = self._searcher.fingerprint_parts
        keys = weight_keys(ranker, parts) | field_keys(weighing.terms, newest_s)
        return self._current.without_weights().changed(**keys, tuned_fingerprint=dict(parts))


def _ids(outcome: Outcome, order: Sequence[int]) -> list[str]:
    return [outcome.retrieved.candidates[number].id for number in order[:CUTOFF]]
