"""Request logs: joining them to judgments, and what they show without any."""

import pytest
from pytest import approx

from rerankd.common.errors import InputError
from rerankd.records.record import PlanRecord
from tests.offline.made import fused, gain, ids, logits, record, swept

QRELS = {"q1": {"d1": 1}, "q2": {"d2": 1}, "never-asked": {"d1": 1}}


def test_repeats_are_averaged_and_only_joined_queries_count(report):
    log = [*[record("q1", ["d1"])] * 3, record("q1", ["x"]), record("q2", ids(2)), record("other", ids(2))]
    result = report(records=log, qrels=QRELS)
    assert result["ndcg_now"] == approx((0.75 + gain(2)) / 2)
    assert "5 of its 6 requests were joined to 2 of the 3 judged queries" in result["notes"][0]
    assert result["misses"]["count"] == 0


def test_joining_by_text(report):
    log = [
        record("q2", ["d1"], query="  Reset PASSWORD"),
        record("r2", ["x"], query="reset password", filtered=True),
        record("r3", ["x"], query=None),
    ]
    result = report(records=log, qrels=QRELS, queries={"q1": "reset password", "q2": "refund"})
    assert (list(result["per_query"]), result["ndcg_now"]) == (["q1"], 1)
    assert report(records=[record("r", ["d1"], query="a refund")], qrels={"a refund": {"d1": 1}})["ndcg_now"] == 1


def test_each_request_counts_as_it_was_served(report):
    log = [record("q2", ids(20), logits(20), logits(5, d2=1.0)), record("q1", ["x", "d1"], degradations=["load-shed"])]
    result = report(records=log, qrels=QRELS)
    assert [one["name"] for one in result["reranking"]["measured"]] == ["as served"]
    assert (result["ndcg_now"], result["ndcg_reranked"]) == approx((gain(2), (1 + gain(2)) / 2))


def test_only_the_newest_fingerprint_counts(report):
    log = [record("q1", ["x"]), record("q1", ["d1"], fingerprint="f2", time_unix_s=5.0)]
    result = report(records=log, qrels=QRELS)
    assert (result["ndcg_now"], result["input"]["fingerprint"], result["traffic"]["request_count"]) == (1, "f2", 1)


def test_a_partial_sweep_says_what_it_leaves_out(report):
    result = report(records=[swept("q1", ids(5))], qrels=QRELS)
    assert result["ndcg_now"] == 1 and "only 1 of the 3 judged queries" in result["notes"][0]


def test_without_judgments(report, words):
    log = [
        record("a", ids(40), logits(40), logits(2), hits=[1, 30], margins={"top": 2.0}),
        record("b", ids(40), logits(20), pair_ms=(None, None), hits=[2, 30], degradations=["load-shed"]),
    ]
    result = report(records=log)
    traffic = result["traffic"]
    assert result["ndcg_now"] is result["verdict"] is None and result["depth"] == 40
    assert {role: spread["mean"] for role, spread in traffic["pair_worker_ms"].items()} == {"cheap": 1, "strong": 10}
    assert traffic["cached_shares"] == approx({"cheap": 1 / 3, "strong": 0})
    assert [traffic["depths"][name]["mean"] for name in ("retrieved", "cheap", "strong")] == [40, 30, 1]
    assert (traffic["margins"]["top"]["p50"], traffic["degradation_shares"]) == (2, {"load-shed": 0.5})
    assert traffic["hits_by_first_stage_rank"] == {"1-10": 0.5, "26-50": 0.5}
    assert traffic["hits_by_stage"] == {"strong": 0.25, "cheap": 0.5, "first-stage": 0.25}
    assert "no verdict without judgments" in words(records=log)


def test_degraded_replies_against_a_sweep(report, words):
    strong, shed = logits(20, d20=5.0), {"degradations": ["load-shed"], "target": PlanRecord(0, 20), "query": "about q"}
    log = [
        record("whole", ids(20), strong=strong, hits=[20, 1, 2, 3], query="about q"),
        record("shed", ids(20), hits=[1, 2, 3, 4], **shed),
        record("too-deep", ids(30), hits=[1], **shed | {"target": PlanRecord(0, 30)}),
        record("unswept", ids(20)),
    ]
    inputs = {"records": log, "sweep": [swept("q", ids(20), strong=strong, fingerprint="f2")]}
    compared = report(**inputs)["against_full_depth"]
    assert [tuple(group.values()) for group in compared["groups"]] == [
        ("undegraded", 1, 1, 1, 1),
        ("degraded", 1, 0.75, 0, 0),
        ("load-shed", 1, 0.75, 0, 0),
    ]
    assert compared["skipped_count"] == 2 and "other models or another index" in words(**inputs)


def test_full_depth_is_under_the_weights_that_the_request_had(report):
    log = [record("q", ids(4, "x"), arm_weights={"dense": 1.0})]
    compared = report(records=log, sweep=[fused("q", ids(4), ids(4, "x"), 8)])["against_full_depth"]
    assert [tuple(group.values()) for group in compared["groups"]] == [("undegraded", 1, 1, 1, 1)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"records": [record("q1", ["d1"]), swept("q1", ["d1"])]}, "mixes a sweep with a request log"),
        ({"records": [swept("q1", ["d1"]), swept("q2", ["d1"], fingerprint="f2")]}, "'f1', 'f2'"),
        ({"records": [swept("q1", ["d1"])], "sweep": [swept("q1", ["d1"])]}, "--sweep compares a request log"),
        ({"records": [record("a", ["d1"])], "sweep": [swept("b", ["d1"])]}, "'about a' in one and 'about b'"),
        ({"records": ([swept("q1", ["d1"])], [swept("q2", ["d1"])]), "qrels": QRELS}, "lacks 1 of the judged"),
        ({"records": [record("a", ["d1"])], "qrels": QRELS}, "share no query.*give --queries FILE$"),
        ({"records": [record("a", ["d1"])], "qrels": QRELS, "queries": {"q1": "x"}}, "'q1' in the second$"),
        ({"records": b""}, "holds no records"),
    ],
)
def test_records_that_cannot_be_used(report, flags, message):
    with pytest.raises(InputError, match=message):
        report(**flags)


@pytest.mark.parametrize(
    ("changed", "spans"),
    [
        ({"generation": 2}, "2 generations of the index"),
        ({"fingerprint": "f2"}, "2 configs"),
        ({"plan": (0, 2)}, "2 configs"),
        ({"prior_weight": 2.0}, "2 configs"),
    ],
)
def test_a_log_that_spans_a_change_points_to_the_report_on_it(report, words, changed, spans):
    before = record("q1", ids(5), generation=1)
    log = [before, record("q2", ids(5), **{"generation": 1} | changed)]
    for result in (report(records=log), report(records=log, qrels=QRELS)):
        assert (
            spans in result["notes"][0] and f"rerankd traffic --records {result['input']['path']}" in result["notes"][0]
        )
    assert "request log) This log spans" in words(records=log)
    assert not report(records=[before, record("q2", ids(3), generation=1)])["notes"]
