"""rerankd over gRPC against sentence-transformers, in turns on the same pairs and cores, tokenising included."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from rerankd.common.errors import UnavailableError
from rerankd.models.defaults import CHEAP_MODEL, STRONG_MODEL
from rerankd.models.loading import load_window
from rerankd_client import Client, Document
from rerankd_loadtest.bench.arithmetic import int8_operations_per_s, int8_operations_per_token
from rerankd_loadtest.bench.data import DL19, SCIFACT, Collection
from rerankd_loadtest.bench.defaults import Baseline
from rerankd_loadtest.bench.peers import Scores, running_peer
from rerankd_loadtest.bench.servers import running_server, variables_for
from rerankd_loadtest.bench.table import header, row

_STRONG, _CHEAP = "CrossEncoder", "CrossEncoder, cheap model"
_OURS, _OURS_CHEAP, _CASCADE = "rerankd", "rerankd, cheap model", "rerankd, cascade 100 → 20"
# The settings of sentence-transformers that are faster than its default, by their backend.
_FASTER_PEERS = {
    "cpu": {"onnx": "its ONNX int8 backend", "openvino": "its OpenVINO backend"},
    "cuda": {"torch-fp16": "in fp16"},
}
# A peer's idle threads spin for a moment, which would be charged to whoever came next.
_SETTLE_S = 0.1
_FITTING_CHARS = 1600


@dataclass
class _System:
    score: Callable[[str, Sequence[Document]], Scores]
    peak_mb: Callable[[], float]
    against: str
    times_s: list[float] = field(default_factory=list)
    run: dict[str, list[str]] = field(default_factory=dict)


def speed(
    short_queries: int = 43, long_queries: int = 20, peers: bool = True, device: str = "cpu", baseline: Baseline = None
) -> None:
    """Each request is a query's top 100. Every ratio is the median of the requests' own ratios."""
    for collection, count in ((DL19, short_queries), (SCIFACT, long_queries)):
        queries = islice(collection.queries.items(), count)
        if requests := {name: (text, collection.candidates[name]) for name, text in queries}:
            _compare(collection, requests, peers, device, baseline)
    if baseline and long_queries:
        # Release 0.2.0 reads only the start of a long document, so only on these does it do the same work.
        queries = islice(SCIFACT.queries.items(), long_queries)
        requests = {name: (text, [*map(_cut_to_fit, SCIFACT.candidates[name])]) for name, text in queries}
        _compare(replace(SCIFACT, title="SciFact, cut to fit the window"), requests, False, device, baseline)


def _cut_to_fit(document: Document) -> Document:
    return replace(document, text=document.text[:_FITTING_CHARS])


def _compare(
    collection: Collection,
    requests: Mapping[str, tuple[str, list[Document]]],
    peers: bool,
    device: str,
    baseline: Path | None,
) -> None:
    with ExitStack() as stack:
        first = next(iter(requests.values()))
        systems = _peers(stack, *first, device) if peers else {}
        systems |= _servers(stack, *first, device, None)
        if baseline:
            systems |= {f"{name}, baseline": one for name, one in _servers(stack, *first, device, baseline).items()}
        systems = dict(sorted(systems.items(), key=lambda item: item[1].against))
        for name, (query, documents) in requests.items():
            for system in systems.values():
                time.sleep(_SETTLE_S)
                seconds, scores = system.score(query, documents)
                system.times_s.append(seconds)
                system.run[name] = [documents[n].id for n in np.argsort(-np.array(scores), kind="stable")]

        header(f"{collection.title}, {len(requests)} queries", "ms a request", "ratio", "nDCG@10", "peak MB")
        for name, system in systems.items():
            ratio = _ratio(systems.get(system.against, systems[_OURS]), system)
            ndcg = collection.measure("nDCG@10", system.run)
            row(
                name,
                f"{np.median(system.times_s) * 1000:,.0f}",
                f"{ratio:.1f}×",
                f"{ndcg:.3f}",
                f"{system.peak_mb():,.0f}",
            )

    print()
    if rivals := [system for name, system in systems.items() if system.against == _STRONG and "rerankd" not in name]:
        print(f"Against the fastest peer setting: {min(_ratio(rival, systems[_OURS]) for rival in rivals):.2f}×.")
    for name in (_OURS, _CASCADE, _OURS_CHEAP) if baseline else ():
        print(f"Against the baseline, {name}: {_ratio(systems[f'{name}, baseline'], systems[name]):.2f}×.")
    if device != "cpu":
        return
    limit, tokens = int8_operations_per_s(), _tokens(list(requests.values()))
    for model, name in ((STRONG_MODEL, _OURS), (CHEAP_MODEL, _OURS_CHEAP)):
        reached = tokens * int8_operations_per_token(model) / sum(systems[name].times_s)
        print(f"These cores do {limit / 1e9:,.0f} int8 GOP/s, and {model} reaches {reached / limit:.0%} of that.")


def _peers(stack: ExitStack, query: str, documents: list[Document], device: str) -> dict[str, _System]:
    """Started and warmed on one request, on which the backends also choose their batch size."""
    systems = {}
    faster = [(name, backend, STRONG_MODEL) for backend, name in _FASTER_PEERS[device].items()]
    for name, backend, model in [(_STRONG, "torch", STRONG_MODEL), *faster, (_CHEAP, "torch", CHEAP_MODEL)]:
        batch_size = None
        if backend != "torch":
            # Apart, or the largest batch would set the peak memory.
            with running_peer(backend, model, device) as trial:
                batch_size = trial.fastest_batch_size(query, documents, device)
            name += f", batches of {batch_size}"
        peer = stack.enter_context(running_peer(backend, model, device))
        peer.batch_size = batch_size
        peer.score(query, documents[:32])
        systems[name] = _System(peer.score, partial(getattr, peer, "peak_mb"), _CHEAP if name == _CHEAP else _STRONG)
    return systems


def _servers(
    stack: ExitStack, query: str, documents: list[Document], device: str, checkout: Path | None
) -> dict[str, _System]:
    systems = {}
    with running_server(variables_for(checkout), device=device):
        pass  # a first start exports the models, which takes torch and its memory
    server = stack.enter_context(running_server(variables_for(checkout), budget_ms=600_000, device=device))
    client = stack.enter_context(Client(server.address))
    plans: dict[str, dict[str, Any]] = {
        _OURS: {"mode": "strong-only"},
        _CASCADE: {"strong_k": 20},
        _OURS_CHEAP: {"mode": "cheap-only"},
    }
    for name, options in plans.items():
        score = partial(_rerank, client, options)
        score(query, documents)
        systems[name] = _System(
            score, lambda: server.status("VmHWM") / 1024, _CHEAP if name == _OURS_CHEAP else _STRONG
        )
    return systems


def _rerank(client: Client, options: dict[str, Any], query: str, documents: Sequence[Document]) -> Scores:
    start = time.perf_counter()
    result = client.rerank(query, documents, top_n=10, prior_weight=0, **options)
    seconds = time.perf_counter() - start
    if result.report.degradations:
        raise UnavailableError(f"a stage was not complete: {result.report.degradations}")
    scores = {hit.index: hit.score for hit in result.hits}
    return seconds, [scores.get(index, -np.inf) for index in range(len(documents))]


def _ratio(theirs: _System, ours: _System) -> float:
    return float(np.median(np.divide(theirs.times_s, ours.times_s)))


def _tokens(requests: Sequence[tuple[str, list[Document]]]) -> int:
    tokenizer, window = load_window(STRONG_MODEL)
    pairs = [(query, f"{one.title} {one.text}") for query, documents in requests for one in documents]
    return sum(min(len(encoding), window) for encoding in tokenizer.encode_batch_fast(pairs))
