import json

import pytest
from scipy.stats import ttest_rel
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.common.errors import InputError
from rerankd.records.record import encode
from tests.offline.made import gain, ids, logits, record, swept

QRELS = {f"q{number}": {"d3": 1} for number in range(20)}


def sweep(found, chunking="off"):
    """The reranker lifts the answer to the top for the first `found` queries."""
    return [
        swept(name, ids(10), strong=logits(10, d3=9) if number < found else logits(10), fingerprint_parts=parts)
        for number, name in enumerate(QRELS)
        for parts in [{"chunking": chunking}]
    ]


@pytest.fixture
def compare(command, tmp_path):
    (tmp_path / "baseline.json").write_text(command("--json", records=sweep(15), qrels=QRELS), "utf-8-sig")
    (tmp_path / "qrels.txt").write_text("".join(f"{name} 0 d3 1\n" for name in QRELS))

    def run(records, *flags):
        (tmp_path / "now.jsonl").write_bytes(b"".join(map(encode, records)))
        files = {"records": "now.jsonl", "qrels": "qrels.txt", "baseline": "baseline.json"}
        words = [f"--{flag}={tmp_path / name}" for flag, name in files.items()]
        return CliRunner().invoke(app, ["headroom", *words, *flags], catch_exceptions=False)

    return run


@pytest.mark.parametrize(("found", "exit_code"), [(15, 0), (20, 0), (13, 0), (5, 3)])
def test_only_a_significant_loss_fails(compare, found, exit_code):
    result = compare(sweep(found))
    assert result.exit_code == exit_code
    assert ("No significant loss" if exit_code == 0 else "A significant loss") in result.stdout


def test_a_worse_cheap_model_is_a_loss(command, compare, tmp_path):
    def cascade(cheap_logit):
        return [swept(name, ids(10), logits(10, d3=cheap_logit), logits(10, d3=9), plan=(10, 2)) for name in QRELS]

    (tmp_path / "baseline.json").write_text(command("--json", records=cascade(9), qrels=QRELS))
    assert json.loads(compare(cascade(-9), "--json").stdout)["baseline"]["lost"] == ["ndcg_cascade"]


def test_the_json_has_the_corrected_test_and_what_changed(compare):
    baseline = json.loads(compare(sweep(5, "128 tokens"), "--json").stdout)["baseline"]
    before, after = ([1.0] * found + [gain(3)] * (20 - found) for found in (15, 5))
    assert baseline["lost"] == ["ndcg_reranked"]
    assert baseline["changes"][0]["gain"]["p_value"] == pytest.approx(3 * ttest_rel(after, before).pvalue)
    assert baseline["drift"] == [{"part": "chunking", "tuned": "off", "current": "128 tokens"}]


def test_only_shared_queries_and_comparable_measures_count(compare):
    baseline = json.loads(compare(sweep(15)[:8], "--json", "--min-grade=2").stdout)["baseline"]
    assert baseline["query_count"] == 8 and len(baseline["notes"]) == 2
    assert [change["measure"] for change in baseline["changes"]] == ["ndcg_reranked", "ndcg_now"]


def test_a_log_whose_reranking_stopped_is_a_loss(compare):
    result = compare([record(name, ids(10), degradations=["strong-model-failed"]) for name in QRELS], "--json")
    baseline = json.loads(result.stdout)["baseline"]
    assert (result.exit_code, baseline["lost"]) == (3, ["ndcg_reranked"])
    assert baseline["changes"][0]["after"] == pytest.approx(gain(3))


def test_a_sweep_that_ran_no_reranker_is_compared_on_its_first_stage(compare):
    result = compare([swept(name, ids(10)) for name in QRELS])
    assert result.exit_code == 0 and "after reranking is not compared" in " ".join(result.stdout.split())


def test_a_shorter_page_is_refused_and_not_called_a_loss(compare):
    with pytest.raises(InputError, match="pages of 10 hits and this report pages of 2"):
        compare(sweep(15), "--depth=2")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input": None}, "not a report"),
        ({"format_version": 99}, "format_version 99"),
        ({"per_query": None}, "without --qrels"),
        ({"per_query": {"007": {"ndcg_now": 1}}}, "'007' in the baseline and 'q0' here"),
        ({"per_query": {"q0": {"recall": 1}}}, "a query has no ndcg_now"),
        ({"depth": 5}, "pages of 5 hits and this report pages of 10.*give --depth 5"),
    ],
)
def test_a_baseline_that_cannot_be_compared_names_the_cause(compare, tmp_path, change, cause):
    path = tmp_path / "baseline.json"
    path.write_text(json.dumps(json.loads(path.read_text("utf-8-sig")) | change))
    with pytest.raises(InputError, match=cause):
        compare(sweep(15))
