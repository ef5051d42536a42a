"""Picks a setting for a budget from some of the queries. Each chooser takes a mask of the queries that it may see."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.tuning.grid import EQUAL_WEIGHTS, Grid, Setting
from rerankd.ranking.ladder import FIRST_STAGE
from rerankd.records.coverage import PRIOR_WEIGHTS

Mask = NDArray[np.bool_]
Chooser = Callable[[Mask], Setting]

# Means that agree to this many places are a tie.
PLACES = 9
_NEIGHBOURS = (0.25, 0.5, 0.25)


def smoothed(means: Values) -> Values:
    """Each setting averaged with its neighbours along every axis.

    Among thousands of settings the highest mean is mostly the luckiest. Real effects change gradually from one
    setting to the next, so the middle of a plateau holds up better on new queries than a spike does.
    """
    known = ~np.isnan(means)
    totals, weights = np.where(known, means, 0.0), known.astype(np.float64)
    for axis in range(means.ndim):
        totals, weights = (convolve1d(values, _NEIGHBOURS, axis, mode="nearest") for values in (totals, weights))
    return np.divide(totals, weights, out=np.full_like(means, np.nan), where=known)


def frontier(quality: Values, cost_ms: Values) -> list[int]:
    """The positions that beat everything cheaper, cheapest first. One with no cost is left out."""
    kept: list[int] = []
    for position in np.lexsort((-quality, cost_ms))[: np.count_nonzero(~np.isnan(cost_ms))].tolist():
        if not kept or quality[position] > quality[kept[-1]]:
            kept.append(position)
    return kept


def ladder_chooser(grid: Grid, budget_ms: float) -> Chooser:
    """The best setting whose target fits the median query, and below it the frontier of quality against cost."""
    cost_ms = np.median(grid.cost_ms, axis=-1)
    fits = cost_ms <= grid.scoring_ms(budget_ms)
    usual = np.array([grid.fusions.index(grid.default.weights), PRIOR_WEIGHTS.index(grid.default.prior_weight)])

    def choose(seen: Mask) -> Setting:
        quality = smoothed(grid.ndcg @ seen / seen.sum()).round(PLACES)
        best = np.argwhere(fits & (quality == quality[fits].max()))
        at = tuple(min(best, key=lambda at: (cost_ms[tuple(at)], np.abs(at[:2] - usual).sum())))
        fusion, prior, _, strong = at
        costs_ms = np.where(cost_ms[fusion, prior] <= cost_ms[at], cost_ms[fusion, prior], np.nan)
        # After a cheap stage, the server never gives a rung a deeper strong stage than the target's.
        costs_ms[:, strong + 1 :] = np.nan
        rungs = frontier(quality[fusion, prior].ravel(), costs_ms.ravel())
        plans = [grid.plan(*divmod(position, len(grid.strong_depths))) for position in reversed(rungs)]
        return Setting(grid.fusions[fusion], PRIOR_WEIGHTS[prior], tuple(dict.fromkeys([*plans, FIRST_STAGE])))

    return choose


def fixed_depth_chooser(grid: Grid, budget_ms: float) -> Chooser | None:
    """What a plain rerank server could do: one model, no prior, one depth that fits at p95. None if none fits."""
    at = grid.fusions.index(EQUAL_WEIGHTS), PRIOR_WEIGHTS.index(0)
    fits = np.percentile(grid.cost_ms[at], 95, axis=-1) <= grid.scoring_ms(budget_ms)
    cells = [(cheap, strong) for cheap, strong in np.argwhere(fits).tolist() if bool(cheap) != bool(strong)]

    def choose(seen: Mask) -> Setting:
        return Setting(EQUAL_WEIGHTS, 0.0, (grid.plan(*max(cells, key=lambda cell: grid.ndcg[at][cell] @ seen)),))

    return choose if cells else None
