"""Samples outcomes and writes their records on a thread of its own. The request path never waits for the disk."""

import logging
import random
import threading
from collections import Counter
from queue import SimpleQueue

from rerankd.common.throttle import Throttle
from rerankd.pipeline.outcome import Outcome
from rerankd.records.record import encode
from rerankd.telemetry.log_files import LogFiles
from rerankd.telemetry.recording import record_of

log = logging.getLogger(__name__)

# A waiting outcome keeps its request, its candidates and its arms' lists alive, so the queue is bounded by their size.
MAX_WAITING_BYTES = 64 * 2**20
_BYTES_PER_OUTCOME = 100_000
_BYTES_PER_CANDIDATE = 2000
_CLOSE_S = 2.0

RESULTS = ("written", "queue_full", "write_failed")


class RequestLog:
    def __init__(self, files: LogFiles, sample: float, with_queries: bool) -> None:
        # Each count, like each of the two totals, has one thread that writes it.
        self.counts = Counter(dict.fromkeys(RESULTS, 0))
        self._queued_bytes = self._handled_bytes = 0
        self._files, self._sample, self._with_queries = files, sample, with_queries
        self._queue: SimpleQueue[tuple[Outcome, str | None, int] | None] = SimpleQueue()
        self._throttle = Throttle(interval_s=60)
        self._thread = threading.Thread(target=self._work, name="request-log", daemon=True)
        self._thread.start()

    def offer(self, outcome: Outcome, trace_id: str | None) -> None:
        if random.random() >= self._sample:
            return
        if self._queued_bytes - self._handled_bytes >= MAX_WAITING_BYTES:
            self.counts["queue_full"] += 1
            return
        candidates = len(outcome.retrieved.candidates)
        size_bytes = _BYTES_PER_OUTCOME + 2 * outcome.request.size_bytes + candidates * _BYTES_PER_CANDIDATE
        self._queued_bytes += size_bytes
        self._queue.put((outcome, trace_id, size_bytes))

    def close(self) -> None:
        """Writes what is waiting, unless the disk has stalled."""
        self._queue.put(None)
        self._thread.join(_CLOSE_S)

    def _work(self) -> None:
        while self._write(self._queue.get()):
            pass
        self._files.close()

    def _write(self, entry: tuple[Outcome, str | None, int] | None) -> bool:
        if entry is None:
            return False
        outcome, trace_id, size_bytes = entry
        try:
            self._files.write(encode(record_of(outcome, trace_id, self._with_queries)))
            self.counts["written"] += 1
        except Exception as error:
            self.counts["write_failed"] += 1
            if self._throttle.allows():
                log.warning("the request log is dropping records: %s", error)
        self._handled_bytes += size_bytes
        return True
