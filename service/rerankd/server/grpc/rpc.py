"""The SearchService's calls. They take bytes, so that an oversized request is refused before it is parsed."""

import asyncio
import time
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError

from rerankd.common.errors import UnavailableError
from rerankd.config.settings import Config
from rerankd.pipeline import budget
from rerankd.pipeline.request import MAX_REQUEST_ID_CHARS, Request, check_size
from rerankd.pipeline.runtime import Runtime
from rerankd.server.failures import Failure, failure
from rerankd.server.feedback import FeedbackDesk
from rerankd.server.grpc.backlog import Backlog
from rerankd.server.grpc.info import describe
from rerankd.server.grpc.messages import Documents, not_valid, parsed, read_filter, read_options, write_reply
from rerankd.server.keys import Keys
from rerankd.server.outline import check_protobuf
from rerankd.telemetry.call import Call, new_request_id
from rerankd.telemetry.observer import Observer
from rerankd_client.v1 import search_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["SearchService"].full_name

Context = grpc.aio.ServicerContext[bytes, bytes]


class Rpc:
    def __init__(self, keys: Keys, observer: Observer, backlog: Backlog, desk: FeedbackDesk) -> None:
        self._keys, self._observer, self._backlog, self._desk = keys, observer, backlog, desk
        self.runtime: Runtime | None = None
        self._unfinished = 0

    def handler(self) -> Any:
        calls: dict[str, Any] = {
            "Search": self.search,
            "Rerank": self.rerank,
            "GetInfo": self.get_info,
            "Feedback": self.feedback,
        }
        handlers: dict[str, Any] = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in calls.items()}
        return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)

    async def search(self, data: bytes, context: Context) -> bytes:
        answer = await self._answer(data, context, pb.SearchRequest(), pb.SearchResponse())
        del data  # gRPC keeps an aborted call's frames until the next full collection
        return answer if isinstance(answer, bytes) else await _abort(context, answer)

    async def rerank(self, data: bytes, context: Context) -> bytes:
        answer = await self._answer(data, context, pb.RerankRequest(), pb.RerankResponse())
        del data
        return answer if isinstance(answer, bytes) else await _abort(context, answer)

    async def get_info(self, _: bytes, context: Context) -> bytes:
        try:
            return describe(self.ready()).SerializeToString()
        except Exception as error:
            await _abort(context, failure(error, new_request_id()))

    async def feedback(self, data: bytes, context: Context) -> bytes:
        caller = self._keys.check(headers_of(context.invocation_metadata()).get("authorization", ""))
        failed = self._desk.take(caller, len(data), partial(parsed, data, pb.FeedbackRequest()))
        del data
        return await _abort(context, failed) if failed else b""

    async def _answer(
        self,
        data: bytes,
        context: Context,
        message: pb.SearchRequest | pb.RerankRequest,
        reply: pb.SearchResponse | pb.RerankResponse,
    ) -> bytes | Failure:
        self._unfinished += 1
        context.add_done_callback(self._finished)  # type: ignore[arg-type]
        now, remaining_s = time.monotonic(), context.time_remaining()
        waited_s = self._backlog.waited_s(now)
        call = Call("search" if isinstance(message, pb.SearchRequest) else "rerank", new_request_id(), now - waited_s)
        timeout_s = budget.timeout_s(waited_s, remaining_s)
        headers = headers_of(context.invocation_metadata())
        with self._observer.observing(call, headers):
            try:
                pipeline, caller = self.ready().pipeline, self._keys.check(headers.get("authorization", ""))
                known = {"timeout_s": timeout_s, "backlog_s": waited_s, "caller": caller}
                request = _read(data, message, call, pipeline.config, **known)
                outcome = await pipeline.serving(request.session_id, request.request_id).run(request)
                write_reply(reply, outcome)
                answer, call.outcome = reply.SerializeToString(), outcome
                return answer
            except asyncio.CancelledError:
                # A deadline that passes cancels the call, just as a caller that changes its mind does.
                timed_out = timeout_s is not None and time.monotonic() - call.arrived >= timeout_s
                call.code = "DEADLINE_EXCEEDED" if timed_out else "CANCELLED"
                raise
            except Exception as error:
                failed = failure(error, call.request_id)
                call.code, call.error = failed.code.name, error
                return failed

    async def drain(self, timeout_s: float) -> None:
        """Waits for replies that are still leaving."""
        give_up = time.monotonic() + timeout_s
        while self._unfinished and time.monotonic() < give_up:
            await asyncio.sleep(0.01)

    def _finished(self, _: object) -> None:
        self._unfinished -= 1

    def ready(self) -> Runtime:
        if self.runtime is None:
            raise UnavailableError("the server is still loading its models")
        return self.runtime


def _read(
    data: bytes, message: pb.SearchRequest | pb.RerankRequest, call: Call, config: Config, **known: Any
) -> Request:
    check_size(len(data), config)
    try:
        check_protobuf(data, message.DESCRIPTOR, config)
    except DecodeError as error:
        raise not_valid(message) from error
    parsed(data, message)
    request_id = message.options.request_id or call.request_id
    call.request_id = request_id[:MAX_REQUEST_ID_CHARS]
    job: dict[str, Any] = (
        {"where": read_filter(message.filter)}
        if isinstance(message, pb.SearchRequest)
        else {"documents": Documents(message.documents), "ranked": message.ranked}
    )
    options = read_options(message.options)
    known |= {"size_bytes": len(data), "session_id": message.options.session_id}
    return Request(message.query, request_id, call.arrived, options, **known, **job)


def headers_of(metadata: Any) -> dict[str, str]:
    return {name: value for name, value in metadata or () if isinstance(value, str)}


async def _abort(context: Context, failed: Failure) -> NoReturn:
    hint = () if failed.retry_after_s is None else (("grpc-retry-pushback-ms", f"{failed.retry_after_s * 1000:.0f}"),)
    await context.abort(failed.code, failed.message, hint)
