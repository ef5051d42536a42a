"""What each of one scope's requests counts for, so that neither a flood of clicks nor an outage passes for evidence."""

import zlib
from array import array

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.evaluation.measures import Values
from rerankd.offline.learning.usage import PERIODS
from rerankd.offline.traffic.ledger import Ledger

# In one period, the most that a query counts for: in requests with feedback, and in all.
_QUERY_FEEDBACK = 10
_QUERY_REQUESTS = 200
# A document counts for this many requests in a period, or for as many as all the others if that is more.
_DOCUMENT_FEEDBACK = 20
# A burst counts for as much as one session can.
_BURST_REQUESTS = 2
# It goes on while its feedback recurs within this many of the query's requests.
_BURST_GAP = 20
# Real users leave more gaps than this.
_UNBROKEN_SHARE = 0.98
# A burst or an outage is a run that is at least this long, and this many times what is usual.
_LEAST_RUN = 50
_UNUSUAL = 20

Numbers = NDArray[np.int64]


class RequestWeights:
    """Its arrays have one value for each request, from the earliest."""

    def __init__(self, ledger: Ledger, scope: str) -> None:
        times = array("d")
        numbers = array("q")
        events = array("q")
        for place, (row, time_unix_s, query, doc_ids) in enumerate(ledger.join.outlines(scope)):
            times.append(time_unix_s)
            # A request with no text is a query by itself.
            numbers.extend((row, row if query is None else query))
            for doc_id in doc_ids:
                events.extend((place, zlib.crc32(doc_id.encode())))
        rows, self._queries = np.array(numbers, np.int64).reshape(-1, 2).T
        self._event_requests, self._event_documents = np.array(events, np.int64).reshape(-1, 2).T
        self._has_feedback = np.bincount(self._event_requests, minlength=len(rows)) > 0

        weights = self._without_bursts()
        ordinary = np.flatnonzero(weights == 1)
        weights[ordinary[_in_outage(self._has_feedback[ordinary])]] = 0
        # The bounds apply to the cut too, or one query could fill every period.
        totals = np.cumsum(self._bounded(weights, np.zeros(len(rows), np.int64), PERIODS))
        starts = np.searchsorted(totals, totals[-1] * np.arange(1, PERIODS) / PERIODS, side="right")
        self.period_starts_s = [times[min(start, len(times) - 1)] for start in starts.tolist()]
        weights = self._bounded(weights, np.searchsorted(self.period_starts_s, times, side="right"), 1)
        self.first_s = times[0]
        self.newest_s = times[np.flatnonzero(weights).max(initial=0)]
        self.outage_count = int(np.count_nonzero(weights == 0))

        by_row = np.argsort(rows)
        self._rows = rows[by_row]
        self._weights = weights[by_row]

    def of(self, row: int) -> float:
        return float(self._weights[self._rows.searchsorted(row)])

    def _without_bursts(self) -> Values:
        """A burst is one query that gets feedback on one document again and again.

        A query that is merely popular does so all through the log, and with gaps. A burst is sudden, or has none.
        """
        weights = np.ones(len(self._queries))
        if not self._has_feedback.any():
            return weights
        # Each request's place when they are sorted by query, and then by time.
        by_query = np.argsort(self._queries, kind="stable")
        places = np.argsort(by_query)
        order = np.lexsort((places[self._event_requests], self._event_documents))
        requests = self._event_requests[order]
        documents = self._event_documents[order]
        queries = self._queries[requests]
        same_pair = (documents[1:] == documents[:-1]) & (queries[1:] == queries[:-1])
        goes_on = same_pair & (np.diff(places[requests]) <= _BURST_GAP)
        starts = np.flatnonzero(np.r_[True, ~goes_on])
        lengths = np.diff(starts, append=len(requests))
        usual = np.median(np.unique(self._queries[self._has_feedback], return_counts=True)[1])
        bursts = lengths > max(_LEAST_RUN, _UNUSUAL * usual)
        for start, length in zip(starts[bursts], lengths[bursts], strict=True):
            first = requests[start]
            last = requests[start + length - 1]
            during = by_query[places[first] : places[last] + 1]
            others_during = last - first + 1 - len(during)
            is_sudden = others_during <= (len(weights) - len(during)) / 2
            if is_sudden or length >= _UNBROKEN_SHARE * len(during):
                weights[during] = np.minimum(weights[during], _BURST_REQUESTS / length)
        return weights

    def _bounded(self, weights: Values, periods: Numbers, length: int) -> Values:
        """Each of `periods` is as long as `length` ordinary ones.

        All of a query's requests shrink together, which keeps its click rates.
        """
        for counted, most in ((self._has_feedback, _QUERY_FEEDBACK), (True, _QUERY_REQUESTS)):
            totals = _totals(np.where(counted, weights, 0.0), periods, self._queries)
            weights = weights * (most * length / np.maximum(totals, most * length))

        theirs = weights[self._event_requests]
        their_periods = periods[self._event_requests]
        totals = _totals(theirs, their_periods, self._event_documents)
        others = np.bincount(their_periods, theirs)[their_periods] - totals
        most_each = np.maximum(others, _DOCUMENT_FEEDBACK * length)
        shares = np.ones(len(weights))
        np.minimum.at(shares, self._event_requests, most_each / np.maximum(totals, most_each))
        return weights * shares


def _in_outage(has_feedback: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The requests after the last feedback, and those in a silence that is too long for chance."""
    places = np.flatnonzero(has_feedback)
    if not len(places):
        return ~has_feedback
    silences = np.diff(places, prepend=-1)
    is_outage = np.r_[silences > max(_LEAST_RUN, _UNUSUAL * np.median(silences)), True]
    return np.asarray(is_outage[np.searchsorted(places, np.arange(len(has_feedback)))] & ~has_feedback)


def _totals(values: Values, periods: Numbers, keys: Numbers) -> Values:
    """For each value, the sum of those that have its period and its key."""
    groups = np.unique(keys, return_inverse=True)[1] * PERIODS + periods
    return np.asarray(np.bincount(groups, values)[groups], np.float64)
