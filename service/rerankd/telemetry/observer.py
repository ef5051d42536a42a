"""Joins the kinds of telemetry behind one context manager for transports."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rerankd.config.settings import Config
from rerankd.telemetry.call import Call, current_call
from rerankd.telemetry.metrics import Metrics
from rerankd.telemetry.request_log import RequestLog
from rerankd.telemetry.tracing import Tracing

log = logging.getLogger(__name__)


class Observer:
    """What nobody can read is not collected: metrics need the HTTP port, and spans an exporter."""

    def __init__(self, config: Config) -> None:
        self._tracing = Tracing()
        self.request_log = RequestLog(config.request_log, config) if config.request_log else None
        self.metrics = None if config.http_port is None else Metrics(config, self.request_log)

    @contextmanager
    def observing(self, call: Call, headers: Mapping[str, str]) -> Iterator[None]:
        self._tracing.start(call, headers)
        token = current_call.set(call)
        try:
            yield
        finally:
            call.ended = time.monotonic()
            # The handler hands its reply to the transport before the loop turns again.
            asyncio.get_running_loop().call_soon(self._finish, call)
            current_call.reset(token)

    def close(self) -> None:
        if self.request_log:
            self.request_log.close()
        self._tracing.close()

    def _finish(self, call: Call) -> None:
        if self.metrics:
            self.metrics.observe(call)
        self._tracing.finish(call)
        if self.request_log and call.outcome:
            self.request_log.offer(call.outcome, call.trace_id)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s ended", call.method, extra={"fields": _summary(call)})
        # Timers that the call set, and their contexts, can outlive it by a whole budget.
        call.outcome = call.error = None


def _summary(call: Call) -> dict[str, object]:
    fields: dict[str, object] = {"code": call.code, "duration_ms": round(call.duration_s * 1000, 1)}
    if outcome := call.outcome:
        fields |= {f"{stage}_depth": reached for stage, (_, reached) in outcome.depths.items()}
        fields["degradations"] = outcome.degradations
    return fields
