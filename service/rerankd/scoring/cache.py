"""Bounded caches of pair scores and of passages' tokens, keyed by content and model."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec
from cachetools import LRUCache

from rerankd.models.tokens import Tokens

# A passage's tokens take about ten times the memory of a score.
_SCORES_PER_PASSAGE = 10
# Or one common query, whose passages keep changing, would push out all the others.
_MAX_SCORES_PER_QUERY = 10_000


class Scored(msgspec.Struct, frozen=True, gc=False):
    """What one model made of one pair. The logit is NaN if it failed, and the time None if it was cached."""

    logit: float
    tokens: int
    truncated: bool
    duration_s: float | None


class ScoreCache:
    """Holds `size` scores. They are kept and dropped by query, so that a new query costs one look-up."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._count = 0
        # The least recently used is first.
        self._queries = OrderedDict[bytes, dict[bytes, Scored]]()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._count

    def get(self, query: bytes, passages: Sequence[bytes]) -> list[Scored | None]:
        """A result for each passage, or an empty list if the query has none."""
        with self._lock:
            if (scores := self._queries.get(query)) is None:
                return []
            self._queries.move_to_end(query)
            found = map(scores.get, passages)
            return [one and Scored(one.logit, one.tokens, one.truncated, None) for one in found]

    def put(self, query: bytes, results: Iterable[tuple[bytes, Scored]]) -> None:
        with self._lock:
            scores = self._queries.pop(query, {})
            self._count -= len(scores)
            scores.update(results)
            if (extra := len(scores) - min(self._size, _MAX_SCORES_PER_QUERY)) > 0:
                scores = dict(islice(scores.items(), extra, None))
            if scores:
                self._queries[query] = scores
                self._count += len(scores)
            while self._count > self._size:
                self._count -= len(self._queries.popitem(last=False)[1])


class TokenCache:
    def __init__(self, size: int) -> None:
        self._tokens = LRUCache[bytes, Tokens](max(size, 1))
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._tokens)

    def get(self, passage: bytes) -> Tokens | None:
        with self._lock:
            return self._tokens.get(passage)

    def put(self, passage: bytes, tokens: Tokens) -> None:
        with self._lock:
            self._tokens[passage] = tokens


class Caches:
    """Safe to share between threads."""

    def __init__(self, size: int) -> None:
        self.scores = ScoreCache(size)
        self.tokens = TokenCache(size // _SCORES_PER_PASSAGE)
