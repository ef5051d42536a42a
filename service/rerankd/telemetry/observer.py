"""Joins the kinds of telemetry behind one context manager for transports."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rerankd.config.settings import Config
from rerankd.pipeline.outcome import Outcome
from rerankd.telemetry.call import Call, current_call
from rerankd.telemetry.metrics import Metrics
from rerankd.telemetry.request_log import RequestLog
from rerankd.telemetry.tracing import Tracing

log = logging.getLogger(__name__)

# The models empty the CPU's caches, so the first call of a batch costs several times what the next ones do.
# A batch this long holds up the event loop for about a millisecond.
_BATCH_CALLS = 8
_BATCH_WAIT_S = 0.2
# A call that waits keeps its request in memory, where max_bytes_in_flight no longer counts it.
_MAX_WAITING_REQUEST_BYTES = 2**18


class Observer:
    """What nobody can read is not collected: metrics need the HTTP port, and spans an exporter."""

    def __init__(self, config: Config) -> None:
        self._tracing = Tracing()
        self.request_log = RequestLog(config.request_log, config) if config.request_log else None
        self.metrics = None if config.http_port is None else Metrics(config, self.request_log)
        self._ended: list[Call] = []
        self._timer: asyncio.Handle | None = None

    @contextmanager
    def observing(self, call: Call, headers: Mapping[str, str]) -> Iterator[None]:
        self._tracing.start(call, headers)
        token = current_call.set(call)
        try:
            yield
        finally:
            call.end()
            # The handler hands its reply to the transport before the loop turns again.
            loop = asyncio.get_running_loop()
            if log.isEnabledFor(logging.DEBUG):
                loop.call_soon(_log_end, call, call.outcome)
            current_call.reset(token)
            self._ended.append(call)
            is_large = call.outcome and call.outcome.request.size_bytes > _MAX_WAITING_REQUEST_BYTES
            if is_large or len(self._ended) == _BATCH_CALLS:
                loop.call_soon(self.flush)
            elif self._timer is None:
                self._timer = loop.call_later(_BATCH_WAIT_S, self.flush)

    def flush(self) -> None:
        """Passes on the calls that have ended. Used from the event loop only."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        calls = self._ended
        self._ended = []
        for call in calls:
            self._finish(call)

    def before_scrape(self) -> None:
        """Used from the event loop only. The scrape itself runs on another thread."""
        self.flush()
        if self.metrics:
            self.metrics.event_loop_cpu_s = time.thread_time()

    def close(self) -> None:
        """To be called after `flush`. It may wait for a disk or a collector."""
        if self.request_log:
            self.request_log.close()
        self._tracing.close()

    def _finish(self, call: Call) -> None:
        for step in (self._measure, self._tracing.finish, self._record):
            try:
                step(call)
            except Exception:
                log.exception("some of the telemetry of request %r was lost", call.request_id)
        # Timers that the call set, and their contexts, can outlive it by a whole budget.
        call.outcome = call.start_span = None

    def _measure(self, call: Call) -> None:
        if self.metrics:
            self.metrics.observe(call)

    def _record(self, call: Call) -> None:
        if self.request_log and call.outcome:
            self.request_log.offer(call.outcome, call.trace_id)


def _log_end(call: Call, outcome: Outcome | None) -> None:
    fields: dict[str, object] = {"code": call.code, "duration_ms": round(call.duration_s * 1000, 1)}
    if outcome:
        fields |= {f"{stage}_depth": reached for stage, (_, reached) in outcome.depths.items()}
        fields["degradations"] = outcome.degradations
    log.debug("%s ended", call.method, extra={"fields": fields})
