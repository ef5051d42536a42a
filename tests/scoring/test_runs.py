"""Runs of pairs in native code, held to the same pairs encoded by the tokenizers library and run one at a time."""

import asyncio
import math
import random
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rerankd.models.families.family import LabelLogit
from rerankd.models.tokens import MAX_CHARS_PER_TOKEN, Encoder
from rerankd.scoring.cache import Caches
from rerankd.scoring.cost import CostModel
from rerankd.scoring.pairs import Pairs, Scorer, Texts
from rerankd.scoring.scheduler import Scheduler
from rerankd.scoring.stage import Claim, ModelStage
from tests.support.waiting import PATIENCE_S, wait_until

PASSAGES = [
    "Refunds take five days.",
    "",
    "Rückerstattungen dauern fünf Tage — 東京",
    "A literal [SEP] and a \x00 in the text",
    "otters hold hands " * 400,
    " " * 7000 + "past the characters that are read",
    "é" * 3000 + " two bytes each " * 300,
    *(f"invoice number {number} is late" for number in range(60)),
]


def pairs_of(model, query, passages, pair_s=1e-4, caches=None):
    scorer = Scorer(model, CostModel([0, 512], [pair_s, pair_s], 1e-12))
    return Pairs(scorer, Texts(query, passages, 512, caches), len(passages), time.monotonic())


def expected(model, query, passage):
    encoder = Encoder(model.encoder.tokenizer, model.encoder.max_tokens, sides=2)
    encoder.wordpiece = None
    encoded = encoder.pair(encoder.query(query), encoder.passage(passage))
    return model.score([encoded])[0], len(encoded.ids), encoded.truncated


@pytest.mark.parametrize(("query", "window"), [("refund", 512), ("", 512), ("why [MASK] " * 200, 512), ("a b c d", 12)])
async def test_a_pair_scores_exactly_as_it_does_alone(cheap_model, query, window):
    model = replace(cheap_model, encoder=Encoder(cheap_model.encoder.tokenizer, window, sides=2))
    passages = [*PASSAGES[:8], "x " * (window * MAX_CHARS_PER_TOKEN // 2), *(" ".join("b" * n) for n in range(3, 8))]
    wanted = [expected(model, query, passage) for passage in passages]
    order = [*reversed(range(len(passages)))]
    with closing(Scheduler(3)) as scheduler:
        # The second time, the native code knows every character.
        for _ in range(2):
            results = await scheduler.score(pairs_of(model, query, passages), order, Claim(), math.inf)
            assert [(one.logit, one.tokens, one.truncated) for one in results] == wanted[::-1]
            assert all(result.duration_s > 0 for result in results)


async def test_plain_text_never_returns_to_python_and_every_pair_is_reported(cheap_model, monkeypatch):
    monkeypatch.setattr(ModelStage, "encode", None)
    reports = []
    with closing(Scheduler(2)) as scheduler:
        scheduler.on_pairs = lambda scorer, ran: reports.append(ran)
        results = await scheduler.score(pairs_of(cheap_model, "late", PASSAGES[7:]), range(60), Claim(), math.inf)
    [ran] = reports
    assert all(math.isfinite(result.logit) for result in results)
    assert list(zip(ran.tokens, ran.durations_s, strict=True)) == [(one.tokens, one.duration_s) for one in results]


def test_a_run_stops_before_a_pair_that_would_be_late_and_when_it_is_cancelled(cheap_model):
    pairs = pairs_of(cheap_model, "late", PASSAGES[7:])
    pairs.costs_s[4] = 60.0
    stage = ModelStage(pairs, range(10), Claim())
    stage.native.score(0, 8, left_s=100.0, stretch=2.0)
    stage.leave()
    stage.native.score(8, 10, left_s=100.0, stretch=1.0)
    assert [*stage.native.ended()] == [1] * 4 + [0] * 6


async def test_a_wrong_prediction_costs_depth_and_what_ends_later_is_still_cached_and_reported(strong_model):
    passages, caches, reports = [f"{number} " + "otters hold hands " * 150 for number in range(400)], Caches(1000), []
    pairs = pairs_of(strong_model, "otters", passages, pair_s=1e-6, caches=caches)
    with closing(Scheduler(1)) as scheduler:
        scheduler.on_pairs = lambda scorer, ran: reports.append(ran)
        results = await scheduler.score(pairs, range(400), Claim(), time.monotonic() + 0.1)
        await asyncio.to_thread(wait_until, lambda: reports)
    assert len(results) < 100
    assert len(results) <= len(caches.scores) == sum(len(ran.tokens) for ran in reports) <= len(results) + 1


async def test_many_workers_lose_no_pair_among_pauses_cancels_and_deadlines(cheap_model):
    passages, draws = PASSAGES[:4] + PASSAGES[7:], random.Random(0)
    encoder = cheap_model.encoder
    wanted = cheap_model.score([encoder.pair(encoder.query("late"), encoder.passage(one)) for one in passages])

    async def send(scheduler, caller):
        for _ in range(25):
            count, ending = draws.randint(1, len(passages)), draws.choice(["whole", "deadline", "cancel"])
            deadline = time.monotonic() + draws.uniform(0, 0.01) if ending == "deadline" else math.inf
            scoring = scheduler.score(pairs_of(cheap_model, "late", passages), range(count), Claim(caller), deadline)
            with suppress(TimeoutError):
                results = await asyncio.wait_for(scoring, draws.uniform(0, 0.01) if ending == "cancel" else None)
                assert [one.logit for one in results] == wanted[: len(results) if ending == "deadline" else count]
            scheduler.pause(True)
            chore = scheduler.when_idle(time.monotonic)
            await asyncio.sleep(0)
            scheduler.pause(False)
            await asyncio.wrap_future(chore)

    with closing(Scheduler(32)) as scheduler:
        await asyncio.wait_for(asyncio.gather(*(send(scheduler, caller) for caller in "aabc")), PATIENCE_S)


_EXIT_DURING_A_RUN = """
import asyncio, time
from rerankd.models.defaults import STRONG_MODEL
from rerankd.models.loading import load_reranker
from tests.scoring.test_runs import Claim, Scheduler, pairs_of

pairs = pairs_of(load_reranker(STRONG_MODEL), "otters", ["otters hold hands " * 200] * 400, pair_s=1e-6)
asyncio.run(Scheduler(4).score(pairs, range(400), Claim(), time.monotonic() + 0.05))
"""


@pytest.mark.usefixtures("strong_model")
def test_a_program_can_exit_while_its_workers_are_in_the_kernel():
    subprocess.run([sys.executable, "-c", _EXIT_DURING_A_RUN], cwd=Path(__file__).parents[2], check=True, timeout=60)


async def test_two_labels_give_their_difference(tmp_path):
    model = two_label_model(tmp_path)
    assert model.native and model.logit == LabelLogit(0, 1)
    with closing(Scheduler(1)) as scheduler:
        results = await scheduler.score(pairs_of(model, "refund", PASSAGES[:2]), range(2), Claim(), math.inf)
    rows = model.network.run([model.encoder.pair(*map(model.encoder.passage, ("refund", one))) for one in PASSAGES[:2]])
    assert [result.logit for result in results] == [float(np.subtract(*row[0])) for row in rows]


def two_label_model(folder):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from rerankd.models.defaults import CHEAP_MODEL
    from rerankd.models.files import find
    from rerankd.models.loading import load_reranker

    source = find(CHEAP_MODEL).folder
    model = AutoModelForSequenceClassification.from_pretrained(source)
    head = torch.nn.Linear(model.config.hidden_size, 2)
    head.weight.data = model.classifier.weight.data * torch.tensor([[0.75], [-0.25]])
    head.bias.data = torch.tensor([0.5, -1.0])
    model.classifier, model.config.id2label = head, {0: "relevant", 1: "other"}
    model.config.label2id = {"relevant": 0, "other": 1}
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return load_reranker(str(folder), device="cpu")
