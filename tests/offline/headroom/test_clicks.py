"""What a team with traffic and no judgments gets."""

import csv

import pytest
from pytest import approx

from rerankd.inputs.trec import read_qrels
from tests.offline.made import ids, logits, record, swept
from tests.offline.traffic.logs import event, request, write_log

SHED = {"degradations": ["load-shed"]}


@pytest.fixture
def logs(tmp_path):
    deep = [request(f"deep{number}", plan=(12, 6 + number)) for number in range(4)]
    shed = [request(f"shed{number}", session_id="s", **SHED) for number in range(3)]
    clicks = [event("deep0", "d1"), event("deep1", "d3"), event("deep1", "d7"), event("shed0", "d5")]
    others = [request("cheap", plan=(12, 0), **SHED), event("cheap", "d2", "cited"), event("lost", "d1")]
    return write_log(tmp_path / "a", *deep, *shed, request("shed3", **SHED)), write_log(
        tmp_path / "b", *others, *clicks
    )


def figures(groups):
    keys = ("click_rate", "first_click_rank", "success_rate")
    return {one["name"]: [one["request_count"], *(one[key] and one[key]["mean"] for key in keys)] for one in groups}


def test_clicks_by_depth_over_every_replica(report, logs):
    result = report(records=logs)
    clicks = result["clicks"]
    assert list(figures(clicks["by_depth"]).items()) == [
        ("cheap 12, strong 6-9", [4, 0.5, 2, 0.5]),
        ("cheap 12", [1, 0, None, 1]),
        ("no model", approx([4, 1 / 6, 5, 1 / 6])),
    ]
    assert figures(clicks["by_reply"])["degraded"] == approx([5, 1 / 9, 5, 4 / 9])
    # Wilson's interval for 2 of 4.
    assert clicks["by_depth"][0]["click_rate"] == approx({"mean": 0.5, "low": 0.15, "high": 0.85}, abs=1e-3)
    assert {fate: count for fate, count in clicks["fates"].items() if count} == {"counted": 5, "unknown-request": 1}
    assert "Only the clicks are from all 2 logs" in result["notes"][-1]
    assert report(records=logs[0], qrels={"deep0": {"d1": 1}})["clicks"] is None


def test_the_terminal_and_the_page_call_it_a_description(words, logs, tmp_path):
    said, page = words(records=logs, html=tmp_path / "a.html"), (tmp_path / "a.html").read_text()
    for phrase in ("Depth is not assigned at random", "50.0% (15.0% to 85.0%)", "unknown-request", "rerankd judge"):
        assert phrase in said and phrase in page
    assert "rerankd learn --records" in said and page.count("<img") == 1


def test_events_from_a_table(report, words, logs, tmp_path):
    (table := tmp_path / "clicks.csv").write_text("request_id,doc_id\ndeep0,d4\n")
    clicks = report(records=logs[0], events=table, qrels={"deep0": {"d1": 1}})["clicks"]
    assert figures(clicks["by_depth"])["cheap 12, strong 6-9"] == [4, 0.25, 4, 0.25]
    table.write_text("request_id,doc_id\nother,d4\n")
    assert "No event could be joined to a hit" in words(records=logs[0], events=table)


def test_a_tables_other_actions_are_counted_and_can_be_given_a_meaning(report, words, logs, tmp_path):
    (table := tmp_path / "events.csv").write_text("request_id,doc_id,action\ndeep0,d4,tap\ndeep0,d4,hover\n")
    flags = {"records": logs[0], "events": table, "action": "tap=click"}
    clicks = report(**flags)["clicks"]
    assert (clicks["fates"]["counted"], clicks["skipped"]) == (1, {"hover": 1})
    assert "were skipped: hover (1)" in words(**flags)


def test_a_log_in_which_every_request_has_one_id(words, tmp_path):
    write_log(tmp_path / "log", request("r"), request("r", time_unix_s=1.0), event("r", "d1"))
    assert "Another 2 are left out" in words(records=tmp_path / "log", html=tmp_path / "a.html")


@pytest.mark.parametrize(("grade", "remedy"), [(0, "`rerankd judge` gets more"), (1, "lower --min-grade")])
def test_there_is_no_verdict_when_nothing_is_relevant(report, words, tmp_path, grade, remedy):
    inputs = {"records": [swept("q", ids(20), strong=logits(20))], "qrels": {"q": {"d2": grade}}, "min_grade": 2}
    result, said = report(**inputs), words(**inputs, html=tmp_path / "a.html")
    assert (result["verdict"], result["recall"]) == (None, 0) and remedy in result["no_verdict"]
    assert "nothing is relevant" in said and "Don't rerank" not in said
    assert "nothing is relevant" in (tmp_path / "a.html").read_text()
    judged = report(**inputs | {"qrels": {"q": {"d2": 2}}})
    assert judged["verdict"] and judged["no_verdict"] is None


def pairs(path):
    return {(row["query_id"], row["doc_id"]): row for row in csv.DictReader(path.read_text().splitlines())}


def test_pairs_to_judge_from_a_log_with_no_qrels_give_its_first_verdict(report, tmp_path):
    log = [
        record("r1", ["stale"], query="Refunds, please"),
        record("r2", ids(12), strong=logits(12, d12=1.0), query="refunds, please", hits=[12, *range(1, 10)]),
        record("r3", ["d1"], query="refunds, please", filtered=True),
        record("r4", ["d1"], query="two\nlines"),
    ]
    result = report(records=log, corpus={"d12": "Five days."}, to_judge=(path := tmp_path / "next.csv"))
    assert result == report(records=log) | {"input": result["input"]} and result["input"]["query_count"] == 0
    rows = pairs(path)
    assert set(rows) == {*(("refunds, please", name) for name in [*ids(10), "d12"]), ("r3", "d1"), ("r4", "d1")}
    assert rows["refunds, please", "d12"]["document_text"] == "Five days."

    with path.open("w") as file:
        writer = csv.DictWriter(file, list(rows["r3", "d1"]))
        writer.writeheader()
        writer.writerows(row | {"grade": int(row["doc_id"] == "d12")} for row in rows.values())
    assert read_qrels(path)["refunds, please"]["d12"] == 1
    judged = report(records=log, qrels=path)
    assert judged["verdict"] and judged["per_query"]["refunds, please"]["ndcg_reranked"] == 1


def test_pairs_to_judge_from_a_sweep_or_runs_with_no_qrels(report, tmp_path):
    path = tmp_path / "next.csv"
    report(records=[swept("q", ids(30), strong=logits(30, d30=1.0))], to_judge=path)
    assert set(pairs(path)) == {("q", name) for name in [*ids(10), "d30"]}
    result = report(run=({"q": ids(2)}, {"q": ["d1", "x"], "p": ["y"]}), queries={"q": "refund"}, to_judge=path)
    assert set(pairs(path)) == {("q", "d1"), ("q", "d2"), ("q", "x"), ("p", "y")} and result["verdict"] is None
    assert pairs(path)["q", "x"]["query_text"] == "refund"
