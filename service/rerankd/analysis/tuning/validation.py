"""Cross-validation by query: how a way of choosing does on queries that it did not see."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rerankd.analysis.core.measures import Values
from rerankd.analysis.tuning.choosing import PLACES, Chooser, Mask
from rerankd.analysis.tuning.grid import Grid, Setting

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


def unless_default_wins(grid: Grid, budget_ms: float, choose: Chooser) -> Chooser:
    """Keeps the default unless cross-validation within the queries seen favours choosing. Cost only breaks a tie."""
    default = grid.serve(grid.default, budget_ms)

    def cautious(seen: Mask) -> Setting:
        ndcg, cost_ms = held_out(grid, budget_ms, choose, seen)
        gain = round(float((ndcg - default.ndcg[seen]).mean()), PLACES)
        saving_ms = round(float((default.cost_ms[seen] - cost_ms).mean()), PLACES)
        return choose(seen) if (gain, saving_ms) > (0, 0) else grid.default

    return cautious
