"""Latency and quality under open-loop load, as multiples of the rate that full depth can sustain."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from statistics import median_low
from typing import Annotated, Any

from typer import Option

from rerankd.offline.reports.drawing import draw
from rerankd.offline.reports.plots import BLACK, PALETTE, Axis, Panel, Plot, Rule, Series
from rerankd_client import Client, Result
from rerankd_loadtest import arrivals, generator, workload
from rerankd_loadtest.bench.data import DL19, SCIFACT, WORK, Collection
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row
from rerankd_loadtest.summary import Summary, summarise

_MULTIPLES = {400: (0.2, 1, 2, 5, 10), 100: (1, 2)}
# Without adaptation a queue only grows, so the baseline stops where it is plainly lost.
_BASELINE_MULTIPLES = (1, 2)


@dataclass(frozen=True)
class Scenario:
    collection: Collection
    call: str
    # Few enough that the slowest rate sends each one, so that every rate is judged on the same queries.
    query_count: int = 43

    def __str__(self) -> str:
        return f"{self.collection.title} {self.call}"

    @property
    def queries(self) -> dict[str, str]:
        return dict(islice(self.collection.queries.items(), self.query_count))

    def send(self, client: Client, name: str, **options: Any) -> Result:
        if self.call == "Search":
            return client.search(self.queries[name], **options)
        return client.rerank(self.queries[name], self.collection.candidates[name], ranked=True, **options)

    def workload(self, **options: Any) -> workload.Workload:
        if self.call == "Search":
            return workload.search(self.queries, **options)
        return workload.rerank(self.queries, self.collection.candidates, **options)

    def full_depth(self, address: str, budget_ms: float) -> tuple[dict[str, int], float]:
        """The plan that an idle server runs, and C: the requests a second that it completes at that plan."""
        with Client(address) as client, ThreadPoolExecutor(3) as pool:
            plans = [self.send(client, name, budget_ms=budget_ms).report.plan for name in islice(self.queries, 7)]
            cheap_k, strong_k = median_low((plan.cheap_k, plan.strong_k) for plan in plans)
            depth = {"cheap_k": cheap_k, "strong_k": strong_k}
            names, start = list(islice(cycle(self.queries), round(4800 / budget_ms))), time.monotonic()
            list(pool.map(lambda name: self.send(client, name, budget_ms=600_000, **depth), names))
            return depth, len(names) / (time.monotonic() - start)

    def run(self, address: str, rate: float, duration_s: float, **options: Any) -> Summary:
        offsets = arrivals.poisson(rate, duration_s)
        samples = asyncio.run(generator.run(address, self.workload(**options), offsets))
        return summarise(samples, self.collection.qrels)


CASES = [
    Scenario(DL19, "Rerank"),
    Scenario(DL19, "Search"),
    Scenario(SCIFACT, "Rerank", 20),
    Scenario(SCIFACT, "Search", 20),
]


def load(
    seconds: Annotated[float, Option(help="The shortest run.")] = 6,
    only: Annotated[str, Option(help="Run the cases whose name holds this.")] = "",
) -> None:
    """p95, depth and nDCG@10 from 0.2 to 10 times capacity, with and without adaptation."""
    header("case", "budget", "load", "a second", "sent", "p95 ms", "p99 ms", "failed", "depth", "nDCG@10")
    results = [result for case in CASES if only in str(case) for result in _sweep(case, seconds)]
    draw(_plot(results), WORK / "load.png")


def _plot(results: Sequence[dict[str, Any]]) -> Plot:
    latency, quality = [], []
    for case, colour in zip(map(str, CASES), PALETTE, strict=False):
        for adaptive in (True, False):
            runs = [one for one in results if (one["case"], one["budget_ms"], one["adaptive"]) == (case, 400, adaptive)]
            loads, p95s_ms = [run["multiple"] for run in runs], [run["latency"]["p95_ms"] for run in runs]
            if adaptive:
                latency.append(Series(case, loads, p95s_ms, colour))
                quality.append(Series("", loads, [run["ndcg_at_10"] for run in runs], colour))
            else:
                latency.append(Series("adaptation off", loads, p95s_ms, colour, "dotted", "cross"))
    x = Axis("load, in multiples of full-depth capacity", log=True)
    p95 = Axis("p95 at the client, ms", log=True, rules=[Rule("budget", 400, BLACK)])
    return Plot("", [Panel(x, p95, latency), Panel(x, Axis("nDCG@10 as served"), quality)])


def _sweep(case: Scenario, seconds: float) -> Iterator[dict[str, Any]]:
    def runs(
        address: str, budget_ms: int, adaptive: bool, rate: float, multiples: Sequence[float], **options: Any
    ) -> Iterator[dict[str, Any]]:
        for multiple in multiples:
            duration_s = max(seconds, case.query_count / (rate * multiple) if adaptive or multiple > 1 else 0)
            summary = case.run(address, rate * multiple, duration_s, budget_ms=budget_ms, **options)
            assert summary.latency and summary.depths
            row(
                case,
                budget_ms if adaptive else "fixed",
                f"{multiple:g} C",
                f"{rate * multiple:.1f}",
                summary.sent,
                f"{summary.latency.p95_ms:.0f}",
                f"{summary.latency.p99_ms:.0f}",
                summary.sent - summary.answered,
                f"{summary.depths.cheap} → {summary.depths.strong}",
                f"{summary.ndcg_at_10:.3f}" if summary.sent >= case.query_count else "",
            )
            where = {"case": str(case), "budget_ms": budget_ms, "adaptive": adaptive, "multiple": multiple}
            yield {**where, **asdict(summary)}

    index = case.collection.index() if case.call == "Search" else ""
    with running_server(index=index) as server:
        full = {budget_ms: case.full_depth(server.address, budget_ms) for budget_ms in _MULTIPLES}
        for budget_ms, multiples in _MULTIPLES.items():
            yield from runs(server.address, budget_ms, True, full[budget_ms][1], multiples)
    with running_server(index=index, adaptive=False) as server:
        depth, rate = full[400]
        yield from runs(server.address, 400, False, rate, _BASELINE_MULTIPLES, **depth)
