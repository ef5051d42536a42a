"""Engines that hang, stop or lose a node."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import pytest

from rerankd.common.errors import UnavailableError
from rerankd.index.protocols import DEADLINE
from rerankd_client import RerankdError
from rerankd_loadtest.bench.backend_servers import OpenSearchNode
from tests.index.remote.corpus import ANIMALS, Callers, animals
from tests.index.remote.proxies import OpenSearchProxy
from tests.support.faults import Gate, raise_secret
from tests.support.waiting import wait_until

# It is also the call's gRPC deadline, so a reply that is late is an error.
TIMEOUT_S = 2


def search(server, timeout_s=TIMEOUT_S):
    return server.client.search("otter", budget_ms=timeout_s * 1000, timeout_s=timeout_s)


def is_hybrid(result):
    return not result.report.degradations and len(result.hits) == 10


def is_lexical(result):
    return result.report.degradations == ("dense-arm-failed",) and [hit.id for hit in result.hits] == ["v1-otter"]


@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_without_the_vectors_both_arms_still_count(both, build, serve, monkeypatch, fault):
    build(animals(), both)
    server, gate = serve({**both, "mode": "cheap-only"}), Gate()
    dense = server.runtime.pipeline.index.arms["dense"]
    monkeypatch.setattr(dense, "vectors", raise_secret if fault == "raises" else lambda keys: gate.hold())
    result = server.client.search("otter", budget_ms=TIMEOUT_S * 1000, explain=True)
    gate.open()
    assert result.report.degradations == ("dense-arm-failed",)
    assert result.hits[0].contributions.keys() == {"logit", "lexical", "dense"}


def test_with_milvus_frozen_or_stopped_replies_are_lexical_until_it_returns(both, build, serve, milvus, caplog):
    build(animals(), both)
    # Were the one thread shared, the hung call would take it from the lexical arm.
    server = serve({**both, "engine_threads": 1})
    assert is_hybrid(search(server))

    milvus.process.send_signal(signal.SIGSTOP)
    try:
        assert is_lexical(search(server)) and is_lexical(search(server))
        wait_until(lambda: "searches go without Milvus" in caplog.text)
        with pytest.raises(UnavailableError, match="look up"):  # the probe's error, since no search is sent now
            server.runtime.pipeline.index.arms["dense"].search("otter", 1, ())
        assert all(is_lexical(search(server)) for _ in range(20))
    finally:
        milvus.process.send_signal(signal.SIGCONT)
    wait_until(lambda: is_hybrid(search(server)))

    milvus.kill()
    try:
        started_meanwhile = serve(both)
        assert all(is_lexical(search(one)) for one in (server, started_meanwhile) * 5)
    finally:
        milvus.start()
        milvus.wait()
    wait_until(lambda: is_hybrid(search(server)) and is_hybrid(search(started_meanwhile)))


def test_a_hung_opensearch_costs_its_arm_or_the_request_but_never_the_deadline(both, build, serve):
    build(animals(), both)
    with closing(OpenSearchProxy(both["opensearch_urls"][0])) as proxy:
        server = serve({**both, "opensearch_urls": [proxy.url], "engine_threads": 1, "reply_reserve_ms": 400})
        proxy.hold = b'"match"'
        result = search(server)
        assert result.report.degradations == ("lexical-arm-failed",) and result.hits[0].text

        proxy.hold = b'"ids"'
        with pytest.raises(RerankdError) as caught:
            search(server)
        # The server's own answer, which names the cause, and not gRPC's at the deadline.
        assert caught.value.code in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)
        assert "passage" in caught.value.message or "OpenSearch" in caught.value.message

        proxy.hold = None  # the held calls are still held, so this needs their threads to have given up
        assert is_hybrid(search(server)) and proxy.gate.holding


def test_overlapping_requests_all_get_the_dense_arm_while_the_lexical_one_hangs(both, build, serve):
    build(animals(), both)
    with closing(OpenSearchProxy(both["opensearch_urls"][0])) as proxy, ThreadPoolExecutor(12) as pool:
        server = serve({**both, "opensearch_urls": [proxy.url]})
        proxy.hold = b'"match"'
        # All twelve fetch their passages at once, in what is left when the arm is given up, so that must be ample.
        results = [search(server, 5), *pool.map(search, [server] * 12, [12] * 12)]
    assert {result.report.degradations for result in results} == {("lexical-arm-failed",)}


def test_no_backend_is_called_once_the_deadline_has_passed(both, build, opened):
    build(animals(), both)
    index, token = opened(both), DEADLINE.set(time.monotonic())
    try:
        for arm in index.arms.values():
            with pytest.raises(UnavailableError, match="no time"):
                arm.search("otter", 1, ())
    finally:
        DEADLINE.reset(token)


def test_killing_one_of_two_nodes(both, build, serve, opensearch, opensearch_node, new_alias):
    """With a replica shard, no request notices. Without one, replies have what is left, and say so."""
    if opensearch_node is None:
        pytest.skip("needs a cluster of its own, so it does not run with TEST_OPENSEARCH_URL")
    for name in opensearch.indices.get(index="test_*"):  # or the new node would first copy them all
        opensearch.indices.delete(index=name)
    with closing(OpenSearchNode(Path(os.environ["OPENSEARCH_PREFIX"]), join=opensearch_node)) as second:
        second.wait()
        copied = both | {"opensearch_urls": [opensearch_node.url, second.url], "opensearch_shards": 2}
        bare = copied | {"index_alias": new_alias(), "opensearch_replicas": 0}
        for settings, copies in ((copied, 4), (bare, 2)):
            build(animals(), settings)
            shards = opensearch.cat.shards(index=settings["index_alias"], format="json")
            assert [shard["state"] for shard in shards] == ["STARTED"] * copies
            assert len({shard["node"] for shard in shards}) == 2
        with_copies, without = serve(copied), serve(bare)

        with Callers(with_copies) as callers:
            second.kill()
            callers.wait_for_more(100)
        assert all(len(one.hits) == len(ANIMALS) and not one.report.degradations for one in callers.results)

        for arms in (["lexical"], ["dense"], ["lexical", "dense"]):
            result = without.client.search("which animal", arms=arms, top_n=50)
            assert result.report.degradations == ("lexical-arm-failed",)
            assert 0 < len(result.hits) < len(ANIMALS) and all(hit.text for hit in result.hits)
