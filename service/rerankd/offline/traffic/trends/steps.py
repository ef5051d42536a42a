"""Finds lasting steps in a measure's levels, against both sampling error and the swings that real traffic has.

The swings are random effects: of the day, of the time of day, and of the day of the week. A short log cannot say how
large they are, so each test is averaged over sizes, weighted by a prior and by how well each fits the log.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import ndtr, softmax

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.evaluation.statistics import ALPHA
from rerankd.offline.traffic.trends.marks import Places
from rerankd.offline.traffic.trends.measures import Watched
from rerankd.offline.traffic.trends.periods import Levels, Periods

# For each kind of swing: its standard deviations, in units of a measure's large swing, and their prior chances.
_DAILY = {0: 0.5, 0.25: 0.25, 0.5: 0.17, 1: 0.075, 2: 0.005}
_HOURLY = {0: 0.6, 0.4: 0.35, 1.2: 0.05}
_WEEKLY = {0: 0.6, 0.8: 0.35, 2.5: 0.05}
_SIZES = np.array(list(product(_DAILY, _HOURLY, _WEEKLY))) ** 2
_LOG_PRIOR = np.log([np.prod(one) for one in product(_DAILY.values(), _HOURLY.values(), _WEEKLY.values())])
_DRIFT_S = 3 * 3600
# Another process can slow a server for some minutes, which a longer log averages out and a shorter one cannot.
_BURST_S = 1800
_BURST_SIZE = 1.8
# Each side of a step needs this many requests.
LEAST_REQUESTS = 10
_MOST_STEPS = 8


@dataclass(frozen=True, slots=True)
class LevelSegments:
    """The stretches between steps."""

    # The place of each one's first request.
    starts: Places
    # Against the first one's, on the scale that the measure is tested on.
    levels: Values
    covariance: Values

    def error(self, one: int, other: int) -> float:
        """The standard error of the difference between two."""
        cells = self.covariance
        return float(np.sqrt(max(cells[one, one] + cells[other, other] - 2 * cells[one, other], 0)))


def segment(levels: Levels, periods: Periods, measure: Watched) -> LevelSegments:
    """Adds the likeliest step, or pair of steps there and back, for as long as one is beyond chance."""
    count = len(levels.means)
    swings = np.tensordot(_SIZES, _correlations(periods, levels.periods, measure.is_bursty), 1)
    covariances = levels.covariance + measure.large_swing**2 * swings
    if measure.is_bursty:
        covariances += (_BURST_SIZE * measure.large_swing) ** 2 * _bursts(periods.times_unix_s[levels.periods])
    precisions = np.linalg.inv(covariances)
    log_weights = _LOG_PRIOR - np.linalg.slogdet(covariances)[1] / 2
    steps = [0]
    while True:
        design = (np.arange(count)[:, None] >= np.array(steps)).astype(np.float64)
        weighted = precisions @ design
        information = design.T @ weighted
        uncertainty = np.linalg.inv(information)
        fitting = uncertainty @ weighted.transpose(0, 2, 1)
        residual = precisions - weighted @ fitting
        # The restricted likelihood of each size of swings, with the steps so far.
        fits = log_weights - (np.linalg.slogdet(information)[1] + residual @ levels.means @ levels.means) / 2
        found = _next_steps(levels, periods.shares[levels.periods], measure, steps, residual, fits)
        if not found or len(steps) > _MOST_STEPS:
            break
        steps = sorted({*steps, *found})

    chances = softmax(fits)
    adding = np.tril(np.ones((len(steps), len(steps))))
    adding[:, 0] = 0
    starts = periods.starts[levels.periods[steps]]
    covariance = adding @ np.tensordot(chances, uncertainty, 1) @ adding.T
    return LevelSegments(starts, adding @ (chances @ (fitting @ levels.means)), covariance)


def _correlations(periods: Periods, kept: Places, is_bursty: bool) -> Values:
    def gaps(values: Values | Places) -> Values:
        return np.asarray(np.abs(np.subtract.outer(values[kept], values[kept])), np.float64)

    hours = gaps(periods.hours)
    hourly = (np.exp(-gaps(periods.times_unix_s) / _DRIFT_S) + np.exp(2 * (np.cos(hours * np.pi / 12) - 1))) / 2
    if is_bursty:
        hourly += np.eye(len(kept)) / 2
    is_weekend = periods.weekdays[kept] >= 5
    weekly = np.outer(is_weekend, is_weekend) + (gaps(periods.weekdays) == 0) / 16
    return np.array([gaps(periods.days) == 0, hourly, weekly], np.float64)


def _bursts(times_unix_s: Values) -> Values:
    span_s = max(float(np.ptp(times_unix_s)), 1e-3)
    gaps_s = np.abs(np.subtract.outer(times_unix_s, times_unix_s))
    correlations = np.exp(-3 * gaps_s / span_s) + np.eye(len(gaps_s)) / 3
    return np.asarray(correlations * min(_BURST_S / span_s, 1) ** 2, np.float64)


def _next_steps(
    levels: Levels, shares: Values, measure: Watched, steps: list[int], residual: Values, fits: Values
) -> list[int]:
    """Tests a shift of every run of periods, from `start` up to `end`, for every size of swings at once."""
    count = len(shares)
    start, end = np.triu_indices(count + 1, 1)
    passed = np.r_[0, np.cumsum(levels.request_weights)]
    edges = np.array([*steps, count])
    room = np.abs(passed[:, None] - passed[edges]).min(axis=1) >= LEAST_REQUESTS
    kept = (start > 0) & room[start] & (room[end] | (end == count)) & (passed[end] - passed[start] >= LEAST_REQUESTS)
    start, end = start[kept], end[kept]
    if not len(start):
        return []
    # A shift that is over by the log's end has two times to choose, and so more ways to be a fluke.
    share = shares[start] * np.r_[shares / shares.sum() / 4, 1][end]

    sums = np.pad(residual.cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0)))
    information = np.maximum(sums[:, end, end] + sums[:, start, start] - 2 * sums[:, start, end], 1e-12)
    scores = np.pad((residual @ levels.means).cumsum(1), ((0, 0), (1, 0)))
    z = (scores[:, end] - scores[:, start]) / np.sqrt(information)
    likelihood = fits[:, None] + (z**2 - np.log(information)) / 2
    rise = (softmax(likelihood, axis=0) * ndtr(-z)).sum(axis=0)
    is_real = np.minimum(rise, 1 - rise) < ALPHA * measure.alarm_share * share
    if not is_real.any():
        return []
    best = np.flatnonzero(is_real)[np.argmax(np.logaddexp.reduce(likelihood[:, is_real]) + np.log(share[is_real]))]
    return [int(one) for one in (start[best], end[best]) if one < count]
