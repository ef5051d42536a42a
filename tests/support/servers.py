"""Real servers on free loopback ports: in this process, or as `rerankd serve`."""

import asyncio
import os
import platform
import re
import shutil
import subprocess
import sys
import threading
from functools import cache

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rerankd.server.server import Server
from rerankd_client import Client
from rerankd_client.v1.search_pb2_grpc import SearchServiceStub
from tests.support.waiting import PATIENCE_S, wait_until

# A budget that never binds, so that no result depends on the machine's speed.
LONG_BUDGET_MS = 600_000


class Connection:
    """`client` is rerankd_client's, and `stub` the generated one."""

    def connect(self, address):
        self.address, self.client = address, Client(address, retry_s=0)  # a retry would hide a failure
        self.channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
        self.stub = SearchServiceStub(self.channel)

    def health(self, service=""):
        request = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(self.channel).Check(request, timeout=PATIENCE_S, wait_for_ready=True)
        return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)

    def disconnect(self):
        if hasattr(self, "client"):
            self.client.close()
            self.channel.close()


@cache
def _loop():
    # One for all servers: grpc.aio has a single poller, and loops race one another for its events.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="servers", daemon=True).start()
    return loop


def _in_background(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop())


class ThreadServer(Connection):
    """A `Server` on a background thread. It is bound once made, and serving after `wait`."""

    def __init__(self, config, open_runtime, config_file=None):
        async def make():
            return Server(config, open_runtime, config_file)

        self.server = _in_background(make()).result(PATIENCE_S)
        self._started, self._stopped = _in_background(self.server.start()), None
        wait_until(lambda: self.server.address or self._started.done())
        if self.server.address:  # or it could not bind, which `wait` raises
            self.connect(self.server.address)

    @property
    def http_address(self):
        return self.server.http_address

    @property
    def runtime(self):
        return self.server.shared.runtime

    def wait(self):
        self._started.result(PATIENCE_S)
        return self

    def stop(self):
        """Begins to drain, and returns the future of the end."""
        if self._stopped is None:
            self._started.cancel()
            self._stopped = _in_background(self.server.stop())
        return self._stopped

    def close(self):
        self.disconnect()
        self.stop().result(PATIENCE_S)


class ProcessServer(Connection):
    """`rerankd serve --port 0`, with all that it prints in `log`."""

    def __init__(self, log_path, *flags, env=None, python=sys.executable):
        self._log_path = log_path
        command = [python, "-m", "rerankd", "serve", "--port", "0", "--device", "cpu", *map(str, flags)]
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(env or {})})

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def http_address(self):
        return self.wait_for_log(r"metrics on https?://(\S+)/metrics")[1]

    def wait_for_log(self, pattern):
        wait_until(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        match = re.search(pattern, self.log)
        assert match, f"the server exited with {self.process.returncode}:\n{self.log}"
        return match

    def wait(self):
        self.connect(self.wait_for_log(r"serving on (\S+),")[1])
        return self

    def exit_code(self):
        return self.process.wait(PATIENCE_S)

    def close(self):
        self.disconnect()
        self.process.kill()
        self.process.wait()


FASTEST_ENGINE = "native" if platform.machine() in ("x86_64", "aarch64", "arm64") and shutil.which("cc") else "onnx"
