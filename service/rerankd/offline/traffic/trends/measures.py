"""What is watched, and how much each request counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.traffic.trends.columns import Rows

# A session is taken for a bot's if it makes over this many requests in a day, and several times the usual number.
_MOST_SESSION_REQUESTS = 20
_MOST_USUAL_SESSIONS = 5
# With fewer requests from anyone else, it is more likely to be someone trying the server out.
_LEAST_OTHER_REQUESTS = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Watched:
    # A field of a row.
    name: str
    # 1 if more is worse, and -1 if less is.
    worse: int
    # Its part of the chance of a false alarm. Those that seldom raise one, for their least change, get little.
    alarm_share: float
    # A change must be this large, and this share of the value before it, to matter.
    least_change: float = 0.0
    least_share: float = 0.0
    # A large swing from day to day, on the scale that it is tested on.
    large_swing: float
    is_rate: bool = False
    # Whether it follows the load, and so can move from one minute to the next.
    is_bursty: bool = False

    def tested(self, rows: Rows) -> Values:
        """Times and depths change by factors, and have long tails."""
        values = rows[self.name].astype(np.float64)
        return np.log1p(values.clip(0)) if self.is_bursty and not self.is_rate else values

    def summary(self, rows: Rows, weights: Values) -> float | None:
        """The median for latency, and otherwise the mean."""
        if self.name == "latency_ms":
            return latency_quantile(rows, weights, 0.5)
        known = ~np.isnan(rows[self.name])
        return float(np.average(rows[self.name][known], weights=weights[known])) if known.any() else None

    def shifted(self, value: float, change: float) -> float:
        """`change` is on the scale that it is tested on."""
        if self.is_bursty and not self.is_rate:
            return float(np.expm1(np.log1p(value) + change))
        return min(max(value + change, 0.0), 1.0)

    def matters(self, before: float, after: float) -> bool:
        return abs(after - before) >= max(self.least_change, self.least_share * before)


SUCCESS = Watched(name="success", worse=-1, alarm_share=0.55, least_share=0.03, large_swing=0.04, is_rate=True)
EMPTY = Watched(name="empty", worse=1, alarm_share=0.1, least_change=0.01, large_swing=0.01, is_rate=True)
# From the one that users feel most.
WATCHED = (
    SUCCESS,
    EMPTY,
    Watched(name="reciprocal_rank", worse=-1, alarm_share=0.2, least_share=0.03, large_swing=0.03),
    Watched(
        name="degraded", worse=1, alarm_share=0.05, least_change=0.05, large_swing=0.05, is_rate=True, is_bursty=True
    ),
    Watched(
        name="latency_ms",
        worse=1,
        alarm_share=0.05,
        least_change=10,
        least_share=0.25,
        large_swing=0.15,
        is_bursty=True,
    ),
    Watched(name="strong_depth", worse=-1, alarm_share=0.025, least_share=0.15, large_swing=0.08, is_bursty=True),
    Watched(name="cheap_depth", worse=-1, alarm_share=0.025, least_share=0.15, large_swing=0.08, is_bursty=True),
)


def latency_quantile(rows: Rows, weights: Values, share: float) -> float | None:
    known = ~np.isnan(rows["latency_ms"])
    if not known.any():
        return None
    return round(float(np.quantile(rows["latency_ms"][known], share, weights=weights[known], method="inverted_cdf")), 3)


def numbered(keys: NDArray[np.integer]) -> NDArray[np.intp]:
    """Each key's place among the different ones."""
    return np.unique(keys, return_inverse=True)[1]


def request_weights(rows: Rows) -> Values:
    """1, but a bot's requests in a day together count as one usual session's."""
    sessions = numbered(rows["session"] ^ (rows["time_unix_s"] // 86_400).astype(np.int64))
    sizes = np.bincount(sessions)
    usual = float(np.median(sizes))
    is_bot = sizes > max(_MOST_SESSION_REQUESTS, _MOST_USUAL_SESSIONS * usual)
    if sizes[~is_bot].sum() < _LEAST_OTHER_REQUESTS:
        return np.ones(len(rows))
    return np.where(is_bot, usual / sizes, 1.0)[sessions]
