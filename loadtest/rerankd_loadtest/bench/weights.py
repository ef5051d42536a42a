"""Fits a Search's default weights, and measures each collection with weights that were chosen on the others."""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from statistics import mean

import numpy as np

from rerankd.offline.evaluation.measures import CUTOFF, Values, best_first, dcg, ratio
from rerankd.offline.tuning.choosing import smoothed
from rerankd.ranking.order import Ranking
from rerankd.ranking.ranker import Stage, Weights
from rerankd.records.reading import read_records
from rerankd.records.record import Record
from rerankd.records.replay import replay
from rerankd_client import Client
from rerankd_loadtest.bench.data import WORK, Collection
from rerankd_loadtest.bench.defaults import COLLECTIONS
from rerankd_loadtest.bench.learning import searched
from rerankd_loadtest.bench.servers import running_server
from rerankd_loadtest.bench.table import header, row

_ARMS_WEIGHT = 12.0
# No lower, since these collections have few of the look-ups by name or code that only the lexical arm answers.
_LEXICAL = (2.4, 3.0, 3.6, 4.8, 6.0)
_AGREEMENT = (0.0, 2.0, 4.0, 6.0, 8.0, 12.0, 16.0)
_LOGIT = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 1.0, 2.0)
_SIGNALS = ("logit", "lexical", "dense", "agreement")
_STRONG_K = 20


def weights(queries: int = 150) -> None:
    """On training queries, where a collection has them. Each tier keeps the members that the defaults give it."""
    collections = [one.for_fitting() for one in COLLECTIONS]
    titles = [one.title for one in collections]
    logs = [_logged(one, one.sample(queries)) for one in collections]
    fused = np.array([_fused_quality(one, log) for one, log in zip(collections, logs, strict=True)])
    header("tier", "weights", *titles, "mean")
    _row(["", "the fused order"], fused.tolist())
    for stage in Stage:
        grid = _grid(stage)
        quality = np.array([_quality(one, log, stage, grid) for one, log in zip(collections, logs, strict=True)])
        gains = quality - fused[:, None]
        held_out = [own[_best(np.delete(gains, number, axis=0))] for number, own in enumerate(quality)]
        best = _best(gains)
        _row([stage, "chosen on the other five"], held_out)
        _row([stage, grid[best].used()], quality[:, best].tolist())


def _logged(collection: Collection, queries: Mapping[str, str]) -> dict[str, Record]:
    """The log is kept, since scoring takes minutes."""
    if not (log := WORK / f"{collection.name}-{len(queries)}.log").exists():
        shutil.rmtree(draft := log.with_suffix(".draft"), ignore_errors=True)
        server = running_server(index=collection.index(), request_log=draft, budget_ms=600_000, strong_k=_STRONG_K)
        with server as running, Client(running.address) as client:
            searched(client, queries, scored_passages=1)
        draft.rename(log)
    by_text = {record.query: record for record in read_records(log)}
    return {name: by_text[text] for name, text in queries.items()}


def _grid(stage: Stage) -> list[Weights]:
    logits = (0.0,) if stage is Stage.FIRST_STAGE else _LOGIT
    return [
        Weights(logit, lexical=lexical, dense=round(_ARMS_WEIGHT - lexical, 1), agreement=agreement)
        for lexical, agreement, logit in itertools.product(_LEXICAL, _AGREEMENT, logits)
    ]


def _quality(collection: Collection, log: Mapping[str, Record], stage: Stage, grid: Sequence[Weights]) -> Values:
    """The mean nDCG@10 under each of the weights."""
    matrix = np.array([[getattr(one, name) for name in _SIGNALS] for one in grid])
    each = [_ndcg(record, replay(record), stage, matrix, collection.qrels[name]) for name, record in log.items()]
    return np.asarray(np.mean(each, axis=0))


def _ndcg(record: Record, ranking: Ranking, stage: Stage, matrix: Values, judged: Mapping[str, int]) -> Values:
    tier = ranking.tier(stage)
    grades = np.array([judged.get(record.candidates[one].id, 0) for one in tier.keys], np.float64)
    keys = matrix @ np.array([tier.signals.get(name, np.zeros(len(grades))) for name in _SIGNALS])
    heads = np.argsort(-keys, axis=1, kind="stable")[:, :CUTOFF]
    ideal = dcg(best_first(np.array([[*judged.values()]], np.int32)))
    return ratio(dcg(grades[heads]), ideal.repeat(len(matrix)))


def _fused_quality(collection: Collection, log: Mapping[str, Record]) -> float:
    return collection.measure("nDCG@10", {name: [one.id for one in record.candidates] for name, record in log.items()})


def _best(gains: Values) -> int:
    """The middle of the highest plateau. A default must suit everyone, so the least gain counts as much as the mean."""
    merit = gains.mean(axis=0) + gains.min(axis=0)
    return int(smoothed(merit.reshape(len(_LEXICAL), len(_AGREEMENT), -1)).argmax())


def _row(labels: Sequence[object], values: Sequence[float]) -> None:
    row(*labels, *(f"{value:.3f}" for value in (*values, mean(values))))
