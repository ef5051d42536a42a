"""What Search gives with nothing configured, beside another release."""

import json
import random
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

from typer import Option

from rerankd_client import Client
from rerankd_loadtest.bench.data import COSQA, CRANFIELD, CROWDFLOWER, DL19, DOC2DIAL, SCIFACT
from rerankd_loadtest.bench.learning import Run, searched
from rerankd_loadtest.bench.servers import run_python, running_server, variables_for
from rerankd_loadtest.bench.table import header, row

COLLECTIONS = (SCIFACT, CRANFIELD, DL19, COSQA, DOC2DIAL, CROWDFLOWER)
_UNSCORED: dict[str, dict[str, Any]] = {
    "dense arm": {"mode": "first-stage", "arms": ["dense"]},
    "first stage": {"mode": "first-stage"},
    "no model": {"cheap_k": 0, "strong_k": 0},
}
_INDEXED_DOCUMENTS = 300

Baseline = Annotated[Path | None, Option(help="A checkout of another release, to measure in turns with this one.")]


def defaults(baseline: Baseline = None, queries: int = 200) -> None:
    """nDCG@10 of Search at 400 ms, and the CPU time to index."""
    header("collection", "queries", *_UNSCORED, "default", *(["baseline"] if baseline else []))
    figures = []
    for collection in COLLECTIONS:
        asked = collection.sample(queries)
        with ExitStack() as stack:
            clients = [stack.enter_context(serving(collection.index()))]
            if baseline:
                clients.append(stack.enter_context(serving(collection.index(checkout=baseline), baseline)))
            runs = [searched(clients[0], asked, **options) for options in _UNSCORED.values()]
            runs += _in_turns(clients, asked)
        figures.append([collection.measure("nDCG@10", run) for run in runs])
        row(collection.title, len(asked), *(f"{value:.3f}" for value in figures[-1]))
    row("mean", "", *(f"{mean(values):.3f}" for values in zip(*figures, strict=True)))
    if baseline:
        _indexing(baseline)


@contextmanager
def serving(index: Path, checkout: Path | None = None) -> Iterator[Client]:
    with running_server(variables_for(checkout), index=index) as server, Client(server.address) as client:
        yield client


def _in_turns(clients: list[Client], queries: Mapping[str, str]) -> list[Run]:
    """Each server's hits. Taking turns gives them the same machine."""
    runs = [Run() for _ in clients]
    for name, text in queries.items():
        for client, run in zip(clients, runs, strict=True):
            run |= searched(client, {name: text})
    return runs


def index_cpu_s(corpus: Path, out: Path, checkout: Path | None) -> float:
    return run_python("-m", "rerankd", "index", corpus, "--out", out, variables=variables_for(checkout)).cpu_s


def _indexing(baseline: Path) -> None:
    """On a sample of each collection. A build of one document is taken off, so that starting up does not count."""
    header("collection", f"CPU s to index {_INDEXED_DOCUMENTS} documents", "baseline", "ratio")
    with tempfile.TemporaryDirectory() as scratch:

        def cpu_s(name: str, lines: list[str]) -> list[float]:
            corpus = Path(scratch, f"{name}.jsonl")
            corpus.write_text("\n".join(lines))
            checkouts = {"own": None, "baseline": baseline}
            return [index_cpu_s(corpus, Path(scratch, f"{name}-{whose}"), one) for whose, one in checkouts.items()]

        starts_s = cpu_s("one", [json.dumps({"id": "1", "text": "One document."})])
        for collection in COLLECTIONS:
            lines = (collection.folder / "corpus.jsonl").read_text().strip().split("\n")
            totals_s = cpu_s(collection.name, random.Random(0).sample(lines, _INDEXED_DOCUMENTS))
            own_s, other_s = (total - start for total, start in zip(totals_s, starts_s, strict=True))
            row(collection.title, f"{own_s:.1f}", f"{other_s:.1f}", f"{own_s / other_s:.2f}×")
