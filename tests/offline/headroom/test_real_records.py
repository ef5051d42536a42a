"""The real server's log and a real sweep, through the report."""

import pytest

from rerankd import sample
from rerankd.cli.sweep import sweep
from rerankd.inputs.queries import read_queries
from rerankd.inputs.trec import read_run


def test_the_log_and_the_sweep_both_replay_to_what_the_server_returned(
    report, start_process, sample_index_path, tmp_path
):
    queries, log = dict(list(read_queries(sample.QUERIES).items())[:4]), tmp_path / "log"
    server = start_process("--index", sample_index_path, "--request-log", log).wait()
    options = {"retrieve_k": 40, "top_n": 40, "budget_ms": 600_000}
    served = {name: [hit.id for hit in server.client.search(text, **options).hits] for name, text in queries.items()}
    server.process.terminate()
    assert server.exit_code() == 0
    records = tmp_path / "sweep.jsonl"
    sweep(records, index=sample_index_path, queries=sample.QUERIES, limit=4, depth=40, strong_depth=30)

    inputs = {"qrels": sample.QRELS, "index": sample_index_path, "export_runs": tmp_path / "runs"}
    logged = report(records=log, queries=sample.QUERIES, sweep=records, **inputs)
    swept = report(records=records, **inputs)
    assert read_run(tmp_path / "runs" / "log.as-served.trec") == served
    assert read_run(tmp_path / "runs" / "fusion.cascade-prior-1.trec") == served
    assert logged["ndcg_reranked"] == pytest.approx(swept["ndcg_reranked"])
    assert [(one["count"], one["same_page"]) for one in logged["against_full_depth"]["groups"]] == [(4, 1)]
    assert swept["top_n"]["lengths"]["estimated"] is False
    assert all(bucket["checked"] for bucket in swept["misses"]["buckets"])
