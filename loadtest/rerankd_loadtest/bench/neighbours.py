"""What one caller does to another: large bodies, many requests, large filters, and a burst."""

import asyncio
import json
import multiprocessing
import random
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from rerankd.config.settings import Config
from rerankd.inputs.lines import write_lines
from rerankd_client._requests import search_request
from rerankd_client.v1 import search_pb2 as pb
from rerankd_loadtest import arrivals, generator, workload
from rerankd_loadtest.bench.data import DL19, SCIFACT, WORK, kept_index
from rerankd_loadtest.bench.defaults import Baseline
from rerankd_loadtest.bench.servers import Running, process_status, running_server, variables_for
from rerankd_loadtest.bench.table import header, row
from rerankd_loadtest.generator import Sample
from rerankd_loadtest.workload import Workload

_BUDGET_MS, _DEPTH = 200, 30
_LARGE_BYTES, _LARGE_DOCUMENTS = 30 * 2**20, 1000
_FILLINGS = {"quotes": 'say "yes" ', "newlines": "a line\n", "emoji": "fine \N{THUMBS UP SIGN} "}
_FILTERED_DOCUMENTS, _FILTER_VALUES = 200_000, 10_000
_BURSTS, _AT_ONCE = 3, 32
_TIMEOUT_S = 60
_FIGURES = ("p95 ms", "p99 ms", "refused", "mean cheap → strong depth")


def neighbours(only: str = "", seconds: int = 15, rate: float = 8, burst: int = 300, baseline: Baseline = None) -> None:
    """A small caller's latency and depth beside each neighbour. --only: bodies, flood, filters, burst, memory."""
    parts: dict[str, Callable[[], None]] = {
        "bodies": partial(_bodies, seconds, rate),
        "flood": partial(_flood, seconds, rate, baseline),
        "filters": partial(_filters, seconds),
        "burst": partial(_burst, burst),
        "memory": _memory,
    }
    for name, part in parts.items():
        if not only or name in only:
            part()


def _small() -> Workload:
    return workload.rerank(DL19.queries, DL19.candidates, retrieve_k=_DEPTH, budget_ms=_BUDGET_MS)


def _bodies(seconds: int, rate: float) -> None:
    header("beside", *_FIGURES)
    with running_server(http_port=0) as server:
        others: dict[str, Callable[[], object] | None] = {"nobody": None}
        for name in _FILLINGS:
            others[f"30 MiB of {name} a second, over HTTP"] = partial(
                _steadily, partial(_http, server.http_address, name), 1, seconds
            )
        others["30 MiB a second, over gRPC"] = partial(_steadily, partial(_grpc, server.address), 1, seconds)
        for name, other in others.items():
            with _beside(other):
                row(name, *_small_caller(server, _small(), rate, seconds))


def _flood(seconds: int, rate: float, baseline: Path | None) -> None:
    """With long passages, even an idle server cannot reach the target within the budget."""
    header("passages", "release", "beside", *_FIGURES)
    long = workload.rerank(SCIFACT.queries, SCIFACT.candidates, retrieve_k=_DEPTH, budget_ms=_BUDGET_MS)
    checkouts = {"own": None, "baseline": baseline} if baseline else {"own": None}
    for passages, requests, small_rate in (("short", _small(), rate), ("long", long, rate / 4)):
        for release, checkout in checkouts.items():
            with running_server(variables_for(checkout), http_port=0) as server:
                flood = partial(_send, server.address, requests, 10 * small_rate, seconds + 2)
                for name, other in (("nobody", None), ("ten times the requests", flood)):
                    with _beside(other):
                        row(passages, release, name, *_small_caller(server, requests, small_rate, seconds))


def _small_caller(server: Running, requests: Workload, rate: float, seconds: int) -> list[str]:
    samples = _send(server.address, requests, rate, seconds)
    answers = [one for one in samples if one.answered]
    depths = (np.mean([getattr(one, f"{model}_count") for one in answers]) for model in ("cheap", "strong"))
    refused = 1 - len(answers) / len(samples)
    return [*_percentiles(answers, 95, 99), f"{refused:.0%}", " → ".join(f"{one:.1f}" for one in depths)]


def _filters(seconds: int) -> None:
    draw, index = random.Random(0), WORK / "tenants"
    if not index.exists():
        texts = (" ".join(f"w{draw.randrange(2000)}" for _ in range(12)) for _ in range(_FILTERED_DOCUMENTS))
        rows = ({"id": n, "text": text, "owner": f"user-{n}", "tenant": n % 50} for n, text in enumerate(texts))
        corpus = WORK / "tenants.jsonl"
        write_lines(corpus, (json.dumps(one) + "\n" for one in rows))
        kept_index(index, corpus, "--no-dense", "--no-chunking")

    def searches(filters: Sequence[Any]) -> Workload:
        requests = (
            search_request("w1 w2 w3", one, {"mode": "first-stage", "budget_ms": _BUDGET_MS}) for one in filters
        )
        return Workload("Search", tuple(("", request.SerializeToString()) for request in requests))

    owners = ([f"user-{n}" for n in draw.sample(range(_FILTERED_DOCUMENTS), _FILTER_VALUES)] for _ in range(80))
    large = searches([{"owner": names} for names in owners])
    header("a cached filter, 20 a second, beside", "p95 ms", "p99 ms", "refused")
    with running_server(index=index) as server:
        for name, rate in (("nobody", 0), ("filters of 10,000 values, 4 a second", 4)):
            with _beside(partial(_send, server.address, large, rate, seconds + 2) if rate else None):
                samples = _send(server.address, searches([{"tenant": 7}]), 20, seconds)
            row(name, *_percentiles(samples, 95, 99), f"{np.mean([not one.answered for one in samples]):.0%}")


def _burst(count: int) -> None:
    """A health check does no work, so its row is the least that gRPC takes for so many calls."""
    header(f"{count} at once", "budget ms", "answered", "refused", "slowest ms", "after the budget")
    with (
        running_server(index=DL19.index(chunking=False), http_port=0) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        cases = [("/grpc.health.v1.Health/Check", _BUDGET_MS, [b""])]
        for budget_ms in (_BUDGET_MS, 400):
            reranks = workload.rerank(DL19.queries, DL19.candidates, retrieve_k=_DEPTH, budget_ms=budget_ms)
            for one in (reranks, workload.search(DL19.queries, budget_ms=budget_ms)):
                cases.append((f"/rerankd.v1.SearchService/{one.call}", budget_ms, [data for _, data in one.requests]))
        for path, budget_ms, requests in cases:
            ends = [end for _ in range(_BURSTS) for end in at_once(channel.unary_unary(path), requests, count)]
            answered, times_ms = sum(ok for ok, _ in ends) // _BURSTS, np.array([ms for _, ms in ends])
            late = f"{np.mean(times_ms > budget_ms):.0%}"
            row(path.rpartition("/")[2], budget_ms, answered, count - answered, f"{times_ms.max():.0f}", late)


def at_once(method: Any, requests: Sequence[bytes], count: int) -> list[tuple[bool, float]]:
    """Whether each was answered, and when. The load generator would take longer over this many than the server."""
    ends: list[tuple[bool, float]] = []

    def ended(sent: float, call: Any) -> None:
        ends.append((call.code() is grpc.StatusCode.OK, (time.monotonic() - sent) * 1000))

    calls = []
    for data in islice(cycle(requests), count):
        note = partial(ended, time.monotonic())
        calls.append(method.future(data, timeout=_TIMEOUT_S))
        calls[-1].add_done_callback(note)
    while len(ends) < count:
        time.sleep(0.1)
    time.sleep(1.2)
    return ends


def _memory(cap_mib: int = 1536) -> None:
    limit_mib = Config().max_bytes_in_flight / 2**20
    header(f"30 MiB, {_AT_ONCE} at once, three times", "answered", "peak growth, MiB", "times max_bytes_in_flight")
    for name in ("gRPC", "gRPC, emoji", "HTTP, quotes", "HTTP, emoji"):
        with running_server(http_port=0) as server, ThreadPoolExecutor(_AT_ONCE) as pool:
            cap_bytes, before_kb = server.status("VmData") * 1024 + cap_mib * 2**20, server.status("VmRSS")
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap_bytes, cap_bytes))
            port, _, filling = name.partition(", ")
            send = _grpc(server.address, filling or "quotes") if port == "gRPC" else _http(server.http_address, filling)
            answered = sum(pool.map(lambda call: call(), [send] * 3 * _AT_ONCE))
            grown_mib = (sum(process_status(pid, "VmHWM") for pid in _family(server)) - before_kb) / 1024
            row(name, f"{answered} of {3 * _AT_ONCE}", f"{grown_mib:.0f}", f"{grown_mib / limit_mib:.1f}")


def _family(server: Running) -> list[int]:
    """With the processes that read its large bodies."""
    lists = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    return [server.process.pid, *(int(pid) for path in lists for pid in path.read_text().split())]


def _texts(filling: str) -> list[str]:
    size = len(json.dumps(_FILLINGS[filling], ensure_ascii=False).encode()) - 2
    return [_FILLINGS[filling] * (_LARGE_BYTES // _LARGE_DOCUMENTS // size)] * _LARGE_DOCUMENTS


def _http(address: str | None, filling: str) -> Callable[[], bool]:
    data = json.dumps({"query": "refund", "documents": _texts(filling), "top_n": 10}, ensure_ascii=False).encode()

    def send() -> bool:
        with suppress(OSError), closing(HTTPConnection(str(address), timeout=_TIMEOUT_S)) as connection:
            connection.request("POST", "/v2/rerank", data)
            return connection.getresponse().status == 200
        return False

    return send


def _grpc(address: str, filling: str = "newlines") -> Callable[[], bool]:
    documents = [pb.Document(text=text) for text in _texts(filling)]
    data = pb.RerankRequest(query="refund", documents=documents).SerializeToString()

    def send() -> bool:
        with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            method: Any = channel.unary_unary("/rerankd.v1.SearchService/Rerank")
            return method.future(data, timeout=_TIMEOUT_S).code() is grpc.StatusCode.OK

    return send


def _steadily(sender: Callable[[], Callable[[], bool]], rate: float, seconds: int) -> None:
    send = sender()
    with ThreadPoolExecutor(8) as pool:
        for _ in range(round((seconds + 2) * rate)):
            pool.submit(send)
            time.sleep(1 / rate)


def _send(address: str, requests: Workload, rate: float, seconds: int) -> list[Sample]:
    return asyncio.run(generator.run(address, requests, arrivals.poisson(rate, seconds)))


@contextmanager
def _beside(neighbour: Callable[[], object] | None) -> Iterator[None]:
    """In a process of its own, so that it holds up neither the small caller's clock nor its connection."""
    if neighbour is None:
        yield
        return
    context = multiprocessing.get_context("spawn")
    started = context.Event()
    process = context.Process(target=_run, args=(neighbour, started))
    process.start()
    try:
        started.wait(_TIMEOUT_S)
        time.sleep(1.5)
        yield
    finally:
        process.kill()
        process.join()
        time.sleep(1)


def _run(neighbour: Callable[[], object], started: Any) -> None:
    started.set()
    neighbour()


def _percentiles(samples: Sequence[Sample], *percents: int) -> list[str]:
    return [f"{one * 1000:.0f}" for one in np.percentile([one.latency_s for one in samples if one.answered], percents)]
