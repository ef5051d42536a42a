"""One request at a time: latency at the client, and the depth that each budget buys."""

import time
from contextlib import suppress

import numpy as np

from rerankd_client import Client, Degradation, RerankdError
from rerankd_loadtest.bench.data import DL19, SCIFACT
from rerankd_loadtest.bench.load import Scenario
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row


def budgets(queries: int = 43) -> None:
    """Latency and depth at 50, 100, 200 and 400 ms."""
    header("case", "budget ms", "p95 ms", "most ms", "median depths", "cut short", "failed")
    for collection in (DL19, SCIFACT):
        with running_server(index=collection.index()) as server, Client(server.address) as client:
            for case in (Scenario(collection, "Search", queries), Scenario(collection, "Rerank", queries)):
                # The first call connects, and reads the candidates.
                case.send(client, next(iter(case.queries)))
                for budget_ms in (50, 100, 200, 400):
                    row(case, budget_ms, *_figures(case, client, budget_ms))


def _figures(case: Scenario, client: Client, budget_ms: int) -> list[object]:
    times_ms, reports = [], []
    for name in case.queries:
        start = time.monotonic()
        with suppress(RerankdError):
            reports.append(case.send(client, name, budget_ms=budget_ms).report)
        times_ms.append((time.monotonic() - start) * 1000)
    cheap, strong = np.median([(one.cheap_count, one.strong_count) for one in reports] or [(0, 0)], axis=0)
    cut = sum(Degradation.DEADLINE_REACHED in one.degradations for one in reports)
    latencies = [f"{ms:.0f}" for ms in np.percentile(times_ms, [95, 100])]
    return [*latencies, f"{cheap:.0f} → {strong:.0f}", cut, len(times_ms) - len(reports)]
