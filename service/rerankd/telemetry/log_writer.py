"""Makes and writes a log's lines on a thread of its own, so that no search waits for the disk."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple

from rerankd.common.throttle import Throttle
from rerankd.telemetry.log_files import LogFiles

log = logging.getLogger(__name__)

MAX_WAITING_BYTES = 64 * 2**20
_CLOSE_S = 2.0
_BATCH_LINES = 16

RESULTS = ("written", "queue_full", "write_failed")


class _Entry(NamedTuple):
    line: Callable[[], bytes]
    held_bytes: int
    written: Future[bool]


class LogWriter:
    def __init__(self, files: LogFiles, name: str) -> None:
        # Each count, like each of the two totals, has one thread that writes it.
        self.counts = Counter(dict.fromkeys(RESULTS, 0))
        self._queued_bytes = self._handled_bytes = 0
        self._files = files
        self._name = name
        self._queue: SimpleQueue[_Entry | None] = SimpleQueue()
        self._throttle = Throttle(interval_s=60)
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def offer(self, line: Callable[[], bytes], held_bytes: int) -> Future[bool]:
        """The result is whether it was written. `held_bytes` is the memory that `line` keeps alive while it waits."""
        written = Future[bool]()
        written.set_running_or_notify_cancel()  # a caller that stops waiting does not take the line back
        if self._queued_bytes - self._handled_bytes >= MAX_WAITING_BYTES:
            self.counts["queue_full"] += 1
            written.set_result(False)
        else:
            self._queued_bytes += held_bytes
            self._queue.put(_Entry(line, held_bytes, written))
        return written

    def close(self) -> None:
        """Writes what is waiting, unless the disk has stalled."""
        self._queue.put(None)
        self._thread.join(_CLOSE_S)

    def _work(self) -> None:
        while self._write_waiting():
            pass
        self._files.close()

    def _write_waiting(self) -> bool:
        """False once it is closed. Other threads run during a write, so the lines are all made first, while warm."""
        waiting = [self._queue.get()]
        while len(waiting) < _BATCH_LINES and not self._queue.empty():
            waiting.append(self._queue.get())
        entries = [entry for entry in waiting if entry]
        lines = [self._made(entry) for entry in entries]
        for entry, line in zip(entries, lines, strict=True):
            written = line is not None and self._write(line)
            self.counts["written" if written else "write_failed"] += 1
            self._handled_bytes += entry.held_bytes
            entry.written.set_result(written)
        return len(entries) == len(waiting)

    def _made(self, entry: _Entry) -> bytes | None:
        try:
            return entry.line()
        except Exception as error:
            self._warn(error)
            return None

    def _write(self, line: bytes) -> bool:
        try:
            self._files.write(line)
        except Exception as error:
            self._warn(error)
            return False
        return True

    def _warn(self, error: Exception) -> None:
        if self._throttle.allows():
            log.warning("the %s is dropping records: %s", self._name, error)
