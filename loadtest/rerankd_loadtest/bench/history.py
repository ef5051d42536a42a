"""What `rerankd learn --events` buys on Best Buy's real clicks, beside counting them."""

import csv
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import httpx
import numpy as np
from numpy.typing import NDArray
from typer import Argument, Option

from rerankd.inputs.corpus import read_corpus
from rerankd.inputs.queries import plain
from rerankd_client import Client
from rerankd_loadtest.bench.backend_servers import temporary_postgresql
from rerankd_loadtest.bench.data import BEST_BUY
from rerankd_loadtest.bench.learning import Run, Sample, fresh, searched
from rerankd_loadtest.bench.servers import run_command, running_server
from rerankd_loadtest.bench.table import header, row

_CUT = "2011-10-12"
_BUDGET_MS = 400
_TABLE = "CREATE TABLE products (id text PRIMARY KEY, title text, text text, metadata jsonb, words tsvector)"
_INSERT = """INSERT INTO products VALUES (%(id)s, %(title)s, %(text)s, %(metadata)s,
    setweight(to_tsvector('english', %(title)s), 'A') || to_tsvector('english', %(text)s))"""
# Any of the query's words, which scores far better here than all of them.
_MATCHING = """SELECT id, title, text, metadata
    FROM products, CAST(replace(plainto_tsquery('english', %s)::text, '&', '|') AS tsquery) wanted
    WHERE words @@ wanted ORDER BY ts_rank(words, wanted) DESC, id LIMIT 50"""
_SUGGESTED = (
    "SELECT id, title, text, metadata FROM products WHERE id = ANY(%(ids)s) ORDER BY array_position(%(ids)s, id)"
)


class Click(NamedTuple):
    query: str
    sku: str


class Clicks:
    """The earlier ones are learned from, and samples of the later ones are measured on."""

    def __init__(self, count: int) -> None:
        with (BEST_BUY.folder / "clicks.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        self.earlier = fresh("history") / "clicks.csv"
        self.counts = defaultdict[str, Counter[str]](Counter)
        with self.earlier.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            for one in rows:
                if one["time"] < _CUT:
                    writer.writerow(one)
                    self.counts[plain(one["query"])][one["sku"]] += 1
        later = [Click(plain(one["query"]), one["sku"]) for one in rows if one["time"] >= _CUT]
        random.Random(0).shuffle(later)
        self.all = later[:count]
        self.new = [one for one in later if one.query not in self.counts][: count // 4]
        self.queries = {one.query: one.query for one in (*self.all, *self.new)}

    def counted(self, run: Run, among_own: bool = False) -> Run:
        """The most clicked for the same text, and then the run's order."""

        def order(query: str) -> list[str]:
            counts = self.counts.get(query, Counter())
            return sorted(dict.fromkeys([*run[query], *(() if among_own else counts)]), key=lambda sku: -counts[sku])

        return {query: order(query) for query in run}

    def table(self, runs: Mapping[str, Run], baseline: str) -> None:
        header("order", "MRR@10", f"over {baseline}", "on new queries", f"over {baseline}")
        for name, run in runs.items():
            cells = []
            for clicks in (self.all, self.new):
                ranks = _reciprocal_ranks(run, clicks)
                leads = ranks - _reciprocal_ranks(runs[baseline], clicks)
                cells += [f"{ranks.mean():.3f}", f"{leads.mean():+.3f} ± {leads.std() / np.sqrt(len(leads)):.3f}"]
            row(name, *cells)
        print()


def history(
    parts: Annotated[list[str] | None, Argument(help="search, postgresql or both.")] = None,
    count: Annotated[int, Option("--clicks", help="To measure on, with a quarter as many for new queries.")] = 1000,
    sample: Sample = 300,
) -> None:
    """MRR@10 on later clicks, with each lead's standard error."""
    clicks = Clicks(count)
    if "search" in (parts or ["search"]):
        _search(clicks, sample)
    if "postgresql" in (parts or ["postgresql"]):
        _behind_postgresql(clicks, sample)


def _search(clicks: Clicks, sample: int) -> None:
    index = BEST_BUY.index()
    config = _learn(clicks, "bestbuy", sample, index=index)
    with running_server(index=index) as server, Client(server.address) as client:
        default = searched(client, clicks.queries)
    with running_server(flags=["--config", str(config)], index=index) as server, Client(server.address) as client:
        learned = searched(client, clicks.queries)
        no_model = searched(client, clicks.queries, cheap_k=0, strong_k=0)
    runs = {"default": default, "counting": clicks.counted(default), "learned": learned, "learned, no model": no_model}
    clicks.table(runs, "counting")


def _behind_postgresql(clicks: Clicks, sample: int) -> None:
    import psycopg
    from psycopg.rows import dict_row
    from psycopg.types.json import Jsonb

    corpus = BEST_BUY.folder / "corpus.jsonl"
    flags = ["--config", str(_learn(clicks, "bestbuy-corpus", sample, corpus=corpus))]
    with (
        temporary_postgresql() as url,
        psycopg.connect(url, row_factory=dict_row, autocommit=True) as database,
        # With the score cache, since the two reranked orders have nearly the same pairs.
        running_server(flags=flags, http_port=0, score_cache_size=None) as server,
        httpx.Client(base_url=f"http://{server.http_address}", timeout=30) as http,
    ):
        database.execute(_TABLE)
        for one in read_corpus(corpus):
            database.execute(
                _INSERT, {"id": one.id, "title": one.title, "text": one.text, "metadata": Jsonb(one.metadata)}
            )

        def post(path: str, **body: Any) -> Any:
            return http.post(path, json=body).raise_for_status().json()

        def matching(query: str) -> list[dict[str, Any]]:
            return database.execute(_MATCHING, [query]).fetchall()

        def with_suggested(query: str) -> list[dict[str, Any]]:
            rows = matching(query)
            missed = [sku for sku in post("/v1/suggest", query=query).get("ids", []) if sku not in _ids(rows)]
            return rows + database.execute(_SUGGESTED, {"ids": missed}).fetchall()

        def reranked(candidates: Callable[[str], list[dict[str, Any]]]) -> Run:
            replies = {
                one: post("/v1/rank", query=one, documents=candidates(one), ranked=True) for one in clicks.queries
            }
            return {query: _ids(reply.get("hits", [])) for query, reply in replies.items()}

        own = {query: _ids(matching(query)) for query in clicks.queries}
        runs = {
            "PostgreSQL": own,
            "counting, among its 50": clicks.counted(own, among_own=True),
            "counting, with any product": clicks.counted(own),
            "learned, among its 50": reranked(matching),
            "learned, with Suggest": reranked(with_suggested),
        }
    clicks.table(runs, "PostgreSQL")


def _learn(clicks: Clicks, name: str, sample: int, **source: Path) -> Path:
    out = fresh(name)
    done = run_command("learn", events=clicks.earlier, budget_ms=_BUDGET_MS, sample=sample, out=out, **source)
    (out / "report.txt").write_text(done.output)
    print(f"Learning with --{next(iter(source))} took {done.time_s:.0f} s and {done.peak_bytes / 1e6:.0f} MB.\n")
    return out / "rerankd.toml"


def _ids(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return [one["id"] for one in rows]


def _reciprocal_ranks(run: Run, clicks: Sequence[Click]) -> NDArray[np.float64]:
    return np.array([1 / (run[query].index(sku) + 1) if sku in run[query][:10] else 0.0 for query, sku in clicks])
