"""Reads one scope of a ledger, and keeps a tally for each query's successful documents and a sample of requests."""

import copy
import math
import random
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from rerankd.offline.learning.feedback.click_model import PairTally
from rerankd.offline.learning.feedback.request_weights import RequestWeights
from rerankd.offline.learning.usage import HALF_LIFE_S, PERIODS
from rerankd.offline.traffic.impressions import Impression
from rerankd.offline.traffic.joining import in_scope
from rerankd.offline.traffic.ledger import Ledger
from rerankd.records.feedback import Action

# The most requests that one session counts for: in all, and for one query or for one document.
_SESSION_LIMIT = 20
_REPEAT_LIMIT = 2
_SAMPLES_A_PERIOD = 3000
# Lighter requests are thinned out, so that a flood of them leaves room in the sample for the others.
_LEAST_SAMPLE_WEIGHT = 0.1
# More views than this say little more about the click model.
_MAX_VIEWS = 30
_VERDICTS: dict[str, int] = {Action.HELPFUL: 1, Action.CONVERSION: 1, Action.NOT_HELPFUL: -1}


class SampledRequest(NamedTuple):
    """A request that had a success."""

    impression: Impression
    weight: float
    # Whether its query had been asked in an earlier period.
    repeated: bool


@dataclass
class Successes:
    """Each success of a request with a text, and each "not helpful", which has a negative weight."""

    # Its time, its weight and its rank.
    values: "array[float]" = field(default_factory=lambda: array("d"))
    # Its query, and its document's number.
    keys: "array[int]" = field(default_factory=lambda: array("q"))
    numbers: dict[str, int] = field(default_factory=dict)

    def add(self, one: Impression, rank: int, weight: float) -> None:
        assert one.query is not None
        self.values.extend((one.time_unix_s, weight, one.shown.offset + rank + 1))
        self.keys.extend((one.query, self.numbers.setdefault(one.shown.hits[rank].id, len(self.numbers))))


@dataclass
class Tallies:
    period_starts_s: list[float]
    newest_s: float
    successes: Successes = field(default_factory=Successes)
    # For the traffic up to the end of each period: by query, and then by document.
    by_period: list[dict[int, dict[str, PairTally]]] = field(default_factory=lambda: [{} for _ in range(PERIODS)])
    # For `fit_click_model`, from the periods that are not held out.
    patterns: Counter[tuple[int, int, int]] = field(default_factory=Counter)
    samples: list[list[SampledRequest]] = field(default_factory=lambda: [[] for _ in range(PERIODS)])
    request_count: int = 0
    successful_count: int = 0
    outage_count: int = 0
    textless_count: int = 0
    query_count: int = 0


def tally(ledger: Ledger, scope: str) -> Tallies:
    reader = _Reader(ledger, scope)
    for query, impressions in groupby(ledger.join.impressions(scope), attrgetter("query")):
        reader.add(query, impressions)
    return reader.found


class _Reader:
    def __init__(self, ledger: Ledger, scope: str) -> None:
        self._request_weights = weights = RequestWeights(ledger, scope)
        starts_s = [weights.first_s, *weights.period_starts_s]
        self.found = Tallies(starts_s, weights.newest_s, outage_count=weights.outage_count)
        self._random = random.Random(0)
        self._offered = [0] * PERIODS

        def counts(sql: str, least: int) -> Iterator[tuple[int, Any, int]]:
            """Only the sessions that pass a limit are held in memory."""
            for session, key, count in ledger.database.execute(f"{sql} GROUP BY 1, 2 HAVING n > ?", (scope, least)):
                yield in_scope(session, scope), key, count

        sizes = counts("SELECT session, NULL, count(*) n FROM requests WHERE scope = ?", _SESSION_LIMIT)
        self._sizes = {session: count for session, _, count in sizes}
        repeats = (
            "SELECT session, query, count(*) n FROM requests WHERE scope = ? AND query NOTNULL",
            "SELECT session, hit_id(r.shown, e.doc_id), count(DISTINCT request_id) n "
            "FROM requests r JOIN events e USING (request_id) WHERE scope = ? AND e.caller IN (r.caller, '*')",
        )
        self._repeats = {(session, key): count for sql in repeats for session, key, count in counts(sql, _REPEAT_LIMIT)}

    def add(self, query: int | None, impressions: Iterator[Impression]) -> None:
        """One query's requests, from the earliest."""
        found = self.found
        documents: dict[str, PairTally] = defaultdict(PairTally)
        first_period = None
        open_period = 0
        for served in impressions:
            # Users take what is put first, so that is no evidence that a pinned document is good.
            one = served.without_pins()
            successes = one.successes
            found.request_count += 1
            if successes:
                found.successful_count += 1
            if query is None:
                found.textless_count += 1
            if not (bounded := self._request_weights.of(one.row)):
                continue
            period = bisect_right(self._request_weights.period_starts_s, one.time_unix_s)
            if first_period is None:
                first_period = period
            weights = self._weights(one, bounded)
            if successes and not served.shown.offset:  # a later page cannot be sorted again by itself
                weight = min(weights[rank] for rank in successes)
                self._sample(period, SampledRequest(one, weight, repeated=first_period < period))
            if query is not None and not one.shown.positional_ids:
                self._close(query, documents, range(open_period, period))
                open_period = period
                self._count(one, weights, documents)
        if query is not None:
            found.query_count += 1
            self._close(query, documents, range(open_period, PERIODS))

    def _count(self, one: Impression, weights: Sequence[float], documents: Mapping[str, PairTally]) -> None:
        fading = 0.5 ** (max(self._request_weights.newest_s - one.time_unix_s, 0) / HALF_LIFE_S)
        for rank, hit in enumerate(one.shown.hits):
            weight = weights[rank] * fading
            pair = documents[hit.id]
            pair.views += weight
            pair.log_ranks += weight * math.log(one.shown.offset + rank + 1)
            if actions := one.actions.get(rank):
                verdict = sum(_VERDICTS.get(action, 0) for action in actions)
                pair.verdicts += weight * max(min(verdict, 1), -1)
                if rank in one.successes:
                    pair.successes += weight
                if hit.id:
                    self.found.successes.add(one, rank, weights[rank] if rank in one.successes else -weights[rank])

    def _weights(self, one: Impression, bounded: float) -> list[float]:
        """For each hit."""
        asked = self._repeats.get((one.session, one.query), 1)
        weight = min(bounded, _SESSION_LIMIT / self._sizes.get(one.session, 1), _REPEAT_LIMIT / asked)
        weights = [weight] * len(one.shown.hits)
        for rank in one.actions:
            weights[rank] = min(weight, _REPEAT_LIMIT / self._repeats.get((one.session, one.shown.hits[rank].id), 1))
        return weights

    def _close(self, query: int, documents: Mapping[str, PairTally], periods: Sequence[int]) -> None:
        """Notes the totals so far as those at the end of these periods."""
        if not periods or not documents:
            return
        tallies = {doc_id: one for doc_id, one in documents.items() if doc_id and one.views}
        if successful := {doc_id: copy.copy(one) for doc_id, one in tallies.items() if one.successes}:
            for period in periods:
                self.found.by_period[period][query] = successful
        if PERIODS - 2 in periods:
            for one in tallies.values():
                shrink = min(_MAX_VIEWS / one.views, 1.0)
                self.found.patterns[round(one.rank), round(one.views * shrink), round(one.successes * shrink)] += 1

    def _sample(self, period: int, sample: SampledRequest) -> None:
        if sample.weight < _LEAST_SAMPLE_WEIGHT:
            if self._random.random() * _LEAST_SAMPLE_WEIGHT >= sample.weight:
                return
            sample = sample._replace(weight=_LEAST_SAMPLE_WEIGHT)
        self._offered[period] += 1
        if len(kept := self.found.samples[period]) < _SAMPLES_A_PERIOD:
            kept.append(sample)
        elif (place := self._random.randrange(self._offered[period])) < _SAMPLES_A_PERIOD:
            kept[place] = sample
