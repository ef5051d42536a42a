"""Bounded caches of pair scores and of passages' tokens, keyed by content and model."""

import threading
from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache

from rerankd.models.tokens import Tokens

Value = TypeVar("Value")

# A passage's tokens take about ten times the memory of a score.
_SCORES_PER_PASSAGE = 10


class Scored(NamedTuple):
    """What one model made of one pair. The logit is NaN if it failed, and the time None if it was cached."""

    logit: float
    tokens: int
    truncated: bool
    duration_s: float | None


class Lru(Generic[Value]):
    """Safe to share between threads."""

    def __init__(self, size: int) -> None:
        self._values: LRUCache[Hashable, Value] = LRUCache(size)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._values)

    def get_all(self, keys: Iterable[Hashable]) -> list[Value | None]:
        with self._lock:
            return list(map(self._values.get, keys))

    def put(self, key: Hashable, value: Value) -> None:
        if self._values.maxsize:
            with self._lock:
                self._values[key] = value


class Caches:
    def __init__(self, size: int) -> None:
        self.scores: Lru[Scored] = Lru(size)
        self.tokens: Lru[Tokens] = Lru(size // _SCORES_PER_PASSAGE)
