"""One model's metrics for each pair, observed for many requests' pairs at once."""

import threading

import numpy as np

from rerankd.scoring.stage import PairsRun
from rerankd.telemetry.instruments import Instruments

_MAX_WAITING_RUNS = 64


class PairMetrics:
    """Safe to share between threads. Call `flush` before a scrape."""

    def __init__(self, meters: Instruments, model: str) -> None:
        self._meters = meters
        self._model = model
        self._waiting: list[PairsRun] = []
        self._flushing = threading.Lock()

    def add(self, ran: PairsRun) -> None:
        self._waiting.append(ran)
        if len(self._waiting) >= _MAX_WAITING_RUNS:
            self.flush()

    def flush(self) -> None:
        with self._flushing:
            if runs := self._waiting.copy():
                del self._waiting[: len(runs)]
                self._observe(runs)

    def _observe(self, runs: list[PairsRun]) -> None:
        tokens, truncated, durations_s, predicted_s = map(np.concatenate, zip(*runs, strict=True))
        meters = self._meters
        model = self._model
        meters.pair_duration[model].observe_all(durations_s)
        meters.token_duration[model].observe_all(durations_s / tokens)
        meters.pair_tokens[model].observe_all(tokens)
        meters.pair_cost_ratio[model].observe_all(durations_s / predicted_s)
        meters.truncated_pairs[model].inc(int(np.count_nonzero(truncated)))
