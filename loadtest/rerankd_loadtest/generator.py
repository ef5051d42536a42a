"""Sends requests on a schedule, whether or not earlier ones have been answered."""

import asyncio
import gc
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import grpc

from rerankd.common.advice import advice
from rerankd.common.errors import UnavailableError
from rerankd_client import Degradation
from rerankd_client._connection import Connection
from rerankd_client._enums import from_wire
from rerankd_client.v1 import search_pb2 as pb
from rerankd_loadtest.workload import Workload

# Far past any usual budget, so that a late reply is seen as late and not as an error.
TIMEOUT_S = 30.0
_CONNECT_S = 10.0
_SERVICE = pb.DESCRIPTOR.services_by_name["SearchService"].full_name
# A retry would hide the failures that a test is there to count.
_CHANNEL_OPTIONS = {"grpc.enable_retries": 0}
_DEGRADATIONS = {number: from_wire(Degradation, number) for number in pb.Degradation.values()}


@dataclass(frozen=True, slots=True)
class Sample:
    """One request's fate. `latency_s` runs from when it was due to be sent, so it includes `send_lag_s`."""

    query_id: str
    offset_s: float
    send_lag_s: float
    latency_s: float
    # The name of a gRPC status, such as OK or RESOURCE_EXHAUSTED.
    code: str
    message: str = ""
    hit_ids: tuple[str, ...] = ()
    retrieved_count: int = 0
    cheap_count: int = 0
    strong_count: int = 0
    cached_count: int = 0
    degradations: tuple[Degradation, ...] = ()
    first_stage_s: float = 0.0

    @property
    def answered(self) -> bool:
        return self.code == "OK"

    @property
    def refused(self) -> bool:
        return self.code == "RESOURCE_EXHAUSTED"


async def run(
    target: str | Connection,
    workload: Workload,
    offsets_s: Sequence[float],
    timeout_s: float = TIMEOUT_S,
    on_sample: Callable[[Sample], bool | None] | None = None,
) -> list[Sample]:
    """One sample for each offset, in order. Once `on_sample` returns True, no more requests are sent."""
    connection = Connection(target) if isinstance(target, str) else target
    samples: list[Sample] = []
    stopped = False

    async def send(query_id: str, request: bytes, offset_s: float) -> None:
        nonlocal stopped
        due = start + offset_s
        lag_s = time.monotonic() - due
        call = next(methods)(request, timeout=timeout_s, metadata=connection.headers)
        # Asking for the status first spares a refusal the cost of an exception.
        code = await call.code()
        head = (query_id, offset_s, lag_s, time.monotonic() - due, code.name)
        sample = _read(head, await call) if code is grpc.StatusCode.OK else Sample(*head, await call.details())
        samples.append(sample)
        if on_sample and on_sample(sample):
            stopped = True

    async with AsyncExitStack() as stack:
        channels = [await stack.enter_async_context(one) for one in connection.aio_channels(_CHANNEL_OPTIONS)]
        for channel, name in zip(channels, connection.targets, strict=True):
            await _connect(channel, name, connection)
        methods: Any = itertools.cycle([channel.unary_unary(f"/{_SERVICE}/{workload.call}") for channel in channels])
        with _collector_off():
            async with asyncio.TaskGroup() as calls:
                start = time.monotonic()
                for offset_s, entry in zip(offsets_s, itertools.cycle(workload.requests)):
                    # Sleeping even when behind lets replies be timed as they come.
                    await asyncio.sleep(start + offset_s - time.monotonic())
                    if stopped:
                        break
                    calls.create_task(send(*entry, offset_s))
    return sorted(samples, key=lambda sample: sample.offset_s)


async def _connect(channel: grpc.aio.Channel, target: str, connection: Connection) -> None:
    method: Any = channel.unary_unary(f"/{_SERVICE}/GetInfo")
    call = method(b"", timeout=_CONNECT_S, metadata=connection.headers)
    if (code := await call.code()) is not grpc.StatusCode.OK:
        raise UnavailableError(advice(code.name, await call.details(), target))


@contextmanager
def _collector_off() -> Iterator[None]:
    """A collection stalls the loop, which would be blamed on the server. Calls leave no cycles to collect."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(head: tuple[str, float, float, float, str], data: bytes) -> Sample:
    """Parsing costs far less than the call did, and keeping the replies' text would take gigabytes."""
    # A RerankResponse has the same fields.
    reply = pb.SearchResponse.FromString(data)
    report = reply.report
    first_stage = report.timings.first_stage
    return Sample(
        *head,
        hit_ids=tuple([hit.id for hit in reply.hits]),
        retrieved_count=report.retrieved_count,
        cheap_count=report.cheap_count,
        strong_count=report.strong_count,
        cached_count=report.cached_count,
        degradations=tuple([_DEGRADATIONS.get(number, Degradation.UNKNOWN) for number in report.degradations]),
        first_stage_s=first_stage.seconds + first_stage.nanos / 1e9,
    )
