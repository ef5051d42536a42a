"""From the default to a tuned setting, one step at a time. A step is taken only if the evidence supports it."""

from dataclasses import replace
from functools import partial

from rerankd.offline.tuning.choosing import Chooser, fusion_chooser, ladder_chooser, weights_chooser
from rerankd.offline.tuning.grid import Grid, Mask, Setting
from rerankd.offline.tuning.validation import held_out, surely_better
from rerankd.ranking.ladder import FIRST_STAGE


def improved(grid: Grid, budget_ms: float, queries: Mask) -> Setting:
    step, setting = partial(_step, grid, budget_ms, queries), weighted(grid, budget_ms, queries)
    unranked = replace(setting, ladder=(FIRST_STAGE,))
    setting = step(setting, lambda seen: unranked)
    return step(setting, ladder_chooser(grid, budget_ms, setting, queries))


def weighted(grid: Grid, budget_ms: float, queries: Mask) -> Setting:
    """The steps before the ladder: the fusion, the signals' weights, and the memory."""
    step = partial(_step, grid, budget_ms, queries)
    start = setting = forgetful = step(grid.default, fusion_chooser(grid, budget_ms))
    if start.ranker.prior_weight is None:
        choose = weights_chooser(grid, start, remembering=False)
        setting, forgetful = step(start, choose), choose(queries)
    if not grid.swept.memory_path:
        return setting
    # The memory has to earn its own place, and not come in with a gain that the other weights made.
    return step(setting, weights_chooser(grid, start, remembering=True), forgetful)


def _step(grid: Grid, budget_ms: float, queries: Mask, before: Setting, choose: Chooser, *rivals: Setting) -> Setting:
    """Choosing has a price in luck, so the choice is cross-validated within `queries` against the setting before."""
    found = held_out(grid, budget_ms, choose, queries)
    wins = all(surely_better(found, grid.serve(one, budget_ms, queries)) for one in (before, *rivals))
    return choose(queries) if wins else before
