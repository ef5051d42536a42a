"""What `rerankd learn` buys from judgments, served over gRPC on queries that it never saw."""

import random
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import grpc
import numpy as np
from scipy.special import expit
from typer import Argument, Option

from rerankd.inputs.lines import write_lines
from rerankd.offline.tuning.calibrating import reliability
from rerankd.offline.tuning.validation import FOLDS
from rerankd_client import Client, Hit, RerankdError
from rerankd_loadtest.bench.data import COSQA, CRANFIELD, DL19, DOC2DIAL, SCIFACT, WORK, Collection
from rerankd_loadtest.bench.servers import run_command, running_server
from rerankd_loadtest.bench.table import header, row

Run = dict[str, list[str]]
Pages = dict[str, list[Hit]]
Sample = Annotated[int, Option(help="The --sample of `rerankd learn`.")]

# A second learning carries on from the first one's sweep, and so takes little time.
_BUDGETS_MS = {SCIFACT: (400, 50), DOC2DIAL: (400,), COSQA: (400,)}
# Each fold is a whole learning, whose time grows with the budget.
_FOLDED_BUDGET_MS = 200


def learning(
    names: Annotated[list[str] | None, Argument(help="Only these collections.")] = None,
    queries: Annotated[int, Option(help="How many test queries to serve.")] = 300,
    sample: Sample = 300,
) -> None:
    """nDCG@10 after `rerankd learn`, beside the default's at the same budget, and how well `relevance` predicts."""
    header("judged queries", "measured on", "budget ms", "default", "learned", "seconds to learn")
    calibrated: dict[Collection, Pages] = {}
    for collection, budgets_ms in _BUDGETS_MS.items():
        if not names or collection.name in names:
            out, train, asked = fresh(collection.name), collection.for_fitting(), collection.sample(queries)
            judged = f"{collection.title} train, {len(train.queries)}"
            measured = f"test, {len(asked)}, of which {_sharing(collection, asked, train)} share a relevant document"
            for budget_ms in budgets_ms:
                took_s = _learn(train, train.folder / train.qrels_file, budget_ms, sample, out)
                pages = served(collection, asked, out, budget_ms=budget_ms)
                calibrated.setdefault(collection, pages)
                _row(collection, judged, measured, budget_ms, pages, took_s)
    for collection in (DL19, CRANFIELD):
        if not names or collection.name in names:
            _in_folds(collection, sample)
    if calibrated:
        header("test hits", "guess", "expected calibration error", "Brier score")
        for collection, pages in calibrated.items():
            _calibration(collection, pages)


def searched(client: Client, queries: Mapping[str, str], **options: Any) -> Run:
    return {name: [hit.id for hit in client.search(text, **options).hits] for name, text in queries.items()}


def served(collection: Collection, queries: Mapping[str, str], learned: Path | None, **settings: object) -> Pages:
    flags = ["--config", str(learned / "rerankd.toml")] if learned else []
    with running_server({}, flags, index=collection.index(), **settings) as server, Client(server.address) as client:
        return {name: _hits(client, text) for name, text in queries.items()}


def _hits(client: Client, query: str) -> list[Hit]:
    """On a short budget, one stall of the machine can fail a Search. That scores 0, and does not end the run."""
    try:
        return [*client.search(query).hits]
    except RerankdError as error:
        if error.code is not grpc.StatusCode.DEADLINE_EXCEEDED:
            raise
        print(f"A query scores 0: {error}", file=sys.stderr)
        return []


def ndcg_of(collection: Collection, pages: Pages) -> float:
    return collection.measure("nDCG@10", {name: [hit.id for hit in hits] for name, hits in pages.items()})


def fresh(name: str) -> Path:
    out = WORK / f"learned-{name}"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    return out


def _sharing(test: Collection, asked: Mapping[str, str], train: Collection) -> int:
    """How many have a relevant document that a training query also has."""
    known = {doc_id for grades in train.qrels.values() for doc_id, grade in grades.items() if grade > 0}
    return sum(any(grade > 0 and doc_id in known for doc_id, grade in test.qrels[name].items()) for name in asked)


def _in_folds(collection: Collection, sample: int) -> None:
    pages, took_s, names = Pages(), 0.0, random.Random(0).sample(list(collection.queries), len(collection.queries))
    for fold in range(FOLDS):
        out, held = fresh(f"{collection.name}-{fold}"), {name: collection.queries[name] for name in names[fold::FOLDS]}
        seen = {name: grades for name, grades in collection.qrels.items() if name not in held}
        lines = (f"{name} 0 {doc_id} {grade}\n" for name, grades in seen.items() for doc_id, grade in grades.items())
        qrels = out / "qrels.txt"
        write_lines(qrels, lines)
        took_s += _learn(collection, qrels, _FOLDED_BUDGET_MS, sample, out) / FOLDS
        pages |= served(collection, held, out, budget_ms=_FOLDED_BUDGET_MS)
    _row(collection, f"{collection.title}, {len(seen)}", f"{FOLDS} folds", _FOLDED_BUDGET_MS, pages, took_s)


def _row(collection: Collection, judged: str, measured: str, budget_ms: int, pages: Pages, took_s: float) -> None:
    default = served(collection, {name: collection.queries[name] for name in pages}, None, budget_ms=budget_ms)
    row(judged, measured, budget_ms, *(f"{ndcg_of(collection, one):.3f}" for one in (default, pages)), f"{took_s:.0f}")


def _calibration(collection: Collection, pages: Pages) -> None:
    """A hit has no `relevance` if no model read it. The hits' own base rate is the hardest constant to beat."""
    scored = [
        (hit.relevance, hit.strong_logit or hit.cheap_logit, collection.qrels[name].get(hit.id, 0) > 0)
        for name, hits in pages.items()
        for hit in hits
        if hit.relevance is not None
    ]
    if not scored:
        row(collection.title, "none, since the learned config runs no model", "", "")
        return
    relevance, logits, relevant = np.array(scored, np.float64).T
    guesses = {"calibrated": relevance, "sigmoid": expit(logits), "base rate": np.full_like(relevant, relevant.mean())}
    for name, guess in guesses.items():
        found = reliability(guess, relevant)
        row(f"{collection.title}, {len(scored):,}", name, f"{found.error:.3f}", f"{found.brier:.3f}")


def _learn(collection: Collection, qrels: Path, budget_ms: int, sample: int, out: Path) -> float:
    index, queries = collection.index(), collection.folder / collection.queries_file
    done = run_command("learn", index=index, queries=queries, qrels=qrels, budget_ms=budget_ms, sample=sample, out=out)
    write_lines(out / f"report-{budget_ms}.txt", [done.output])
    return done.time_s
