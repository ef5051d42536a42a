"""The measures against trec_eval, and the ways in which evaluation usually goes wrong."""

import gzip
import random

import pytest
import pytrec_eval
from pytest import approx

from rerankd.common.errors import InputError
from tests.offline.made import gain, ids, record, swept


@pytest.mark.parametrize(
    ("expected", "qrels", "run", "min_grade"),
    [
        ("out.test.aq", "qrels.test", "results.test", 1),
        ("out.test.aq", "qrels.test.with-comments", "results.test", 1),
        ("out.test.aqc", "qrels.test", "results.trunc", 1),
        ("out.test.aql", "qrels.rel_level", "results.test", 2),
    ],
)
@pytest.mark.parametrize("depth", [10, 100, 1000])
def test_trec_evals_own_expected_output(report, public_data, expected, qrels, run, min_grade, depth):
    folder = public_data / "trec_eval"
    result = report(run=folder / run, qrels=folder / qrels, depth=depth, min_grade=min_grade)
    ours = result["per_query"] | {"all": result | {"precision_now": result["ceiling"]["precision_now"]["mean"]}}
    keys = {"ndcg_cut_10": "ndcg_now", "P_10": "precision_now", f"recall_{depth}": "recall"}
    keys[f"success_{depth}"] = "hit_rate"
    lines = [line.split() for line in (folder / expected).read_text().splitlines()]
    theirs = {(query, keys[name]): value for name, query, value in lines if name in keys}
    assert len(theirs) >= 12
    assert {(query, key): f"{ours[query][key]:.4f}" for query, key in theirs} == theirs


def test_the_published_figures_for_bm25_on_dl19(report, public_data):
    files = {
        "run": public_data / "trec-dl19/runs/bm25.top100.trec",
        "qrels": public_data / "trec-dl19/qrels/official.tsv",
    }
    result = report(**files)
    assert [round(result[key], 4) for key in ("ndcg_now", "ndcg_oracle", "recall")] == [0.5058, 0.8922, 0.4531]
    assert round(report(**files, depth=50)["ndcg_oracle"], 4) == 0.8282


def test_random_runs_and_their_oracles_match_pytrec_eval(report):
    rng, documents = random.Random(0), ids(80)
    qrels = {name: {doc: rng.choice([-1, 0, 0, 1, 2, 3]) for doc in rng.sample(documents, 6)} for name in ids(60, "q")}
    run = {name: rng.sample(documents, rng.randint(1, 60)) for name in qrels}
    ours = report(run=run, qrels=qrels, depth=30)["per_query"]

    evaluate = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "recall.30", "success.30"}).evaluate
    now = evaluate({name: {doc: -float(rank) for rank, doc in enumerate(docs)} for name, docs in run.items()})
    oracle = evaluate({name: {doc: float(qrels[name].get(doc, 0)) for doc in docs[:30]} for name, docs in run.items()})
    for name in qrels:
        expected = (
            now[name]["ndcg_cut_10"],
            oracle[name]["ndcg_cut_10"],
            now[name]["recall_30"],
            now[name]["success_30"],
        )
        assert [ours[name][key] for key in ("ndcg_now", "ndcg_oracle", "recall", "hit_rate")] == approx(expected)
        assert ours[name]["ndcg_now"] - 1e-9 <= ours[name]["ndcg_oracle"] <= ours[name]["hit_rate"] + 1e-9


def test_a_judged_query_with_no_results_scores_zero_and_counts(report):
    qrels = {"q1": {"d1": 1}, "q2": {"d1": 1}}
    result = report(run={"q1": ["d1"], "unjudged": ["d1"]}, qrels=qrels)
    assert (result["ndcg_now"], result["hit_rate"], list(result["per_query"])) == (0.5, 0.5, ["q1", "q2"])
    assert "no results for 1 of the 2 judged queries" in result["notes"][0]
    assert report(records=[swept("q1", ["d1"]), swept("q2", [], depth=1)], qrels=qrels)["ndcg_now"] == 0.5


@pytest.mark.parametrize("source", [{"run": {"007": ["d1"]}}, {"records": [record("007", ["d1"])]}])
def test_no_query_in_common_is_an_error_with_an_id_from_each(report, source):
    with pytest.raises(InputError, match=r"share no query.*'007'.*'7'"):
        report(**source, qrels={"7": {"d1": 1}})


def test_ties_fall_by_document_id_whatever_the_rank_column_says(report):
    run = b"q Q0 a 1 1.0 t\nq Q0 b 2 1.0 t\nq Q0 c 3 1.0 t\n"
    assert report(run=run, qrels={"q": {"a": 1}})["ndcg_now"] == approx(gain(3))


def test_ids_are_text_and_grades_are_numbers(report):
    qrels = b"# a comment\n007 0 a#1 1.0\n007 0 spam -2\n007 0 01 1\n"
    result = report(run={"007": ["spam", "a#1", "1"]}, qrels=qrels)
    assert result["ndcg_now"] == approx(gain(2) / (1 + gain(2)))
    assert result["trust"]["unjudged_top_10"]["first stage"] == approx(1 / 3)


def test_the_oracle_can_exceed_recall_but_not_the_hit_rate(report):
    result = report(run={"q1": ids(10), "q2": ["x"]}, qrels={"q1": dict.fromkeys(ids(40), 1), "q2": {"d1": 1}})
    assert (result["recall"], result["ndcg_oracle"], result["hit_rate"]) == approx((0.125, 0.5, 0.5))


def test_the_ideal_uses_every_judgment_and_the_oracle_only_real_candidates(report):
    result = report(run={"q": ["x", "found"]}, qrels={"q": {"found": 1, "missed": 3}})
    assert result["ndcg_oracle"] == approx(1 / (3 + gain(2)))


def test_a_depth_below_ten_cannot_fill_the_page(report):
    result = report(run={"q1": ids(10), "q2": ids(10)}, qrels={"q1": {"d3": 1}, "q2": {"d4": 1}}, depth=3)
    assert (result["ndcg_now"], result["ndcg_oracle"], result["hit_rate"]) == approx((0.25, 0.5, 0.5))


def test_files_as_people_save_them(report, tmp_path):
    qrels, run = tmp_path / "qrels.csv", tmp_path / "run.tsv.gz"
    qrels.write_bytes("\ufeffQuery ID;Doc ID;Grade\r\n\r\nq1;b;1\r\n".encode())
    run.write_bytes(gzip.compress(b"q1\tQ0\ta\t1\t2.5\tx\r\nq1\tQ0\tb\t2\t1.5\tx\r\n"))
    assert report(run=run, qrels=qrels)["ndcg_now"] == approx(gain(2))
    qrels.write_text("q1 0 a 1\nq1 0 b good\n")
    with pytest.raises(InputError, match=r"qrels\.csv, line 2: the grade 'good' is not a number"):
        report(run=run, qrels=qrels)
