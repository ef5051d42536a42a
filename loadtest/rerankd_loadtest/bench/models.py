"""Each reranker's speed and error on the native engine, and on ONNX Runtime, which is the fallback."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache

import numpy as np

from rerankd.common.cores import usable_cores
from rerankd.models.defaults import CHEAP_MODEL, PRESETS, STRONG_MODEL
from rerankd.models.loading import load_reranker
from rerankd.models.reranker import Reranker
from rerankd.scoring.pairs import Pairs, Scorer, Texts
from rerankd.scoring.scheduler import Scheduler
from rerankd.scoring.stage import Claim
from rerankd.scoring.warm_up import measure_costs
from rerankd_client import Document
from rerankd_loadtest.bench.arithmetic import int8_operations_per_s, int8_operations_per_token
from rerankd_loadtest.bench.data import DL19
from rerankd_loadtest.bench.peers import Scores, running_peer
from rerankd_loadtest.bench.table import header, row

_ENGINES = (("native", "int8"), ("onnx", "int8"), ("onnx", "fp32"))


def models(queries: int = 8, multilingual: bool = True) -> None:
    """Each engine against CrossEncoder.predict on the same model, in turns, on DL19 and with tokenising included."""
    requests = [(text, DL19.candidates[name]) for name, text in DL19.queries.items()][:queries]
    names = [CHEAP_MODEL, STRONG_MODEL, *([PRESETS["multilingual"].strong_model] if multilingual else [])]
    header("model", "engine", "× CrossEncoder", "× fp32", "share of int8 limit", "mean error", "logits' deviation")
    for name in names:
        loaded = [load_reranker(name, engine, "cpu", precision) for engine, precision in _ENGINES]
        with running_peer("torch", name) as peer:
            turns = [[peer.score(*one), *(_score(model, *one) for model in loaded)] for one in requests]
        times, logits = (np.array([[result[part] for result in turn] for turn in turns]) for part in (0, 1))
        encoder, limit = loaded[0].encoder, int8_operations_per_s()
        tokens = sum(
            len(encoder.pair(encoder.query(query), encoder.passage(one.text)).ids)
            for query, documents in requests
            for one in documents
        )
        for column, model in enumerate(loaded[:-1], 1):
            row(
                name.rpartition("/")[2],
                f"{model.network.info.engine} {model.network.info.precision}",
                *(f"{np.median(times[:, other] / times[:, column]):.1f}" for other in (0, -1)),
                f"{tokens * int8_operations_per_token(name) / times[:, column].sum() / limit:.0%}",
                f"{np.abs(logits[:, column] - logits[:, -1]).mean():.3f}",
                f"{logits[:, -1].std():.1f}",
            )


def _score(model: Reranker, query: str, documents: Sequence[Document]) -> Scores:
    time.sleep(0.1)  # a peer's idle threads spin for a moment
    scorer = _scorer(model)

    async def score(scheduler: Scheduler) -> Scores:
        start = time.perf_counter()
        texts = Texts(query, [one.text for one in documents], model.encoder.max_tokens, None)
        pairs = Pairs(scorer, texts, texts.count, time.monotonic())
        results = await scheduler.score(pairs, range(texts.count), Claim(), math.inf)
        return time.perf_counter() - start, [result.logit for result in results]

    with closing(Scheduler(usable_cores())) as scheduler:
        return asyncio.run(score(scheduler))


@lru_cache(len(_ENGINES))
def _scorer(model: Reranker) -> Scorer:
    return Scorer(model, measure_costs(model, usable_cores()))
