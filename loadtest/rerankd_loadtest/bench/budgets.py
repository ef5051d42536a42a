"""One request at a time: latency at the client, and the depth that each budget buys."""

import time
from itertools import islice

import numpy as np

from rerankd_client import Client, Degradation
from rerankd_loadtest.bench.data import DL19, SCIFACT
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row


def budgets(queries: int = 43) -> None:
    """Latency and depth at 50, 100, 200 and 400 ms."""
    header("collection", "call", "budget ms", "p95 ms", "most ms", "cheap depth", "strong depth", "cut short")
    for collection in (DL19, SCIFACT):
        candidates = collection.candidates
        with running_server(index=collection.index()) as server, Client(server.address) as client:
            client.info()
            for call in ("Search", "Rerank"):
                for budget_ms in (50, 100, 200, 400):
                    times_ms, reports = [], []
                    for name, text in islice(collection.queries.items(), queries):
                        start = time.monotonic()
                        if call == "Search":
                            result = client.search(text, budget_ms=budget_ms)
                        else:
                            result = client.rerank(text, candidates[name], ranked=True, budget_ms=budget_ms)
                        times_ms.append((time.monotonic() - start) * 1000)
                        reports.append(result.report)
                    depths = np.median([(report.cheap_count, report.strong_count) for report in reports], axis=0)
                    cut = np.mean([Degradation.DEADLINE_REACHED in report.degradations for report in reports])
                    figures = (np.percentile(times_ms, 95), max(times_ms), *depths)
                    row(collection.title, call, budget_ms, *(f"{figure:.0f}" for figure in figures), f"{cut:.0%}")
