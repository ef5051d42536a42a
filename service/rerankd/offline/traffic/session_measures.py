"""Measures of requests, with intervals. A user's requests are alike, so each session counts once."""

import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.statistics import ALPHA, Estimate, Gain, estimate, proportion
from rerankd.offline.traffic.impressions import Impression
from rerankd.records.feedback import Action

SUCCESS_MEANING = "A success is a hit that was clicked, helpful, converted or cited, and not marked as not helpful."
# Each action's name is a measure too: whether a request had it.
_MEASURES = (
    *("success", "reciprocal_rank", "first_click", "cheap", "strong", "latency_ms", "degraded", *Action),
    *("conversions", "value"),
)
# It has to fit in 32 bits.
_MAX_VALUE = 1e30
# Of the sessions that have any, this share keep their whole total.
_UNCAPPED_SHARE = 0.99


class Tally:
    """Keeps each request as a few numbers, 64 bytes in all."""

    def __init__(self) -> None:
        self._sessions = array("q")
        self._values = array("f")
        self.first_unix_s = math.inf
        self.last_unix_s = -math.inf

    def add(self, one: Impression) -> None:
        self._sessions.append(one.session)
        self._values.extend(_measured(one))
        self.first_unix_s = min(self.first_unix_s, one.time_unix_s)
        self.last_unix_s = max(self.last_unix_s, one.time_unix_s)

    def requests(self) -> "SessionRequests":
        """Nothing can be added afterwards."""
        values = np.frombuffer(self._values, np.float32).reshape(-1, len(_MEASURES))
        return SessionRequests(np.frombuffer(self._sessions, np.int64), values)


def _measured(one: Impression) -> Iterator[float]:
    """In the order of _MEASURES."""
    shown = one.shown
    successes, clicks = ([shown.offset + rank for rank in ranks] for ranks in (one.successes, one.clicks))
    yield from (bool(successes), 1 / (successes[0] + 1) if successes else 0, clicks[0] + 1 if clicks else 0)
    yield from (shown.cheap_count, shown.strong_count, shown.latency_ms, bool(shown.degradations))
    yield from (any(action in done for done in one.actions.values()) for action in Action)
    yield sum(Action.CONVERSION in done for done in one.actions.values())
    yield max(min(sum(one.values.values()), _MAX_VALUE), -_MAX_VALUE)


@dataclass(frozen=True, eq=False)
class SessionRequests:
    """A row for each request. An estimate is None if there are none."""

    sessions: NDArray[np.int64]
    values: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.sessions)

    @cached_property
    def _groups(self) -> NDArray[np.intp]:
        return np.unique(self.sessions, return_inverse=True)[1]

    @cached_property
    def session_sizes(self) -> NDArray[np.intp]:
        return np.bincount(self._groups)

    def column(self, measure: str) -> NDArray[np.float32]:
        return self.values[:, _MEASURES.index(measure)]

    def where(self, kept: NDArray[np.bool_]) -> "SessionRequests":
        return SessionRequests(self.sessions[kept], self.values[kept])

    def by_session(self, measure: str) -> Values:
        return self._means(self.column(measure))

    def session_totals(self, measure: str) -> Values:
        return np.asarray(np.bincount(self._groups, self.column(measure)), np.float64)

    def rate(self, measure: str) -> Estimate | None:
        return proportion(self.by_session(measure)) if len(self) else None

    def mean(self, measure: str, least: float = 0.0, most: float = math.inf) -> Estimate | None:
        return estimate(self.by_session(measure), least, most) if len(self) else None

    def quantile(self, measure: str, share: float) -> Estimate | None:
        """Woodruff's interval: that of the share of requests below the quantile, turned back into values."""
        if not len(self):
            return None
        values = self.column(measure)
        order = np.argsort(values)
        below = np.cumsum(1 / self.session_sizes[self._groups[order]]) / len(self.session_sizes)

        def at(share: float) -> float:
            # The sums are rounded, and the values have 32 bits.
            return round(values.item(order[min(int(np.searchsorted(below, share - 1e-9)), len(order) - 1)]), 3)

        if len(self.session_sizes) < 2:
            return Estimate(at(share), None, None)
        rounded = values.astype(np.float64).round(3)
        sides = [estimate(self._means(side), most=math.inf) for side in (rounded < at(share), rounded <= at(share))]
        reach = max(one.high - one.mean for one in sides if one.high is not None)
        return Estimate(at(share), at(share - reach), at(share + reach))

    def _means(self, values: NDArray[np.float32] | NDArray[np.bool_]) -> Values:
        return np.asarray(np.bincount(self._groups, values) / self.session_sizes, np.float64)


def cap_of(totals: Values) -> float:
    """The most that one session counts for, so that a few huge orders cannot decide or hide a difference.

    Take it from both variants together. It is then the same whichever variant a session fell in, and a test stays fair.
    """
    sizes = np.abs(totals[totals != 0])
    return float(np.quantile(sizes, _UNCAPPED_SHARE, method="lower")) if len(sizes) else 0.0


def unpaired(after: Values, before: Values) -> Gain | None:
    """A t-test on two groups of sessions, with the larger of Welch's standard error and the pooled one.

    When one group is small and successes are rare, either alone raises false alarms: Welch's if that group has no
    success, and the pooled one if a single session there has.
    """
    if min(len(after), len(before)) < 2:
        return None
    sizes = np.array([len(after), len(before)])
    variances = np.array([after.var(ddof=1), before.var(ddof=1)])
    pooled = np.average(variances, weights=sizes - 1)
    error = math.sqrt(max(np.sum(variances / sizes), np.sum(pooled / sizes)))
    mean = float(after.mean() - before.mean())
    freedom = sizes.min() - 1
    reach = float(stats.t.isf(ALPHA / 2, freedom)) * error
    if abs(mean) < 1e-9:
        p_value = 1.0
    elif error:
        p_value = float(2 * stats.t.sf(abs(mean) / error, freedom))
    else:
        # With no spread there is no t, and each order of the sessions is as likely as any other.
        p_value = 2 * math.exp(sum(math.lgamma(size + 1) for size in sizes) - math.lgamma(sizes.sum() + 1))
    return Gain(mean, mean - reach, mean + reach, p_value)
