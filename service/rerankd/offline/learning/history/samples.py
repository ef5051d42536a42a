"""The events of one period that are searched for again."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.evaluation.measures import CUTOFF, Values
from rerankd.offline.fitting.lists import Measured
from rerankd.offline.learning.history.events import HistoryEvents
from rerankd.offline.learning.usage import PERIODS

# A query counts for at most this many events in a fit and in the gate, so that neither rests on the commonest few.
_QUERY_LIMIT = 10
_MAX_EVENTS = 20_000

# By query, the document ids of the first page.
Pages = dict[int, list[str]]


@dataclass(frozen=True, eq=False)
class EventSample:
    """Each array has a value for each event."""

    start_s: float
    queries: NDArray[np.int64]
    sessions: NDArray[np.int64]
    doc_ids: NDArray[np.str_]
    counts: Values
    weights: Values
    # What makes up for a common query's better chance of being in the sample. It is 1 for one that was asked once.
    shares: Values

    @property
    def asked(self) -> list[int]:
        return list(dict.fromkeys(self.queries.tolist()))

    def gains(self) -> dict[int, dict[str, float]]:
        found: dict[int, dict[str, float]] = {query: {} for query in self.asked}
        bounded = self._bounded().tolist()
        for query, doc_id, gain in zip(self.queries.tolist(), self.doc_ids.tolist(), bounded, strict=True):
            found[query][doc_id] = found[query].get(doc_id, 0.0) + gain
        return found

    def measured(self, pages: Pages, bounded: bool = False) -> Measured:
        """The reciprocal rank of each event's document, within the first page, times how many it stands for."""
        events = zip(self.queries.tolist(), self.doc_ids.tolist(), strict=True)
        ranks = [
            page.index(doc_id) + 1 if doc_id in (page := pages[query][:CUTOFF]) else np.inf for query, doc_id in events
        ]
        weights = self._bounded() if bounded else self.counts * self.shares
        quality = weights / weights.mean() / np.array(ranks)
        return Measured(quality, np.zeros(len(quality)), self.queries, self.sessions, self.doc_ids)

    def among(self, kept: NDArray[np.bool_]) -> "EventSample":
        columns = (self.queries, self.sessions, self.doc_ids, self.counts, self.weights, self.shares)
        return EventSample(self.start_s, *(column[kept] for column in columns))  # type: ignore[arg-type]

    def _bounded(self) -> Values:
        values = self.weights * self.shares
        groups = np.unique(self.queries, return_inverse=True)[1]
        return np.asarray(values * np.minimum(_QUERY_LIMIT / np.bincount(groups, values), 1.0)[groups])


def period_starts_s(history: HistoryEvents) -> list[float]:
    times_s = history.events.times_unix_s[history.events.counts > 0]
    return np.quantile(times_s, np.arange(PERIODS) / PERIODS).tolist()  # type: ignore[no-any-return]


def sample(history: HistoryEvents, period: int, query_count: int) -> EventSample:
    """Draws events at random until they have this many different queries, and takes all the events of those."""
    events = history.events
    start_s, end_s = [*period_starts_s(history), np.inf][period : period + 2]
    rows = np.flatnonzero((events.times_unix_s >= start_s) & (events.times_unix_s < end_s) & (events.counts > 0))
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_EVENTS]
    firsts = np.sort(np.unique(events.queries[rows], return_index=True)[1])
    drawn_share = firsts[query_count] / len(rows) if len(firsts) > query_count else 1.0
    rows = rows[np.isin(events.queries[rows], events.queries[rows[firsts[:query_count]]])]
    _, groups, sizes = np.unique(events.queries[rows], return_inverse=True, return_counts=True)
    shares = drawn_share / (1 - (1 - drawn_share) ** sizes[groups])
    doc_ids = np.array([events.doc_ids[number] for number in events.documents[rows].tolist()], np.str_)
    return EventSample(
        start_s,
        events.queries[rows],
        history.sessions[rows],
        doc_ids,
        events.counts[rows],
        events.weights[rows],
        shares,
    )
