"""Predicts a pair's work from its length, and follows the machine as it slows down or speeds up."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]

# One pair that stalled says little about the next.
_MAX_SURPRISE = 4.0


class Trend:
    """A ratio of recent sums. It forgets as evidence arrives and as time passes, drifting back to where it began.

    The drift matters: an estimate so high that nothing is planned would otherwise never be corrected.
    """

    def __init__(self, start: float, start_weight: float, half_life_weight: float, half_life_s: float) -> None:
        self._start = start
        self._start_weight = start_weight
        self._half_life_weight = half_life_weight
        self._half_life_s = half_life_s
        self._state = (0.0, 0.0, 0.0)  # one tuple, so that readers need no lock

    def value(self, now: float) -> float:
        amount, weight, updated = self._state
        kept: float = 0.5 ** (max(now - updated, 0) / self._half_life_s)
        return (amount * kept + self._start * self._start_weight) / (weight * kept + self._start_weight)

    def add(self, amount: float, weight: float, now: float) -> None:
        old_amount, old_weight, updated = self._state
        kept = 0.5 ** (max(now - updated, 0) / self._half_life_s + weight / self._half_life_weight)
        self._state = (old_amount * kept + amount, old_weight * kept + weight, now)


def new_stretch() -> Trend:
    """Wall time over work, across all workers. Contention comes and goes quickly, so this forgets quickly."""
    return Trend(1.0, start_weight=0.03, half_life_weight=math.inf, half_life_s=0.2)


class CostModel:
    """One model's work for a pair: a curve over tokens measured at start, times how recent pairs compared with it.

    Work is CPU time, which a busy machine hardly changes; contention is tracked apart, as the stretch.
    """

    def __init__(
        self, lengths: Sequence[int], costs_s: Sequence[float], tokenise_s_per_byte: float, batch_s: float = 0.0
    ) -> None:
        self.batch_s = batch_s
        self.max_tokens = lengths[-1]
        self._curve = np.interp(np.arange(self.max_tokens + 1), lengths, np.maximum.accumulate(costs_s))
        self._scale = Trend(1.0, start_weight=1e-3, half_life_weight=0.3, half_life_s=10)
        self._tokens_per_byte = Trend(0.23, start_weight=100, half_life_weight=1e5, half_life_s=600)
        self._tokenise = Trend(tokenise_s_per_byte, start_weight=100, half_life_weight=1e5, half_life_s=10)
        self._pair = Trend(float(self._curve[min(128, self.max_tokens)]), 1e-3, half_life_weight=100, half_life_s=3600)

    def predict(self, sizes: Seconds, now: float) -> tuple[NDArray[np.int64], Seconds]:
        """Pairs' tokens and work, from their sizes in UTF-8, which track tokens across scripts better than length."""
        tokens = np.minimum(sizes * self._tokens_per_byte.value(now) + 3, self.max_tokens).astype(np.int64)
        return tokens, self._curve[tokens] * self._scale.value(now) + sizes * self._tokenise.value(now)

    def tokenise_s(self, size: float, now: float) -> float:
        return size * self._tokenise.value(now)

    def recent_pair_s(self, now: float) -> float:
        return self._pair.value(now)

    def saw_tokenising(self, size: float, tokens: int, work_s: float, now: float) -> None:
        self._tokens_per_byte.add(tokens, size, now)
        self._tokenise.add(min(work_s, _MAX_SURPRISE * self.tokenise_s(size, now)), size, now)

    def saw_pairs(self, tokens: Sequence[int], runs_s: Sequence[float], wall_s: float, now: float) -> None:
        """`runs_s` is each one's work in the model, less what a batch costs, and `wall_s` the time of them all."""
        expected_s = [*map(self._curve.item, tokens)]
        most = _MAX_SURPRISE * self._scale.value(now)
        believed_s = sum(map(min, runs_s, [one * most for one in expected_s]))
        total_s = sum(expected_s)
        self._scale.add(max(believed_s, total_s / _MAX_SURPRISE**2), total_s, now)
        self._pair.add(wall_s, len(tokens), now)
