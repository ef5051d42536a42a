"""What a Search costs before any model runs, beside another release: alone, in a burst, and when queries repeat."""

import csv
import random
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import grpc

from rerankd.config.settings import Config
from rerankd.inputs.corpus import read_corpus
from rerankd_client._requests import search_request
from rerankd_loadtest.bench.data import BEST_BUY, DL19, Collection
from rerankd_loadtest.bench.defaults import Baseline
from rerankd_loadtest.bench.neighbours import at_once
from rerankd_loadtest.bench.servers import Running, running_server, variables_for
from rerankd_loadtest.bench.table import header, row

# It is the default of the releases that are compared with, so both sides embed a query with the same model.
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_SEARCH = "/rerankd.v1.SearchService/Search"
_UNSCORED: dict[str, Any] = {
    "mode first-stage": {"mode": "first-stage"},
    "cheap_k and strong_k of 0": {"cheap_k": 0, "strong_k": 0},
}
_CALLERS = 3
_TURN_QUERIES = 60
_BURST, _BURSTS, _BURST_BUDGET_MS = 120, 5, 400
_TIMEOUT_S = 60


def first_stage(baseline: Baseline = None, queries: int = 600, logged: int = 6000) -> None:
    """The server's CPU time for a Search with no model, and how much of a burst it answers."""
    checkouts = {"this": None, **({"baseline": baseline} if baseline else {})}
    columns = [f"CPU ms a Search, {side}" for side in checkouts] + (["ratio"] if baseline else [])
    unasked = _different_queries()
    with _serving(DL19, checkouts) as servers:
        header("DL19, no query repeated", *columns)
        for name, options in _UNSCORED.items():
            row(name, *_cpu_figures(servers, [*islice(unasked, queries)], options))
        header(f"{_BURST} different Searches at once", "answered", "range", "slowest ms", "after the budget")
        _bursts(servers, unasked)
    with running_server(index=DL19.index(chunking=False), score_cache_size=Config().score_cache_size) as server:
        _bursts({"this, with the default embedder": server}, unasked)

    with (BEST_BUY.folder / "clicks.csv").open(newline="") as file:
        log = [click["query"] for click in islice(csv.DictReader(file), logged)]
    with _serving(BEST_BUY, checkouts) as servers:
        header(f"Best Buy's log, {1 - len(set(log)) / len(log):.0%} repeats", *columns)
        row("cheap_k and strong_k of 0", *_cpu_figures(servers, log, _UNSCORED["cheap_k and strong_k of 0"]))


def _different_queries() -> Iterator[str]:
    """DL19 has only 43. The rest are runs of words from its passages, as long as its queries are."""
    draw = random.Random(0)
    asked = set(DL19.queries.values())
    lengths = [len(query.split()) for query in DL19.queries.values()]
    passages = [one.text.lower().split() for one in read_corpus(DL19.folder)]
    yield from sorted(asked)
    while True:
        words = draw.choice(passages)
        start = draw.randrange(len(words))
        length = draw.choice(lengths)
        if start + length <= len(words) and (query := " ".join(words[start : start + length])) not in asked:
            asked.add(query)
            yield query


@contextmanager
def _serving(collection: Collection, checkouts: Mapping[str, Path | None]) -> Iterator[dict[str, Running]]:
    """With the caches on, as they are by default."""
    with ExitStack() as stack:
        servers = {}
        for side, checkout in checkouts.items():
            index = collection.index(chunking=False, embedder=_EMBEDDER, checkout=checkout)
            running = running_server(variables_for(checkout), index=index, score_cache_size=Config().score_cache_size)
            servers[side] = stack.enter_context(running)
        yield servers


def _requests(queries: Sequence[str], options: Any) -> list[bytes]:
    return [search_request(query, None, options).SerializeToString() for query in queries]


def _cpu_figures(servers: Mapping[str, Running], queries: Sequence[str], options: Any) -> list[str]:
    """The servers take short turns, which gives them the same machine. Only a server's own turns count."""
    requests = _requests(queries, {**options, "budget_ms": 10_000})
    cpu_s = dict.fromkeys(servers, 0.0)
    for start in range(0, len(requests), _TURN_QUERIES):
        for side, server in servers.items():
            before_s = server.cpu_s()
            _send(server, requests[start : start + _TURN_QUERIES])
            cpu_s[side] += server.cpu_s() - before_s
    figures = [f"{total_s / len(requests) * 1000:.2f}" for total_s in cpu_s.values()]
    return figures + ([f"{cpu_s['baseline'] / cpu_s['this']:.2f}×"] if "baseline" in cpu_s else [])


def _send(server: Running, requests: Sequence[bytes]) -> None:
    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(_CALLERS) as callers:
        search: Any = channel.unary_unary(_SEARCH)
        list(callers.map(partial(search, timeout=_TIMEOUT_S), requests))


def _bursts(servers: Mapping[str, Running], unasked: Iterator[str]) -> None:
    """With default options. The median of several bursts, and the late replies of them all."""
    ends: dict[str, list[list[tuple[bool, float]]]] = {side: [] for side in servers}
    with ExitStack() as stack:
        channels = {side: stack.enter_context(grpc.insecure_channel(one.address)) for side, one in servers.items()}
        for channel in channels.values():
            grpc.channel_ready_future(channel).result(_TIMEOUT_S)
        for _ in range(_BURSTS):
            requests = _requests([*islice(unasked, _BURST)], {"budget_ms": _BURST_BUDGET_MS})
            for side, channel in channels.items():
                ends[side].append(at_once(channel.unary_unary(_SEARCH), requests, _BURST))
    for side, bursts in ends.items():
        answered = [sum(ok for ok, _ in burst) for burst in bursts]
        times_ms = [ms for burst in bursts for _, ms in burst]
        late = sum(ms > _BURST_BUDGET_MS for ms in times_ms)
        spread = f"{min(answered)} to {max(answered)}"
        row(side, f"{median(answered):.0f}", spread, f"{max(times_ms):.0f}", f"{late} of {len(times_ms)}")
