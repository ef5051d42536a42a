"""The first stage on large generated collections: its time against the bare libraries, its recall, its memory."""

import json
import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from rerankd.config.settings import Config
from rerankd.index.analyser import Analyser
from rerankd.index.embedded.opening import Index, open_index
from rerankd.index.generations import current_generation, generation_folder
from rerankd.index.protocols import Embedder
from rerankd.index.vectors import Vectors
from rerankd.models.defaults import EMBEDDING_MODEL
from rerankd.pipeline.candidates import fetch_candidates
from rerankd.ranking.fusion import fuse
from rerankd_client import Client
from rerankd_loadtest.bench.scale_build import SIZES, Sizes, built, scale_build
from rerankd_loadtest.bench.scale_data import QUERIES_FILE, VECTORS_FILE
from rerankd_loadtest.bench.servers import Running, running_server
from rerankd_loadtest.bench.table import header, row

_ARM_DEPTH: int = Config.model_fields["arm_depth"].default
_CANDIDATES = 100
_RERANKED_QUERIES = 10
_EXACT_BATCH_ROWS = 50_000


def scale(sizes: Sizes = None, rounds: int = 1) -> None:
    """First-stage time, recall and server memory. It first builds the sizes that `scale-build` has not."""
    from rerankd.models.loading import load_embedder

    scale_build(sizes)
    embedder = load_embedder(EMBEDDING_MODEL, device="cpu")
    times = ("bare calls, ms", "first stage on one thread, ms", "ratio", "in the server, ms", "ratio")
    header("passages", *times, "recall@100", "server's peak, MB", "with the whole index resident, MB")
    for size in sizes or SIZES:
        folder = built(size)
        path, queries = folder / "index", (folder / QUERIES_FILE).read_text().splitlines()
        with (
            closing(open_index(path, lambda name: embedder)) as index,
            running_server(index=path, budget_ms=600_000, device="cpu") as server,
            Client(server.address) as client,
        ):
            bare, in_turn = _timer(_bare(path, index, embedder)), _timer(partial(_in_turn, index))
            bare_ms, in_turn_ms, served_ms = _medians_ms([bare, in_turn, partial(_served, client)], queries, rounds)
            recall = _recall(client, queries, embedder.embed(queries), folder / VECTORS_FILE)
            for query in queries[:_RERANKED_QUERIES]:
                client.search(query)
            peak_bytes = server.status("VmHWM") * 1024
            whole_bytes = server.status("VmRSS") * 1024 + _unread_bytes(server, path)
        row(
            f"{size:,}",
            f"{bare_ms:.1f}",
            *(cell for ms in (in_turn_ms, served_ms) for cell in (f"{ms:.1f}", f"{ms / bare_ms:.2f}×")),
            f"{recall:.3f}",
            *(f"{count / 1e6:,.0f}" for count in (peak_bytes, whole_bytes)),
        )


def _bare(path: Path, index: Index, embedder: Embedder) -> Callable[[str], None]:
    """The three library calls, on the same files and as deep. They give row numbers, and no ids or text."""
    import bm25s
    import faiss

    from rerankd.index.embedded.neighbours import DENSE_FILE, read_dense
    from rerankd.index.embedded.postings import LEXICAL_FOLDER, VOCABULARY_FILE

    folder = generation_folder(path, current_generation(path))
    # bm25s adds up the stored counts as if they were scores, which takes it as long.
    lexical = bm25s.BM25(method="lucene")
    dense = read_dense(folder / DENSE_FILE)
    names = {"data_name": "counts.npy", "indices_name": "rows.npy", "indptr_name": "starts.npy"}
    lexical.load_scores(folder / LEXICAL_FOLDER, num_docs=index.passage_count, mmap=True, **names)
    lexical.scores["data"] = np.array(lexical.scores["data"], np.float32)
    lexical.nonoccurrence_array = None
    lexical.vocab_dict = json.loads((folder / LEXICAL_FOLDER / VOCABULARY_FILE).read_bytes())
    analyser = Analyser(index.manifest.lexical.analyser)
    depth = min(_ARM_DEPTH, index.passage_count)
    walk = faiss.SearchParametersHNSW(efSearch=depth) if isinstance(dense, faiss.IndexHNSW) else None
    faiss.omp_set_num_threads(1)

    def search(query: str) -> None:
        lexical.retrieve([analyser.terms(query)], k=depth, show_progress=False)
        dense.search(embedder.embed([query]), depth, params=walk)

    return search


def _in_turn(index: Index, query: str) -> None:
    """All of the first stage's work, without the gain of running the arms side by side."""
    hits = {name: arm.search(query, _ARM_DEPTH, ()) for name, arm in index.arms.items()}
    fetch_candidates(index.store, fuse(hits, {}, _CANDIDATES))


def _served(client: Client, query: str) -> float:
    return client.search(query, mode="first-stage", retrieve_k=_CANDIDATES).report.timings.first_stage_s


def _timer(search: Callable[[str], None]) -> Callable[[str], float]:
    def timed(query: str) -> float:
        start = time.perf_counter()
        search(query)
        return time.perf_counter() - start

    return timed


def _medians_ms(timers: Sequence[Callable[[str], float]], queries: Sequence[str], rounds: int) -> list[float]:
    """After one round to warm up. They take turns on different queries, so none finds its data in the CPU's cache."""
    times_s = [
        [
            timer(queries[(number + side * len(queries) // len(timers)) % len(queries)])
            for side, timer in enumerate(timers)
        ]
        for number in range((rounds + 1) * len(queries))
    ]
    return list(np.median(times_s[len(queries) :], axis=0) * 1000)


def _recall(client: Client, queries: Sequence[str], query_vectors: Vectors, vectors_path: Path) -> float:
    """Of the server's dense arm, against a scan of the vectors as they were given, in single precision."""
    vectors = np.load(vectors_path, mmap_mode="r")
    starts = range(0, len(vectors), _EXACT_BATCH_ROWS)
    scores = np.hstack([query_vectors @ vectors[start : start + _EXACT_BATCH_ROWS].T for start in starts])
    shares = []
    for query, of_query in zip(queries, scores, strict=True):
        hits = client.search(query, mode="first-stage", arms=["dense"], retrieve_k=_CANDIDATES, top_n=_CANDIDATES).hits
        exact = np.argpartition(of_query, -_CANDIDATES)[-_CANDIDATES:]
        shares.append(np.isin(exact, [int(hit.id) for hit in hits]).mean())
    return float(np.mean(shares))


def _unread_bytes(server: Running, index_path: Path) -> int:
    """The part of the mapped index that no query has touched yet, and that other queries could."""
    maps = Path(f"/proc/{server.process.pid}/smaps").read_text()
    sizes = re.findall(rf"{re.escape(str(index_path.resolve()))}/.*\nSize: *(\d+)(?s:.*?)\nRss: *(\d+)", maps)
    return sum(int(size_kib) - int(resident_kib) for size_kib, resident_kib in sizes) * 1024
