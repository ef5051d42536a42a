"""Tells requests whose feedback is missing from those that nobody found useful."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rerankd.offline.traffic.trends.columns import Rows
from rerankd.offline.traffic.trends.marks import TrafficMark

# A run of requests with no event is no chance if it is this many times as long as the runs on both sides of it.
_LONG_RUN = 20
_NEARBY_RUNS = 20
_LEAST_REPEATS = 5
# Feedback that took longer was sent in a batch, which says nothing of how soon the next will come.
_BATCH_DELAY_S = 3600


@dataclass(frozen=True, slots=True)
class Silence:
    """`pending` is for the last requests, whose feedback may be on its way."""

    kind: Literal["missing", "pending"]
    start: int
    end: int


def find_silences(rows: Rows, marks: Sequence[TrafficMark]) -> list[Silence]:
    heard = np.flatnonzero(rows["has_event"])
    if not len(heard):
        return [Silence("missing", 0, len(rows))]
    silences = [Silence("missing", *run) for run in _long_runs(rows) if not _is_earned(rows, marks, *run)]
    waiting = _first_waiting(rows)
    quiet = int(heard[-1]) + 1
    if silences and silences[-1].end == len(rows):
        silences[-1] = Silence("missing", min(silences[-1].start, waiting), len(rows))
    elif not _is_earned(rows, marks, quiet, len(rows)) and min(waiting, quiet) < len(rows):
        silences.append(Silence("pending", min(waiting, quiet), len(rows)))
    return silences


def changed_first_hits(before: Rows, after: Rows) -> float | None:
    """Of the later requests whose query was also asked before, the share with a first hit that it never had then."""
    repeats = after[(after["query"] != 0) & np.isin(after["query"], before["query"])]
    if len(repeats) < _LEAST_REPEATS:
        return None
    seen = np.isin(repeats["query"] ^ repeats["first_hit"], before["query"] ^ before["first_hit"])
    return float(np.mean(~seen))


def _long_runs(rows: Rows) -> Iterator[tuple[int, int]]:
    # A bot's burst is one visitor who did not click, so only a change of session lengthens a run.
    steps = np.r_[0, np.cumsum((np.diff(rows["session"], prepend=0) != 0) | rows["has_event"])]
    edges = np.r_[-1, np.flatnonzero(rows["has_event"]), len(rows)]
    lengths = steps[edges[1:]] - steps[edges[:-1] + 1]
    for run in np.flatnonzero(lengths > _LONG_RUN):
        sides = (lengths[max(run - _NEARBY_RUNS, 0) : run], lengths[run + 1 : run + 1 + _NEARBY_RUNS])
        if lengths[run] > _LONG_RUN * max(side.mean() + 1 for side in sides if len(side)):
            yield int(edges[run]) + 1, int(edges[run + 1])


def _is_earned(rows: Rows, marks: Sequence[TrafficMark], start: int, end: int) -> bool:
    """Whether the replies changed as the feedback stopped, so that there may be nothing left to click."""
    if not 0 < start < end:
        return False
    before, during = rows[:start], rows[start:end]
    if (changed := changed_first_hits(before, during)) is not None:
        return changed >= 0.5
    # With no queries to compare, it takes a mark, and first hits that are mostly new.
    reach = _LONG_RUN / before["has_event"].mean()
    is_marked = any(one.start - reach <= start <= one.complete + 1 for one in marks)
    return is_marked and bool(np.isin(during["first_hit"], before["first_hit"]).mean() < 0.5)


def _first_waiting(rows: Rows) -> int:
    """The place of the first request that is nearer to the last feedback than feedback often takes to come."""
    timed = rows[(rows["feedback_delay_s"] > 0) & (rows["feedback_delay_s"] < _BATCH_DELAY_S)]
    if not len(timed):
        return len(rows)
    delays_s = timed["feedback_delay_s"].astype(np.float64)
    arrivals = timed["time_unix_s"] + delays_s
    horizon_unix_s = arrivals.max() - np.quantile(delays_s, 0.95)
    # Feedback that is sent in one batch after the requests has all come.
    recent = arrivals[timed["time_unix_s"] > horizon_unix_s]
    if 2 * np.count_nonzero(recent > rows["time_unix_s"][-1]) > len(recent):
        return len(rows)
    return int(rows["time_unix_s"].searchsorted(horizon_unix_s, "right"))
