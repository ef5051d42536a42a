"""The blocking client and the asyncio one."""

from functools import cached_property
from typing import TYPE_CHECKING, Self, Unpack

import grpc

from rerankd_client._errors import translated_errors
from rerankd_client._info import Info, read_info
from rerankd_client._requests import Documents, Filter, Options, rerank_request, search_request
from rerankd_client._results import Result, read_result
from rerankd_client.v1.search_pb2 import GetInfoRequest
from rerankd_client.v1.search_pb2_grpc import SearchServiceStub

if TYPE_CHECKING:
    from rerankd_client.v1.search_pb2_grpc import SearchServiceAsyncStub

DEFAULT_TARGET = "127.0.0.1:50051"

# Sizes are left to the server, whose refusal names its limit. A reply may be as large as the documents sent.
_CHANNEL_OPTIONS = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]


class Client:
    """A connection to rerankd, made on the first call. Keep one, and share it between threads."""

    def __init__(self, target: str = DEFAULT_TARGET) -> None:
        self._channel = grpc.insecure_channel(target, _CHANNEL_OPTIONS)
        self._stub = SearchServiceStub(self._channel)

    def search(self, query: str, *, filter: Filter | None = None, **options: Unpack[Options]) -> Result:
        """Search the server's index. `filter` maps a metadata field to a value, a list of values or a Range."""
        request = search_request(query, filter, options)
        with translated_errors():
            return read_result(self._stub.Search(request, timeout=options.get("timeout_s")))

    def rerank(self, query: str, documents: Documents, *, ranked: bool = False, **options: Unpack[Options]) -> Result:
        """Order the caller's documents. Set `ranked` if they come in a first stage's order, to use it as a prior."""
        request = rerank_request(query, documents, ranked, options)
        with translated_errors():
            return read_result(self._stub.Rerank(request, timeout=options.get("timeout_s")))

    def info(self, *, timeout_s: float | None = None) -> Info:
        """Describe the server: its models, index, limits and defaults."""
        with translated_errors():
            return read_info(self._stub.GetInfo(GetInfoRequest(), timeout=timeout_s))

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncClient:
    """Client for asyncio. It belongs to the event loop of its first call, and cancelling a task cancels its call."""

    def __init__(self, target: str = DEFAULT_TARGET) -> None:
        self._target = target

    # A channel is tied to the loop that it is made in, and a client made at import time has none yet.
    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        return grpc.aio.insecure_channel(self._target, _CHANNEL_OPTIONS)

    @cached_property
    def _stub(self) -> "SearchServiceAsyncStub":
        return SearchServiceStub(self._channel)

    async def search(self, query: str, *, filter: Filter | None = None, **options: Unpack[Options]) -> Result:
        """Search the server's index. `filter` maps a metadata field to a value, a list of values or a Range."""
        request = search_request(query, filter, options)
        with translated_errors():
            return read_result(await self._stub.Search(request, timeout=options.get("timeout_s")))

    async def rerank(
        self, query: str, documents: Documents, *, ranked: bool = False, **options: Unpack[Options]
    ) -> Result:
        """Order the caller's documents. Set `ranked` if they come in a first stage's order, to use it as a prior."""
        request = rerank_request(query, documents, ranked, options)
        with translated_errors():
            return read_result(await self._stub.Rerank(request, timeout=options.get("timeout_s")))

    async def info(self, *, timeout_s: float | None = None) -> Info:
        """Describe the server: its models, index, limits and defaults."""
        with translated_errors():
            return read_info(await self._stub.GetInfo(GetInfoRequest(), timeout=timeout_s))

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
