"""What one scope's users and judges found useful for each query, as it stood at any time."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rerankd.index.memory.entries import Entries, Vote
from rerankd.offline.evaluation.measures import Values
from rerankd.offline.fitting.gate import beats
from rerankd.offline.fitting.lists import Mask, Measured

DAY_S = 86_400
# Traffic is cut into periods of equal weight, and the last is held out.
PERIODS = 5
HALF_LIFE_S = 90 * DAY_S
_OTHER_HALF_LIVES_S = tuple(days * DAY_S for days in (2, 4, 7, 14, 30, 365))
# This much of an event fades no faster than by default, so that a rare query keeps its old answers.
_LASTING_SHARE = 0.03
# A query's votes from history have half their full strength once it has had this many events.
_HALF_STRENGTH_EVENTS = 0.5
_LEAST_EVENTS = 0.001
_PLACES = 4
# A memory of this many takes about 100 MB to serve, and a learning of it stays under 1 GB.
MAX_QUERIES = 100_000
_MAX_TESTED_EVENTS = 100_000
# In mean reciprocal rank, for another half-life than the default.
_LEAST_GAIN = 0.001

# By a ledger's key for a query, and then by document id.
ByQuery = Mapping[int, Mapping[str, float]]


def text_keys_of(queries: NDArray[np.int64]) -> NDArray[np.uint64]:
    """A ledger's keys are text keys less 2**63, since SQLite's integers are signed."""
    return np.ascontiguousarray(queries).view(np.uint64) ^ np.uint64(2**63)


@dataclass(frozen=True, eq=False)
class Events:
    """Times that a document was useful for a query. Each array has a value for each."""

    times_unix_s: Values = field(default_factory=lambda: np.zeros(0))
    queries: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    # Positions in `doc_ids`.
    documents: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    doc_ids: Sequence[str] = ()
    # What it counts for in a memory. That of "not helpful" is negative.
    weights: Values = field(default_factory=lambda: np.zeros(0))
    # What it counts for to someone who only counts clicks.
    counts: Values = field(default_factory=lambda: np.zeros(0))


class _Standing(NamedTuple):
    """A value for each pair of a query and a document."""

    strengths: Values
    events: Values
    is_kept: Mask


class Usage:
    def __init__(
        self,
        history: Events,
        logged: Events,
        believed: Sequence[tuple[float, ByQuery]],
        judged: ByQuery,
        aliases: Mapping[str, str],
    ) -> None:
        """`believed` has the click model's strengths for the request log, up to each of some times, in order."""
        self.aliases = aliases
        self._numbers: dict[str, int] = {}
        sources = [history, logged]
        tables = [*(strengths for _, strengths in believed), judged]
        columns = [(one.queries, self._numbered(one.doc_ids)[one.documents]) for one in sources]
        columns += [self._columns(table) for table in tables]
        queries, documents = map(np.concatenate, zip(*columns, strict=True))
        self._queries, query_rows = np.unique(queries, return_inverse=True)
        self._doc_ids = list(self._numbers)
        width = max(len(self._doc_ids), 1)
        pairs, places = np.unique(query_rows * width + documents, return_inverse=True)
        self._pair_queries, self._pair_documents = np.divmod(pairs, width)

        of_history, of_logged, *of_tables = np.split(places, np.cumsum([len(one) for one, _ in columns[:-1]]))
        self._pairs = np.concatenate([of_history, of_logged])
        self._is_history = np.arange(len(self._pairs)) < len(of_history)
        self._times_s = np.concatenate([one.times_unix_s for one in sources])
        # Nothing was learned between a history's end and a log's start, so nothing fades then.
        gap_s = logged.times_unix_s.min(initial=np.inf) - history.times_unix_s.max(initial=-np.inf)
        self._clock_s = self._times_s + self._is_history * (gap_s if 0 < gap_s < np.inf else 0.0)
        self._weights = np.concatenate([one.weights for one in sources])
        self._counts = np.concatenate([one.counts for one in sources])
        *self._believed, self._judged = (
            (at, np.array([value for one in table.values() for value in one.values()], np.float64))
            for at, table in zip(of_tables, tables, strict=True)
        )
        self._believed_until_s = [until_s for until_s, _ in believed]
        self._is_judged = np.isin(np.arange(len(pairs)), self._judged[0])

    @cached_property
    def half_life_s(self) -> float:
        """The one under which earlier events best order later ones."""
        return self._best_half_life_s(PERIODS)

    @cached_property
    def _tried_half_life_s(self) -> float:
        """For the memories that a trial measures. The held-out period has no part in it."""
        return self._best_half_life_s(PERIODS - 1)

    def _best_half_life_s(self, period_count: int) -> float:
        if len(self._times_s) < PERIODS:
            return HALF_LIFE_S
        cuts = np.append(np.quantile(self._times_s, np.arange(PERIODS) / PERIODS), np.inf)[2 : period_count + 1]
        later = np.flatnonzero((self._times_s >= cuts[0]) & (self._times_s < cuts[-1]) & (self._weights > 0))
        later = later[:: len(later) // _MAX_TESTED_EVENTS + 1]
        if not len(later):
            return HALF_LIFE_S
        periods = cuts.searchsorted(self._times_s[later], side="right") - 1
        weights = self._weights[later] / self._weights[later].mean()

        def measured(half_life_s: float) -> Measured:
            ranks = [self._ranks(cut, half_life_s)[self._pairs[later]] for cut in cuts[:-1]]
            return Measured(weights / np.choose(periods, ranks), np.zeros(len(later)), later)

        others = {one: measured(one) for one in _OTHER_HALF_LIVES_S}
        best = max(others, key=lambda one: others[one].quality.sum())
        return best if beats(others[best], measured(HALF_LIFE_S), least=_LEAST_GAIN) else HALF_LIFE_S

    @property
    def has_votes(self) -> bool:
        return bool(self._standing(math.inf, self.half_life_s).is_kept.any())

    def votes(self, text_of: Callable[[int], str]) -> dict[str, list[Vote]]:
        """From everything, for the queries with the most evidence."""
        strengths, events, is_kept = self._standing(math.inf, self.half_life_s)
        totals = np.bincount(self._pair_queries, np.where(self._is_judged, np.inf, events + strengths))
        is_kept &= np.isin(self._pair_queries, np.argsort(-totals, kind="stable")[:MAX_QUERIES])
        found = defaultdict[int, list[Vote]](list)
        columns = (self._queries[self._pair_queries], self._pair_documents, strengths, events, self._is_judged)
        for query, document, *rest in zip(*(column[is_kept].tolist() for column in columns), strict=True):
            found[query].append(Vote(self._doc_ids[document], *rest))
        return {text_of(query): votes for query, votes in found.items()}

    def entries(self, whole: Entries, before_s: float) -> Entries:
        """Those of a memory that was made from `votes`, as they would have been at an earlier time."""
        strengths, events, is_kept = self._standing(before_s, self._tried_half_life_s)
        by_key = np.argsort(whole.text_keys)
        keys = text_keys_of(self._queries)
        rows = by_key[whole.text_keys[by_key].searchsorted(keys).clip(max=len(by_key) - 1)]
        kept = np.flatnonzero(is_kept & (whole.text_keys[rows] == keys)[self._pair_queries])
        kept = kept[np.argsort(rows[self._pair_queries[kept]], kind="stable")]
        sizes = np.bincount(rows[self._pair_queries[kept]], minlength=len(by_key))
        return replace(
            whole,
            doc_ids=self._doc_ids,
            starts=np.concatenate([[0], np.cumsum(sizes)]),
            documents=self._pair_documents[kept].astype(np.int32),
            strengths=strengths[kept].astype(np.float32),
            events=events[kept].astype(np.float32),
            judged=self._is_judged[kept],
        )

    def counts(self, queries: Sequence[int], before_s: float) -> dict[int, dict[str, float]]:
        """How often each document had been useful for each of these queries, from the most."""
        totals = self._totals(np.where(self._times_s < before_s, self._counts, 0.0))
        wanted = np.flatnonzero((totals > 0) & np.isin(self._queries, queries)[self._pair_queries])
        found: dict[int, dict[str, float]] = {query: {} for query in queries}
        for pair in wanted[np.argsort(-totals[wanted], kind="stable")].tolist():
            query = self._queries.item(self._pair_queries[pair])
            found[query][self._doc_ids[self._pair_documents[pair]]] = totals.item(pair)
        return found

    def _standing(self, before_s: float, half_life_s: float) -> _Standing:
        """A judgment overrules all else on its pair."""
        faded = self._faded(before_s, half_life_s)
        events = self._totals(faded).round(_PLACES)
        of_history = self._totals(np.where(self._is_history, faded, 0.0))
        strengths = of_history / (self._by_query(of_history) + _HALF_STRENGTH_EVENTS)
        if known := np.searchsorted(self._believed_until_s, before_s, side="right"):
            pairs, believed = self._believed[known - 1]
            strengths[pairs] = np.maximum(strengths[pairs], believed)
        strengths[self._judged[0]] = self._judged[1]
        strengths = strengths.round(_PLACES)
        return _Standing(strengths, events, (strengths > 0) | ((events >= _LEAST_EVENTS) & ~self._is_judged))

    def _faded(self, before_s: float, half_life_s: float) -> Values:
        """Each event's weight, as of the newest one before this time. The later ones have none."""
        is_past = self._times_s < before_s
        ages_s = np.maximum(self._clock_s.max(initial=-np.inf, where=is_past) - self._clock_s, 0.0)
        passing, lasting = (0.5 ** (ages_s / one) for one in (half_life_s, max(half_life_s, HALF_LIFE_S)))
        return np.where(is_past, self._weights * ((1 - _LASTING_SHARE) * passing + _LASTING_SHARE * lasting), 0.0)

    def _ranks(self, before_s: float, half_life_s: float) -> Values:
        """Each pair's among its query's, by their events, and where there are few by the documents' share of all."""
        events = self._totals(self._faded(before_s, half_life_s))
        popularity = np.bincount(self._pair_documents, events)[self._pair_documents] / max(events.sum(), 1e-9)
        order = np.lexsort((-events - popularity, self._pair_queries))
        ranks = np.empty(len(order))
        ranks[order] = np.arange(len(order)) - self._pair_queries.searchsorted(self._pair_queries) + 1
        return ranks

    def _totals(self, values: Values) -> Values:
        """From a value for each event to one for each pair."""
        return np.maximum(np.bincount(self._pairs, values, len(self._pair_queries)), 0.0)

    def _by_query(self, values: Values) -> Values:
        """For each pair, the sum of its query's values."""
        return np.asarray(np.bincount(self._pair_queries, values)[self._pair_queries], np.float64)

    def _numbered(self, doc_ids: Sequence[str]) -> NDArray[np.int64]:
        own_ids = (self.aliases.get(one, one) for one in doc_ids)
        return np.array([self._numbers.setdefault(one, len(self._numbers)) for one in own_ids], np.int64)

    def _columns(self, table: ByQuery) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        queries = np.repeat(np.array([*table], np.int64), [len(one) for one in table.values()] or 0)
        return queries, self._numbered([doc_id for one in table.values() for doc_id in one])
