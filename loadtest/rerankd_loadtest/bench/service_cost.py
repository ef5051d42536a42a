"""What a call costs beyond its arms and models, and what a start costs."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from itertools import cycle, islice
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rerankd import sample
from rerankd.ranking.fusion import fuse
from rerankd_client.v1 import search_pb2 as pb
from rerankd_client.v1.search_pb2_grpc import SearchServiceStub
from rerankd_loadtest.bench.data import DL19, WORK, kept_index
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row


def service_cost(calls: int = 86, starts: int = 5) -> None:
    """With metrics on. Each call is sent twice, and the second, whose scores are all cached, runs no model.

    Its time at the client, less its arms and its passages, is the service's own cost.
    """
    _calls(calls)
    _starts(starts)


def _calls(count: int) -> None:
    options = pb.Options(strong_k=20)
    reranks = [
        pb.RerankRequest(
            query=query,
            documents=[pb.Document(id=str(one.id), text=one.text, title=one.title) for one in DL19.candidates[name]],
            ranked=True,
            options=options,
        )
        for name, query in DL19.queries.items()
    ]
    searches = [pb.SearchRequest(query=query, options=options) for query in DL19.queries.values()]
    with (
        running_server(index=DL19.index(), http_port=0, budget_ms=10_000, score_cache_size=100_000) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        stub, health = SearchServiceStub(channel), health_pb2_grpc.HealthStub(channel)
        header("DL19, cascade 100 → 20", "the service's own, ms", "a health check, ms", "ratio")
        for name, method, requests, fusion_s in (
            ("Rerank", stub.Rerank, reranks, 0.0),
            ("Search", stub.Search, searches, _fusion_s()),
        ):
            own, bare = [], []
            for request in islice(cycle(requests), count):
                _timed(method, request)
                seconds, reply = _timed(method, request)
                arms_s = reply.report.timings.first_stage.ToNanoseconds() / 1e9 - fusion_s if name == "Search" else 0.0
                own.append(seconds - arms_s)
                bare.append(_timed(health.Check, health_pb2.HealthCheckRequest())[0])
            medians = [statistics.median(times) * 1000 for times in (own, bare)]
            row(name, *(f"{ms:.2f}" for ms in medians), f"{medians[0] / medians[1]:.1f}×")


def _timed(method: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    start = time.perf_counter()
    reply = method(*arguments)
    return time.perf_counter() - start, reply


def _fusion_s() -> float:
    """A reply counts this within its first stage, so it is timed here, on the same lists."""
    from rerankd.index.embedded.opening import open_index
    from rerankd.models.loading import load_embedder

    with closing(open_index(DL19.index(), load_embedder)) as index:
        lists = [
            {name: arm.search(text, 1000, ()) for name, arm in index.arms.items()} for text in DL19.queries.values()
        ]
    return statistics.median(_timed(fuse, hits, {}, 100)[0] for hits in lists)


def _starts(count: int) -> None:
    index = kept_index(WORK / "sample", sample.FOLDER)
    seconds, peaks_mb = [], []
    for _ in range(count):
        with running_server(index=index, http_port=0) as server:
            seconds.append(server.start_s)
            peaks_mb.append(server.status("VmHWM") / 1024)
    header("a start from the cached exports", "s until SERVING", "peak MB")
    row("with the sample's index", f"{statistics.median(seconds):.1f}", f"{max(peaks_mb):.0f}")
