"""What respelling gains on misspelt queries, and what it costs on clean ones."""

import csv
import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from statistics import mean, median
from typing import Any

from rerankd.inputs.queries import plain
from rerankd_client import Client, Document, Result
from rerankd_loadtest.bench.data import BEST_BUY, COSQA, CRANFIELD, CROWDFLOWER, DL19, DOC2DIAL, SCIFACT, Collection
from rerankd_loadtest.bench.learning import searched
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row

_NO_MODEL: dict[str, Any] = {"cheap_k": 0, "strong_k": 0}
_OTHERS = (SCIFACT, CRANFIELD, DL19, COSQA, DOC2DIAL)
_SHORT_WORDS = 2
_MIN_SWAPPED_LETTERS = 4
_SHOPPERS_QUERIES = 1000

Call = Callable[..., Result]


def respelling() -> None:
    """Misspelt and clean queries, with respelling on and off."""
    collections = {one.name: str(one.lexical_index()) for one in _OTHERS} | {BEST_BUY.name: str(BEST_BUY.index())}
    settings: dict[str, Any] = {
        "collections": json.dumps(collections),
        "budget_ms": 600_000,
        "score_cache_size": 200_000,
    }
    with running_server(index=CROWDFLOWER.index(), **settings) as server, Client(server.address) as client:
        _swapped_letters(client, CROWDFLOWER)
        _added_time(client, CROWDFLOWER)
        _clean_queries(client)
        _shoppers(client)


def _swapped(query: str, rng: random.Random) -> str:
    """With two neighbouring letters of one word swapped, which may be its first or its last."""
    words = query.split()
    swaps = [
        (number, word[:at] + word[at + 1] + word[at] + word[at + 2 :])
        for number, word in enumerate(words)
        for at in range(len(word) - 1)
        if len(word) >= _MIN_SWAPPED_LETTERS and word.isalpha() and word[at] != word[at + 1]
    ]
    if swaps:
        number, word = rng.choice(swaps)
        words[number] = word
    return " ".join(words)


def _swapped_letters(client: Client, collection: Collection) -> None:
    rng = random.Random(0)
    clean = collection.queries
    swapped = {name: _swapped(text, rng) for name, text in clean.items()}
    short = [name for name, text in clean.items() if len(text.split()) <= _SHORT_WORDS]
    header("queries", "respelling", f"nDCG@10, all {len(clean)}", f"the {len(short)} of one or two words")
    for label, queries in (("clean", clean), ("two letters swapped", swapped)):
        for respell in (False, True):
            run = searched(client, queries, respell=respell)
            values = [collection.measure("nDCG@10", one) for one in (run, {name: run[name] for name in short})]
            row(label, "on" if respell else "off", *(f"{value:.3f}" for value in values))


def _added_time(client: Client, collection: Collection) -> None:
    """By the server's own clock. Each query's time is its best of three, taken in turns."""

    def added_ms(call: Call) -> float:
        times_s = [[call(respell=respell).report.timings.total_s for respell in (False, True)] for _ in range(3)]
        off_s, on_s = map(min, zip(*times_s, strict=True))
        return float(on_s - off_s) * 1000

    searches = [partial(client.search, text, **_NO_MODEL) for text in collection.queries.values()]
    reranks = []
    for text in collection.queries.values():
        hits = client.search(text, top_n=100, **_NO_MODEL).hits
        documents = [Document(id=hit.id, text=hit.text, title=hit.title) for hit in hits]
        reranks.append(partial(client.rerank, text, documents, **_NO_MODEL))
    header("call, with a clean query", "ms added, mean", "median")
    for label, calls in (("Search", searches), ("Rerank of 100", reranks)):
        added = [*map(added_ms, calls)]
        row(label, f"{mean(added):.2f}", f"{median(added):.2f}")


def _clean_queries(client: Client) -> None:
    """Some of these have typos of their own."""
    header("collection", "queries", "respelled", "lexical arm's nDCG@10, off", "on")
    for collection in _OTHERS:
        search: Call = partial(client.search, collection=collection.name, **_NO_MODEL)
        off, on = (
            {name: search(text, respell=respell) for name, text in collection.queries.items()}
            for respell in (False, True)
        )
        runs = [{name: [hit.id for hit in result.hits] for name, result in one.items()} for one in (off, on)]
        changed = sum(bool(result.report.respelled_query) for result in on.values())
        row(collection.title, len(on), changed, *(f"{collection.measure('nDCG@10', run):.3f}" for run in runs))


def _shoppers(client: Client) -> None:
    clicked = defaultdict[str, list[str]](list)
    with (BEST_BUY.folder / "clicks.csv").open(newline="") as file:
        for click in csv.DictReader(file):
            clicked[plain(click["query"])].append(click["sku"])
    search: Call = partial(client.search, collection=BEST_BUY.name, **_NO_MODEL)
    sample = random.Random(0).sample(sorted(clicked), _SHOPPERS_QUERIES)
    changed = [query for query in sample if search(query, arms="lexical").report.respelled_query]
    off, on = (
        [_reciprocal_rank(search(query, respell=respell), clicked[query]) for query in changed]
        for respell in (False, True)
    )
    header("Best Buy's distinct queries", "respelled", "their MRR@10 with no model, off", "on")
    row(len(sample), len(changed), f"{mean(off):.3f}", f"{mean(on):.3f}")


def _reciprocal_rank(result: Result, clicked: Iterable[str]) -> float:
    ranks = {hit.id: rank for rank, hit in enumerate(result.hits, 1)}
    return mean(1 / ranks[sku] if sku in ranks else 0.0 for sku in clicked)
