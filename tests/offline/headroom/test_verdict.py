"""One made-up collection for each rule."""

import re
import shlex

import pytest
from typer.main import get_command

from rerankd.cli.main import app
from rerankd.config.loading import load_config
from rerankd.config.settings import Config
from tests.offline.made import fused, ids, logits, record, swept, weighed

# Too few for `learn` to be advised.
QUERIES = ids(28, "q")


def judged(*doc_ids):
    """Each query has one relevant document, taken from these in turn."""
    return {name: {doc_ids[number % len(doc_ids)]: 1} for number, name in enumerate(QUERIES)}


def sweep(qrels, model, depth=100):
    """`model` gives the raised logits, from the query's number and its relevant document."""
    return [
        swept(name, ids(depth), strong=logits(depth, **model(number, next(iter(grades)))))
        for number, (name, grades) in enumerate(qrels.items())
    ]


def perfect(_, relevant):
    return {relevant: 5.0}


def actions(result):
    """Having first checked that every setting and command in the advice exists."""
    advice = [result["verdict"], *result["verdict"]["also"]]
    for one in advice:
        load_config(None, **one["settings"])
        assert set(re.findall(r"`(\w+)(?: =.*?)?`", " ".join([one["headline"], *one["reasons"]]))) <= {
            *Config.model_fields
        }
        for _, name, *words in map(shlex.split, one["commands"]):
            get_command(app).commands[name].make_context(name, words)
    return [one["action"] for one in advice]


def run(depth=100):
    return dict.fromkeys(QUERIES, tuple(ids(depth)))


def test_a_run_with_answers_ranked_low_should_try_a_reranker(report):
    assert actions(report(run=run(), qrels=judged("d1", "d30"))) == ["try-reranking"]


def test_a_run_that_is_already_in_order_should_not(report):
    assert actions(report(run=run(), qrels=judged("d1"))) == ["do-not-rerank"]


def test_document_ids_that_never_match_are_pointed_out(report):
    [note] = report(run=run(), qrels=judged("001"))["notes"]
    assert "it has 'd1', and they have '001'" in note
    assert not report(run=run(), qrels=judged("001", "d1"))["notes"]


def test_answers_that_are_never_found_blame_the_first_stage_or_ingestion(report):
    qrels = judged("d1", "d2", "x")
    assert actions(report(run=run(), qrels=qrels))[0] == "fix-first-stage"
    assert actions(report(run=run(), qrels=qrels, corpus=dict.fromkeys(["d1", "d2", "x"], "a")))[0] == "fix-first-stage"
    assert actions(report(run=run(), qrels=qrels, corpus=dict.fromkeys(["d1", "d2"], "a")))[0] == "fix-ingestion"


def test_one_absent_document_is_mentioned_but_does_not_lead(report):
    result = report(run=run(), qrels=judged("d30") | {"q1": {"x": 1}}, corpus={"d30": "a"})
    assert actions(result) == ["try-reranking", "fix-ingestion"]


def test_length_is_blamed_only_if_what_was_found_is_shorter(report):
    inputs, long = {"run": run(), "qrels": judged("d1", "x"), "window_tokens": 100}, "word " * 500
    assert actions(report(**inputs, corpus={"d1": "word", "x": long}))[0] == "fix-ingestion"
    assert actions(report(**inputs, corpus={"d1": long, "x": long}))[0] == "fix-first-stage"


def test_answers_just_below_the_candidates_call_for_depth(report):
    result = report(run=run(500), qrels=judged("d1", "d150"))
    assert actions(result)[0] == "rerank-deeper" and "first 200 would score 1.000" in result["verdict"]["reasons"][-1]


def test_an_arm_that_beats_the_fusion(report):
    records = [fused(name, [*ids(20), "right"], ["right", *ids(20)], 21) for name in QUERIES]
    result = report(records=records, qrels=judged("right"))
    assert actions(result)[0] == "fix-first-stage" and result["verdict"]["settings"] == {"arms": ["dense"]}


def test_an_arm_is_not_preferred_if_reranking_closes_the_gap(report):
    strong = logits(20, right=5.0)
    records = [fused(name, [*ids(20), "right"], ["right", *ids(20)], 21, strong=strong) for name in QUERIES]
    assert "fix-first-stage" not in actions(report(records=records, qrels=judged("right")))


def test_a_good_reranker_keeps_the_depth_that_it_needs(report):
    qrels = judged("d5", "d90")
    assert report(records=sweep(qrels, perfect), qrels=qrels)["verdict"]["headline"].startswith("Keep the settings.")


def test_depth_that_buys_nothing_is_given_up(report):
    qrels = judged("d5", "d25")
    verdict = report(records=sweep(qrels, perfect), qrels=qrels)["verdict"]
    assert (verdict["action"], verdict["choice"]["shallower"]["depth"]) == ("rerank-shallower", 30)


def test_a_loss_that_few_queries_cannot_prove_still_keeps_the_depth(report):
    qrels = judged("d5") | {"q1": {"d90": 1}}
    assert actions(report(records=sweep(qrels, perfect), qrels=qrels)) == ["rerank"]


def test_depth_that_was_measured_to_help_is_advised(report):
    qrels = judged("d15", "d15", "d45")
    verdict = report(records=sweep(qrels, perfect), qrels=qrels, depth=20)["verdict"]
    assert (verdict["action"], verdict["settings"]["strong_k"]) == ("rerank-deeper", 50)
    assert verdict["headline"].endswith("for 300 ms more.")


def test_a_curve_still_climbing_at_its_end_calls_for_a_deeper_sweep(report):
    qrels = judged("d5", "d5", "d90", "d90", "x")
    assert actions(report(records=sweep(qrels, perfect), qrels=qrels)) == ["rerank-deeper"]


def test_a_reranker_that_hurts_more_with_depth(report):
    qrels = judged("d1")
    verdict = report(records=sweep(qrels, lambda n, _: {f"d{2 + 2 * n}": 5.0}), qrels=qrels)["verdict"]
    reasons = " ".join(verdict["reasons"])
    assert verdict["action"] == "do-not-rerank"
    assert "by the model's score alone hurts" in reasons and "It hurts more the more it reads" in reasons


def test_a_gain_that_could_be_chance_is_not_claimed(report):
    qrels = judged("d2")
    records = sweep(qrels, lambda n, relevant: {relevant: 5.0 if n < 5 else -5.0} if n < 6 else {})
    result = report(records=records, qrels=qrels)
    assert result["ndcg_reranked"] > result["ndcg_now"] + 0.01 and actions(result)[-1] == "judge-more"


def test_turning_the_models_off_promises_no_rise_that_could_be_chance(report):
    qrels = judged("d1")
    records = sweep(qrels, lambda n, relevant: {relevant: -5.0} if n < 2 else {})
    verdict = report(records=records, qrels=qrels)["verdict"]
    assert verdict["action"] == "do-not-rerank" and verdict["headline"].endswith("loses nothing.")


def test_a_shorter_shortlist_is_one_setting_with_what_it_saves(report):
    qrels = judged("d5", "d15")
    records = [
        weighed(swept(name, ids(100), logits(100), logits(30, **dict.fromkeys(grades, 5.0))), {"rank": -0.1})
        for name, grades in qrels.items()
    ]
    result = report(records=records, qrels=qrels)
    assert actions(result) == ["rerank-shallower"]
    assert result["verdict"]["headline"] == "Set `strong_k = 20`. It saves 100 ms and loses nothing."


@pytest.mark.parametrize(
    ("cause", "action", "words"),
    [
        ("model", "compare-models", "rerankd compare"),
        ("shared", "learn", "rerankd learn"),
        ("gaps", "judge-more", "--to-judge"),
    ],
)
def test_a_small_share_of_the_headroom_leads_with_the_advice_that_fits(report, cause, action, words):
    records, qrels = [], {}
    for number, name in enumerate(ids(60, "q")):
        ranked = ids(40, "d" if cause == "shared" else f"{name}-")
        lifted = {ranked[14]: 5.0} if number < 12 else {}
        if cause == "gaps":
            lifted |= dict.fromkeys(ranked[10:13], 1.0)
        scores = {doc_id: -rank / 1000 for rank, doc_id in enumerate(ranked)} | lifted
        records.append(swept(name, ranked, strong=scores))
        qrels[name] = dict.fromkeys(ranked[:10], 0) | {ranked[14]: 1}
    result = report(records=records, qrels=qrels)
    assert actions(result) == [action, "rerank-shallower"]
    verdict = result["verdict"]
    assert verdict["headline"].startswith("Reranking wins only 20%") and words in verdict["commands"][0]


def test_a_log_that_was_mostly_cut_short_does_not_blame_the_model(report):
    log = [record(name, ids(20), strong=logits(20, d15=5.0)) for name in QUERIES[:4]]
    log += [record(name, ids(20), degradations=["load-shed"]) for name in QUERIES[4:]]
    result = report(records=log, qrels=judged("d15"))
    assert actions(result)[0] == "try-reranking" and "86% of these requests" in result["verdict"]["reasons"][-1]
