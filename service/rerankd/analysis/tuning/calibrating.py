"""Fits each model's logit to the probability that a hit is relevant, and checks it on queries left out of the fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rerankd.analysis.core.measures import CUTOFF, Values
from rerankd.analysis.tuning.grid import Grid, Setting
from rerankd.analysis.tuning.validation import FOLDS, splits
from rerankd.ranking.cut import Calibration
from rerankd.ranking.ladder import Plan
from rerankd.ranking.order import Stage
from rerankd.records.replay import rank_candidates

# Of relevant hits, and of others.
MIN_EXAMPLES = 10
_BINS = 10
_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_MODELS = (Stage.CHEAP, Stage.STRONG)


class Hit(NamedTuple):
    query: int
    position: int
    model: Stage
    logit: float
    relevant: bool
    chars: int


@dataclass(frozen=True, slots=True)
class Bin:
    hits: int
    relevance: float
    relevant_share: float


@dataclass(frozen=True, slots=True)
class Reliability:
    # The expected calibration error: the mean over hits of their bin's gap, in ten bins of equal width.
    error: float
    brier: float
    bins: Sequence[Bin]


@dataclass(frozen=True, slots=True)
class Threshold:
    min_relevance: float
    hits_a_query: float
    empty_share: float
    text_saved_share: float
    relevant_lost_share: float
    precision: float | None


@dataclass(frozen=True, slots=True)
class Check:
    hits: int
    calibrated: Reliability
    sigmoid: Reliability
    base_rate_brier: float
    thresholds: Sequence[Threshold]


def fit(hits: Sequence[Hit]) -> Calibration:
    """Platt's method: logistic regression, on labels softened so that separable data gives a finite slope."""
    logits, relevant = np.array([hit.logit for hit in hits]), np.array([hit.relevant for hit in hits], bool)
    targets = np.where(relevant, (relevant.sum() + 1) / (relevant.sum() + 2), 1 / ((~relevant).sum() + 2))

    def loss(line: Values) -> tuple[float, Values]:
        odds = line[0] * logits + line[1]
        errors = expit(odds) - targets
        return float(np.sum(np.logaddexp(0, odds) - targets * odds)), np.array([errors @ logits, errors.sum()])

    # A falling line would rank the hits against their own order.
    slope, intercept = minimize(loss, [0.0, 0.0], jac=True, bounds=[(0, 1000), (-1000, 1000)]).x
    return Calibration(round(float(slope), 4), round(float(intercept), 4))


def reliability(relevance: Values, relevant: Values) -> Reliability:
    numbers = np.minimum(relevance * _BINS, _BINS - 1).astype(int)
    masks = [numbers == number for number in np.unique(numbers)]
    bins = [Bin(int(mask.sum()), float(relevance[mask].mean()), float(relevant[mask].mean())) for mask in masks]
    error = sum(one.hits * abs(one.relevance - one.relevant_share) for one in bins) / len(relevance)
    return Reliability(error, float(np.mean((relevance - relevant) ** 2)), bins)


def calibrate(grid: Grid, setting: Setting, budget_ms: float) -> tuple[dict[Stage, Calibration], Check | None]:
    """Each model that has enough examples is fitted on the first ten hits that it places, on any rung."""
    cases = grid.replayer(setting.weights).cases

    def placed(plans_of_each: Iterable[Iterable[Plan]]) -> Iterator[Hit]:
        for query, (case, plans) in enumerate(zip(cases.rows, plans_of_each, strict=False)):
            for plan in plans:
                ranking = rank_candidates(case.candidates, plan, setting.prior_weight)
                for position in ranking.order[:CUTOFF]:
                    if (logit := ranking.logit(position)) is not None:
                        one = case.candidates[position]
                        relevant = case.grades.get(one.id, 0) >= grid.swept.min_grade
                        yield Hit(query, position, ranking.stage(position), logit, relevant, one.chars)

    # The default's rungs are included, since a request that sets its own mode or depth runs on those.
    count = len(cases.rows)
    pool = list(dict.fromkeys(placed([dict.fromkeys([*setting.ladder, *grid.default.ladder])] * count)))
    examples = {model: [hit for hit in pool if hit.model is model] for model in _MODELS}
    examples = {
        model: hits
        for model, hits in examples.items()
        if MIN_EXAMPLES <= sum(hit.relevant for hit in hits) <= len(hits) - MIN_EXAMPLES
    }
    checked = setting if setting.ladder[0].depth else grid.default
    rungs = dict(zip(grid.query_ids, grid.serve(checked, budget_ms).rung, strict=True))
    served = placed([checked.ladder[rungs[case.query_id]]] for case in cases.rows)
    hits = [hit for hit in served if hit.model in examples]
    return {model: fit(found) for model, found in examples.items()}, _check(hits, examples, count) if hits else None


def _check(hits: Sequence[Hit], examples: dict[Stage, list[Hit]], query_count: int) -> Check:
    queries, logits, relevant, chars = np.array([(h.query, h.logit, h.relevant, h.chars) for h in hits], np.float64).T
    relevance, base_rate, queries = np.zeros(len(hits)), np.zeros(len(hits)), queries.astype(int)
    for seen, held in splits(np.ones(max(query_count, FOLDS), bool), repeats=1):
        lines = {model: fit([hit for hit in found if seen[hit.query]]) for model, found in examples.items()}
        relevance[held[queries]] = [lines[hit.model](hit.logit) for hit in hits if held[hit.query]]
        base_rate[held[queries]] = relevant[seen[queries]].sum() / max(seen[queries].sum(), 1)

    asked, thresholds = len(np.unique(queries)), []
    for threshold in _THRESHOLDS:
        kept = relevance >= threshold
        thresholds.append(
            Threshold(
                min_relevance=threshold,
                hits_a_query=int(kept.sum()) / asked,
                empty_share=1 - len(np.unique(queries[kept])) / asked,
                text_saved_share=float(chars[~kept].sum() / max(chars.sum(), 1)),
                relevant_lost_share=float(relevant[~kept].sum() / max(relevant.sum(), 1)),
                precision=float(relevant[kept].mean()) if kept.any() else None,
            )
        )
    plain, base_rate_brier = reliability(expit(logits), relevant), float(np.mean((base_rate - relevant) ** 2))
    return Check(len(hits), reliability(relevance, relevant), plain, base_rate_brier, thresholds)
