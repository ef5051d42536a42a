"""Moves bodies in and out, within limits that hold before a request is admitted and after it is answered."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

from rerankd.common.errors import InputError, OverloadedError, Refusal
from rerankd.config.server import LimitSettings

# For a whole body, in either direction. A peer that has stalled must not hold its share of memory for ever.
TIMEOUT_S = 60.0
_PIECE_BYTES = 2**16


class Transfers:
    def __init__(self, config: LimitSettings) -> None:
        self._config = config
        self._held_bytes: dict[int, int] = {}
        self._total_bytes = 0

    @property
    def in_flight(self) -> int:
        return len(self._held_bytes)

    @contextmanager
    def holding(self, request: web.Request) -> Iterator[None]:
        self._held_bytes[id(request)] = 0
        try:
            yield
        finally:
            self._total_bytes -= self._held_bytes.pop(id(request))

    async def receive(self, request: web.Request, check_size: Callable[[int], None]) -> bytearray:
        check_size(request.content_length or 0)
        data = bytearray()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                async for piece in request.content.iter_any():
                    data += piece
                    check_size(len(data))  # again, for a body that is chunked or compressed
                    self._hold(request, len(piece))
        except TimeoutError:
            raise InputError(f"request did not all arrive within {TIMEOUT_S:g} s") from None
        except web.RequestPayloadError:
            raise InputError("request does not match its Content-Encoding or Transfer-Encoding") from None
        return data

    async def send(self, request: web.Request, response: web.StreamResponse, data: bytes) -> None:
        """In pieces, so that this returns only once the caller has taken nearly all of it."""
        response.content_type, response.content_length = "application/json", len(data)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await response.prepare(request)
                for start in range(0, len(data), _PIECE_BYTES):
                    await response.write(data[start : start + _PIECE_BYTES])
        except (ConnectionError, TimeoutError):
            if request.transport:
                request.transport.abort()

    def _hold(self, request: web.Request, size_bytes: int) -> None:
        self._held_bytes[id(request)] += size_bytes
        self._total_bytes += size_bytes
        limit = self._config.max_bytes_in_flight
        if self._total_bytes > max(limit, self._held_bytes[id(request)]):
            raise OverloadedError(f"max_bytes_in_flight ({limit}) reached", Refusal.BYTES_IN_FLIGHT)
