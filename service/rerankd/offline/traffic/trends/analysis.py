"""Reads a log, and works out everything that `rerankd traffic` says of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from rerankd.common.errors import InputError
from rerankd.offline.traffic.joining import Fate
from rerankd.offline.traffic.ledger import Ledger
from rerankd.offline.traffic.trends.columns import Categories, ColumnWriter
from rerankd.offline.traffic.trends.measures import EMPTY, SUCCESS, WATCHED, Watched, latency_quantile
from rerankd.offline.traffic.trends.periods import SHORT_LOG_S, days_of
from rerankd.offline.traffic.trends.query_lists import CountedQuery, QueryLists, QueryLoss
from rerankd.offline.traffic.trends.shifts import Shift, Timeline, find_shifts, shifts_in
from rerankd.offline.traffic.trends.steps import LEAST_REQUESTS
from rerankd.offline.traffic.trends.window import TimeWindow
from rerankd.records.reading import COLLECTION

_MOST_PARTS = 24


@dataclass(frozen=True, slots=True)
class Stretch:
    """A day, or a part of a short log."""

    start: int
    end: int
    # By the name of what is watched, and under "latency_p95_ms".
    values: Mapping[str, float | None]
    # From the commonest, the number of requests that had each.
    degradations: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Losses:
    """Between the requests before `start` and those from it."""

    measure: Watched
    start: int
    queries: Sequence[QueryLoss]


@dataclass(frozen=True, kw_only=True)
class TrafficTrends:
    window: TimeWindow
    timeline: Timeline
    # Whether the window leaves out earlier requests.
    has_earlier: bool
    shifts: Sequence[Shift]
    # A fall in success that is only a change in what people ask.
    mix_shift: Shift | None
    # Of the requests from the first shift's start to its end.
    shift_degradations: Mapping[str, int]
    days: Sequence[Stretch]
    # Only for a log that is too short for its days to show much.
    parts: Sequence[Stretch]
    losses: Losses | None
    without_hits: Sequence[CountedQuery]
    without_success: Sequence[CountedQuery]
    respelled: Sequence[CountedQuery]
    fates: Mapping[Fate, int]
    skipped: Mapping[str, int]
    table_notes: Sequence[str]

    @property
    def is_worse(self) -> bool:
        return any(one.is_alarm for one in self.shifts)

    def time_unix_s(self, place: int) -> float:
        rows = self.timeline.rows
        return float(rows["time_unix_s"][min(place, len(rows) - 1)])

    def when(self, place: int) -> str:
        times = self.timeline.rows["time_unix_s"]
        return self.window.when(self.time_unix_s(place), with_seconds=times[-1] - times[0] < 3600)


def analyse(ledger: Ledger, logs: Sequence[Path], tables: Sequence[Path], window: TimeWindow) -> TrafficTrends:
    """The ledger must be new."""
    writer = ColumnWriter(window)
    ledger.read(logs, tables, takes_history=False, watcher=writer)
    if not ledger.request_count():
        raise InputError(_why_empty(writer, window))
    requests = writer.joined(ledger.join)
    timeline = Timeline.of(requests, window)
    shifts = find_shifts(timeline)
    mix_shift = None
    if not any(one.is_fall and one.measure is SUCCESS for one in shifts):
        mix_shift = next((one for one in shifts_in(timeline, SUCCESS, by_query=False) if one.is_alarm), None)

    times = timeline.rows["time_unix_s"]
    reasons = requests.categories["degradations"]
    day_starts = times.searchsorted([window.start_of(day) for day in days_of(timeline.rows, window)]).tolist()
    part_starts = _part_starts(timeline) if times[-1] - times[0] < SHORT_LOG_S else []
    lists = QueryLists(timeline, ledger)
    return TrafficTrends(
        window=window,
        timeline=timeline,
        has_earlier=writer.first_unix_s < window.since_unix_s,
        shifts=shifts,
        mix_shift=mix_shift,
        shift_degradations=_degradations(reasons, shifts[0].start, shifts[0].end) if shifts else {},
        days=_stretches(timeline, reasons, day_starts),
        parts=_stretches(timeline, reasons, part_starts),
        losses=_losses(timeline, shifts, day_starts[-1], lists),
        without_hits=lists.without_hits(),
        without_success=lists.without_success(),
        respelled=lists.respelled(writer.respellings),
        fates=ledger.join.fates(),
        skipped=ledger.tables.skipped(),
        table_notes=[*ledger.tables.reading_notes(), *ledger.tables.notes()],
    )


def _why_empty(writer: ColumnWriter, window: TimeWindow) -> str:
    if writer.first_unix_s > writer.last_unix_s:
        collection = f"the collection {COLLECTION.get()!r}" if COLLECTION.get() else "the default collection"
        return f"the log has no request to {collection}"
    first, last = window.when(writer.first_unix_s), window.when(writer.last_unix_s)
    return f"no request is within --since and --until; the log runs from {first} to {last}"


def _part_starts(timeline: Timeline) -> list[int]:
    """At the marks, and at the other cuts where that leaves enough requests for a rate to mean something."""
    count = len(timeline.rows)
    starts = {0, *(one.start for one in timeline.marks[-_MOST_PARTS // 2 :])}
    least = max(3 * LEAST_REQUESTS, count // _MOST_PARTS)
    for start in timeline.periods.starts.tolist():
        if all(abs(start - other) >= least for other in (*starts, count)):
            starts.add(start)
    return sorted(starts)


def _stretches(timeline: Timeline, reasons: Categories, starts: Sequence[int]) -> list[Stretch]:
    stretches = []
    for start, end in pairwise([*starts, len(timeline.rows)]):
        values = {one.name: timeline.summary(one, start, end) for one in WATCHED}
        values["latency_p95_ms"] = latency_quantile(timeline.rows[start:end], timeline.weights[start:end], 0.95)
        stretches.append(Stretch(start, end, values, _degradations(reasons, start, end)))
    return stretches


def _degradations(reasons: Categories, start: int, end: int) -> dict[str, int]:
    counts = Counter[str]()
    for code, count in enumerate(np.bincount(reasons.codes[start:end]).tolist()):
        counts.update(dict.fromkeys(reasons.values[code] if count else (), count))
    return dict(counts.most_common())


def _losses(timeline: Timeline, shifts: Sequence[Shift], last_day: int, lists: QueryLists) -> Losses | None:
    """Across the first fall. With none, across the last mark or midnight, since a few queries can break unnoticed."""
    measure = SUCCESS if timeline.rows["has_event"].any() else EMPTY
    if shifts and shifts[0].is_fall:
        fall = shifts[0]
        measure = measure if fall.measure.is_bursty else fall.measure
        return Losses(measure, fall.start, lists.losses(measure, fall.baseline, fall.start, fall.end))
    start = timeline.marks[-1].start if timeline.marks else last_day
    return Losses(measure, start, lists.losses(measure, 0, start, len(timeline.rows))) if start else None
