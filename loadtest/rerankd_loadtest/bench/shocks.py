"""Two shocks, each followed through time: fifty times capacity, and another process taking a core."""

import asyncio
import os
import subprocess
import sys
import time
from itertools import cycle

from rerankd_client import Client, Degradation
from rerankd_loadtest import arrivals, generator
from rerankd_loadtest.bench.load import CASES, Scenario
from rerankd_loadtest.bench.servers import Running, running_server
from rerankd_loadtest.bench.table import header, row
from rerankd_loadtest.summary import summarise

_FLOOD_S = 10
_PHASES_S = {"before": (0, 4), "first 2 s": (4, 6), "after": (6, 10)}


def shocks(only: str = "") -> None:
    """50 times capacity and the recovery from it; and losing a core at twice capacity."""
    floods, hogs = [], []
    for case in (case for case in CASES if only in str(case)):
        with running_server(index=case.collection.index() if case.call == "Search" else "") as server:
            depth, rate = case.full_depth(server.address, 400)
            floods.append([case, *asyncio.run(_flood(case, server, 50 * rate)), _recovery(case, server, depth)])
            hogs.append([case, *asyncio.run(_hog(case, server, 2 * rate))])
    header("50 C", "a second", "p95 ms", "p99 ms", "refused", "in ms, p95", "errors", "MB at 3 s → end", "recovery s")
    for cells in floods:
        row(*cells)
    header("a core lost at 2 C", *(f"p95 ms and depth, {phase}" for phase in _PHASES_S))
    for cells in hogs:
        row(*cells)


async def _flood(case: Scenario, server: Running, rate: float) -> list[object]:
    offsets = arrivals.poisson(rate, _FLOOD_S)
    running = asyncio.create_task(generator.run(server.address, case.workload(), offsets))
    await asyncio.sleep(3)
    early_kb = server.status("VmRSS")
    summary = summarise(await running)
    assert summary.latency
    return [
        f"{rate:.0f}",
        f"{summary.latency.p95_ms:.0f}",
        f"{summary.latency.p99_ms:.0f}",
        f"{summary.refused_share:.0%}",
        f"{summary.refusal_latency.p95_ms:.0f}" if summary.refusal_latency else "",
        sum(summary.errors.values()),
        f"{early_kb / 1024:.0f} → {server.status('VmRSS') / 1024:.0f}",
    ]


def _recovery(case: Scenario, server: Running, depth: dict[str, int]) -> str:
    """From the end of the load until a request is sent that gets full depth."""
    start = time.monotonic()
    with Client(server.address) as client:
        for name in cycle(case.queries):
            waited_s = time.monotonic() - start
            report = case.send(client, name).report
            deep = report.cheap_count >= depth["cheap_k"] and report.strong_count >= depth["strong_k"]
            if (deep and Degradation.LOAD_SHED not in report.degradations) or waited_s > 30:
                break
    return f"{waited_s:.1f}"


async def _hog(case: Scenario, server: Running, rate: float) -> list[str]:
    running = asyncio.create_task(generator.run(server.address, case.workload(), arrivals.poisson(rate, 10)))
    await asyncio.sleep(_PHASES_S["before"][1])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            os.sched_setaffinity(hog.pid, {max(os.sched_getaffinity(0))})
            samples = await running
        finally:
            hog.kill()
    phases = [summarise([one for one in samples if start <= one.offset_s < end]) for start, end in _PHASES_S.values()]
    return [f"{p.latency.p95_ms:.0f}, {p.depths.cheap} → {p.depths.strong}" for p in phases if p.latency and p.depths]
