import math
from itertools import pairwise

import grpc
import pytest

from rerankd.index.embedded.store import SqliteStore
from rerankd_client import RerankdError
from tests.support.faults import SECRET, Gate, panic
from tests.support.waiting import PATIENCE_S
from tests.support.web import call

QUERY = "how long does a refund take"
TEXTS = ["Otters sleep.", "Walruses swim.", "Refunds need a receipt.", "A refund takes five days."]


def indexes(result):
    return [hit.index for hit in result.hits]


@pytest.mark.parametrize(("failing", "other"), [("lexical", "dense"), ("dense", "lexical")])
def test_if_one_arm_fails_the_other_answers(start_faulty_server, caplog, failing, other):
    server, faults = start_faulty_server(retrieve_k=5, top_n=5)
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


def test_when_both_arms_fail_both_causes_are_logged(start_faulty_server, caplog):
    server, faults = start_faulty_server()
    for arm in faults.arms.values():
        arm.fail()
    with pytest.raises(RerankdError):
        server.client.search(QUERY)
    assert "the lexical arm failed" in caplog.text and "the dense arm failed" in caplog.text


def refusals(server):
    lines = call(server, "/metrics").data.decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("rerankd_refusals_total"))


def test_an_arm_that_is_only_short_of_time_has_not_failed_and_is_no_sign_of_load(start_faulty_server, monkeypatch):
    server, faults = start_faulty_server(http_port=0, mode="first-stage")
    faults.arms["dense"].block()
    monkeypatch.setattr("rerankd.pipeline.pace._STUCK_S", 60)
    assert server.client.search(QUERY, budget_ms=1500).report.degradations == ("budget-limited", "dense-arm-late")
    monkeypatch.undo()
    assert server.client.search(QUERY, budget_ms=1500).report.degradations == ("dense-arm-failed",)

    faults.arms["lexical"].block()
    monkeypatch.setattr("rerankd.pipeline.pace._STUCK_S", 60)
    # It has answered in far less than this, so the budget is not blamed.
    with pytest.raises(RerankdError, match=r"lexical arm did not answer within the budget of 1500 ms$"):
        server.client.search(QUERY, budget_ms=1500)
    with pytest.raises(
        RerankdError, match=r"lexical arm did not answer within the budget of 1 ms, which is too short"
    ) as caught:
        server.client.search(QUERY, budget_ms=1)
    assert (caught.value.code, caught.value.retry_after_s) == (grpc.StatusCode.DEADLINE_EXCEEDED, None)
    assert refusals(server) == 0


def test_reading_the_passages_has_a_deadline(start_faulty_server, monkeypatch):
    (server, _), gate = start_faulty_server(), Gate()
    monkeypatch.setattr(SqliteStore, "fetch", lambda *_: gate.hold())
    with pytest.raises(RerankdError, match="DEADLINE_EXCEEDED: the passage store did not answer"):
        server.client.search(QUERY, budget_ms=1500)
    assert gate.holding
    gate.open()
