"""What tuning buys at each budget, and a config tuned on SciFact's train split, served on its test split."""

from pathlib import Path

import numpy as np

from rerankd.offline.tuning.calibrating import reliability
from rerankd.offline.tuning.choosing import fixed_depth_chooser
from rerankd.offline.tuning.config_file import config_text
from rerankd.offline.tuning.grid import Grid, Setting
from rerankd.offline.tuning.inputs import read_swept
from rerankd.offline.tuning.tuning import Tuning, tune
from rerankd_client import Client
from rerankd_loadtest.bench.data import CRANFIELD, DL19, SCIFACT, WORK, Collection
from rerankd_loadtest.bench.servers import run_command, running_server
from rerankd_loadtest.bench.table import header, row

_BUDGETS_MS = (50, 100, 200, 400)
_SCIFACT_TRAIN = Collection("scifact", "SciFact", "qrels/train.tsv")


def tuning(serve: bool = True) -> None:
    """The tuned ladder beside the default one and the best single model at a fixed depth."""
    # The strong depths are about as many pairs as 400 ms buys on two cores.
    grids = {DL19: _grid(DL19, "test", 100), CRANFIELD: _grid(CRANFIELD, "test", 20)}
    train, test = _grid(_SCIFACT_TRAIN, "train", 20), _grid(SCIFACT, "test", 20)
    header("collection", "budget ms", "no reranking", "fixed depth", "default", "tuned", "weights, prior, target")
    for collection, grid in grids.items():
        for budget_ms in _BUDGETS_MS:
            tuned = tune(grid, budget_ms)
            found = [tuned.held_out.get(name) for name in ("first_stage", "fixed_depth", "default", "tuned")]
            row(collection.title, budget_ms, *(f"{one.ndcg:.3f}" if one else "" for one in found), _choice(tuned, grid))
    for budget_ms in _BUDGETS_MS:
        tuned, fixed = tune(train, budget_ms), fixed_depth_chooser(train, budget_ms)
        unranked = Setting(test.default.weights, test.default.prior_weight, test.default.ladder[-1:])
        settings = [unranked, fixed and fixed(np.ones(len(train.query_ids), bool)), test.default, tuned.setting]
        figures = [f"{test.serve(one, budget_ms).ndcg.mean():.3f}" if one else "" for one in settings]
        row("SciFact, train → test", budget_ms, *figures, _choice(tuned, train))
    if serve:
        config = WORK / "scifact.toml"
        config.write_text(config_text(tuned, has_two_arms=True))
        _serve(config)


def _grid(collection: Collection, split: str, strong_depth: int) -> Grid:
    out, qrels = WORK / f"{collection.name}-{split}.jsonl", collection.folder / collection.qrels_file
    run, corpus = (collection.folder / collection.run_file, collection.folder) if collection.run_file else (None, None)
    index = None if run else collection.index(chunking=False)
    queries = collection.folder / "queries.train.jsonl" if split == "train" else collection.folder
    run_command(
        "sweep", out=out, index=index, run=run, corpus=corpus, queries=queries, qrels=qrels, strong_depth=strong_depth
    )
    return Grid(read_swept(out, qrels, strong_depth=strong_depth))


def _choice(tuned: Tuning, grid: Grid) -> str:
    if tuned.decision != "tuned":
        return "the default"
    setting = tuned.setting
    weights = ":".join(f"{weight:g}" for weight in setting.weights.values()) if grid.swept.has_two_arms else "-"
    return f"{weights}, {setting.prior_weight:g}, {setting.ladder[0].cheap_k} → {setting.ladder[0].strong_k}"


def _serve(config: Path) -> None:
    flags = ["--config", str(config)]
    with running_server(flags=flags, index=SCIFACT.index(chunking=False)) as server, Client(server.address) as client:
        pages = {name: client.search(text).hits for name, text in SCIFACT.queries.items()}
    scored = [
        (hit.relevance, hit.strong_logit or hit.cheap_logit, SCIFACT.qrels[name].get(hit.id, 0) > 0)
        for name, hits in pages.items()
        for hit in hits
        if hit.relevance is not None
    ]
    header("served on SciFact test", "value")
    row("nDCG@10", f"{SCIFACT.measure('nDCG@10', {name: [h.id for h in hits] for name, hits in pages.items()}):.3f}")
    if scored:
        relevance, logits, relevant = np.array(scored, np.float64).T
        # The test split's own base rate, which is the hardest constant to beat.
        guesses = {
            "calibrated": relevance,
            "sigmoid": 1 / (1 + np.exp(-logits)),
            "base rate": np.full_like(relevant, relevant.mean()),
        }
        for name, guess in guesses.items():
            found = reliability(guess, relevant)
            row(f"{name}: calibration error, Brier, on {len(scored)} hits", f"{found.error:.3f}, {found.brier:.4f}")
