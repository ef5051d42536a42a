"""Which target one call goes to, and whether and when it is sent again.

gRPC's own retries stop at five attempts, and skip a request that is past a size limit.
"""

import random
import time
from collections.abc import Iterator

import grpc

# A server that is stopping cancels the calls that reach it in its last moment. Any call can safely be repeated.
_RETRIED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.05


class Attempts:
    """`turns` cycles through the targets' numbers, and is shared by a client's calls."""

    def __init__(self, turns: Iterator[int], target_count: int, timeout_s: float | None, retry_s: float) -> None:
        self._turns, self._target_count, self._retry_s = turns, target_count, retry_s
        self._deadline = None if timeout_s is None else time.monotonic() + timeout_s
        self._give_up: float | None = None
        self._tried: set[int] = set()
        self._pause_s = _FIRST_PAUSE_S

    def next_target(self) -> int:
        target = next(turn for turn in self._turns if turn not in self._tried)
        self._tried.add(target)
        return target

    def time_left_s(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def pause_after(self, code: grpc.StatusCode) -> float | None:
        """How long to wait before the next attempt, or None if there is to be none."""
        now, pause_s = time.monotonic(), 0.0
        if self._give_up is None:
            self._give_up = min(now + self._retry_s, self._deadline or float("inf"))
        if len(self._tried) == self._target_count:
            self._tried.clear()
            pause_s = self._pause_s * random.uniform(0.5, 1)
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return pause_s if code in _RETRIED and now + pause_s < self._give_up else None
