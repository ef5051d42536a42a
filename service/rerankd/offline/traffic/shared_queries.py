"""Whether an experiment's variants ordered anything differently, by the queries that both were asked."""

from array import array
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rerankd.offline.traffic.impressions import Impression

_NO_TEXT = 0


@dataclass(frozen=True, slots=True)
class SharedQueries:
    query_count: int
    request_count: int
    # Those for which one variant showed a page that the other never did.
    differing_count: int


class PageComparison:
    """Takes one experiment's requests, with each query's together."""

    def __init__(self) -> None:
        self._queries: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._shared = array("q")
        self._differing_count = 0
        self._query = _NO_TEXT
        # By variant, for that query.
        self._pages: dict[str, set[int]] = {}

    def add(self, variant: str, one: Impression) -> None:
        query = _NO_TEXT if one.query is None else one.query
        self._queries[variant].append(query)
        if query != self._query:
            self._close_query()
            self._query = query
        if query != _NO_TEXT:
            page = (one.shown.offset, *((hit.id, hit.passage) for hit in one.shown.hits))
            self._pages.setdefault(variant, set()).add(hash(page))

    def are_shared(self, variant: str) -> NDArray[np.bool_]:
        """For each of its requests, whether the other variant had that query too."""
        self._close_query()
        return np.isin(np.array(self._queries[variant], np.int64), self._shared)

    def summary(self) -> SharedQueries:
        request_count = sum(int(self.are_shared(variant).sum()) for variant in self._queries)
        return SharedQueries(len(self._shared), request_count, self._differing_count)

    def _close_query(self) -> None:
        if len(self._pages) == 2:
            self._shared.append(self._query)
            first, second = self._pages.values()
            if first != second:
                self._differing_count += 1
        self._pages = {}
