"""When a request waits for an identical one that is being scored, and for how long."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rerankd.pipeline.budget import Budget
from rerankd.pipeline.leaders import ScoringLeaders
from rerankd.ranking.ladder import Plan
from rerankd.ranking.planner import Choice
from rerankd.scoring.cache import Caches
from rerankd.scoring.pairs import Texts
from tests.support.waiting import PATIENCE_S

DOCUMENTS = ["Refunds take five days.", "Invoices are sent monthly.", "Guests are free."]


def texts(scope=b"", cached=True):
    return Texts("refund", DOCUMENTS, 512, Caches(10) if cached else None, scope=scope)


def choice(predicted_s):
    return Choice(0, Plan(3, 3), predicted_s / 2, predicted_s / 2, predicted_s)


def budget(now, total_s):
    return Budget(now, total_s, reserve_s=0.0)


def test_a_request_stops_waiting_for_a_slow_one_in_time_to_score_for_itself(start_faulty_server):
    server, faults = start_faulty_server(score_cache_size=100, workers=4)
    gate = faults.cheap.block()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.client.rerank, "refund", DOCUMENTS, budget_ms=60_000)
        gate.wait_until_reached()
        faults.cheap.heal()
        report = server.client.rerank("refund", DOCUMENTS, budget_ms=1000).report
        gate.open()
    assert (report.cheap_count, report.strong_count) == (3, 3) and not report.degradations


@pytest.mark.parametrize(("leader_s", "follows"), [(90, True), (100, True), (110, False), (math.inf, False)])
async def test_a_request_with_no_time_to_spare_follows_only_one_that_is_due_no_later(leader_s, follows):
    leaders, now = ScoringLeaders(), time.monotonic()
    with leaders.leading(texts(), choice(80), now, budget(now, leader_s)):
        following = asyncio.create_task(leaders.follow(texts(), choice(80), now, budget(now, 100)))
        await asyncio.sleep(0)
    assert await following == follows


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [({"scope": b"acme"}, {"scope": b"other"}), ({}, {"cached": False}), ({"cached": False}, {"cached": False})],
)
async def test_a_request_follows_none_of_another_scope_and_none_without_the_cache(theirs, ours):
    leaders, now = ScoringLeaders(), time.monotonic()
    with leaders.leading(texts(**theirs), choice(0.01), now, budget(now, 1)):
        assert not await leaders.follow(texts(**ours), choice(0.01), now, budget(now, 1))


async def test_a_leader_that_is_cancelled_releases_its_followers_at_once():
    leaders, now = ScoringLeaders(), time.monotonic()

    async def lead():
        with leaders.leading(texts(), choice(1), now, budget(now, math.inf)):
            await asyncio.Event().wait()

    leading = asyncio.create_task(lead())
    following = asyncio.create_task(leaders.follow(texts(), choice(1), now, budget(now, math.inf)))
    await asyncio.sleep(0)
    leading.cancel()
    assert await asyncio.wait_for(following, PATIENCE_S)
    assert not await leaders.follow(texts(), choice(1), now, budget(now, math.inf))
