"""A server's life: bind, load, serve, drain."""

import asyncio
import errno
import logging
import resource
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rerankd.common.errors import InputError
from rerankd.config.fields import MAX_INT32
from rerankd.config.settings import Config
from rerankd.pipeline.runtime import Runtime
from rerankd.server.background import in_background
from rerankd.server.collections import Collections
from rerankd.server.exposure import check_exposure
from rerankd.server.grpc.backlog import Backlog
from rerankd.server.grpc.guard import Guard
from rerankd.server.grpc.rpc import SERVICE_NAME, Rpc
from rerankd.server.http.connections import FIRST_REQUEST_S
from rerankd.server.http.web import Web
from rerankd.server.keys import Keys
from rerankd.server.reloading import ConfigFile
from rerankd.server.shared import Shared
from rerankd.server.tls import load_tls

log = logging.getLogger(__name__)

# A request well past the limit still reaches the handler, which names the limit. Beyond both of these gRPC refuses.
_TRANSPORT_ALLOWANCE = 4
_MIN_TRANSPORT_BYTES = 128 * 2**20
_SPARE_FILES = 512
_WATCH_INTERVAL_S = 0.5


class Server:
    """`start` binds the ports first, so that a clash shows at once and probes see NOT_SERVING while models load."""

    def __init__(
        self,
        config: Config,
        open_runtime: Callable[[Config], Runtime] = Runtime.open,
        config_file: ConfigFile | None = None,
    ) -> None:
        self.config = config
        self._open_runtime = open_runtime
        self._config_file = config_file
        self._tasks: list[asyncio.Task[None]] = []
        self.address = self.http_address = ""
        self._keys = Keys(config)
        self._tls = load_tls(config)
        self.shared = Shared(config, self._keys)
        self.observer = self.shared.observer
        self._backlog = Backlog(self._keys.own)
        self._files = ExitStack()
        self.rpc = Rpc(self.shared, self._backlog)
        self._web: Web | None = None
        self._serving = False
        self._runtime: Runtime | None = None  # set before it is warm, unlike the shared one
        self._health = health.aio.HealthServicer()
        transport_bytes = max(config.max_request_bytes * _TRANSPORT_ALLOWANCE, _MIN_TRANSPORT_BYTES)
        options = {"grpc.so_reuseport": 0, "grpc.max_receive_message_length": transport_bytes}
        # Neither port may use up the descriptors that the other, the index and the logs need.
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        descriptors = MAX_INT32 if limit == resource.RLIM_INFINITY else min(limit, MAX_INT32)
        self._http_cap = 0 if config.http_port is None else min(config.max_http_connections, descriptors // 4)
        options["grpc.max_allowed_incoming_connections"] = (
            descriptors - self._http_cap - min(_SPARE_FILES, descriptors // 4)
        )
        options["grpc.server_handshake_timeout_ms"] = round(FIRST_REQUEST_S * 1000)
        if config.max_connection_age_s:
            options["grpc.max_connection_age_ms"] = round(config.max_connection_age_s * 1000)
        self._grpc = grpc.aio.server(
            handlers=[self.rpc.handler(), self._backlog.handler()],
            interceptors=[Guard(self._keys, self.observer)] if self._keys.required else [],
            options=list(options.items()),
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
        reflection.enable_server_reflection([SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], self._grpc)

    async def start(self) -> None:
        host = f"[{self.config.host}]" if ":" in self.config.host else self.config.host
        await self._set_health(serving=False)
        with _binding(self.config.host, self.config.port):
            check_exposure(self.config)
            _check_free(self.config.host, self.config.port)
            address = f"{host}:{self._listen(f'{host}:{self.config.port}')}"
        own_address = self._listen_privately() if self._tls else address
        await self._grpc.start()
        if self.observer.metrics and self.config.http_port is not None:
            self._web = Web(self.shared, self.observer.metrics.registry, lambda: self._serving)
            tls = self._tls.http if self._tls else None
            with _binding(self.config.host, self.config.http_port):
                _check_free(self.config.host, self.config.http_port)
                port = await self._web.start(self.config.host, self.config.http_port, tls, self._http_cap)
            self.http_address = f"{host}:{port}"
            log.info("metrics on %s://%s/metrics", "https" if self._tls else "http", self.http_address)
        self.address = address
        self._runtime = runtime = await in_background(lambda: self._open_runtime(self.config))
        await runtime.start()
        if own_address:
            await self._backlog.connect(own_address)
        collections = Collections(runtime, self._config_file)
        await collections.open_collections()
        self._tasks = [asyncio.create_task(collections.run()), asyncio.create_task(self._watch_models(runtime))]
        if self.observer.metrics:
            self.observer.metrics.watch(runtime, collections.failures)
        self.shared.runtime = runtime
        await self._set_health(serving=True)
        log.info("serving on %s, fingerprint %s", self.address, runtime.pipeline.fingerprint.digest)

    async def stop(self) -> None:
        """Health checks keep being answered, NOT_SERVING, until the last accepted request has its reply."""
        await self._set_health(serving=False)
        for task in self._tasks:
            task.cancel()
        if runtime := self.shared.runtime:
            log.info("draining")
            await asyncio.sleep(self.config.drain_delay_s)
            transports = [one.drain(self.config.drain_timeout_s) for one in (self.rpc, self._web) if one]
            await asyncio.gather(runtime.drain(), *transports)
        await self._backlog.close()
        await self._grpc.stop(grace=1)
        self._files.close()
        if self._web:
            await self._web.stop()
        if self._runtime:
            self._runtime.close()
        self.observer.flush()
        await asyncio.to_thread(self.observer.close)

    async def _watch_models(self, runtime: Runtime) -> None:
        while not runtime.fatal_error:
            await asyncio.sleep(_WATCH_INTERVAL_S)
        log.error("the GPU has failed, and this server must be restarted: %s", runtime.fatal_error)
        await self._set_health(serving=False)

    def _listen(self, address: str) -> int:
        if self._tls:
            return self._grpc.add_secure_port(address, self._tls.grpc)
        return self._grpc.add_insecure_port(address)

    def _listen_privately(self) -> str | None:
        """For the backlog's probe, which has no client certificate: a socket that only this user can open."""
        try:
            address = f"unix:{self._files.enter_context(TemporaryDirectory(prefix='rerankd-'))}/probe"
            self._grpc.add_insecure_port(address)
        except (OSError, RuntimeError) as error:
            log.warning("cannot make a socket under TMPDIR (%s), so replies may be late under overload", error)
            return None
        return address

    async def _set_health(self, serving: bool) -> None:
        self._serving = serving
        status = health_pb2.HealthCheckResponse.SERVING if serving else health_pb2.HealthCheckResponse.NOT_SERVING
        for name in ("", SERVICE_NAME):
            await self._health.set(name, status)


@contextmanager
def _binding(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot listen on {host} port {port}: {cause.partition(' (while')[0]}") from error


def _check_free(host: str, port: int) -> None:
    """gRPC says only that binding failed, and nothing if it got one of a name's addresses. A socket gives the cause."""
    places = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, *_, place in places:
        try:
            socket.create_server(place, family=family).close()
        except OSError as error:
            # localhost often names ::1 as well, even where IPv6 is off.
            if error.errno == errno.EADDRINUSE or len(places) == 1:
                raise
