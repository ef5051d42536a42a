"""Runs rerankd's commands for a benchmark, each in a process of its own. Servers listen on loopback."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rerankd.common.errors import UnavailableError


@dataclass(frozen=True)
class Running:
    address: str
    process: subprocess.Popen[bytes]
    start_s: float
    http_address: str | None

    def cpu_s(self) -> float:
        return process_cpu_s(self.process.pid)

    def event_loop_cpu_s(self) -> float:
        """The loop runs on the main thread."""
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def status(self, field: str) -> int:
        return process_status(self.process.pid, field)


def process_cpu_s(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def process_status(pid: int, field: str) -> int:
    """A figure from the kernel, such as VmRSS in kB or Threads."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0])


def variables_for(checkout: Path | None) -> dict[str, str]:
    """Those that make Python run that checkout's rerankd. Packages that only it needs can be on PYTHONPATH."""
    if checkout is None:
        return {}
    paths = (checkout / "service", checkout / "clients/python", os.environ.get("PYTHONPATH"))
    return {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}


@contextmanager
def running_server(
    variables: Mapping[str, str] = {}, /, flags: Sequence[str] = (), **settings: object
) -> Iterator[Running]:
    """Each other keyword is a config key. The caches are off, and a key that is None has its default."""
    values = {"port": 0, "score_cache_size": 0, **settings}
    configured = {f"RERANKD_{key.upper()}": str(value) for key, value in values.items() if value is not None}
    environment = {**os.environ, **variables, **configured}
    with tempfile.NamedTemporaryFile() as log:
        began = time.monotonic()
        command = [sys.executable, "-m", "rerankd", "serve", *flags]
        with subprocess.Popen(command, env=environment, stderr=log) as process:
            try:
                while not (found := re.search(r"serving on ([\d.]+:\d+)", Path(log.name).read_text())):
                    if process.poll() is not None:
                        raise UnavailableError(f"the server did not start: {Path(log.name).read_text()}")
                    time.sleep(0.02)
                http = re.search(r"metrics on http://([\d.]+:\d+)", Path(log.name).read_text())
                yield Running(found[1], process, time.monotonic() - began, http[1] if http else None)
            finally:
                process.terminate()


@dataclass(frozen=True)
class ProcessUsage:
    output: str
    time_s: float
    cpu_s: float
    peak_bytes: int


def run_python(*arguments: object, variables: Mapping[str, str] = {}) -> ProcessUsage:
    """The peak is read from /proc, since getrusage's starts from this process's own."""
    before, peak_kib = os.times(), 0
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=output, env={**os.environ, **variables}
        ) as process:
            while process.poll() is None:
                if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    peak_kib = int(found[1])
                time.sleep(0.02)
        if process.returncode:
            raise UnavailableError(f"the measured process exited with {process.returncode}")
        after = os.times()
        cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
        output.seek(0)
        return ProcessUsage(output.read(), after.elapsed - before.elapsed, cpu_s, peak_kib * 1024)


def run_command(*words: object, **flags: object) -> ProcessUsage:
    return run_python(*command_line(*words, **flags))


def command_line(*words: object, **flags: object) -> tuple[object, ...]:
    """Python's arguments for `rerankd WORDS --FLAG VALUE`. A flag that is None is left out."""
    for name, value in flags.items():
        words += () if value is None else (f"--{name.replace('_', '-')}", value)
    return ("-m", "rerankd", *words)
