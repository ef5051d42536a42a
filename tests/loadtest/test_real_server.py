import json
import subprocess
import sys

import ir_measures
import pytest

from rerankd import sample
from rerankd.inputs.queries import read_queries
from rerankd.inputs.trec import read_qrels
from rerankd_loadtest.inputs import first_stage_candidates

QRELS = sample.FOLDER / "qrels/test.tsv"
QUERIES = dict(list(read_queries(sample.FOLDER / "queries.jsonl").items())[:10])


@pytest.mark.parametrize("source", ["search", "first stage", "run"])
def test_ndcg_as_served_matches_an_offline_evaluation(sample_server, tmp_path, source):
    def ranking(**options):
        replies = {key: sample_server.client.search(text, retrieve_k=8, **options) for key, text in QUERIES.items()}
        return {key: {hit.id: -float(rank) for rank, hit in enumerate(reply.hits)} for key, reply in replies.items()}

    queries, run = tmp_path / "queries.tsv", tmp_path / "run.trec"
    queries.write_text("".join(f"{key}\t{text}\n" for key, text in QUERIES.items()))
    first_stage = ranking(mode="first-stage")
    run.write_text("".join(f"{q} Q0 {d} 0 {s} run\n" for q, scores in first_stage.items() for d, s in scores.items()))
    # A run's candidates are whole documents and not passages, so only without a model is their order the same.
    mode = "first-stage" if source == "run" else "cheap-only"
    flags = {
        "search": [],
        "first stage": ["--rerank", "--arrivals", "bursty"],
        "run": ["--run", run, "--corpus", sample.FOLDER],
    }[source]
    command = [sys.executable, "-m", "rerankd", "loadtest", "--target", sample_server.address, "--queries", queries]
    command += ["--qrels", QRELS, *f"--rate 40 --duration-s 0.5 --retrieve-k 8 --mode {mode} --json".split(), *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    summary = found["summary"]
    assert found["setup"]["call"] == ("Search" if source == "search" else "Rerank")
    assert (summary["answered"], summary["undegraded_share"], summary["cached_share"]) == (20, 1, 0)
    assert summary["depths"] == {"retrieved": 8, "cheap": 0 if source == "run" else 8, "strong": 0}
    qrels = {key: grades for key, grades in read_qrels(QRELS).items() if key in QUERIES}
    served = ranking(mode=mode, prior_weight=None if source == "search" else 1)  # a Rerank has no arms to weigh
    [expected] = ir_measures.calc_aggregate([ir_measures.nDCG @ 10], qrels, served).values()
    assert summary["ndcg_at_10"] == pytest.approx(expected)
    assert expected > 0


def test_a_refused_query_is_left_out_of_the_candidates(sample_server, capsys):
    queries = {"long": "word " * 30_000, "short": "reset my password"}
    assert list(first_stage_candidates(sample_server.client, queries, 5, 60, lambda _: None)) == ["short"]
    assert "Left out 1 of 2 queries" in capsys.readouterr().err
