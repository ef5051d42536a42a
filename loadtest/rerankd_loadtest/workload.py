"""The requests of a run, serialised ahead of time so that sending one costs the generator little."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Unpack

from rerankd_client import Document, Options
from rerankd_client._requests import rerank_request, search_request


@dataclass(frozen=True)
class Workload:
    """Pairs of a query id and its request. A run sends them in order, and starts again when they run out."""

    call: Literal["Search", "Rerank"]
    requests: tuple[tuple[str, bytes], ...] = field(repr=False)


def search(queries: Mapping[str, str], *, seed: int = 0, **options: Unpack[Options]) -> Workload:
    """One Search for each query, in a seeded order. The caches are bypassed unless `bypass_cache=False`."""
    options.setdefault("bypass_cache", True)
    requests = (
        (query_id, search_request(queries[query_id], None, options).SerializeToString())
        for query_id in shuffled(queries, seed)
    )
    return Workload("Search", tuple(requests))


def rerank(
    queries: Mapping[str, str],
    candidates: Mapping[str, Sequence[Document]],
    *,
    seed: int = 0,
    **options: Unpack[Options],
) -> Workload:
    """One Rerank for each query, of its first `retrieve_k` candidates, which are a first stage's ranking."""
    options.setdefault("bypass_cache", True)
    depth = options.get("retrieve_k")
    requests = (
        (query_id, rerank_request(queries[query_id], candidates[query_id][:depth], True, options).SerializeToString())
        for query_id in shuffled(queries, seed)
    )
    return Workload("Rerank", tuple(requests))


def shuffled(queries: Mapping[str, str], seed: int) -> list[str]:
    """Query files are often sorted by topic or length, and a short run sends only the first few."""
    return random.Random(seed).sample(list(queries), len(queries))
