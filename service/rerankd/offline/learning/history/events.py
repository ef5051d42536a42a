"""What each row of a history counts for, and when."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.learning.catalogue import Catalogue
from rerankd.offline.learning.usage import DAY_S, PERIODS, Events
from rerankd.offline.reports.words import counted
from rerankd.offline.traffic.history import History
from rerankd.records.feedback import Action

_WORTH = {Action.CLICK: 1.0, Action.CITED: 1.0, Action.HELPFUL: 2.0, Action.CONVERSION: 3.0, Action.NOT_HELPFUL: -2.0}
# An event's value multiplies its worth by at most this, or its inverse, against the median value of its action.
_MOST_VALUE_FACTOR = 2.0
# Without impressions, how fast attention falls with position cannot be measured. Real rates are mostly steeper.
_POSITION_DECAY = 0.5
_DEEPEST_POSITION = 10
# The most rows that a session counts for in a day: in all, and for one query and document.
_SESSION_LIMIT = 20
_REPEAT_LIMIT = 2
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class HistoryEvents:
    events: Events = field(default_factory=Events)
    # For each event.
    sessions: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    has_times: bool = True
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def events_of(history: History, catalogue: Catalogue | None, log_start_s: float) -> HistoryEvents:
    """Rows with no time are spread at random over the others' span, or else over the second before the request log."""
    notes = []
    present = catalogue.present(history.doc_ids) if catalogue else set(history.doc_ids)
    is_known = np.array([one in present for one in history.doc_ids], bool)[history.documents]
    if catalogue and (unknown := len(history) - int(is_known.sum())):
        example = history.doc_ids[history.documents[~is_known][0]]
        notes.append(
            f"{counted(unknown, 'row')} of history, of {len(history):,}, name a document that {catalogue.name} lacks, "
            f"such as {example[:80]!r}, and are left out."
        )
    weights = _worth(history) * _value_factors(history) * _position_factors(history) * _session_factors(history)
    rows, counts, draws = _spread(history, np.flatnonzero(is_known))

    times_s = history.times_unix_s[rows]
    is_timed = ~np.isnan(times_s)
    first_s, last_s = (times_s[is_timed].min(), times_s[is_timed].max()) if is_timed.any() else [log_start_s - 1] * 2
    # The draw also parts rows that have the same time, as all of one day's do if the file has only dates.
    times_s = np.where(is_timed, times_s + draws / 1000, first_s + draws * max(last_s - first_s, 1.0))
    clicks = np.where(weights[rows] > 0, counts, 0.0)
    events = Events(
        times_s, history.queries[rows], history.documents[rows], history.doc_ids, weights[rows] * counts, clicks
    )
    return HistoryEvents(events, history.sessions[rows], bool(is_timed.any()), history.skipped, notes)


def _worth(history: History) -> Values:
    return np.array([_WORTH[action] for action in Action])[history.actions]


def _value_factors(history: History) -> Values:
    factors = np.ones(len(history))
    each = history.values / np.maximum(history.counts, 1)
    for action in np.unique(history.actions):
        if (valued := (history.actions == action) & (each > 0)).any():
            factors[valued] = each[valued] / np.median(each[valued])
    return factors.clip(1 / _MOST_VALUE_FACTOR, _MOST_VALUE_FACTOR)


def _position_factors(history: History) -> Values:
    """A click far down says more, since fewer people looked there. On average an event still counts for 1."""
    factors = np.ones(len(history))
    if (placed := history.positions >= 1).any():
        factors[placed] = np.minimum(history.positions[placed], _DEEPEST_POSITION) ** _POSITION_DECAY
        factors[placed] /= factors[placed].mean()
    return factors


def _session_factors(history: History) -> Values:
    days = np.nan_to_num(history.times_unix_s // DAY_S).astype(np.int64)
    visits = _mixed(history.sessions, days)
    repeats = _sizes(_mixed(visits, history.queries, history.documents, history.actions))
    factors = np.minimum(_REPEAT_LIMIT / repeats, 1.0)
    return np.asarray(factors * np.minimum(_SESSION_LIMIT / _sizes(visits, factors), 1.0))


def _spread(history: History, rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], Values, Values]:
    """Each event's row, its count, and a draw from 0 to 1 that is the same for all of a session.

    Totals with no time, or with very few, are dealt out, or no pair would be seen both earlier and later.
    """
    times_s = history.times_unix_s[rows]
    is_total = (np.isnan(times_s) | (len(np.unique(times_s)) < PERIODS)) & (history.counts[rows] > 1)
    single = rows[~is_total]
    totals = rows[is_total]
    dealt = np.random.default_rng(0).multinomial(history.counts[totals].astype(np.int64), [1 / PERIODS] * PERIODS)
    places, periods = np.nonzero(dealt)
    rows = np.concatenate([single, totals[places]])
    draws = _mixed(history.sessions[rows]) / 2.0**64
    draws[len(single) :] = (periods + draws[len(single) :]) / PERIODS
    return rows, np.concatenate([history.counts[single], dealt[places, periods]]).astype(np.float64), draws


def _mixed(*columns: NDArray[np.integer]) -> NDArray[np.uint64]:
    """A hash of each row."""
    found = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        found = (found + column.astype(np.uint64) + np.uint64(1)) * _MIXER
        found = (found ^ (found >> np.uint64(32))) * _MIXER
    return found


def _sizes(keys: NDArray[np.uint64], weights: Values | None = None) -> Values:
    """For each row, how many have its key."""
    groups = np.unique(keys, return_inverse=True)[1]
    return np.asarray(np.bincount(groups, weights)[groups], np.float64)
