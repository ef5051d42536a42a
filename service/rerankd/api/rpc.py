"""The SearchService's calls. They take bytes, so that an oversized request is refused before it is parsed."""

import random
import time
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError

from rerankd.api.failures import failure
from rerankd.api.info import describe
from rerankd.api.messages import read_filter, read_options, write_reply
from rerankd.errors import InputError, UnavailableError
from rerankd.service import Service
from rerankd.serving.request import MAX_REQUEST_ID_CHARS, Request, check_size
from rerankd_client.v1 import search_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["SearchService"].full_name

# gRPC sends a timeout rounded up by as much as 1%, and sends an earlier call's again if that was up to 3% longer.
_TIMEOUT_SHARE = 0.96

Context = grpc.aio.ServicerContext[bytes, bytes]


class Rpc:
    def __init__(self) -> None:
        self.service: Service | None = None

    def handler(self) -> Any:
        calls: dict[str, Any] = {"Search": self.search, "Rerank": self.rerank, "GetInfo": self.get_info}
        handlers: dict[str, Any] = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in calls.items()}
        return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)

    async def search(self, data: bytes, context: Context) -> bytes:
        return await self._answer(data, context, pb.SearchRequest(), pb.SearchResponse())

    async def rerank(self, data: bytes, context: Context) -> bytes:
        return await self._answer(data, context, pb.RerankRequest(), pb.RerankResponse())

    async def get_info(self, _: bytes, context: Context) -> bytes:
        try:
            return describe(self._ready()).SerializeToString()
        except Exception as error:
            await _abort(context, error, _new_id())

    async def _answer(
        self,
        data: bytes,
        context: Context,
        message: pb.SearchRequest | pb.RerankRequest,
        reply: pb.SearchResponse | pb.RerankResponse,
    ) -> bytes:
        arrived, remaining_s, request_id = time.monotonic(), context.time_remaining(), _new_id()
        timeout_s = None if remaining_s is None else remaining_s * _TIMEOUT_SHARE
        try:
            pipeline = self._ready().pipeline
            check_size(len(data), pipeline.config)
            try:
                message.ParseFromString(data)
            except DecodeError as error:
                raise InputError(f"request is not a valid {message.DESCRIPTOR.name} with text in UTF-8") from error
            request_id = message.options.request_id or request_id
            job: dict[str, Any] = (
                {"where": read_filter(message.filter)}
                if isinstance(message, pb.SearchRequest)
                else {"documents": message.documents, "ranked": message.ranked}
            )
            options = read_options(message.options)
            request = Request(
                message.query, request_id, arrived, options, timeout_s=timeout_s, size_bytes=len(data), **job
            )
            write_reply(reply, await pipeline.run(request))
            return reply.SerializeToString()
        except Exception as error:
            await _abort(context, error, request_id[:MAX_REQUEST_ID_CHARS])

    def _ready(self) -> Service:
        if self.service is None:
            raise UnavailableError("the server is still loading its models")
        return self.service


def _new_id() -> str:
    return f"{random.getrandbits(64):016x}"


async def _abort(context: Context, error: Exception, request_id: str) -> NoReturn:
    failed = failure(error, request_id)
    hint = () if failed.retry_after_s is None else (("grpc-retry-pushback-ms", f"{failed.retry_after_s * 1000:.0f}"),)
    await context.abort(failed.code, failed.message, hint)
