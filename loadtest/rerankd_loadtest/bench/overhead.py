"""What telemetry costs: throughput with everything on, against everything off."""

import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Any
from urllib.request import ProxyHandler, build_opener

import grpc
import numpy as np

from rerankd_client import Client
from rerankd_loadtest.bench.load import CASES, Scenario
from rerankd_loadtest.bench.servers import Running, running_server
from rerankd_loadtest.bench.table import header, row

_SCRAPE_INTERVAL_S = 15
_CALLERS = 3
# What runs, and how many requests make a turn of about a second.
_PLANS: dict[str, tuple[dict[str, Any], int]] = {
    "cascade 100 → 30": ({}, 3),
    "cheap model on 20": ({"mode": "cheap-only", "cheap_k": 20}, 43),
}


def overhead(rounds: int = 40) -> None:
    """Metrics with a scraper, every call traced over OTLP, and every request logged."""
    case = CASES[1]
    settings: dict[str, Any] = {"index": case.collection.index(), "budget_ms": 600_000}
    header(
        "DL19 Search", "off, requests a second", "on", "throughput lost", "95% interval", "CPU ms a request, off → on"
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        _collector() as endpoint,
        running_server(**settings) as off,
        running_server({"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}, http_port=0, request_log=folder, **settings) as on,
        _scraping(on),
    ):
        for label, (options, count) in _PLANS.items():
            names, cpu_s = cycle(case.queries), np.array([off.cpu_s(), on.cpu_s()])
            times_s = np.zeros((rounds, 2))
            for number in range(rounds):
                # Short turns on the same queries, with the order swapped, cancel the machine's drift.
                turn = list(islice(names, count))
                for side in (0, 1) if number % 2 else (1, 0):
                    times_s[number, side] = _timed(case, (off, on)[side], turn, options)
            cpu_ms = (np.array([off.cpu_s(), on.cpu_s()]) - cpu_s) * 1000 / (rounds * count)
            rates = rounds * count / times_s.sum(axis=0)
            resampled = times_s[np.random.default_rng(0).integers(rounds, size=(2000, rounds))].sum(axis=1)
            low, high = np.percentile(1 - resampled[:, 0] / resampled[:, 1], [2.5, 97.5])
            figures = (
                f"{1 - rates[1] / rates[0]:.1%}",
                f"{low:.1%} to {high:.1%}",
                f"{cpu_ms[0]:.1f} → {cpu_ms[1]:.1f}",
            )
            row(label, *(f"{rate:.2f}" for rate in rates), *figures)


def _timed(case: Scenario, server: Running, names: list[str], options: dict[str, Any]) -> float:
    with Client(server.address) as client, ThreadPoolExecutor(_CALLERS) as pool:
        client.info()
        start = time.monotonic()
        list(pool.map(lambda name: case.send(client, name, **options), names))
        return time.monotonic() - start


@contextmanager
def _collector() -> Iterator[str]:
    """Takes spans over OTLP and drops them."""
    export: Any = {"Export": grpc.unary_unary_rpc_method_handler(lambda request, context: b"")}
    handler = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", export)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop(0)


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
