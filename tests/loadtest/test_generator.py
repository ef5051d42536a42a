import threading
import time

import pytest

from rerankd.common.errors import UnavailableError
from rerankd_client import Document
from rerankd_client.v1 import search_pb2 as pb
from rerankd_loadtest import generator, workload
from rerankd_loadtest.summary import summarise
from tests.client.scripted import refusing_target
from tests.support.waiting import PATIENCE_S

QUERIES = {str(number): f"query {number}" for number in range(4)}
REQUESTS = workload.search(QUERIES)


async def test_requests_are_sent_without_waiting_for_replies(stand):
    all_arrived = threading.Barrier(8, timeout=PATIENCE_S)

    def wait_for_all(request, context):
        all_arrived.wait()

    stand.before = wait_for_all
    samples = await generator.run(stand.target, REQUESTS, [number / 100 for number in range(8)])
    assert [sample.code for sample in samples] == ["OK"] * 8
    assert [sample.query_id for sample in samples] == [query_id for query_id, _ in REQUESTS.requests] * 2
    # The first reply waited for the last request, which may not be sent before it is due.
    assert samples[0].latency_s >= 0.069


async def test_a_late_send_counts_in_the_latency_and_is_warned_of(stand):
    # Already five seconds overdue, as after a stall. A clock started at the real send would read nearly 0.
    [sample] = await generator.run(stand.target, REQUESTS, [-5.0])
    assert sample.latency_s > sample.send_lag_s >= 5
    [warning] = summarise([sample]).warnings
    assert "the generator fell behind" in warning


async def test_a_reply_that_never_comes_is_an_error(stand):
    def hang(request, context):
        while context.is_active():
            time.sleep(0.01)

    stand.before = hang
    [sample] = await generator.run(stand.target, REQUESTS, [0.0], timeout_s=0.05)
    assert not sample.refused
    assert not sample.answered


async def test_no_server_is_an_error_and_not_a_result():
    with refusing_target() as target, pytest.raises(UnavailableError, match=target):
        await generator.run(target, REQUESTS, [0.0])


def test_the_order_of_the_queries_is_seeded():
    queries = {str(number): "text" for number in range(30)}
    first, again, other = (workload.search(queries, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert {query_id for query_id, _ in first.requests} == queries.keys()


def test_a_rerank_carries_only_the_head_of_a_ranking():
    documents = [Document(name, "text") for name in "abc"]
    [(_, data)] = workload.rerank({"q": "query"}, {"q": documents}, retrieve_k=2).requests
    request = pb.RerankRequest.FromString(data)
    assert [document.id for document in request.documents] == ["a", "b"]
    assert request.ranked
    assert request.options.bypass_cache
