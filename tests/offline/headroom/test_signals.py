"""Records that are ordered by all the signals, and records with a memory."""

import pytest
from msgspec.structs import replace
from pytest import approx
from scipy.stats import ttest_rel

from rerankd.records.record import PlanRecord
from tests.offline.made import BOTH, gain, ids, logits, record, remembering, swept, weighed

QUERIES = ids(40, "q")
DENSE = {"dense": 2.0}


def left_out(gains):
    return {one["signal"]: one["ndcg"] for one in gains["without"]}


def test_the_recorded_ranker_is_the_headline_until_a_prior_weight_replaces_it(report):
    # The model prefers the decoy by 1, and the dense arm prefers the answer by 2.
    made = swept("q", ids(20), strong=logits(20, d3=2.0, d20=3.0))
    inputs = {"records": [weighed(made, DENSE, dense_score={"d3": 1.0})], "qrels": {"q": {"d3": 1}}}
    result = report(**inputs)
    rows = {one["name"]: one["ndcg"] for one in result["reranking"]["measured"]}
    assert rows == approx({"strong, plain": gain(2), "strong, all signals": 1})
    assert (result["ndcg_now"], result["reranking"]["no_model"]["ndcg"], result["ndcg_reranked"]) == (gain(3), 1, 1)
    result = report(**inputs, prior_weight=9)
    assert (result["reranking"]["headline"]["name"], result["ndcg_reranked"]) == ("strong, prior 9", gain(3))
    assert result["signals"] is result["reranking"]["no_model"] is None


def test_each_signal_is_left_out_in_turn(report, words):
    def made(name, dense):
        scores = {"dense_score": dense, "lexical_score": {"d1": 0.1}, "boosts": {"d4": {"boost:new": 0.05}}}
        return weighed(swept(name, ids(10), strong=logits(10, d3=1.0, d5=2.0)), DENSE | {"lexical": 1.0}, **scores)

    records = [made("a", {"d3": 1.0}), made("b", {"d3": 0.9}), made("c", {"d3": 0.01})]
    inputs = {"records": records, "qrels": {name: {"d3": 1} for name in "abc"}}
    signals = report(**inputs)["signals"]
    whole = [1, 1, gain(2)]
    assert (signals["reranked"]["strong_k"], signals["reranked"]["ndcg"]) == (10, approx(sum(whole) / 3))
    assert left_out(signals["reranked"]) == approx(
        {"logit": (2 + gain(3)) / 3, "lexical": sum(whole) / 3, "dense": gain(2), "boost:new": sum(whole) / 3}
    )
    assert signals["reranked"]["without"][2]["gain"]["p_value"] == approx(ttest_rel(whole, [gain(2)] * 3).pvalue)
    assert left_out(signals["no_model"]) == approx(
        {"lexical": sum(whole) / 3, "dense": gain(4), "boost:new": sum(whole) / 3}
    )
    assert "without dense 0.431 +0.403" in words(**inputs)


def test_a_signal_whose_shortlist_was_not_scored_is_not_guessed(report, words):
    def inputs(cheap):
        made = swept("q", ids(30), cheap, logits(9, d30=1.0), plan=(len(cheap), 10))
        return {"records": [weighed(made, DENSE, dense_score={"d30": 1.0})], "qrels": {"q": {"d30": 1}}}

    assert left_out(report(**inputs({}))["signals"]["reranked"]) == {"logit": 1, "dense": None}
    assert "without dense 0.000 +1.000 (untested) not scored" in words(**inputs({}))
    reranked = report(**inputs(logits(30)))["signals"]["reranked"]
    assert (reranked["cheap_k"], reranked["strong_k"], left_out(reranked)) == (30, 0, {"logit": 1, "dense": 0})


def test_the_oracle_at_a_depth_is_of_the_candidates_that_the_model_reads(report):
    made = weighed(swept("q", ids(30), logits(30), logits(30, d1=5.0), plan=(20, 10)), DENSE, dense_score={"d30": 1.0})
    result = report(records=[made], qrels={"q": {"d30": 1}}, depth=20)
    quality = result["quality_by_depth"]
    assert (result["ndcg_oracle"], [point["ndcg"] for point in quality["oracle"]]) == (0, [1, 1, 1])
    assert result["conversion"] == approx(gain(2)) and "all 30 recorded results" in result["notes"][0]
    assert result["cascade"]["relevant_candidates"] == 1


def test_a_model_gets_no_credit_for_what_the_other_signals_do(report):
    def verdict(dense):
        made = (swept(name, ids(20), strong=logits(20, d15=1.0)) for name in QUERIES)
        records = [weighed(one, DENSE, dense_score={"d15": dense}) for one in made]
        return report(records=records, qrels={name: {"d15": 1} for name in QUERIES})["verdict"]

    assert verdict(0.0)["action"] == "rerank"
    assert verdict(1.0)["action"] == "do-not-rerank"
    assert "against 1.000 for reordering them without a model" in verdict(1.0)["reasons"][1]
    assert "(1.000 if it is reordered without a model)" in verdict(1.0)["reasons"][0]
    assert "without a model" not in verdict(0.0)["reasons"][0]


def test_a_log_in_which_no_model_ran_counts_as_it_was_served(report):
    shed = {"degradations": ["load-shed"], "target": PlanRecord(0, 5)}
    log = [weighed(record(name, ids(5), **shed), DENSE, dense_score={"d3": 1.0}) for name in QUERIES]
    result = report(records=log, qrels={name: {"d3": 1} for name in QUERIES})
    assert (result["ndcg_now"], result["ndcg_reranked"], result["verdict"]["choice"]) == (0.5, 1, None)


def test_what_the_memory_brings_in(report, words):
    votes = {"new": {"far": 0.9}, "known": {"d2": 0.5}, "silent": {}, "crowded": dict.fromkeys(ids(12, "m"), 0.1)}
    qrels = {"new": {"far": 1}, "known": {"d2": 1}, "silent": {"d1": 1}, "crowded": {"m12": 1}}
    strong = logits(30, far=0.0) | dict.fromkeys(ids(12, "m"), -9.0)
    records = [remembering(name, ids(30), one, 20, strong=strong) for name, one in votes.items()]
    result = report(records=records, qrels=qrels)
    memory = result["signals"]["memory"]
    assert (memory["voted_count"], memory["brought_in_count"], memory["own_entry_count"]) == (3, 1, None)
    assert (memory["ndcg_oracle_without"], memory["ndcg_oracle"], memory["ceiling_gain"]["mean"]) == (0.5, 0.75, 0.25)
    assert left_out(result["signals"]["reranked"])["memory"] == approx((1 + gain(2)) / 4)
    assert [one["name"] for one in result["configurations"]] == ["fusion", "lexical arm", "dense arm"]
    [miss] = [miss for bucket in result["misses"]["buckets"] for miss in bucket["queries"]]
    assert miss["detail"].startswith("rank 12 in the memory arm")
    assert "gives away its judgments" not in words(records=records, qrels=qrels)


def test_a_logs_memory(report, words):
    def logged(name, similarity):
        fields = {"arm_weights": BOTH | {"memory": 1.0}, "retrieve_k": 5, "memory_similarity": similarity}
        made = record(name, [*ids(4), "far"], hits=[5, 2, 1, 3], **fields)
        ranks = {"dense_rank": {"d1": 1, "d2": 2, "d3": 3, "d4": 4}, "memory_rank": {"far": 1, "d2": 2}}
        return weighed(made, {"memory": 6.0}, memory_score={"far": 1.0, "d2": 0.5}, **ranks)

    inputs = {"records": [logged("a", 0.9999), logged("b", 0.8)], "qrels": {"a": {"far": 1}, "b": {"d2": 1}}}
    result = report(**inputs)
    memory, traffic = result["signals"]["memory"], result["traffic"]
    assert (memory["brought_in_count"], memory["ceiling_gain"]["mean"], memory["own_entry_count"]) == (1, 0.5, 1)
    assert traffic["hits_by_arm"] == {"memory": 0.25, "dense": 0.75}
    assert traffic["memory_vote_shares"] == {"requests": 1, "hits": 0.5}
    assert "gives away its judgments" in words(**inputs)


@pytest.mark.parametrize("change", [{"memory_version": "m2"}, {"scales": {"dense": (0.0, 1.0)}}, "boosts", "depth"])
def test_a_request_with_evidence_that_the_sweep_lacks_is_not_compared_with_it(report, change):
    def skipped(request):
        return report(records=[replace(request, sweep=None)], sweep=[full])["against_full_depth"]["skipped_count"]

    full = remembering("q", ids(30), {"far": 0.9}, 20)
    if change == "boosts":
        other = weighed(full, {"memory": 6.0}, boosts={"d2": {"boost:new": 1.0}})
    else:
        other = remembering("q", ids(30), {"far": 0.9}, 25) if change == "depth" else replace(full, **change)
    assert (skipped(full), skipped(other)) == (0, 1)


def test_learning_is_the_next_step_only_where_it_can_pay(report, words):
    def next_step(**inputs):
        return report(**inputs)["verdict"]["next_step"]

    run, own = dict.fromkeys(QUERIES, tuple(ids(50))), {name: {f"d{n}": 1} for n, name in enumerate(QUERIES, 1)}
    assert "rerankd learn" not in words(run=run, qrels=own | {name: {"d2": 1} for name in QUERIES[:19]})
    qrels = own | {name: {"d2": 1} for name in QUERIES[:20]}
    assert "rerankd learn --run" in words(run=run, qrels=qrels)
    assert "20 of the 40 judged queries share a relevant document" in next_step(run=run, qrels=qrels)
    assert next_step(run=run, qrels=qrels, queries=dict.fromkeys(QUERIES[:20], "same")) is None
    assert next_step(run=run, qrels=dict(list(qrels.items())[:20])) is None
    assert next_step(run=run, qrels={name: {"d1": 1} for name in QUERIES}) is None
    assert next_step(run=dict.fromkeys(QUERIES, ("d1",)), qrels=qrels, corpus={"d1": "a"}) is None
    assert next_step(records=[remembering(name, ids(50), {"d9": 0.1}, 50) for name in QUERIES], qrels=qrels) is None
