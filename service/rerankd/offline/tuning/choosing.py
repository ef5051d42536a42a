"""From the default to a tuned setting, one step at a time. A step is taken only if it passes the gate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import convolve1d

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.fitting.fitter import fit, rounded
from rerankd.offline.fitting.gate import LIKELY, PLACES, beats
from rerankd.offline.fitting.lists import Mask, judged_lists
from rerankd.offline.tuning.grid import EQUAL_WEIGHTS, Grid, Setting
from rerankd.offline.tuning.validation import Chooser, held_out
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.ladder import FIRST_STAGE, Plan
from rerankd.ranking.ranker import MEMORY_SIGNALS, Ranker, Stage, Weights
from rerankd.records.coverage import FUSIONS, PRIOR_WEIGHTS

_NEIGHBOURS = (0.25, 0.5, 0.25)


def improved(grid: Grid, budget_ms: float, queries: Mask) -> Setting:
    setting = weighted(grid, budget_ms, queries)
    if not grid.swept.needs_relevance:
        unranked = replace(setting, ladder=(FIRST_STAGE,))
        setting = _step(grid, budget_ms, queries, setting, lambda seen: unranked)
    return _step(grid, budget_ms, queries, setting, _ladder_chooser(grid, budget_ms, setting, queries))


def weighted(grid: Grid, budget_ms: float, queries: Mask) -> Setting:
    """The steps before the ladder: the fusion, and then the signals' weights with the memory or without."""
    start = _step(grid, budget_ms, queries, grid.default, _fusion_chooser(grid, budget_ms))
    before = grid.serve(start, budget_ms, queries)
    without_memory = before
    best = None
    if grid.swept.has_arm_scores:
        choose = _weights_chooser(grid, start, ("spelling",))
        without_memory = held_out(grid, budget_ms, choose, queries)
        if beats(without_memory, before):
            best = choose
    if grid.swept.memory_path:
        choose = _weights_chooser(grid, start, ("spelling", "memory"))
        found = held_out(grid, budget_ms, choose, queries)
        if grid.has_adapter:
            adapting = _weights_chooser(grid, start, ("spelling", "memory", "adapter"))
            if beats(adapted := held_out(grid, budget_ms, adapting, queries), found, LIKELY):
                choose = adapting
                found = adapted
        # The memory has to earn its own place, and not come in with a gain that the other weights made.
        if beats(found, before) and beats(found, without_memory, LIKELY):
            best = choose
    return best(queries) if best else start


def _step(grid: Grid, budget_ms: float, queries: Mask, before: Setting, choose: Chooser) -> Setting:
    """Choosing has a price in luck, so the choice is cross-validated within `queries` against the setting before."""
    wins = beats(held_out(grid, budget_ms, choose, queries), grid.serve(before, budget_ms, queries))
    return choose(queries) if wins else before


def smoothed(means: Values) -> Values:
    """Each setting averaged with its neighbours along every axis.

    Among thousands of settings the highest mean is mostly the luckiest. Real effects change gradually from one
    setting to the next, so the middle of a plateau holds up better on new queries than a spike does.
    """
    known = ~np.isnan(means)
    totals = np.where(known, means, 0.0)
    weights = known.astype(np.float64)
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


def _fusion_chooser(grid: Grid, budget_ms: float) -> Chooser:
    """The arms' weights and, where the sweep has no scores from the arms, the prior weight."""
    default = grid.default

    def rankers(usual: Ranker) -> list[Ranker]:
        return [usual] if grid.swept.has_arm_scores else [Ranker.prior(weight) for weight in PRIOR_WEIGHTS]

    settings = [
        [Setting(weights, ranker, default.ladder) for ranker in rankers(grid.default_ranker(weights))]
        for weights in (FUSIONS if grid.swept.other_fusions else [EQUAL_WEIGHTS])
    ]
    usual = np.argwhere([[one == default for one in row] for row in settings])[0]

    def choose(seen: Mask) -> Setting:
        means = np.array([[grid.serve(one, budget_ms, seen).quality.mean() for one in row] for row in settings])
        quality = smoothed(means).round(PLACES)
        fusion, ranker = min(np.argwhere(quality == quality.max()).tolist(), key=lambda at: np.abs(at - usual).sum())
        return settings[fusion][ranker]

    return choose


def _weights_chooser(grid: Grid, start: Setting, added: Sequence[str]) -> Chooser:
    """Fits each tier in turn, on the candidates that the tiers before it would send there, with some more signals."""
    remembering = "memory" in added
    arms = {**start.weights, ArmName.MEMORY: 1.0} if remembering else start.weights
    replayer = grid.replayer(arms)
    limit = grid.swept.limit
    plans = {Stage.FIRST_STAGE: FIRST_STAGE, Stage.CHEAP: Plan(limit.cheap_k, 0), Stage.STRONG: start.ladder[0]}
    usual = grid.default_ranker(start.weights)
    grades = replayer.cases.grades

    def choose(seen: Mask) -> Setting:
        ranker = start.ranker
        for stage, plan in plans.items():
            weights = {name: getattr(ranker.tiers[stage], name) for name in (*usual.tiers[stage].used(), *added)}
            tiers = {row: replayer.ranking(row, plan, ranker).tier(stage) for row in np.flatnonzero(seen).tolist()}
            graded = [(tier.signals, np.maximum(grades[row, list(tier.keys)], 0.0)) for row, tier in tiers.items()]
            if lists := judged_lists(graded, [*weights]):
                fitted = {name: rounded(weight) for name, weight in fit(lists, weights).weights.items()}
                ranker = ranker.with_tiers({stage: Weights(**fitted)})
        return Setting(arms if any(map(ranker.uses, MEMORY_SIGNALS)) else start.weights, ranker, start.ladder)

    return choose


def _ladder_chooser(grid: Grid, budget_ms: float, start: Setting, queries: Mask) -> Chooser:
    """The best plan that fits the median query, and below it the frontier of quality against cost."""
    ndcg, each_ms = grid.plans(start, queries)
    cost_ms = np.median(each_ms, axis=-1)
    if grid.swept.needs_relevance:
        cost_ms[0, 0] = np.nan
    fits = cost_ms <= grid.scoring_ms(budget_ms)
    if not fits.any():
        return lambda seen: start

    def choose(seen: Mask) -> Setting:
        quality = smoothed(ndcg[..., seen[queries]].mean(axis=-1)).round(PLACES)
        is_best = fits & (quality == quality[fits].max())
        cheap, strong = np.unravel_index(np.where(is_best, cost_ms, np.inf).argmin(), cost_ms.shape)
        costs_ms = np.where(cost_ms <= cost_ms[cheap, strong], cost_ms, np.nan)
        # After a cheap stage, the server never gives a rung a deeper strong stage than the target's.
        costs_ms[:, strong + 1 :] = np.nan
        rungs = frontier(quality.ravel(), costs_ms.ravel())
        plans = [grid.plan(*divmod(position, len(grid.strong_depths))) for position in reversed(rungs)]
        return replace(start, ladder=tuple(dict.fromkeys([*plans, FIRST_STAGE])))

    return choose


def fixed_depth_chooser(grid: Grid, budget_ms: float) -> Chooser | None:
    """What a plain rerank server could do: one model's logit, at one depth that fits at p95. None if none fits."""
    plans = [*(Plan(k, 0) for k in grid.cheap_depths[1:]), *(Plan(0, k) for k in grid.strong_depths[1:])]
    settings = [Setting(EQUAL_WEIGHTS, Ranker.prior(0.0), (plan,)) for plan in plans]
    fitting = [one for one in settings if np.percentile(grid.serve(one, 0).cost_ms, 95) <= grid.scoring_ms(budget_ms)]

    def choose(seen: Mask) -> Setting:
        return max(fitting, key=lambda one: grid.serve(one, 0, seen).quality.mean())

    return choose if fitting else None
