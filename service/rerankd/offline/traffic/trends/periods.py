"""Cuts a log into periods, at the clock and at its marks, and estimates a measure's level in each."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.traffic.trends.columns import Rows
from rerankd.offline.traffic.trends.marks import Places, TrafficMark
from rerankd.offline.traffic.trends.measures import Watched, numbered
from rerankd.offline.traffic.trends.settings import MarkKind
from rerankd.offline.traffic.trends.window import TimeWindow

# The test's time grows with the cube of the periods.
_MOST_CLOCK_CUTS = 130
_MOST_MARK_CUTS = 60
_HOURS_A_PERIOD = 6
# A log that is shorter than this is also cut into equal parts.
SHORT_LOG_S = 2 * 86_400
_PARTS = 12
# A change is far likelier at a mark than at any one other time, so marks share this much of the chance of an alarm.
_MARKS_SHARE = 0.6

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Periods:
    # The place of each one's first request.
    starts: Places
    # For each, the share of the chance of a false alarm that goes to a change at its start.
    shares: Values
    # Of each one's middle request.
    times_unix_s: Values
    days: NDArray[np.int64]
    weekdays: NDArray[np.int64]
    hours: Values


@dataclass(frozen=True, slots=True)
class Levels:
    """For the periods that have the measure."""

    periods: Places
    request_weights: Values
    means: Values
    # Of the means' sampling errors.
    covariance: Values


def days_of(rows: Rows, window: TimeWindow) -> list[date]:
    """Those that have a request."""
    times = np.ascontiguousarray(rows["time_unix_s"])
    days = []
    place = 0
    while place < len(times):
        days.append(window.local(times[place]).date())
        place = max(int(times.searchsorted(window.start_of(days[-1] + timedelta(days=1)))), place + 1)
    return days


def cut(rows: Rows, marks: Sequence[TrafficMark], window: TimeWindow) -> Periods:
    times = np.ascontiguousarray(rows["time_unix_s"])
    days = days_of(rows, window)
    moments = [window.start_of(day, hour) for day in days for hour in range(0, 24, _HOURS_A_PERIOD)]
    # The older part of a long log is cut only into days, and then into fewer still.
    older = [window.start_of(day) for day in days[: -_MOST_CLOCK_CUTS // 8]]
    if len(moments) > _MOST_CLOCK_CUTS:
        moments = [*_thinned(older, _MOST_CLOCK_CUTS // 2), *moments[len(older) * 24 // _HOURS_A_PERIOD :]]
    clock = set(times.searchsorted(moments).tolist())
    if times[-1] - times[0] < SHORT_LOG_S:
        clock |= {len(rows) * part // _PARTS for part in range(_PARTS)}
    clock -= {0, len(rows)}

    shares = dict.fromkeys([0, *clock], 0.0)
    kinds = [[one for one in marks if one.kind is kind] for kind in MarkKind]
    kinds = [_thinned(of_kind, _MOST_MARK_CUTS // 2) for of_kind in kinds if of_kind]
    for of_kind in kinds:
        for mark in of_kind:
            for place in (mark.start, mark.complete):
                shares[place] = shares.get(place, 0.0) + _MARKS_SHARE / len(kinds) / len(of_kind) / 2
    for place in clock:
        # Cuts that are close give nearly the same test, so together they count for far fewer.
        shares[place] += (1 - _MARKS_SHARE if marks else 1) / len(clock) ** 0.7

    starts = np.array(sorted(shares))
    middles = times[(starts + np.r_[starts[1:], len(rows)] - 1) // 2]
    local = [window.local(unix_s) for unix_s in middles]
    return Periods(
        starts,
        np.array([shares[start] for start in starts]),
        middles,
        np.array([one.toordinal() for one in local]),
        np.array([one.weekday() for one in local]),
        np.array([one.hour + one.minute / 60 for one in local]),
    )


def _thinned(items: list[T], most: int) -> list[T]:
    """Evenly, and keeping the last."""
    return items[:: -(len(items) // most + 1)][::-1]


def levels(rows: Rows, weights: Values, periods: Periods, measure: Watched, by_query: bool = True) -> Levels | None:
    """Each query has an effect of its own, so that a change in what people ask is no change in how search does.

    The effects are random ones: a common query is compared with itself, and a rare one mostly with other rare ones.
    """
    values = measure.tested(rows)
    known = np.flatnonzero(~np.isnan(values))
    if len(known) < 2 or np.ptp(values[known]) == 0:
        return None
    values, weights = values[known], weights[known]
    present, period = np.unique(periods.starts.searchsorted(known, "right") - 1, return_inverse=True)
    totals = np.bincount(period, weights).astype(np.float64)
    rates = np.bincount(period, weights * values) / totals
    overall = float(np.average(values, weights=weights))

    # An answer from the cache is another kind of request, where time is concerned.
    kind = rows["is_search"][known] + 2 * (rows["is_cached"][known] & measure.is_bursty)
    text = rows["query"][known]
    query = numbered(np.where((text != 0) & by_query, text, rows["row"][known] << 2) ^ kind)
    sizes = np.bincount(query, weights)
    # Rare queries do worse than common ones, whichever they are.
    group = numbered(np.log2(np.maximum(sizes[query], 1)).astype(np.int64) * 4 + kind)
    values = values - _means(values, weights, group)[group]
    shrinkage = 1 / (sizes + _variance_ratio(values - _means(values, weights, period)[period], weights, query))

    table = sparse.csr_array((weights, (query, period)))
    shared = sparse.diags_array(shrinkage) @ table
    inverse = np.linalg.inv(np.diag(totals) - (table.T @ shared).toarray())
    query_sums = np.bincount(query, weights * values)
    means = inverse @ (np.bincount(period, weights * values) - shared.T @ query_sums)
    centred = values - means[period]
    residuals = weights * (centred - (shrinkage * np.bincount(query, weights * centred))[query])
    variance = residuals @ centred / max(totals.sum() - len(totals), 1)

    # A session's requests are alike, so they tell less than as many from strangers would.
    by_session = np.bincount(numbered(rows["session"][known] ^ period), residuals)
    variance *= max(1.0, by_session @ by_session / max(residuals @ (residuals / weights), 1e-12))
    spread = np.full(len(totals), np.sqrt(max(variance, (measure.large_swing / 10) ** 2)))
    if measure.is_rate:
        # A few rare events in a small period are far less surprising than a normal curve would have it.
        between = (rates + overall) / 2
        spread *= np.sqrt(np.maximum(between * (1 - between) / (overall * (1 - overall)), 1))
    return Levels(present, totals, means, inverse * np.outer(spread, spread))


def _means(values: Values, weights: Values, groups: Places) -> Values:
    return np.asarray(np.bincount(groups, weights * values) / np.bincount(groups, weights), np.float64)


def _variance_ratio(values: Values, weights: Values, query: Places) -> float:
    """The variance within a query, over that between queries."""
    freedom = np.maximum(np.bincount(query, weights) - 1, 0).sum()
    total = np.average(values**2, weights=weights)
    within = weights @ (values - _means(values, weights, query)[query]) ** 2 / freedom if freedom >= 10 else total
    return float(np.clip(within / max(total - within, 1e-12), 0.02, 100))
