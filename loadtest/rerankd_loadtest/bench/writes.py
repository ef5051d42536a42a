"""What live writes and further collections cost."""

import json
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from rerankd.index.build.build import build_index
from rerankd.index.embedded.opening import Index, open_index, with_writes
from rerankd.index.manifest import Settings
from rerankd.index.protocols import VectorArm, Written
from rerankd.index.vectors import STORED
from rerankd.inputs.corpus import read_corpus
from rerankd.models.loading import load_embedder, load_window
from rerankd.ranking.fusion import ArmName, fuse
from rerankd_client import Client, RerankdError
from rerankd_loadtest.bench.data import SCIFACT
from rerankd_loadtest.bench.scale_build import built
from rerankd_loadtest.bench.scale_data import CORPUS_FILE, QUERIES_FILE
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row

_UNCOMPACTED, _WRITES_A_SECOND, _COLLECTIONS = 10_000, 20, 20
_load = cache(load_embedder)


def writes(size: int = 200_000, seconds: int = 15) -> None:
    """On a generated collection, with vectors. Nothing that it writes is kept."""
    folder = built(size)
    queries = (folder / QUERIES_FILE).read_text().splitlines()
    with (folder / CORPUS_FILE).open() as file:
        texts = [json.loads(line)["text"] for line in islice(file, 3000)]
    header("measure", "result")
    costs = [_one_write(built(one), texts) for one in (size // 10, size)]
    row("from an Upsert to a Search that finds it, median ms", f"{costs[1][1]:.0f}")
    row(f"an Upsert, median ms at {size // 10:,} and {size:,}", f"{costs[0][0]:.1f} and {costs[1][0]:.1f}")
    with closing(open_index(folder / "index", _load)) as index:
        live = with_writes(index, _copies(index, index.store.segments[0].rows.doc_ids[:_UNCOMPACTED]), 0)  # type: ignore[attr-defined]
        times = np.array([[_timed(_first_stage, one, query) for one in (index, live)] for query in queries])
    row(f"the first stage with {_UNCOMPACTED:,} writes, against none", f"{np.median(times[:, 1] / times[:, 0]):.2f}×")
    row("SciFact's nDCG@10: a fresh build, and a fifth of it with the rest written live", _quality())
    row(f"{_COLLECTIONS} collections of 150 documents against one, MB more", _more_memory())
    _under_writes(folder, queries, texts, seconds)


def _one_write(folder: Path, texts: Sequence[str]) -> tuple[float, float]:
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        index = shutil.copytree(folder / "index", Path(scratch, "index"))
        with running_server(index=index, writable=True) as server, Client(server.address) as client:
            for number, text in enumerate(texts[:60]):
                wrote_s = _timed(client.upsert, [{"id": f"new-{number}", "text": f"zq{number}x {text}"}])
                began = time.perf_counter()
                assert f"new-{number}" in [hit.id for hit in client.search(f"zq{number}x", mode="first-stage").hits]
                times.append((wrote_s, wrote_s + time.perf_counter() - began))
    wrote_ms, found_ms = np.median(times, axis=0) * 1000
    return wrote_ms, found_ms


def _under_writes(folder: Path, queries: Sequence[str], texts: Sequence[str], seconds: int) -> None:
    """The writes reach the threshold for compaction after `seconds`, and go on until it has ended."""
    done, failures, searches = threading.Event(), list[str](), list[tuple[float, float]]()
    with tempfile.TemporaryDirectory() as scratch:
        index = shutil.copytree(folder / "index", Path(scratch, "index"))
        settings: dict[str, Any] = {
            "writable": True,
            "compact_after_writes": seconds * _WRITES_A_SECOND,
            "max_pending_writes": 100_000,
        }
        with running_server(index=index, **settings) as server, Client(server.address, retry_s=0) as client:

            def every(interval_s: float, call: Callable[[int], object]) -> None:
                for number in count():
                    if done.wait(began + number * interval_s - time.monotonic()):
                        return
                    try:
                        call(number)
                    except RerankdError as error:
                        failures.append(f"a {call.__name__} at {time.monotonic() - began:.0f} s: {error}")

            def search(number: int) -> None:
                searches.append((time.monotonic() - began, _timed(client.search, queries[number % len(queries)])))

            def write(number: int) -> None:
                client.upsert([{"id": str(number), "text": f"changed {texts[number % len(texts)]}"}])

            began = time.monotonic()
            threads = [
                threading.Thread(target=every, args=one) for one in ((0.5, search), (1 / _WRITES_A_SECOND, write))
            ]
            for thread in threads:
                thread.start()
            while client.info().index.generation == 1 and time.monotonic() - began < 1800:  # type: ignore[union-attr]
                time.sleep(1)
            took_s = time.monotonic() - began - seconds
            done.set()
            for thread in threads:
                thread.join()
    for title, during in (
        (f"{_WRITES_A_SECOND} writes a second", False),
        (f"those and a compaction of {took_s:.0f} s", True),
    ):
        times = [duration_s * 1000 for at_s, duration_s in searches if (at_s > seconds) == during]
        row(
            f"Search's p95 and slowest during {title}, ms of 400",
            f"{np.percentile(times, 95):.0f} and {max(times):.0f}",
        )
    row("requests that failed", len(failures))
    print("", *failures, sep="\n")


def _quality() -> str:
    with closing(open_index(SCIFACT.index(chunking=False), _load)) as fresh, tempfile.TemporaryDirectory() as scratch:
        documents, settings = list(read_corpus(SCIFACT.folder)), fresh.manifest.settings
        path = shutil.copytree(SCIFACT.index(chunking=False), Path(scratch, "index"))  # for its vectors
        build_index(documents[::5], path, settings, _load, load_window)
        with closing(open_index(path, _load)) as part:
            batch = _copies(fresh, [one.id for one in documents if one.id not in part.store])
            live = with_writes(part, batch, 0)
            for _ in range(0, _UNCOMPACTED - len(batch), len(batch)):
                live = with_writes(live, batch, 0)
            runs = [{name: _first_stage(one, text) for name, text in SCIFACT.queries.items()} for one in (fresh, live)]
    return " and ".join(f"{SCIFACT.measure('nDCG@10', run):.4f}" for run in runs)


def _more_memory() -> str:
    with tempfile.TemporaryDirectory() as scratch:
        build_index(islice(read_corpus(SCIFACT.folder), 150), Path(scratch, "0"), Settings(), _load, load_window)
        folders = [
            Path(scratch, "0"),
            *(shutil.copytree(Path(scratch, "0"), Path(scratch, str(n))) for n in range(1, _COLLECTIONS)),
        ]
        sizes = []
        for served in (folders[:1], folders):
            flags = [f"--index=c{number}={folder}" for number, folder in enumerate(served)]
            with running_server(flags=flags) as server, Client(server.address) as client:
                for query, number in zip(islice(SCIFACT.queries.values(), 60), cycle(range(len(served))), strict=False):
                    client.search(query, collection=f"c{number}", budget_ms=100)
                sizes.append(server.status("VmRSS") / 1024)
    return f"{sizes[1] - sizes[0]:.0f}"


def _copies(index: Index, doc_ids: Sequence[str]) -> list[Written]:
    """Of documents that are one passage each, with their vectors."""
    keys, dense = [(doc_id, 0) for doc_id in doc_ids], index.arms[ArmName.DENSE]
    vectors = cast(VectorArm, dense).vectors(keys).astype(STORED)
    return [
        Written(one.doc_id, one.title, dict(one.metadata), [(one.text, one.place)], vector.tobytes())
        for one, vector in zip(index.store.fetch(keys), vectors, strict=True)
    ]


def _first_stage(index: Index, query: str) -> list[str]:
    head = fuse({name: arm.search(query, 1000, ()) for name, arm in index.arms.items()}, {}, 100)
    return [one.doc_id for one in index.store.fetch([(one.doc_id, one.passage) for one in head])]


def _timed(call: Callable[..., object], *arguments: Any) -> float:
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began
