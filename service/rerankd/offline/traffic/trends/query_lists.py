"""The queries that lost most, and the commonest that went badly."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rerankd.index.scopes import unscoped
from rerankd.offline.evaluation.measures import Values
from rerankd.offline.reports.words import shortened
from rerankd.offline.traffic.ledger import Ledger
from rerankd.offline.traffic.trends.columns import QUERY_CHARS
from rerankd.offline.traffic.trends.measures import Watched
from rerankd.offline.traffic.trends.shifts import Timeline

_LISTED = 10
# A query is listed as having lost if its loss is at least this many standard errors.
_LEAST_ERRORS = 1.5


@dataclass(frozen=True, slots=True)
class CountedQuery:
    query: str
    request_count: int
    respelled_query: str | None = None


@dataclass(frozen=True, slots=True)
class QueryLoss:
    query: str
    before: float
    after: float
    requests_before: int
    requests_after: int
    # The commonest. None for an empty reply.
    first_hit_before: str | None
    first_hit_after: str | None


class QueryLists:
    def __init__(self, timeline: Timeline, ledger: Ledger) -> None:
        self._rows = timeline.rows
        self._weights = timeline.weights
        self._ledger = ledger
        self._keys, self._query = np.unique(self._rows["query"], return_inverse=True)

    def without_hits(self) -> list[CountedQuery]:
        return self._commonest(self._rows["empty"] == 1)

    def without_success(self) -> list[CountedQuery]:
        """Those that had hits, and never a success."""
        successes = np.bincount(self._query, self._rows["success"] == 1)
        return self._commonest(
            (self._rows["success"] == 0) & (self._rows["empty"] == 0) & (successes == 0)[self._query]
        )

    def respelled(self, respellings: Mapping[int, str]) -> list[CountedQuery]:
        return self._commonest(self._rows["is_respelled"], respellings)

    def losses(self, measure: Watched, baseline: int, start: int, end: int) -> list[QueryLoss]:
        """By how much more the later requests would have got at the query's earlier rate."""
        sides = (slice(baseline, start), slice(start, end))
        (weight_before, before), (weight_after, after) = (self._rates(measure, side) for side in sides)
        loss = (after - before) * measure.worse
        with np.errstate(divide="ignore", invalid="ignore"):
            pooled = (weight_before * before + weight_after * after) / (weight_before + weight_after)
            is_telling = loss >= _LEAST_ERRORS * np.sqrt(pooled * (1 - pooled) * (1 / weight_before + 1 / weight_after))
        losses = []
        for one in self._top(np.where(is_telling, loss * weight_after, 0)):
            earlier, later = (self._rows[side][self._query[side] == one] for side in sides)
            figures = (float(before[one]), float(after[one]), len(earlier), len(later))
            losses.append(QueryLoss(self._text(one), *figures, self._first_hit(earlier), self._first_hit(later)))
        return losses

    def _rates(self, measure: Watched, side: slice) -> tuple[Values, Values]:
        values = self._rows[measure.name][side]
        weights = self._weights[side] * ~np.isnan(values)
        totals, sums = (
            np.bincount(self._query[side], one, len(self._keys)).astype(np.float64)
            for one in (weights, weights * np.nan_to_num(values))
        )
        return totals, sums / np.maximum(totals, 1e-12)

    def _commonest(self, kept: NDArray[np.bool_], respellings: Mapping[int, str] = {}) -> list[CountedQuery]:
        counts = np.bincount(self._query, kept)
        return [
            CountedQuery(self._text(one), int(counts[one]), respellings.get(int(self._keys[one])))
            for one in self._top(np.bincount(self._query, self._weights * kept))
        ]

    def _top(self, scores: NDArray[np.number]) -> list[int]:
        scores = np.where(self._keys != 0, scores, 0)
        return [int(one) for one in np.argsort(-scores, kind="stable")[:_LISTED] if scores[one] > 0]

    def _text(self, one: int) -> str:
        return shortened(unscoped(self._ledger.text(int(self._keys[one])))[1], QUERY_CHARS)

    def _first_hit(self, rows: NDArray[np.void]) -> str | None:
        _, places, counts = np.unique(rows["first_hit"], return_index=True, return_counts=True)
        hits = self._ledger.shown(int(rows["row"][places[np.argmax(counts)]])).hits
        return hits[0].id if hits else None
