"""The quality of a Rerank, and of the lexical arm alone, with a budget too long to bind."""

from typing import Any

from rerankd_client import Client
from rerankd_loadtest.bench.data import DL19, SCIFACT, XQUAD
from rerankd_loadtest.bench.learning import searched
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row

_LEXICAL = [(SCIFACT, "nDCG@10"), *((one, "Success@10") for one in XQUAD)]
_RERANKS: dict[str, dict[str, Any]] = {
    "BM25 order": {"mode": "first-stage"},
    "cheap model on 100": {"mode": "cheap-only"},
    "cascade 100 → 30": {},
    "strong model on 100": {"mode": "strong-only"},
}


def quality() -> None:
    """Each model and the cascade on DL19's BM25 top 100, and the lexical arm in three languages."""
    header("collection", "ranking", "measure", "value")
    with running_server(budget_ms=600_000) as server, Client(server.address) as client:
        for label, options in _RERANKS.items():
            run = {
                name: [hit.id for hit in client.rerank(text, DL19.candidates[name], prior_weight=0, **options).hits]
                for name, text in DL19.queries.items()
            }
            row(DL19.title, label, "nDCG@10", f"{DL19.measure('nDCG@10', run):.3f}")

    for collection, measure in _LEXICAL:
        with running_server(index=collection.lexical_index()) as server, Client(server.address) as client:
            run = searched(client, collection.queries, mode="first-stage")
        row(collection.title, "lexical arm", measure, f"{collection.measure(measure, run):.3f}")
