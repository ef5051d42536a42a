"""A pair or an arm that is held stands in for a slow one, so these check what came back and never how fast."""

import grpc
import pytest

from rerankd_client import Plan, RerankdError
from rerankd_client.v1 import search_pb2 as pb
from tests.support.waiting import wait_until

QUERY = "how long does a refund take"
TEXTS = ["Otters sleep.", "A refund takes five days.", "Walruses swim.", "Refunds take a week.", "Badgers dig."]
# Hundreds of times what the pairs above need.
SHORT_MS = 1500


def test_a_target_that_cannot_fit_is_budget_limited(sample_server):
    texts = ["otter " * 600] * 2000  # minutes of work
    result = sample_server.client.rerank(QUERY, texts, mode="strong-only", budget_ms=300, bypass_cache=True)
    report = result.report
    assert (report.target, report.budget_s, len(result.hits)) == (Plan(0, 2000), 0.3, 10)
    assert report.strong_count <= report.plan.strong_k < 2000
    assert "budget-limited" in report.degradations and "load-shed" not in report.degradations


def test_with_no_time_the_order_given_comes_back_and_a_threshold_is_not_applied(sample_server):
    result = sample_server.client.rerank(QUERY, TEXTS, budget_ms=0.001, min_relevance=0.5, top_n=3, bypass_cache=True)
    assert [(hit.index, hit.relevance) for hit in result.hits] == [(0, None), (1, None), (2, None)]
    assert result.report.degradations == ("budget-limited", "threshold-not-applied")


def test_the_budget_is_the_lesser_of_the_option_and_the_deadline(sample_server):
    def budget_s(**options):
        return sample_server.client.rerank(QUERY, [], **options).report.budget_s

    assert budget_s() == 600
    assert budget_s(budget_ms=900_000) == 900
    assert budget_s(budget_ms=20_000, timeout_s=100) == 20
    assert 80 < budget_s(timeout_s=100) <= 100


def test_the_budget_is_never_more_than_the_caller_allowed(sample_server):
    # gRPC rounds a timeout up, and sends an earlier call's again if that was only a little longer.
    for timeout_s in (100.1, 102.9, 100.2, 515, 501, 30.01):
        assert sample_server.client.rerank(QUERY, [], timeout_s=timeout_s).report.budget_s <= timeout_s


@pytest.mark.parametrize("limit", [{"budget_ms": SHORT_MS}, {"timeout_s": 3}], ids=["budget", "deadline"])
def test_the_reply_does_not_wait_for_a_running_pair_or_use_scores_beyond_it(start_faulty_server, limit):
    server, faults = start_faulty_server(reply_reserve_ms=300 if "budget_ms" in limit else 1500)
    gate = faults.strong.block("walrus")
    result = server.client.rerank(QUERY, TEXTS, mode="strong-only", **limit)
    assert gate.holding and len(faults.strong.calls) == 5
    assert [hit.index for hit in result.hits] == [1, 0, 2, 3, 4]
    assert [hit.strong_logit is not None for hit in result.hits] == [True, True, False, False, False]
    assert (result.report.plan, result.report.strong_count) == (Plan(0, 5), 2)
    assert result.report.degradations == ("deadline-reached",)


def test_a_stuck_strong_model_leaves_the_cheap_order(start_faulty_server):
    server, faults = start_faulty_server()
    cheap = server.client.rerank(QUERY, TEXTS, mode="cheap-only")
    gate = faults.strong.block()
    result = server.client.rerank(QUERY, TEXTS, budget_ms=SHORT_MS)
    assert gate.holding
    assert (result.hits, result.report.degradations) == (cheap.hits, ("deadline-reached",))


def test_a_cancelled_callers_pairs_are_dropped(start_faulty_server):
    server, faults = start_faulty_server(workers=1)
    gate = faults.cheap.block("otter")
    call = server.stub.Rerank.future(pb.RerankRequest(query=QUERY, documents=[{"text": text} for text in TEXTS]))
    gate.wait_until_reached()
    call.cancel()
    wait_until(lambda: server.runtime.load.in_flight == 0)
    gate.open()
    # Workers are shared fairly, so any pair still queued would run among these.
    assert server.client.rerank("invoices", ["invoices"] * 10, mode="cheap-only").report.cheap_count == 10
    assert (len(faults.cheap.calls), faults.strong.calls) == (1 + 10, [])


def test_without_adapting_the_target_runs_whatever_the_budget(start_server):
    report = start_server(index=None, adaptive=False).client.rerank(QUERY, TEXTS, budget_ms=0.001).report
    assert (report.cheap_count, report.strong_count, report.degradations) == (5, 5, ())


def test_a_stuck_arm_is_left_behind(start_faulty_server):
    server, faults = start_faulty_server()
    lexical = server.client.search(QUERY, mode="first-stage", arms="lexical")
    gate = faults.arms["dense"].block()
    result = server.client.search(QUERY, mode="first-stage", budget_ms=SHORT_MS)
    assert gate.holding
    assert (result.hits, result.report.degradations) == (lexical.hits, ("dense-arm-failed",))

    with pytest.raises(RerankdError, match="arm did not answer within the budget of 50 ms") as caught:
        server.client.search(QUERY, arms="dense", budget_ms=50)
    assert caught.value.code == grpc.StatusCode.DEADLINE_EXCEEDED
