"""Bounded caches of pair scores and of passages' tokens, keyed by content and model."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from rerankd.scoring.tokens import Tokens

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
    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._values)

    def get_all(self, keys: Iterable[Hashable]) -> list[Value | None]:
        found = []
        with self._lock:
            for key in keys:
                found.append(self._values.get(key))
                if found[-1] is not None:
                    self._values.move_to_end(key)
        return found

    def put(self, key: Hashable, value: Value) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._size:
                self._values.popitem(last=False)


class Caches:
    def __init__(self, size: int) -> None:
        self.scores: Lru[Scored] = Lru(size)
        self.tokens: Lru[Tokens] = Lru(size // _SCORES_PER_PASSAGE)
