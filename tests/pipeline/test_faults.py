import math
from itertools import pairwise

import grpc
import pytest

from rerankd_client import RerankdError
from tests.support.faults import SECRET, panic
from tests.support.waiting import PATIENCE_S

QUERY = "how long does a refund take"
TEXTS = ["Otters sleep.", "Walruses swim.", "Refunds need a receipt.", "A refund takes five days."]


def indexes(result):
    return [hit.index for hit in result.hits]


@pytest.mark.parametrize(("failing", "other"), [("lexical", "dense"), ("dense", "lexical")])
def test_if_one_arm_fails_the_other_answers(start_faulty_server, caplog, failing, other):
    server, faults = start_faulty_server(retrieve_k=5)
    alone = server.client.search(QUERY, arms=other)
    faults.arms[failing].fail()
    result = server.client.search(QUERY)
    assert (result.hits, result.report.degradations) == (alone.hits, (f"{failing}-arm-failed",))
    assert len(result.hits) == 5 and SECRET in caplog.text

    faults.arms[other].fail()
    with pytest.raises(RerankdError) as caught:
        server.client.search(QUERY)
    assert caught.value.code == grpc.StatusCode.UNAVAILABLE and SECRET not in caught.value.message

    for arm in faults.arms.values():
        arm.heal()
    assert server.client.search(QUERY).report.degradations == ()


def test_the_only_worker_outlives_a_panic(start_faulty_server):
    server, faults = start_faulty_server(workers=1)
    faults.strong.fail(how=panic)
    assert server.client.rerank(QUERY, TEXTS, timeout_s=PATIENCE_S).report.degradations == ("strong-model-failed",)
    faults.strong.heal()
    report = server.client.rerank(QUERY, TEXTS, timeout_s=PATIENCE_S).report
    assert (report.strong_count, report.degradations) == (len(TEXTS), ())


@pytest.mark.parametrize(("failing", "other"), [("cheap", "strong"), ("strong", "cheap")])
def test_if_one_model_fails_the_other_answers(start_faulty_server, caplog, failing, other):
    server, faults = start_faulty_server()
    alone = server.client.rerank(QUERY, TEXTS, mode=f"{other}-only")
    getattr(faults, failing).fail()
    result = server.client.rerank(QUERY, TEXTS)
    assert (result.hits, result.report.degradations) == (alone.hits, (f"{failing}-model-failed",))
    assert SECRET in caplog.text

    getattr(faults, other).fail()
    result = server.client.rerank(QUERY, TEXTS, min_relevance=0.5)
    assert indexes(result) == [0, 1, 2, 3]
    assert result.report.degradations == ("cheap-model-failed", "strong-model-failed", "threshold-not-applied")


def test_a_failed_pair_keeps_its_position_and_is_tried_again_next_time(start_faulty_server):
    server, faults = start_faulty_server(score_cache_size=100)
    for fault in (faults.strong.fail, lambda word: faults.strong.give(math.nan, word)):
        fault("walrus")
        result = server.client.rerank(QUERY, TEXTS, mode="strong-only")
        assert indexes(result) == [3, 1, 2, 0]
        failed = result.hits[1]
        assert (failed.stage, failed.strong_logit, failed.relevance) == ("first-stage", None, None)
        assert all(above.score > below.score for above, below in pairwise(result.hits))
        assert (result.report.strong_count, result.report.degradations) == (3, ("pair-failed",))
    faults.strong.heal()
    assert server.client.rerank(QUERY, TEXTS, mode="strong-only").report.strong_count == 4


def test_an_extreme_logit_gives_a_relevance_within_bounds(start_faulty_server):
    server, faults = start_faulty_server()
    for logit, position, relevance in [(1e4, 0, 1), (-1e4, -1, 0)]:
        faults.strong.give(logit, "walrus")
        hit = server.client.rerank(QUERY, TEXTS).hits[position]
        assert (hit.index, hit.strong_logit, hit.relevance) == (1, logit, relevance)
