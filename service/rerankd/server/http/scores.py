"""One scale for all three tiers, since callers of these routes sort by score and know nothing of tiers."""

import math
from collections.abc import Sequence
from itertools import accumulate, starmap

from rerankd.ranking.cut import sigmoid
from rerankd.ranking.order import Ranking
from rerankd.ranking.ranker import LOGIT_ALONE, Stage

_HEIGHTS = {Stage.STRONG: 2, Stage.CHEAP: 1, Stage.FIRST_STAGE: 0}
# Keeps a tier beneath the one above, even for a caller that reads scores as 32-bit floats.
_BENEATH = 0.99
# Elasticsearch adds 1 to each score as a 32-bit float, which loses any difference below about 1e-7.
_GAP = 1e-6


def scores(ranking: Ranking, page: Sequence[int], raw: bool) -> list[float]:
    """The best tier gets its keys if `raw`, and otherwise their sigmoids. Each other lies beneath the one before."""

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
        values.append(key + shift if raw else scale * sigmoid(key))
    if _is_by_logit_alone(ranking):
        return values
    return _keys_apart(values) if raw else _sigmoids_apart(values, len(ranking.order))


def _is_by_logit_alone(ranking: Ranking) -> bool:
    ranker = ranking.ranker
    return ranker.cheap == ranker.strong == LOGIT_ALONE.strong and not ranking.evidence.boosts


def _sigmoids_apart(values: Sequence[float], count: int) -> list[float]:
    """Weights can make keys so large that their sigmoids are all 1, or all 0.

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
