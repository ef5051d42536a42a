"""Bounded caches of pair scores and of passages' tokens, keyed by content and model."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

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
    """Safe to share between threads. A request has a hundred keys, and cachetools takes several calls for each."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values = OrderedDict[Hashable, Value]()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._values)

    def get_all(self, keys: Sequence[Hashable]) -> list[Value | None]:
        with self._lock:
            for key in filter(self._values.__contains__, keys):
                self._values.move_to_end(key)
            return list(map(self._values.get, keys))

    def put_all(self, entries: Iterable[tuple[Hashable, Value]]) -> None:
        with self._lock:
            self._values.update(entries)
            for _ in range(len(self._values) - self._size):
                self._values.popitem(last=False)


class Caches:
    def __init__(self, size: int) -> None:
        self.scores: Lru[Scored] = Lru(size)
        self.tokens: Lru[Tokens] = Lru(size // _SCORES_PER_PASSAGE)
