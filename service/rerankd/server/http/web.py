"""The HTTP server, and its open routes: metrics, health and the OpenAPI document."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from rerankd.common.errors import ForbiddenError, UnauthenticatedError
from rerankd.server.http.browsers import BrowserGuard
from rerankd.server.http.connections import Connections
from rerankd.server.http.openapi import document
from rerankd.server.http.routes import Routes, refused
from rerankd.server.shared import Shared
from rerankd.telemetry.anonymous_metrics import AnonymousMetrics

log = logging.getLogger(__name__)


def _is_the_servers_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the line at fault, which may be the one that holds a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


log.addFilter(_is_the_servers_fault)


class Web:
    def __init__(self, shared: Shared, registry: CollectorRegistry, serving: Callable[[], bool]) -> None:
        self._registry = registry
        self._serving = serving
        self._routes = Routes(shared)
        self._keys = shared.keys
        self._observer = shared.observer
        self._guard = BrowserGuard(shared.config)
        self._connections: Connections | None = None
        app = web.Application(middlewares=[self._noted, self._guarded])
        app.add_routes(
            [web.get("/health", self._health), web.get("/ping", self._health), web.post("/ping", self._health)]
        )
        app.add_routes([web.get("/metrics", self._metrics), web.get("/openapi.json", self._openapi)])
        app.add_routes(self._routes.table())
        # Cancelling a handler whose caller has gone is what drops its remaining pairs.
        self._runner = web.AppRunner(app, logger=log, access_log=None, shutdown_timeout=1, handler_cancellation=True)

    async def start(self, host: str, port: int, tls: ssl.SSLContext | None, max_connections: int) -> int:
        """Returns the port that it bound."""
        await self._runner.setup()
        assert self._runner.server
        self._connections = Connections(self._runner.server, max_connections, tls)
        return self._connections.listen(host, port)

    async def drain(self, timeout_s: float) -> None:
        """Waits for requests that are still arriving, and for replies that are still leaving."""
        give_up = time.monotonic() + timeout_s
        while (self._routes.transfers.in_flight or self._unsent_bytes()) and time.monotonic() < give_up:
            await asyncio.sleep(0.01)

    async def stop(self) -> None:
        if self._connections:
            await self._connections.close()
        await self._runner.cleanup()
        self._routes.close()

    @web.middleware
    async def _noted(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        assert self._connections
        with self._connections.serving(request):
            return await handler(request)

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._guard.check(request)
        except ForbiddenError as error:
            return refused(request, error)
        return await handler(request)

    def _unsent_bytes(self) -> int:
        connections = self._runner.server.connections if self._runner.server else []
        return sum(one.transport.get_write_buffer_size() for one in connections if one.transport)

    async def _metrics(self, request: web.Request) -> web.Response:
        try:
            metrics = self._metrics_for(request.headers.get("Authorization"))
        except UnauthenticatedError as error:
            return refused(request, error)
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        self._observer.before_scrape()
        # Formatting takes milliseconds, for which a reply that is due must not wait.
        body = await asyncio.to_thread(encode, metrics)
        return web.Response(body=body, headers={"Content-Type": content_type})

    def _metrics_for(self, authorization: str | None) -> Collector:
        """A tenant could leave its key out, so a scraper that has none is shown no more than a tenant."""
        if self._keys.any_scoped and (authorization is None or self._keys.check(authorization).is_scoped):
            return AnonymousMetrics(self._registry)
        return self._registry

    async def _openapi(self, _: web.Request) -> web.Response:
        return web.json_response(document())

    async def _health(self, _: web.Request) -> web.Response:
        serving = self._serving()
        return web.json_response({"status": "SERVING" if serving else "NOT_SERVING"}, status=200 if serving else 503)
