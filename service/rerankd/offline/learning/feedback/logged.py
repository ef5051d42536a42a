"""One scope's logged requests, and what its click model makes of them. No other scope's clicks have any part in it."""

import math
from collections import Counter, defaultdict
from functools import cached_property

import numpy as np

from rerankd.offline.learning.feedback.click_model import fit_click_model
from rerankd.offline.learning.feedback.tallies import tally
from rerankd.offline.learning.usage import PERIODS, ByQuery, Events
from rerankd.offline.traffic.impressions import Shown
from rerankd.offline.traffic.ledger import Ledger

# A weaker vote would only take a place among a query's nearest from one that has something to say.
_LEAST_STRENGTH = 0.05
# A success far down a page counts for no more than one at this rank.
_DEEPEST_RANK = 10


class Logged:
    def __init__(self, ledger: Ledger, scope: str) -> None:
        self.scope = scope
        self.tallies = tally(ledger, scope)
        self.model = fit_click_model(self.tallies.patterns)

    @cached_property
    def usual(self) -> Shown | None:
        """A late request of the commonest kind. Searches come first, since their weights also suit a Rerank."""
        shown = [one.impression.shown for one in self.tallies.samples[-1]]
        kinds = [
            (one.call == "search", one.ranked, one.fingerprint, repr(one.arms), one.logit_spreads) for one in shown
        ]
        counts = Counter(kinds)
        return shown[kinds.index(max(counts, key=lambda kind: (kind[0], counts[kind])))] if shown else None

    @property
    def events(self) -> Events:
        """A success counts for more the fewer people saw its rank, and on average for its request's weight."""
        successes = self.tallies.successes
        times_s, weights, ranks = np.array(successes.values).reshape(-1, 3).T
        queries, documents = np.array(successes.keys, np.int64).reshape(-1, 2).T
        factors = 1 / self.model.seen(np.minimum(ranks, _DEEPEST_RANK))
        weights = weights * factors / (factors.mean() if len(factors) else 1.0)
        doc_ids = list(successes.numbers)
        return Events(times_s, queries, documents.astype(np.int32), doc_ids, weights, (weights > 0).astype(np.float64))

    @property
    def believed(self) -> list[tuple[float, ByQuery]]:
        """The strengths from the traffic up to the end of each period."""
        ends_s = [*self.tallies.period_starts_s[1:], math.inf]
        return [(ends_s[period], self._strengths(period)) for period in range(PERIODS)]

    def _strengths(self, period: int) -> ByQuery:
        queries = self.tallies.by_period[period]
        pairs = [(query, doc_id) for query, documents in queries.items() for doc_id in documents]
        strengths = self.model.strengths([queries[query][doc_id] for query, doc_id in pairs])
        by_query: dict[int, dict[str, float]] = defaultdict(dict)
        for (query, doc_id), strength in zip(pairs, strengths.tolist(), strict=True):
            if strength >= _LEAST_STRENGTH:
                by_query[query][doc_id] = round(strength, 3)
        return by_query
