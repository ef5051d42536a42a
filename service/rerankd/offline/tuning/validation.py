"""Cross-validation by query: how a way of choosing does on queries that it did not see."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.tuning.choosing import PLACES, Chooser, Mask
from rerankd.offline.tuning.grid import Grid, Setting
from rerankd.ranking.ladder import FIRST_STAGE

FOLDS = 5
# One split of a few dozen queries is itself a matter of luck.
REPEATS = 4


def splits(queries: Mask, groups: NDArray[np.intp], repeats: int = REPEATS) -> Iterator[tuple[Mask, Mask]]:
    """The queries to see and to hold out. In each repeat, every one of `queries` is held out once, with its group."""
    present, members = np.unique(groups[queries], return_inverse=True)
    random = np.random.default_rng(0)
    for _ in range(repeats):
        folds = np.full(len(queries), -1)
        folds[queries] = random.permutation(len(present))[members] % FOLDS
        for fold in range(FOLDS):
            yield queries & (folds != fold), folds == fold


def held_out(grid: Grid, budget_ms: float, choose: Chooser, queries: Mask) -> tuple[Values, Values]:
    """Each of these queries' nDCG@10 and cost, under settings that were chosen without it."""
    totals = np.zeros((2, len(queries)))
    for seen, held in splits(queries, grid.groups):
        served = grid.serve(choose(seen), budget_ms)
        totals[:, held] += served.ndcg[held], served.cost_ms[held]
    ndcg, cost_ms = totals[:, queries] / REPEATS
    return ndcg, cost_ms


def cautiously(grid: Grid, budget_ms: float, choose: Chooser) -> Chooser:
    """The default, a choice, or no reranking: whichever cross-validation within the queries seen favours.

    Choosing among thousands of settings has a price in luck, so it can lose to a setting that it might have chosen.
    Cost only breaks a tie, and the default keeps a full one.
    """
    unranked = replace(grid.default, ladder=(FIRST_STAGE,))
    fixed = [(setting, grid.serve(setting, budget_ms)) for setting in (grid.default, unranked)]

    def cautious(seen: Mask) -> Setting:
        options = [(setting, _merit(served.ndcg[seen], served.cost_ms[seen])) for setting, served in fixed]
        options.append((choose(seen), _merit(*held_out(grid, budget_ms, choose, seen))))
        return max(options, key=lambda option: option[1])[0]

    return cautious


def _merit(ndcg: Values, cost_ms: Values) -> tuple[float, float]:
    return round(float(ndcg.mean()), PLACES), -round(float(cost_ms.mean()), PLACES)
