"""rerankd demo."""

import tempfile
from pathlib import Path

from rerankd import sample
from rerankd.cli.headroom import headroom
from rerankd.cli.index import index
from rerankd.cli.search import print_result
from rerankd.cli.sweep import sweep

# What each shows: a paraphrase among near misses, an answer deep in a long article, and a budget that binds.
_CALLS = [
    ("let a client see one project without paying for them", 2000),
    ("do you train AI on our content", 2000),
    ("do you train AI on our content", 50),
]
# Half the default, to keep the wait short on a laptop.
_SWEEP_DEPTH = 50


def demo() -> None:
    """Index a sample help centre, serve it, query it, and report its headroom. The first run downloads 200 MB."""
    import asyncio

    with tempfile.TemporaryDirectory(prefix="rerankd-demo-") as scratch:
        print(
            "Indexing the help centre of Tarnwicket, an invented product. A first run fetches and exports the models."
        )
        index(sample.FOLDER, out=Path(scratch, "index"))
        asyncio.run(_serve_and_query(Path(scratch)))
        _sweep_and_report(Path(scratch))
    print(f"\nThe sample is in {sample.FOLDER}. To serve your own: rerankd index CORPUS --out DIR")


async def _serve_and_query(scratch: Path) -> None:
    from rerankd.config.loading import load_config
    from rerankd.server.process import tune_interpreter
    from rerankd.server.server import Server
    from rerankd_client import AsyncClient

    server = Server(load_config(index=scratch / "index", host="127.0.0.1", port=0))
    try:
        await server.start()
        tune_interpreter()
        print(f"Serving on {server.address}")
        async with AsyncClient(server.address) as client:
            for query, budget_ms in _CALLS:
                print(f"\n--- With a budget of {budget_ms} ms ---")
                print_result(query, await client.search(query, top_n=5, budget_ms=budget_ms, bypass_cache=True))
    finally:
        await server.stop()


def _sweep_and_report(scratch: Path) -> None:
    print(
        f"\n--- What does reranking buy here? Scoring {_SWEEP_DEPTH} candidates for each judged query ---", flush=True
    )
    records = scratch / "sample.jsonl"
    sweep(records, index=scratch / "index", queries=sample.QUERIES, depth=_SWEEP_DEPTH)
    print()
    headroom(records=[records], qrels=sample.QRELS, index=scratch / "index", examples=1)
