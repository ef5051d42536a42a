"""The GPU's way of working, on a CPU: padded batches that are shared by requests, and a cost for each batch."""

import copy
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from rerankd.models import defaults, loading
from rerankd.ranking.ladder import Plan
from rerankd.ranking.planner import Capacity, Costs, choose
from rerankd.scoring import scheduler, stage
from rerankd.scoring.cost import CostModel
from rerankd.scoring.pairs import Pairs, Scorer, Texts
from tests.pipeline.simulation import Clock, Model
from tests.support.faults import FaultyNetwork
from tests.support.waiting import PATIENCE_S, wait_until

BATCH_TOKENS = 256


def test_requests_share_capped_batches_and_each_gets_its_own_scores(start_server):
    alone = loading.load_reranker(defaults.CHEAP_MODEL, "torch", "cpu")
    batching = copy.copy(alone.network)
    batching.batch_tokens = BATCH_TOKENS
    watched = FaultyNetwork(replace(alone, network=batching))
    server = start_server(watched.model, watched.model, index=None, workers=1, score_cache_size=0)
    texts = [f"{animal} swim " * count for count in range(1, 11) for animal in ("otters", "walruses")]

    def logits(query, connection=server):
        hits = connection.client.rerank(query, texts, mode="strong-only", top_n=len(texts)).hits
        return {hit.index: hit.strong_logit for hit in hits}

    gate, queries = watched.block("hold"), ["otters", "walruses"]
    with ThreadPoolExecutor(3) as pool:
        pool.submit(server.client.rerank, "hold", ["the worker"], mode="strong-only")
        gate.wait_until_reached()
        watched.calls.clear()
        calls = [pool.submit(logits, query) for query in queries]
        waiting = server.runtime.scheduler._queue._jobs_by_caller
        wait_until(lambda: sum(jobs.count for jobs in [*waiting.values()]) == 2)
        gate.open()
        found = [one.result(PATIENCE_S) for one in calls]

    assert {pair.split()[1] for pair in watched.calls[0]} == set(queries)
    assert 1 < len(watched.calls) < len(texts) / 2 and sum(map(len, watched.calls)) == 2 * len(texts)
    reference = start_server(alone, alone, index=None, workers=1)
    assert found == [pytest.approx(logits(query, reference), abs=1e-4) for query in queries]


async def test_a_batch_s_own_cost_is_not_charged_to_its_pairs(monkeypatch):
    clock = Clock()
    for module in (scheduler, stage):
        monkeypatch.setattr(module, "work_clock", lambda model: clock.monotonic)
    model = Model("batching", 0.0, clock)
    model.network.batch_tokens, model.took_s = 10_000, 0.02 + 10 * 0.002
    scorer = Scorer(model, CostModel([0, 512], [0.001, 0.001], tokenise_s_per_byte=1e-12, batch_s=0.02))
    with closing(scheduler.Scheduler(1)) as workers:
        for _ in range(50):
            pairs = Pairs(scorer, Texts("query", ["word " * 80] * 10, 512, None), 10, time.monotonic())
            await workers.score(pairs, range(10), stage.Claim(), math.inf)
    assert scorer.cost.predict(np.array([400.0]), time.monotonic())[1] == pytest.approx([0.002], rel=0.01)


def test_each_stage_that_runs_pays_for_a_batch():
    ladder, costs = [Plan(10, 5), Plan(10, 0), Plan(0, 0)], Costs([0.001] * 10, batch_s=0.02)
    plans = [choose(ladder, costs, costs, Capacity(time_s, workers=1)).plan for time_s in (0.07, 0.05, 0.025)]
    assert plans == ladder
