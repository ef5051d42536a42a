"""Starts OpenSearch, Milvus Lite and PostgreSQL on loopback, for the tests and the benchmark."""

import http.client
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rerankd.common.errors import UnavailableError

_START_S = 180
_NODE_SETTINGS = """
cluster.name: rerankd-{manager_port}
node.name: node-{transport_port}
node.roles: {roles}
network.host: 127.0.0.1
http.port: {port}
transport.port: {transport_port}
discovery.seed_hosts: ["127.0.0.1:{manager_port}"]
cluster.initial_cluster_manager_nodes: [node-{manager_port}]
cluster.routing.allocation.disk.threshold_enabled: false
path.data: {folder}/data
path.logs: {folder}/logs
"""
# A small heap, and only the quick compiler, which shortens the start.
_JVM_OPTIONS = """
-Xms384m
-Xmx384m
-XX:+UseSerialGC
-XX:TieredStopAtLevel=1
-Djava.io.tmpdir={folder}
-javaagent:agent/opensearch-agent.jar
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class _Server:
    process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="rerankd-backend-")), free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _unprivileged(self, command: list[str]) -> list[str]:
        """OpenSearch and PostgreSQL refuse to run as root, so root hands the folder and the command to another user."""
        if os.geteuid() != 0:
            return command
        nobody = pwd.getpwnam("nobody")
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        # Popen's own `user` forks this process and runs gRPC's fork handlers, which can abort the child.
        return ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups", *command]

    def _spawn(self, command: list[str], **options: Any) -> None:
        with (self.folder / "output.log").open("ab") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)

    def _wait_until(self, ready: Callable[[], bool]) -> None:
        give_up = time.monotonic() + _START_S
        while self.process.poll() is None and time.monotonic() < give_up:
            try:
                if ready():
                    return
            except OSError:
                pass
            time.sleep(0.1)
        raise UnavailableError(f"the back end did not start:\n{(self.folder / 'output.log').read_text()[-3000:]}")


class OpenSearchNode(_Server):
    """From the conda environment at `prefix`. With `join`, it is a data node of that one's cluster."""

    def __init__(self, prefix: Path, join: "OpenSearchNode | None" = None) -> None:
        super().__init__()
        self.transport_port, self._nodes = free_port(), 2 if join else 1
        home, config = prefix.absolute() / "libexec/opensearch", self.folder / "config"
        (home / "plugins").mkdir(exist_ok=True)  # the package lacks it, and another user could not make it
        config.mkdir()
        shutil.copy(home / "config/log4j2.properties", config)
        (config / "jvm.options").write_text(_JVM_OPTIONS.format(folder=self.folder))
        (config / "opensearch.yml").write_text(
            _NODE_SETTINGS.format(
                folder=self.folder,
                port=self.port,
                transport_port=self.transport_port,
                manager_port=(join or self).transport_port,
                roles="[data]" if join else "[cluster_manager, data]",
            )
        )
        variables = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": str(prefix.absolute() / "lib/jvm"),
            "OPENSEARCH_PATH_CONF": str(config),
            "OPENSEARCH_TMPDIR": str(self.folder),
        }
        self._spawn(self._unprivileged([str(home / "bin/opensearch")]), env=variables, cwd=self.folder)

    def wait(self) -> None:
        def ready() -> bool:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_START_S)
            try:
                connection.request("GET", f"/_cluster/health?wait_for_nodes={self._nodes}&timeout=5s")
                return connection.getresponse().status == 200
            finally:
                connection.close()

        self._wait_until(ready)


class MilvusLite(_Server):
    def __init__(self) -> None:
        super().__init__()
        self.start()

    def start(self) -> None:
        """After `kill`, it comes back with the same port and data."""
        flags = ["--host", "127.0.0.1", "--port", str(self.port), "--data-dir", str(self.folder / "data")]
        self._spawn([str(Path(sys.executable).with_name("milvus-lite")), "server", *flags])

    def wait(self) -> None:
        def ready() -> bool:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1):
                return True

        self._wait_until(ready)


def postgresql_programs() -> Path | None:
    """The folder of the server's programs: on the PATH, or else the newest of Debian's, which are kept off it."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in installed), key=lambda folder: float(folder.parent.name), default=None)


class _PostgreSQL(_Server):
    def __init__(self, programs: Path) -> None:
        super().__init__()
        self._programs = programs
        # Its superuser can run programs, and any user of this machine can reach the port.
        self._password = secrets.token_hex(16)
        self.url = f"postgresql://postgres:{self._password}@127.0.0.1:{self.port}/postgres"

    def start(self) -> None:
        (self.folder / "password").write_text(self._password)
        flags = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        self._run("initdb", "--pgdata=data", "--locale=C.UTF-8", *flags)
        if self.process.wait():
            raise UnavailableError(f"initdb failed:\n{(self.folder / 'output.log').read_text()[-3000:]}")
        settings = ["--listen_addresses=127.0.0.1", f"--port={self.port}", "--unix_socket_directories=", "--fsync=off"]
        self._run("postgres", "-D", "data", *settings)
        ask = [str(self._programs / "pg_isready"), "--quiet", "--host=127.0.0.1", f"--port={self.port}"]
        self._wait_until(lambda: subprocess.run(ask).returncode == 0)

    def kill(self) -> None:
        """On SIGQUIT it stops at once and takes its children with it, which SIGKILL would leave running."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def _run(self, program: str, *arguments: str) -> None:
        command = self._unprivileged([str(self._programs / program), *arguments])
        self._spawn(command, env={"PATH": os.defpath}, cwd=self.folder)


@contextmanager
def temporary_postgresql() -> Iterator[str]:
    """Runs an empty cluster, and yields its connection string."""
    programs = postgresql_programs()
    if programs is None:
        raise UnavailableError("PostgreSQL's server is not installed; on Debian, run `apt-get install postgresql`")
    with closing(_PostgreSQL(programs)) as server:
        server.start()
        yield server.url
