"""The SearchService's calls. They take bytes, so that an oversized request is refused before it is parsed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message

from rerankd.pipeline import budget
from rerankd.pipeline.access import Access
from rerankd.pipeline.request import LARGE_BYTES, check_size
from rerankd.server import calls
from rerankd.server.failures import Failure, failure
from rerankd.server.grpc.backlog import Backlog
from rerankd.server.grpc.uploads import Uploads
from rerankd.server.shared import Shared
from rerankd.telemetry.call import Call, Method, new_request_id
from rerankd_client.v1 import search_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["SearchService"].full_name

_STALLING_BYTES = 4 * 2**20

Context = grpc.aio.ServicerContext[bytes, bytes]


class Rpc:
    def __init__(self, shared: Shared, backlog: Backlog) -> None:
        self._shared = shared
        self._backlog = backlog
        self._uploads = Uploads(shared.config.max_bytes_in_flight)
        self._unfinished = 0

    def handler(self) -> Any:
        """To a caller these are unary calls. As streams, they begin before their messages have arrived."""
        methods: dict[str, Any] = {
            "Search": partial(self._rank, "search"),
            "Rerank": partial(self._rank, "rerank"),
            "Suggest": partial(self._rank, "suggest"),
            "GetInfo": partial(_replying, self._get_info),
            "Feedback": partial(_replying, self._feedback),
            "Upsert": partial(_replying, partial(self._write, "upsert")),
            "Delete": partial(_replying, partial(self._write, "delete")),
            "GetSchema": partial(_replying, self._get_schema),
        }
        handlers: dict[str, Any] = {name: grpc.stream_unary_rpc_method_handler(call) for name, call in methods.items()}
        return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)

    async def _rank(self, method: Method, _: object, context: Context) -> bytes:
        answer = await self._answer(method, context)
        return answer if isinstance(answer, bytes) else _refuse(context, answer)

    async def _get_info(self, context: Context) -> Message:
        data = await self._uploads.read(context)
        return calls.info(self._shared.ready(), data, self._access(context))

    async def _get_schema(self, context: Context) -> Message:
        data = await self._uploads.read(context)
        return await asyncio.to_thread(calls.schema, self._shared.ready(), data, self._access(context))

    async def _write(self, method: calls.Write, context: Context) -> Message:
        self._unfinished += 1
        context.add_done_callback(self._finished)  # type: ignore[arg-type]
        with self._shared.allowance.holding() as hold:
            data = await self._uploads.read(context)
            check_size(len(data), self._shared.config)
            self._shared.allowance.grow(hold, len(data))
            return await calls.write(self._shared, method, data, self._access(context))

    async def _feedback(self, context: Context) -> Message:
        with self._shared.desk.counting_refusals():
            return await self._shared.desk.receive(await self._uploads.read(context), self._access(context))

    def _access(self, context: Context) -> Access:
        return self._shared.keys.check(headers_of(context.invocation_metadata()).get("authorization", ""))

    async def _answer(self, method: Method, context: Context) -> bytes | Failure:
        self._unfinished += 1
        context.add_done_callback(self._finished)  # type: ignore[arg-type]
        now = time.monotonic()
        headers = headers_of(context.invocation_metadata())
        waited_s = self._backlog.waited_s(now)
        call = Call(method, new_request_id(), now - waited_s)
        timeout_s = None
        with self._shared.observer.observing(call, headers), self._shared.allowance.holding() as hold:
            try:
                timeout_s = budget.timeout_s(waited_s, context.time_remaining())
                runtime = self._shared.ready()
                data = await self._uploads.read(context)
                # The budget starts once the whole request is here.
                now = time.monotonic()
                timeout_s = budget.timeout_s(waited_s, context.time_remaining())
                call.arrived = now - waited_s
                if len(data) > _STALLING_BYTES:
                    runtime.load.saw_large(now)
                check_size(len(data), self._shared.config)
                self._shared.allowance.grow(hold, len(data))
                access = self._shared.keys.check(headers.get("authorization", ""))
                if method == "suggest":
                    return (await calls.suggest(runtime, call, data, access, timeout_s)).SerializeToString()
                large = len(data) > LARGE_BYTES
                ranking = calls.rank_message(
                    runtime, call, data, access, timeout_s=timeout_s, backlog_s=waited_s, peer=context.peer()
                )
                del data
                reply = await ranking
                return await asyncio.to_thread(reply.SerializeToString) if large else reply.SerializeToString()
            except asyncio.CancelledError:
                # A deadline that passes cancels the call, just as a caller that changes its mind does.
                timed_out = timeout_s is not None and time.monotonic() - call.arrived >= timeout_s
                call.code = "DEADLINE_EXCEEDED" if timed_out else "CANCELLED"
                raise
            except Exception as error:
                failed = failure(error, call.request_id)
                call.code = failed.code.name
                call.error = error.with_traceback(None)
                return failed

    async def drain(self, timeout_s: float) -> None:
        """Waits for replies that are still leaving."""
        give_up = time.monotonic() + timeout_s
        while self._unfinished and time.monotonic() < give_up:
            await asyncio.sleep(0.01)

    def _finished(self, _: object) -> None:
        self._unfinished -= 1


def headers_of(metadata: Any) -> dict[str, str]:
    return {name: value for name, value in metadata or () if isinstance(value, str)}


async def _replying(answer: Callable[[Context], Awaitable[Message]], _: object, context: Context) -> bytes:
    try:
        return (await answer(context)).SerializeToString()
    except Exception as error:
        return _refuse(context, failure(error, new_request_id()))


def _refuse(context: Context, failed: Failure) -> bytes:
    """gRPC sends no message with a status that is not OK. Unlike an abort, this keeps no frames and raises nothing."""
    context.set_code(failed.code)
    context.set_details(failed.message)
    if failed.retry_after_s is not None:
        context.set_trailing_metadata((("grpc-retry-pushback-ms", f"{failed.retry_after_s * 1000:.0f}"),))
    return b""
