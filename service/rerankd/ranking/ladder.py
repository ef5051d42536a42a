"""Plans, and the ladder of cheaper plans below a target."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple


class Plan(NamedTuple):
    """How many candidates each model scores."""

    cheap_k: int
    strong_k: int

    @property
    def depth(self) -> int:
        return max(self)


FIRST_STAGE = Plan(0, 0)

# A strong pair costs about fifteen cheap ones, so the shortlist shrinks first. Each step saves a fifth to a half.
_DEFAULT = [
    *[(100, 30), (100, 25), (100, 20), (100, 16), (90, 13), (80, 10), (70, 8), (60, 6), (50, 4), (50, 2)],
    *[(50, 0), (40, 0), (32, 0), (25, 0), (20, 0), (15, 0), (10, 0), (6, 0), (3, 0)],
]
_GROWTH = 1.2


def clipped(plans: Iterable[tuple[int, int]], limit: Plan) -> tuple[Plan, ...]:
    """The plans cut down to a limit, each once, ending in first-stage order."""
    cut = (Plan(min(cheap_k, limit.cheap_k), min(strong_k, limit.strong_k)) for cheap_k, strong_k in plans)
    return (*dict.fromkeys(takewhile(lambda plan: plan != FIRST_STAGE, cut)), FIRST_STAGE)


@lru_cache(maxsize=256)
def default_ladder(target: Plan, ranked: bool = True) -> tuple[Plan, ...]:
    """The target, then ever cheaper plans.

    If the candidates' order is no ranking, the best may be anywhere, so the shortlist goes before any is skipped.
    """
    plans = list(_DEFAULT)
    while plans[0][0] < target.cheap_k or plans[0][1] < target.strong_k:
        plans.insert(0, (round(plans[0][0] * _GROWTH), round(plans[0][1] * _GROWTH)))
    if target.cheap_k and not ranked:
        whole = [(target.cheap_k, strong_k) for _, strong_k in plans]
        plans = whole + [(cheap_k, 0) for cheap_k, _ in plans]
    return clipped(plans, target)
