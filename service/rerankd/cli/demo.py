"""rerankd demo."""

import io
import logging
import random
import tempfile
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from rerankd import sample
from rerankd.cli.headroom import headroom
from rerankd.cli.index import index
from rerankd.cli.learn import learn
from rerankd.cli.sweep import sweep

if TYPE_CHECKING:
    from rerankd_client import Client, Result

Pages = dict[str, list[str]]
Qrels = Mapping[str, Mapping[str, float]]

_QUERY = "let a client see one project without paying for them"
_LONG_MS = 10_000
_SHORT_MS = 40
_VIEWS = 20
_EVIDENCE = {"logit": "model", "lexical": "words", "dense": "meaning", "agreement": "agreement"}
# Less than the default, to keep the wait short on a laptop.
_SWEEP_DEPTH = 30


def demo() -> None:
    """Search a sample help centre, run short of time, and learn from simulated clicks. It first downloads 200 MB."""
    from rerankd.engine.engines import Engine
    from rerankd.inputs.queries import read_queries
    from rerankd.inputs.trec import read_qrels

    out = Path(tempfile.mkdtemp(prefix="rerankd-demo-"))
    print("Indexing 150 help articles of an invented product. A first run also fetches the models.", flush=True)
    with redirect_stdout(io.StringIO()):
        index(sample.FOLDER, out=out / "index")
    queries = read_queries(sample.QUERIES)
    qrels = read_qrels(sample.QRELS)
    past = dict([*queries.items()][::2])
    held_out = dict([*queries.items()][1::2])

    with Engine(out / "index", budget_ms=_LONG_MS) as engine:
        _show_search(engine.search(_QUERY, top_n=3, explain=True))
        _show_short(engine)
        before = _pages(engine, held_out)
    with Engine(out / "index", budget_ms=_LONG_MS, request_log=out / "logs") as engine:
        shown, clicks = _click(engine, past, qrels)
    print(f"\n3. Simulated users ask {len(past)} queries {_VIEWS} times each, and click {clicks} hits.")
    print("   `rerankd learn` reads the request log.", flush=True)
    logging.disable(logging.WARNING)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        learn(_LONG_MS, out / "learned", index=out / "index", records=[out / "logs"])
        with Engine(out / "index", config=out / "learned/rerankd.toml") as engine:
            shown_again, after = _pages(engine, past), _pages(engine, held_out)
        sweep(out / "sweep.jsonl", index=out / "index", queries=sample.QUERIES, depth=_SWEEP_DEPTH)
        headroom(records=[out / "sweep.jsonl"], qrels=sample.QRELS, index=out / "index", html=out / "report.html")
    logging.disable(logging.NOTSET)
    print(f"   nDCG@10 when those queries come again:  {_change(shown, shown_again, qrels)}")
    print(f"   and on {len(held_out)} held-out queries:             {_change(before, after, qrels)}")
    print("   Clicks help a new query only if it leads to the same articles as a past one.")
    print(f"\nThe full report, on model-labelled judgments: {out / 'report.html'}")
    print("Next: docs/tutorial.md in the repository, or `rerankd index CORPUS --out DIR` on your documents.")


def _show_search(result: "Result") -> None:
    print(f'\n1. Searching for "{_QUERY}"')
    for rank, hit in enumerate(result.hits, 1):
        parts = ", ".join(f"{word} {hit.contributions.get(name, 0):+.1f}" for name, word in _EVIDENCE.items())
        print(f"   {rank}. {hit.id:<22.22} was {hit.first_stage_rank:<3} {parts}")
    print(f"   {_depths(result)}")


def _show_short(engine: "Client") -> None:
    from rerankd_client import RerankdError

    try:
        result = engine.search(_QUERY, budget_ms=_SHORT_MS, bypass_cache=True)
    except RerankdError as error:
        print(f"\n2. With a budget of {_SHORT_MS} ms, this machine had no answer in time: {error.message}", flush=True)
        return
    print(f"\n2. With a budget of {_SHORT_MS} ms, it gives up depth and not time.\n   {_depths(result)}")
    print(
        f"   The reply says why: {', '.join(result.report.degradations) or 'nothing, since it all fitted'}.", flush=True
    )


def _depths(result: "Result") -> str:
    report = result.report
    took_ms = result.report.timings.total_s * 1000
    return f"The cheap model scored {report.cheap_count} and the strong one {report.strong_count}, in {took_ms:.0f} ms."


def _click(engine: "Client", queries: Mapping[str, str], qrels: Qrels) -> tuple[Pages, int]:
    """Returns the pages that were shown, and the number of clicks.

    Lower hits are seen less often. 70% of the relevant ones that are seen are clicked, and 5% of others.
    """
    from rerankd_client import Event

    draws = random.Random(0)
    pages, count = {}, 0
    for name in draws.sample([*queries] * _VIEWS, len(queries) * _VIEWS):
        result = engine.search(queries[name])
        pages[name] = [hit.id for hit in result.hits]
        appeals = {hit.id: 0.7 if qrels[name].get(hit.id, 0) > 0 else 0.05 for hit in result.hits}
        clicked = [one for rank, one in enumerate(appeals, 1) if draws.random() < rank**-0.7 * appeals[one]]
        engine.feedback(result.report.request_id, map(Event, clicked))
        count += len(clicked)
    return pages, count


def _pages(engine: "Client", queries: Mapping[str, str]) -> Pages:
    return {name: [hit.id for hit in engine.search(text).hits] for name, text in queries.items()}


def _change(before: Pages, after: Pages, qrels: Qrels) -> str:
    from rerankd.offline.evaluation.cases import served_ndcg

    return f"{served_ndcg(before, qrels).mean():.3f} → {served_ndcg(after, qrels).mean():.3f}"
