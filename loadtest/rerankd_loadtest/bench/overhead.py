"""What telemetry costs: throughput with everything on, against everything off."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import numpy as np
from numpy.typing import NDArray

from rerankd_client import Client
from rerankd_loadtest.bench import collector
from rerankd_loadtest.bench.ceiling import new_queries, search_index
from rerankd_loadtest.bench.defaults import Baseline
from rerankd_loadtest.bench.servers import Running, process_cpu_s, running_server, variables_for
from rerankd_loadtest.bench.table import header, row

_SCRAPE_INTERVAL_S = 15
_CALLERS = 3
# What runs, and how many requests make a turn of about half a second.
_PLANS: dict[str, tuple[dict[str, Any], int]] = {
    "cascade 100 → 30": ({}, 6),
    "cheap model on 20": ({"mode": "cheap-only", "cheap_k": 20}, 86),
}


@dataclass(frozen=True)
class _Release:
    off: Running
    on: Running
    collector_pid: int

    def cpu_s(self) -> NDArray[np.float64]:
        return np.array([self.off.cpu_s(), self.on.cpu_s(), process_cpu_s(self.collector_pid)])


def overhead(baseline: Baseline = None, rounds: int = 16, cascade: bool = True) -> None:
    """Metrics with a scraper, every call traced over OTLP, and every request logged. No query is sent twice."""
    checkouts = {"own": None, "baseline": baseline} if baseline else {"own": None}
    with ExitStack() as stack:
        releases = [stack.enter_context(_serving(checkout)) for checkout in checkouts.values()]
        servers = [server for release in releases for server in (release.off, release.on)]
        rates = ("off, requests a second", "on", "throughput lost", "95% interval")
        header("DL19 Search", "release", *rates, "server's CPU ms a request, off → on", "its share", "collector's")
        queries = (text for _, text in new_queries())
        for label, (options, count) in _PLANS.items():
            if not (options or cascade):
                continue
            warming = list(islice(queries, count))
            for server in servers:
                _timed(server, warming, options)
            before_s = [release.cpu_s() for release in releases]
            times_s = np.zeros((rounds, len(servers)))
            for number in range(rounds):
                # Short turns on the same queries, with the order swapped, cancel the machine's drift.
                turn = list(islice(queries, count))
                for side in sorted(range(len(servers)), reverse=number % 2 == 0):
                    times_s[number, side] = _timed(servers[side], turn, options)
            for position, (name, release) in enumerate(zip(checkouts, releases, strict=True)):
                off_ms, on_ms, collector_ms = (release.cpu_s() - before_s[position]) * 1000 / (rounds * count)
                throughput = _throughput(times_s[:, 2 * position : 2 * position + 2], count)
                cpu = (f"{off_ms:.2f} → {on_ms:.2f}", f"{1 - off_ms / on_ms:.1%}", f"{collector_ms:.2f}")
                row(label, name, *throughput, *cpu)


def _throughput(times_s: NDArray[np.float64], count: int) -> list[str]:
    """From each round's times, off and on."""
    rounds = len(times_s)
    off, on = rounds * count / times_s.sum(axis=0)
    resampled = times_s[np.random.default_rng(0).integers(rounds, size=(2000, rounds))].sum(axis=1)
    low, high = np.percentile(1 - resampled[:, 0] / resampled[:, 1], [2.5, 97.5])
    return [f"{off:.2f}", f"{on:.2f}", f"{1 - on / off:.1%}", f"{low:.1%} to {high:.1%}"]


def _timed(server: Running, queries: list[str], options: dict[str, Any]) -> float:
    with Client(server.address) as client, ThreadPoolExecutor(_CALLERS) as pool:
        client.info()
        start = time.monotonic()
        list(pool.map(lambda query: client.search(query, **options), queries))
        return time.monotonic() - start


@contextmanager
def _serving(checkout: Path | None) -> Iterator[_Release]:
    variables = variables_for(checkout)
    settings: dict[str, Any] = {"index": search_index(checkout), "budget_ms": 600_000}
    with (
        tempfile.TemporaryDirectory() as folder,
        _collecting() as (pid, endpoint),
        running_server(variables, **settings) as off,
        running_server(
            variables | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}, http_port=0, request_log=folder, **settings
        ) as on,
        _scraping(on),
    ):
        yield _Release(off, on, pid)


@contextmanager
def _collecting() -> Iterator[tuple[int, str]]:
    """The collector's process id and its endpoint."""
    command = [sys.executable, "-m", collector.__name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.pid, f"http://127.0.0.1:{int(process.stdout.readline())}"


@contextmanager
def _scraping(server: Running) -> Iterator[None]:
    stopped = threading.Event()

    def scrape() -> None:
        while not stopped.wait(_SCRAPE_INTERVAL_S):
            build_opener(ProxyHandler({})).open(f"http://{server.http_address}/metrics").read()

    threading.Thread(target=scrape, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
