"""Pairs a second against sentence-transformers, on the same pairs and cores, tokenising included."""

import time
from itertools import islice

import numpy as np

from rerankd.defaults import STRONG_MODEL
from rerankd_client import Client
from rerankd_loadtest.bench.data import DL19, SCIFACT
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row


def pairs(rounds: int = 3) -> None:
    """The strong model, through gRPC, against CrossEncoder.predict at its defaults."""
    from sentence_transformers import CrossEncoder

    peer = CrossEncoder(STRONG_MODEL, device="cpu")
    header("collection", "CrossEncoder ms a pair", "rerankd ms a pair", "ratio", "mean logit error")
    with running_server(budget_ms=600_000, device="cpu") as server, Client(server.address) as client:
        for collection in (DL19, SCIFACT):
            times_ms, errors = [], []
            peer.predict([("warm", "up")])
            for name, query in islice(collection.queries.items(), rounds):
                documents = collection.candidates[name]
                start = time.monotonic()
                expected = peer.predict([(query, f"{one.title} {one.text}".strip()) for one in documents])
                between = time.monotonic()
                hits = client.rerank(query, documents, mode="strong-only", top_n=len(documents)).hits
                times_ms.append(np.array([between - start, time.monotonic() - between]) * 1000 / len(documents))
                errors += [abs(hit.strong_logit - expected[hit.index]) for hit in hits]
            theirs, ours = np.median(times_ms, axis=0)
            row(collection.title, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}×", f"{np.mean(errors):.3f}")
