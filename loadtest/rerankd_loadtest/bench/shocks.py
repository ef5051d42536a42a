"""Three shocks: fifty times capacity, Searches whose first stage alone fills the cores, and the loss of a core."""

import asyncio
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

from rerankd_client import Client, Degradation
from rerankd_loadtest import arrivals, generator
from rerankd_loadtest.bench.load import CASES, Scenario
from rerankd_loadtest.bench.servers import Running, running_server
from rerankd_loadtest.bench.table import header, row
from rerankd_loadtest.summary import summarise

_BUDGET_MS = 400
_FLOOD_S = 10
_UNSCORED_SEARCHES = 200
_CALLERS = 4
_PHASES_S = {"before": (0, 4), "first 2 s": (4, 6), "after": (6, 10)}


def shocks(only: str = "") -> None:
    """Floods and the recovery from them, and losing a core at twice capacity."""
    floods, hogs = [], []
    for case in (case for case in CASES if only in str(case)):
        with running_server(index=case.collection.index() if case.call == "Search" else "") as server:
            depth, rate = case.full_depth(server.address, _BUDGET_MS)
            rates = {"50 C": 50 * rate}
            if case.call == "Search":
                rates["a full first stage"] = _first_stage_rate(case, server)
            for name, flood_rate in rates.items():
                figures = asyncio.run(_flood(case, server, flood_rate))
                floods.append([case, name, *figures, _recovery(case, server, depth)])
            hogs.append([case, *asyncio.run(_hog(case, server, 2 * rate))])
    answers = ("p95 ms", "p99 ms", "late")
    header("case", "load", "a second", *answers, "refused", "in ms, p95", "errors", "MB at 3 s → end", "recovery s")
    for cells in floods:
        row(*cells)
    header("a core lost at 2 C", *(f"p95 ms and depth, {phase}" for phase in _PHASES_S))
    for cells in hogs:
        row(*cells)


def _first_stage_rate(case: Scenario, server: Running) -> float:
    """The Searches a second that the cores complete with no model."""
    names = islice(cycle(case.queries), _UNSCORED_SEARCHES)
    with Client(server.address) as client, ThreadPoolExecutor(_CALLERS) as pool:
        start = time.monotonic()
        list(pool.map(lambda name: case.send(client, name, cheap_k=0, strong_k=0), names))
        return _UNSCORED_SEARCHES / (time.monotonic() - start)


async def _flood(case: Scenario, server: Running, rate: float) -> list[object]:
    offsets = arrivals.poisson(rate, _FLOOD_S)
    running = asyncio.create_task(generator.run(server.address, case.workload(), offsets))
    await asyncio.sleep(3)
    early_kb = server.status("VmRSS")
    samples = await running
    summary = summarise(samples)
    assert summary.latency
    late = sum(one.answered and one.latency_s * 1000 > _BUDGET_MS for one in samples)
    return [
        f"{rate:.0f}",
        f"{summary.latency.p95_ms:.0f}",
        f"{summary.latency.p99_ms:.0f}",
        f"{late / summary.answered:.1%}",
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
