"""Turns a measure's steps into what an operator asks: how much worse, since when, why, and is it over."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.traffic.trends.columns import LoggedRequests, Rows
from rerankd.offline.traffic.trends.marks import TrafficMark, find_marks
from rerankd.offline.traffic.trends.measures import SUCCESS, WATCHED, Watched, numbered, request_weights
from rerankd.offline.traffic.trends.periods import Periods, cut, levels
from rerankd.offline.traffic.trends.settings import MarkKind
from rerankd.offline.traffic.trends.silences import Silence, find_silences
from rerankd.offline.traffic.trends.steps import LEAST_REQUESTS, LevelSegments, segment
from rerankd.offline.traffic.trends.window import TimeWindow

# A mark can be the cause if a step there fits the requests within this much of the best one, in log likelihood.
_PLAUSIBLE = 6.0
# A fall is over once at most this share of it is left.
_MENDED_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Shift:
    measure: Watched
    before: float
    after: float
    # Places of requests: it held `before` from the first, and `after` from the second up to the third.
    baseline: int
    start: int
    end: int
    # From the likeliest.
    causes: Sequence[TrafficMark]
    # True if `after` is what the earlier mix of queries would have got, since the plain figure hides the shift.
    is_adjusted: bool = False
    mended: int | None = None
    mended_by: Sequence[TrafficMark] = ()

    @property
    def is_fall(self) -> bool:
        return (self.after - self.before) * self.measure.worse > 0

    @property
    def is_alarm(self) -> bool:
        return self.is_fall and self.mended is None


@dataclass(frozen=True, slots=True)
class Timeline:
    """Its rows have no success where feedback is missing."""

    rows: Rows
    weights: Values
    marks: Sequence[TrafficMark]
    silences: Sequence[Silence]
    periods: Periods

    @classmethod
    def of(cls, requests: LoggedRequests, window: TimeWindow) -> "Timeline":
        rows = requests.rows
        marks = find_marks(requests)
        silences = find_silences(rows, marks)
        for one in silences:
            rows["success"][one.start : one.end] = rows["reciprocal_rank"][one.start : one.end] = np.nan
        return cls(rows, request_weights(rows), marks, silences, cut(rows, marks, window))

    def summary(self, measure: Watched, start: int, end: int) -> float | None:
        return measure.summary(self.rows[start:end], self.weights[start:end])


def find_shifts(timeline: Timeline) -> list[Shift]:
    """Every fall, and the rises in success. The one to tell first is first."""
    found = [one for measure in WATCHED for one in shifts_in(timeline, measure) if one.is_fall or measure is SUCCESS]
    return sorted(found, key=lambda one: (not one.is_alarm, not one.is_fall, WATCHED.index(one.measure), -one.start))


def shifts_in(timeline: Timeline, measure: Watched, by_query: bool = True) -> Iterator[Shift]:
    if not (found := levels(timeline.rows, timeline.weights, timeline.periods, measure, by_query)):
        return
    segments = segment(found, timeline.periods, measure)
    edges = [*segments.starts.tolist(), len(timeline.rows)]
    badness = segments.levels * measure.worse
    # By segment, where it begins and why. The first has no such thing.
    onsets = {
        number: _onset(timeline, measure, edges[number - 1], edges[number], edges[number + 1], change)
        for number, change in enumerate(np.diff(segments.levels), 1)
    }
    told = set[int]()
    for number, (start, causes) in onsets.items():
        if number in told:
            continue
        # Replicas that take up one change at different moments make several steps of it.
        last = number
        while causes and last + 1 in onsets and causes[0] in onsets[last + 1][1] and _goes_on(badness, last):
            last += 1
            told.add(last)
        is_fall = badness[last] > badness[number - 1]
        usual = np.quantile(badness[:number], 0.5, weights=np.diff(edges)[:number], method="inverted_cdf")
        ends_a_good_spell = number > 1 and badness[last] - usual < _MENDED_SHARE * (badness[last] - badness[number - 1])
        if is_fall and ends_a_good_spell and (measure.is_bursty or not causes):
            continue
        mended = _mended(segments, badness, number - 1, last) if is_fall else None
        baseline = onsets[number - 1][0] if number > 1 else edges[0]
        end = onsets[last + 1][0] if last + 1 in onsets else edges[-1]
        before = timeline.summary(measure, baseline, start)
        after = timeline.summary(measure, onsets[last][0], end)
        if before is None or after is None:
            continue
        adjusted = measure.shifted(before, float(segments.levels[last] - segments.levels[number - 1]))
        if measure.matters(before, adjusted):
            is_hidden = (after - before) / (adjusted - before) < 0.5
            mend = onsets[mended] if mended else (None, ())
            yield Shift(
                measure, before, adjusted if is_hidden else after, baseline, start, end, causes, is_hidden, *mend
            )


def _goes_on(badness: Values, number: int) -> bool:
    """Whether the next step is in the same direction as the one into this segment."""
    return bool((badness[number] - badness[number - 1]) * (badness[number + 1] - badness[number]) > 0)


def _mended(segments: LevelSegments, badness: Values, before: int, fallen: int) -> int | None:
    """The first segment that is better than the one before it, and about as good as before the fall."""
    fall = badness[fallen] - badness[before]
    for earlier, later in pairwise(range(fallen, len(badness))):
        allowed = max(_MENDED_SHARE * fall, 2 * segments.error(before, later))
        if badness[later] < badness[earlier] and badness[later] - badness[before] <= allowed:
            return later
    return None


def _onset(
    timeline: Timeline, measure: Watched, first: int, step: int, end: int, change: float
) -> tuple[int, list[TrafficMark]]:
    """The request at which a step between two periods really began, and the marks that fit it."""
    rows, weights = timeline.rows[first:end], timeline.weights[first:end]
    values = measure.tested(rows)
    known = ~np.isnan(values)
    values, weights = np.nan_to_num(values), weights * known
    # Each query is taken at its own level, as far as its other requests show that.
    values -= np.average(values[: step - first], weights=weights[: step - first])
    stepped = change * (np.arange(first, end) >= step)
    unshifted = weights * (values - stepped)
    query = numbered(rows["query"])
    values -= (np.bincount(query, unshifted)[query] - unshifted) / (np.bincount(query, weights)[query] - weights + 2)
    scale = max(np.average((values - stepped) ** 2, weights=weights), change**2 / 4)

    # The log likelihood of a start at each request. Only the periods around the step are in doubt.
    fit = np.r_[0, -np.cumsum(weights * change * (values - change / 2))] / scale
    edges = np.r_[timeline.periods.starts, len(timeline.rows)]
    place = int(edges.searchsorted(step))
    low = max(int(edges[max(place - 4, 0)]), first + LEAST_REQUESTS // 2)
    high = max(min(int(edges[min(place + 4, len(edges) - 1)]), end - LEAST_REQUESTS // 2), low)
    best = low + int(np.argmax(fit[low - first : high - first + 1]))

    # In a large log, ordinary swings would otherwise pull a small step away from its mark.
    slack = min(measure.large_swing / 4, abs(change) / 4) * abs(change) / scale

    def fits(mark: TrafficMark) -> bool:
        if mark.complete < low or mark.start > high:
            return False
        at_mark = fit[max(mark.start - first, 0) : mark.complete - first + 1].max()
        return bool(fit[best - first] - at_mark <= _PLAUSIBLE + slack * abs(mark.start - best))

    kinds = list(MarkKind)
    causes = sorted(filter(fits, timeline.marks), key=lambda one: (kinds.index(one.kind), abs(one.start - best)))
    return (causes[0].start if causes and causes[0].start > first else best), causes
