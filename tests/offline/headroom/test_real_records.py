"""The real server's log and a real sweep, through the report."""

import pytest

from rerankd import sample
from rerankd.cli.sweep import sweep
from rerankd.inputs.queries import read_queries
from rerankd.inputs.trec import read_qrels, read_run
from rerankd.offline.headroom.rules import PLAIN
from rerankd.offline.headroom.settings import settings_for
from rerankd.offline.headroom.trials import Trials
from rerankd.ranking.ladder import Plan
from rerankd.records.reading import read_records
from tests.offline.made import cases
from tests.support.memories import remember


def searched(server, queries, **options):
    return {name: [hit.id for hit in server.client.search(text, **options).hits] for name, text in queries.items()}


def test_the_log_and_the_sweep_both_replay_to_what_the_server_returned(
    report, start_process, sample_server, sample_index_path, tmp_path
):
    queries, log = dict(list(read_queries(sample.QUERIES).items())[:4]), tmp_path / "log"
    server = start_process("--index", sample_index_path, "--request-log", log).wait()
    options = {"retrieve_k": 40, "top_n": 40, "budget_ms": 600_000}
    served = searched(server, queries, **options)
    unscored = searched(sample_server, queries, **options, cheap_k=0, strong_k=0)
    dense = searched(sample_server, queries, **options, arms=["dense"], cheap_k=0, strong_k=0)
    server.process.terminate()
    assert server.exit_code() == 0
    records = tmp_path / "sweep.jsonl"
    sweep(records, index=sample_index_path, queries=sample.QUERIES, limit=4, depth=40, strong_depth=30)

    inputs = {"qrels": sample.QRELS, "index": sample_index_path, "export_runs": tmp_path / "runs"}
    logged = report(records=log, queries=sample.QUERIES, sweep=records, **inputs)
    swept = report(records=records, **inputs)
    assert read_run(tmp_path / "runs" / "log.as-served.trec") == served
    assert read_run(tmp_path / "runs" / "fusion.cascade-all-signals.trec") == served
    assert read_run(tmp_path / "runs" / "fusion.no-model.trec") == unscored != served
    assert read_run(tmp_path / "runs" / "dense-arm.no-model.trec") == dense
    assert logged["ndcg_reranked"] == pytest.approx(swept["ndcg_reranked"])
    assert [(one["count"], one["same_page"]) for one in logged["against_full_depth"]["groups"]] == [(4, 1)]
    assert swept["top_n"]["lengths"]["estimated"] is False
    assert all(bucket["checked"] for bucket in swept["misses"]["buckets"])


def test_a_log_is_warned_of_the_queries_in_its_memory_and_a_sweep_hides_them(
    report, start_process, sample_index, sample_index_path, tmp_path
):
    queries, qrels = dict(list(read_queries(sample.QUERIES).items())[:3]), read_qrels(sample.QRELS)
    own, *others = queries
    useful = {queries[own]: dict.fromkeys(qrels[own], 1.0)}
    useful |= {f"a colleague asks: {queries[name]}": dict.fromkeys(qrels[name], 1.0) for name in others}
    memory = remember(tmp_path, useful, sample_index.embedder)
    config, log, records = tmp_path / "rerankd.toml", tmp_path / "log", tmp_path / "sweep.jsonl"
    config.write_text(f'memory = "{memory.name}"')
    server = start_process("--index", sample_index_path, "--request-log", log, "--config", config).wait()
    searched(server, queries, retrieve_k=12, strong_k=4, budget_ms=600_000)
    server.process.terminate()
    assert server.exit_code() == 0
    sweep(records, index=sample_index_path, queries=sample.QUERIES, limit=3, depth=20, config=config)

    logged = report(records=log, queries=sample.QUERIES, qrels=sample.QRELS, sweep=records)
    assert (logged["signals"]["memory"]["own_entry_count"], logged["signals"]["memory"]["voted_count"]) == (1, 3)
    assert "seems to have learned from 1 of the judged queries" in logged["verdict"]["cautions"][0]
    compared = logged["against_full_depth"]
    assert (compared["skipped_count"], [(one["count"], one["same_page"]) for one in compared["groups"]]) == (
        1,
        [(2, 1)],
    )

    signals = report(records=records, qrels=sample.QRELS)["signals"]
    assert signals["memory"]["own_entry_count"] is None
    left_out = {one["signal"]: one["ndcg"] for one in signals["reranked"]["without"]}
    assert list(left_out) == ["logit", "lexical", "dense", "agreement", "memory"]
    sweep(records, index=sample_index_path, queries=sample.QUERIES, limit=3, depth=20, overwrite=True)
    assert left_out["memory"] == pytest.approx(report(records=records, qrels=sample.QRELS)["ndcg_reranked"])


@pytest.mark.parametrize("with_text", [True, False])
def test_a_logs_passage_lengths_agree_with_a_sweeps_counts(
    report, start_server, sample_index_path, tmp_path, with_text
):
    queries, log, records = (
        dict(list(read_queries(sample.QUERIES).items())[:12]),
        tmp_path / "log",
        tmp_path / "s.jsonl",
    )
    server = start_server(request_log=log, request_log_queries=with_text)
    searched(server, queries, retrieve_k=12, strong_k=0)
    server.close()
    sweep(records, index=sample_index_path, queries=sample.QUERIES, limit=12, depth=12, strong_depth=1)

    logged, counted = (report(records=path)["top_n"]["lengths"] for path in (log, records))
    assert (logged["estimated"], counted["estimated"]) == (True, False) and counted["p95_tokens"] > 200
    for key in ("median_tokens", "p95_tokens", "max_tokens"):
        assert logged[key] == pytest.approx(counted[key], abs=8)


def test_a_server_with_the_advised_settings_returns_what_the_report_measured(start_server, sample_index_path, tmp_path):
    queries, path = dict(list(read_queries(sample.QUERIES).items())[:3]), tmp_path / "sweep.jsonl"
    sweep(path, index=sample_index_path, queries=sample.QUERIES, limit=3, depth=24)
    trials = Trials("fusion", cases(read_records(path), read_qrels(sample.QRELS)), 24)
    plans = [Plan(24, 10), Plan(20, 10), Plan(0, 10), Plan(20, 0), Plan(0, 0)]
    for plan, ranker in [*((plan, trials.ranker) for plan in plans), (Plan(0, 20), PLAIN), (Plan(24, 0), PLAIN)]:
        positions = trials.replayer.replay(plan, ranker).positions
        measured = {
            case.query_id: [case.ranked[one] for one in row]
            for case, row in zip(trials.cases.rows, positions, strict=True)
        }
        server = start_server(**settings_for(trials, plan, ranker))
        assert searched(server, queries, budget_ms=600_000) == measured, (plan, ranker)
        server.close()
