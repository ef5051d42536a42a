"""A histogram that counts its observations in bulk. The library's takes two locks and walks its buckets for each."""

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import Histogram

_MAX_WAITING = 1024


class BufferedHistogram(Histogram):
    """Call `flush` before reading it."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._waiting: list[float] = []
        self._flushing = threading.Lock()

    def observe(self, amount: float, exemplar: dict[str, str] | None = None) -> None:
        if exemplar:
            super().observe(amount, exemplar)
            return
        self._waiting.append(amount)
        if len(self._waiting) >= _MAX_WAITING:
            self.flush()

    def observe_each(self, amounts: list[float] | list[int]) -> None:
        """For a few. `observe_all` is for hundreds."""
        self._waiting += amounts
        if len(self._waiting) >= _MAX_WAITING:
            self.flush()

    def observe_all(self, amounts: ArrayLike) -> None:
        values = np.asarray(amounts, np.float64)
        self._sum.inc(float(values.sum()))
        # The last bucket takes whatever is left, even a NaN.
        counts = np.bincount(np.searchsorted(self._upper_bounds[:-1], values))
        for bucket, count in zip(self._buckets, counts.tolist(), strict=False):
            if count:
                bucket.inc(count)

    def flush(self) -> None:
        """Another thread may observe meanwhile."""
        with self._flushing:
            if amounts := self._waiting.copy():
                del self._waiting[: len(amounts)]
                self.observe_all(amounts)
