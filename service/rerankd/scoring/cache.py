"""Bounded caches of pair scores and of passages' tokens, keyed by content and model."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import Generic, TypeVar

import msgspec

from rerankd.models.tokens import Tokens

Value = TypeVar("Value")

# A passage's tokens take about ten times the memory of a score.
_SCORES_PER_PASSAGE = 10


class Scored(msgspec.Struct, frozen=True, gc=False):
    """What one model made of one pair. The logit is NaN if it failed, and the time None if it was cached."""

    logit: float
    tokens: int
    truncated: bool
    duration_s: float | None


class Lru(Generic[Value]):
    """Safe to share between threads. Its values must be truthy. cachetools takes several calls for each key."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values = OrderedDict[Hashable, Value]()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._values)

    def get_all(self, keys: Sequence[Hashable]) -> list[Value | None]:
        with self._lock:
            values = list(map(self._values.get, keys))
            for key in compress(keys, values):
                self._values.move_to_end(key)
            return values

    def put_all(self, entries: Iterable[tuple[Hashable, Value]]) -> None:
        with self._lock:
            self._values.update(entries)
            for _ in range(len(self._values) - self._size):
                self._values.popitem(last=False)


class Caches:
    def __init__(self, size: int) -> None:
        self.scores: Lru[Scored] = Lru(size)
        self.tokens: Lru[Tokens] = Lru(size // _SCORES_PER_PASSAGE)
