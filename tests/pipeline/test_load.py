"""Held pairs and arms stand in for load, so these check what is answered and never how fast."""

import time

import grpc
import pytest

from rerankd.pipeline.pace import Pace
from rerankd_client import RerankdError
from rerankd_client.v1 import search_pb2 as pb
from tests.support.waiting import wait_until

QUERY = "how long does a refund take"


def send(server, texts, **options):
    documents = [{"text": text} for text in texts]
    return server.stub.Rerank.future(pb.RerankRequest(query=QUERY, documents=documents, options=options))


def test_a_small_request_passes_a_deep_one(start_faulty_server):
    server, faults = start_faulty_server(workers=1)
    gate = faults.cheap.block("otter")
    deep = send(server, ["otter"] + ["walrus"] * 999, mode="MODE_CHEAP_ONLY")
    gate.wait_until_reached()
    small = send(server, ["badger"] * 5, mode="MODE_CHEAP_ONLY")
    wait_until(lambda: server.runtime.load.in_flight == 2)
    server.client.info()  # a turn of the event loop, so that its pairs are queued
    gate.open()
    assert (deep.result().report.cheap_count, small.result().report.cheap_count) == (1000, 5)
    assert sum("badger" in call[0] for call in faults.cheap.calls[:20]) == 5


def test_the_first_stage_and_health_answer_while_every_worker_is_busy(start_faulty_server):
    server, faults = start_faulty_server(workers=1)
    gate = faults.cheap.block()
    held = send(server, ["otter"])
    gate.wait_until_reached()
    assert len(server.client.search(QUERY, mode="first-stage").hits) == 10
    assert server.health() == "SERVING"
    assert gate.holding and not held.done()


def test_depth_lost_to_other_requests_is_load_shed_and_returns_when_they_end(start_faulty_server):
    server, faults = start_faulty_server(workers=1)
    gate = faults.strong.block("otter")
    held = send(server, ["otter"])
    gate.wait_until_reached()
    report = server.client.rerank(QUERY, ["walrus"] * 3, budget_ms=1000).report
    assert "load-shed" in report.degradations and "budget-limited" not in report.degradations
    gate.open()
    held.result()
    assert server.client.rerank(QUERY, ["walrus"] * 3).report.degradations == ()


@pytest.mark.parametrize(("limit", "value"), [("max_requests_in_flight", 1), ("max_bytes_in_flight", 3000)])
def test_past_a_bound_it_refuses_with_a_hint_and_health_still_answers(start_faulty_server, limit, value):
    server, faults = start_faulty_server(**{limit: value})
    gate = faults.cheap.block()
    held = send(server, ["otter " * 300])
    gate.wait_until_reached()
    with pytest.raises(RerankdError, match=limit) as caught:
        server.client.rerank(QUERY, ["walrus " * 300])
    assert (caught.value.code, caught.value.retry_after_s) == (grpc.StatusCode.RESOURCE_EXHAUSTED, 0.25)
    assert server.health() == "SERVING"
    gate.open()
    held.result()
    assert server.client.rerank(QUERY, ["walrus " * 300]).hits


def test_a_search_that_would_queue_past_its_budget_skips_the_dense_arm_or_is_refused(start_faulty_server):
    server, faults = start_faulty_server()
    gate = faults.arms["dense"].block()
    held = server.stub.Search.future(pb.SearchRequest(query=QUERY))
    gate.wait_until_reached()
    pace = server.runtime.pipeline.first_stage.queue.pace
    pace.ended(time.monotonic(), time.monotonic() + 100)  # as if a request had just taken that long
    with pytest.raises(RerankdError, match="first stage's queue") as caught:
        server.client.search(QUERY, arms=["dense"], budget_ms=1000)
    assert caught.value.code == grpc.StatusCode.RESOURCE_EXHAUSTED
    result = server.client.search(QUERY, mode="first-stage", budget_ms=20_000)
    assert result.report.degradations == ("load-shed", "dense-arm-skipped")
    lexical = server.client.search(QUERY, mode="first-stage", arms=["lexical"], budget_ms=1000)
    assert (lexical.hits, lexical.report.degradations) == (result.hits, ())
    gate.open()
    assert held.result().hits


def test_the_pace_is_the_gap_between_departures_not_the_time_in_the_queue():
    pace = Pace()
    for number in range(1, 11):
        pace.ended(start=0, now=number * 0.01)
    pace.pending = 20
    assert pace.queue_s() == pytest.approx(0.2)


def test_a_backlog_refuses_searches_only_while_the_queue_has_been_refusing_them():
    pace = Pace()
    pace.ended(start=0, now=0.01)
    pace.pending = 2
    assert pace.admits(now=1, may_queue_s=0.2, backlog_s=0.1)
    pace.pending = 30
    assert not pace.admits(now=1, may_queue_s=0.2, backlog_s=0)
    pace.pending = 2
    assert pace.admits(now=1.1, may_queue_s=0.2, backlog_s=0.001)
    assert not pace.admits(now=1.1, may_queue_s=0.2, backlog_s=0.1)
    assert pace.admits(now=2, may_queue_s=0.2, backlog_s=0.1)
