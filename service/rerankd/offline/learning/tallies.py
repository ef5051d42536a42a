"""Reads a ledger once, and keeps a tally for each query's successful documents and a bounded sample of requests."""

import math
import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from rerankd.offline.learning.click_model import PairTally
from rerankd.offline.reports.progress import progress
from rerankd.offline.traffic.impressions import Impression
from rerankd.offline.traffic.ledger import Ledger
from rerankd.records.feedback import Action

HALF_LIFE_S = 90 * 86_400
# Traffic is cut into periods with equally many requests, and the last is held out.
PERIODS = 5
# The most requests that one session counts for: in all, and for one query or for one document.
_SESSION_SAY, _REPEAT_SAY = 20, 2
_SAMPLES_A_PERIOD = 3000
# More views than this say little more about the click model.
_MAX_VIEWS = 30
_VERDICTS: dict[str, int] = {Action.HELPFUL: 1, Action.CONVERSION: 1, Action.NOT_HELPFUL: -1}


class KeptRequest(NamedTuple):
    """A request that had a success."""

    impression: Impression
    weight: float
    # Whether its query had been asked in an earlier period.
    repeated: bool


@dataclass
class Tallies:
    # For the traffic up to the end of each period: by query, and then by document.
    by_period: list[dict[int, dict[str, PairTally]]] = field(default_factory=lambda: [{} for _ in range(PERIODS)])
    # For `fit_click_model`, from the periods that are not held out.
    patterns: Counter[tuple[int, int, int]] = field(default_factory=Counter)
    samples: list[list[KeptRequest]] = field(default_factory=lambda: [[] for _ in range(PERIODS)])
    successful: list[int] = field(default_factory=lambda: [0] * PERIODS)
    request_count: int = 0
    textless_count: int = 0
    query_count: int = 0


def tally(ledger: Ledger) -> Tallies:
    reader = _Reader(ledger)
    with progress("Counting feedback", ledger.request_count()) as advance:
        for query, impressions in groupby(ledger.impressions(), attrgetter("query")):
            advance(reader.add(query, impressions))
    return reader.found


class _Reader:
    def __init__(self, ledger: Ledger) -> None:
        self.found, self._random, execute = Tallies(), random.Random(0), ledger.database.execute
        self._ends = [ledger.time_at(number / PERIODS) for number in range(1, PERIODS)]
        self._newest = ledger.time_at(1)
        # Only the sessions that pass a limit are held in memory.
        self._sizes = dict(execute(f"SELECT session, count(*) n FROM requests GROUP BY 1 HAVING n > {_SESSION_SAY}"))
        repeats = (
            "SELECT session, query, count(*) n FROM requests WHERE query NOTNULL GROUP BY 1, 2",
            "SELECT session, doc_id, count(DISTINCT request_id) n FROM events JOIN requests USING (request_id) "
            "GROUP BY 1, 2",
        )
        self._repeats = {row[:2]: row[2] for sql in repeats for row in execute(f"{sql} HAVING n > {_REPEAT_SAY}")}

    def add(self, query: int | None, impressions: Iterator[Impression]) -> int:
        """One query's requests, from the earliest. Returns how many."""
        found, count, first_period, done = self.found, 0, None, 0
        documents: dict[str, list[float]] = {}
        for one in impressions:
            period, count = bisect_right(self._ends, one.time_unix_s), count + 1
            first_period = period if first_period is None else first_period
            weights, successes = self._weights(one), one.successes
            if successes and not one.shown.offset:  # a later page cannot be sorted again by itself
                self._sample(period, KeptRequest(one, min(weights[rank] for rank in successes), first_period < period))
            if query is None or one.shown.positional_ids:
                continue
            self._close(query, documents, range(done, done := period))
            fading = 0.5 ** (max(self._newest - one.time_unix_s, 0) / HALF_LIFE_S)
            for rank, (hit, weight) in enumerate(zip(one.shown.hits, weights, strict=True)):
                totals, weight = documents.setdefault(hit.id, [0.0] * 4), weight * fading
                totals[0] += weight
                totals[3] += weight * math.log(one.shown.offset + rank + 1)
                if actions := one.actions.get(rank):
                    totals[1] += weight * (rank in successes)
                    totals[2] += weight * max(min(sum(_VERDICTS.get(action, 0) for action in actions), 1), -1)
        found.request_count += count
        if query is None:
            found.textless_count += count
        else:
            found.query_count += 1
            self._close(query, documents, range(done, PERIODS))
        return count

    def _weights(self, one: Impression) -> list[float]:
        """For each hit."""
        asked = self._repeats.get((one.session, one.query), 1)
        weight = min(1.0, _SESSION_SAY / self._sizes.get(one.session, 1), _REPEAT_SAY / asked)
        weights = [weight] * len(one.shown.hits)
        for rank in one.actions:
            weights[rank] = min(weight, _REPEAT_SAY / self._repeats.get((one.session, one.shown.hits[rank].id), 1))
        return weights

    def _close(self, query: int, documents: dict[str, list[float]], periods: Sequence[int]) -> None:
        """Notes the totals so far as those at the end of these periods."""
        if not periods or not documents:
            return
        tallies = {doc_id: PairTally(*totals) for doc_id, totals in documents.items() if doc_id and totals[0]}
        if successful := {doc_id: one for doc_id, one in tallies.items() if one.successes}:
            for period in periods:
                self.found.by_period[period][query] = successful
        if PERIODS - 2 in periods:
            for one in tallies.values():
                shrink = min(_MAX_VIEWS / one.views, 1.0)
                self.found.patterns[round(one.rank), round(one.views * shrink), round(one.successes * shrink)] += 1

    def _sample(self, period: int, sample: KeptRequest) -> None:
        self.found.successful[period] += 1
        if len(kept := self.found.samples[period]) < _SAMPLES_A_PERIOD:
            kept.append(sample)
        elif (place := self._random.randrange(self.found.successful[period])) < _SAMPLES_A_PERIOD:
            kept[place] = sample
