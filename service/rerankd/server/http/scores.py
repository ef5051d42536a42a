"""One scale for all three tiers, since callers of these routes sort by score and know nothing of tiers."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, starmap

from rerankd.ranking.boosts import Boost
from rerankd.ranking.cut import sigmoid
from rerankd.ranking.order import Ranking
from rerankd.ranking.ranker import LOGIT_ALONE, Stage, Weights

_HEIGHTS = {Stage.STRONG: 2, Stage.CHEAP: 1, Stage.FIRST_STAGE: 0}
# Keeps a tier beneath the one above, even for a caller that reads scores as 32-bit floats.
_BENEATH = 0.99
# Elasticsearch adds 1 to each score as a 32-bit float, which loses any difference below about 1e-7.
_GAP = 1e-6
# With no other signal, this gives the curve a sigmoid's slope at its middle.
_LOGIT_WIDTH = 2.0


def scores(ranking: Ranking, page: Sequence[int], raw: bool, boosts: Sequence[Boost] = ()) -> list[float]:
    """The best tier gets its keys if `raw`, and otherwise a curve of them. Each other lies beneath the one before."""
    if ranking.ruled and (pins := len(set(page).intersection(ranking.pinned))):
        return _under_pins(scores(ranking, page[pins:], raw, boosts), pins, raw)
    is_by_logit_alone = not boosts and _is_by_logit_alone(ranking)
    curves: dict[int, Callable[[float], float]] = dict.fromkeys(_HEIGHTS.values(), sigmoid)
    if not is_by_logit_alone:
        for stage in (Stage.CHEAP, Stage.STRONG):
            curves[_HEIGHTS[stage]] = _curve(ranking.ranker.tiers[stage], boosts)

    def place(position: int, hit: int) -> tuple[int, float]:
        stage = ranking.stage(hit)
        key = -math.log(position + 1) if stage is Stage.FIRST_STAGE else ranking.tier(stage).keys[hit]
        return _HEIGHTS[stage], key

    # A pair that failed keeps its position, by sharing the key of the hit after it.
    places = list(accumulate(reversed([*starmap(place, enumerate(page))]), max))[::-1]
    values: list[float] = []
    shift, scale = 0.0, 1.0
    for position, (height, key) in enumerate(places):
        if position and height != places[position - 1][0]:
            shift = min(0.0, values[-1] - 1 - key)
            scale = values[-1] * _BENEATH
        values.append(key + shift if raw else scale * curves[height](key))
    if is_by_logit_alone:
        return values
    return _keys_apart(values) if raw else _scores_apart(values, len(ranking.order))


def _under_pins(others: Sequence[float], pins: int, raw: bool) -> list[float]:
    """Pins get the highest scores that there are, and so pass a caller's own threshold too."""
    if raw:
        return [*(max([0.0, *others]) + step for step in range(pins, 0, -1)), *others]
    values = [1 - position * _GAP for position in range(pins)]
    for value in others:
        values.append(value if value < values[-1] else max(values[-1] - _GAP, 0.0))
    return values


def _curve(weights: Weights, boosts: Sequence[Boost]) -> Callable[[float], float]:
    """From a key to between 0 and 1.

    It depends on the config and not on the other documents, since some callers send a list in batches and merge the
    scores. Its tails are longer than a sigmoid's, since some signals and boosts have no upper limit.
    """
    others = weights._replace(logit=0.0).used().values()
    if not (others or boosts) and weights.logit <= 1:
        return sigmoid
    # Most signals run from 0 to about 1, so this is what they add to a key between them.
    reach = sum(max(weight, 0.0) for weight in (*others, *(boost.weight for boost in boosts)))
    middle = reach / 2
    width = reach / 2 + _LOGIT_WIDTH * max(weights.logit, 1.0)

    def score(key: float) -> float:
        return (1 + (key - middle) / math.hypot(key - middle, width)) / 2

    return score


def _is_by_logit_alone(ranking: Ranking) -> bool:
    ranker = ranking.ranker
    return ranker.cheap == ranker.strong == LOGIT_ALONE.strong and not ranking.evidence.boosts


def _scores_apart(values: Sequence[float], count: int) -> list[float]:
    """Keys can tie, or be so large that their scores are all 1, or all 0.

    Room is left for all `count` documents, so that a hit's score does not depend on how many are returned.
    """
    gap = min(_GAP, 1 / (count + 1))
    apart: list[float] = []
    above = 1.0
    for position, value in enumerate(values):
        lowest = (count - position) * gap
        above = max(min(value, above - gap), lowest)
        apart.append(above)
    return apart


def _keys_apart(values: Sequence[float]) -> list[float]:
    apart = list(values[:1])
    for value in values[1:]:
        gap = _GAP * max(abs(apart[-1]), 1.0)
        apart.append(min(value, apart[-1] - gap))
    return apart
