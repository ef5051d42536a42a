"""Fits the first stage's weights to many of a history's events, and each model's say beside them to a few."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.fitting.fitter import LEAST_LOGIT, fit, rounded
from rerankd.offline.fitting.lists import Lists
from rerankd.offline.learning.history.samples import EventSample
from rerankd.offline.learning.weighing import WeightFitter, field_columns, field_terms
from rerankd.pipeline.outcome import Outcome
from rerankd.ranking.ranker import Stage, Weights

# Those that a probe's ranker must weigh for the pipeline to work them out.
PROBED = ("repeat", "popularity", "spelling", "adapter")


class FirstStageLists:
    """Each list is one query in one period, searched with the memory of the periods before."""

    def __init__(self, start: Weights) -> None:
        self._start = start.used() | dict.fromkeys(PROBED, 0.0)
        self._signals: dict[str, list[Values]] = {name: [] for name in self._start}
        self._gains: list[Values] = []
        self._doc_ids: list[str] = []
        self._metadata: dict[str, Mapping[str, Any]] = {}
        self._starts_s: list[float] = []
        self._queries: list[int] = []
        self.periods: list[int] = []

    def add(self, period: int, sample: EventSample, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        gains = sample.gains()
        for query, outcome in outcomes:
            tier = outcome.scoring.ranking.first_stage
            candidates = [outcome.retrieved.candidates[number] for number in tier.keys]
            if len(own := np.array([gains[query].get(one.id, 0.0) for one in candidates])) < 2 or not own.any():
                continue
            for name, columns in self._signals.items():
                columns.append(tier.signals.get(name, np.zeros(len(own))))
            self._gains.append(own)
            self._doc_ids += [one.id for one in candidates]
            self._metadata |= {one.id: one.metadata for one in candidates}
            self._starts_s.append(sample.start_s)
            self._queries.append(query)
            self.periods.append(period)

    def fitter(self) -> WeightFitter:
        sizes = np.array([len(one) for one in self._gains])
        terms = field_terms(self._metadata.values())
        signals = {name: np.concatenate(columns) for name, columns in self._signals.items()}
        signals |= field_columns(terms, self._metadata, self._doc_ids, np.repeat(self._starts_s, sizes))
        lists = Lists(sizes, signals, np.concatenate(self._gains))
        return WeightFitter(lists, self._start, terms, np.array(self.periods), np.array(self._queries))


class TierLists:
    """One model's tier for each query, with the logit apart from the rest of the key."""

    def __init__(self, stage: Stage, sample: EventSample, start_logit: float) -> None:
        self._stage = stage
        self._gains = sample.gains()
        self._start = {"key": 1.0, "logit": start_logit}
        self._rows: dict[int, tuple[Values, Values, Values]] = {}

    def add(self, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        """Their weights must have been the first stage's, and a logit's."""
        for query, outcome in outcomes:
            ranking = outcome.scoring.ranking
            tier = ranking.tier(self._stage)
            gains = np.array([self._gains[query].get(outcome.retrieved.candidates[one].id, 0.0) for one in tier.keys])
            if len(gains) > 1 and gains.any():
                logits = tier.signals["logit"]
                keys = np.array([*tier.keys.values()]) - ranking.ranker.tiers[self._stage].logit * logits
                self._rows[query] = keys, logits, gains

    def fitted(self, first_stage: Weights, queries: Sequence[int]) -> Weights:
        found = self._start
        if rows := [self._rows[query] for query in queries if query in self._rows]:
            keys, logits, gains = map(np.concatenate, zip(*rows, strict=True))
            lists = Lists(np.array([len(one[0]) for one in rows]), {"key": keys, "logit": logits}, gains)
            found = fit(lists, self._start).weights
            # A logit can make the lower ranks likelier and still spoil the top ones, which are what people see.
            if _reciprocal_ranks(rows, found["logit"] / max(found["key"], 1e-9)) < _reciprocal_ranks(rows, 0.0):
                found = {"key": 1.0, "logit": LEAST_LOGIT}
        return with_logit(first_stage, found["key"], found["logit"])


def _reciprocal_ranks(rows: Sequence[tuple[Values, Values, Values]], logit_weight: float) -> float:
    """Their sum over all the gains."""
    orders = ((gains, np.argsort(-keys - logit_weight * logits, kind="stable")) for keys, logits, gains in rows)
    return sum(float(gains[order] @ (1 / np.arange(1, len(order) + 1))) for gains, order in orders)


def with_logit(first_stage: Weights, scale: float, logit: float) -> Weights:
    return Weights(*(rounded(scale * weight) for weight in first_stage))._replace(logit=rounded(logit))
