"""Takes in Feedback calls from either port. Whether an event counts is decided offline."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from rerankd.common.errors import ExhaustedError, InputError, NotConfiguredError, TooLargeError
from rerankd.config.server import LimitSettings
from rerankd.pipeline.access import Access
from rerankd.pipeline.request import check_id
from rerankd.server.failures import code_of
from rerankd.server.wire.messages import read_event
from rerankd.server.wire.parsing import parsed
from rerankd.telemetry.observer import Observer
from rerankd_client.v1 import search_pb2 as pb

MAX_EVENTS = 1000
MAX_BYTES = 2**18
_MAX_WRITE_S = 2.0


class Rate:
    """A token bucket for each caller, which holds one second's calls. It is given the time."""

    def __init__(self, per_s: int) -> None:
        self.per_s = per_s
        self._buckets: dict[str | None, tuple[float, float]] = {}

    def allows(self, caller: str | None, now: float) -> bool:
        tokens, then = self._buckets.get(caller, (self.per_s, now))
        tokens = min(tokens + (now - then) * self.per_s, self.per_s)
        allowed = tokens >= 1
        self._buckets[caller] = (tokens - 1 if allowed else tokens, now)
        return allowed


class FeedbackDesk:
    def __init__(self, config: LimitSettings, observer: Observer) -> None:
        self._config = config
        self._observer = observer
        self._rate = Rate(config.max_feedback_per_s)

    @contextmanager
    def counting_refusals(self) -> Iterator[None]:
        """For a port to put around reading a call, and receiving it."""
        try:
            yield
        except Exception as error:
            if metrics := self._observer.metrics:
                metrics.observe_feedback(code_of(error).name)
            raise

    async def receive(self, data: bytes, access: Access) -> pb.FeedbackResponse:
        """It is acknowledged only once it is written."""
        if (request_log := self._observer.request_log) is None:
            raise NotConfiguredError(
                "this server has no request log, which feedback is joined to; start it with --request-log"
            )
        if not self._rate.allows(access.name, time.monotonic()):
            raise ExhaustedError(f"max_feedback_per_s ({self._rate.per_s}) reached")
        check_feedback_size(len(data))
        message = parsed(data, pb.FeedbackRequest(), self._config)
        if message.collection:
            access.to(message.collection)
        if not message.request_id:
            raise InputError("request_id is empty; give the one in the reply's report")
        check_id("request_id", message.request_id)
        if len(message.events) > MAX_EVENTS:
            raise InputError(f"events has {len(message.events)} items; the limit is {MAX_EVENTS}")
        events = [read_event(number, event) for number, event in enumerate(message.events)]
        written = request_log.offer_feedback(message.request_id, access.name, events)
        if written and not await _was_written(written):
            raise ExhaustedError("the feedback log's disk is full or too slow; send it again", retry_after_s=1)
        if metrics := self._observer.metrics:
            metrics.observe_feedback("OK")
            metrics.observe_events(message.request_id, access.name, events)
        return pb.FeedbackResponse()


async def _was_written(written: Future[bool]) -> bool:
    try:
        return await asyncio.wait_for(asyncio.wrap_future(written), _MAX_WRITE_S)
    except TimeoutError:
        return False


def check_feedback_size(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise TooLargeError(f"feedback has {size_bytes} bytes; the limit is {MAX_BYTES}")
