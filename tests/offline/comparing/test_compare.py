import json

import pytest
from typer.testing import CliRunner

from rerankd import sample
from rerankd.cli.main import app
from rerankd.common.errors import InputError, LateError
from rerankd.inputs.trec import write_run
from rerankd.models.defaults import CHEAP_MODEL
from rerankd.pipeline.pipeline import Pipeline
from rerankd.ranking.target import Mode


def test_a_run_is_reranked_and_the_report_says_that_a_model_made_the_judgments(tmp_path):
    run, queries, qrels = (tmp_path / name for name in ("run.trec", "queries.tsv", "grades.csv"))
    queries.write_text("q01\thow do I reset my password\n")
    write_run(run, {"q01": ["invite-guests", "timesheet-report", "reset-password"]}, "theirs")
    qrels.write_text("query_id,doc_id,grade,labelled_by\nq01,reset-password,2,model-labelled: m\n")
    command = ["compare", CHEAP_MODEL, "--run", run, "--corpus", sample.FOLDER, "--budget-ms", 60_000]
    command += ["--queries", queries, "--qrels", qrels]
    words = " ".join(CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout.split())
    assert "alone does best, with 1.000" in words and "the first stage 0.500" in words
    assert "1 of the 1 judgments in grades.csv are model-labelled" in words


def test_a_late_query_is_left_out_of_every_row_and_reported(tmp_path, monkeypatch):
    run, queries, qrels = (tmp_path / name for name in ("run.trec", "queries.tsv", "qrels.txt"))
    queries.write_text("q1\thow do I reset my password\nq2\tinvite a guest\n")
    write_run(run, {name: ["invite-guests", "timesheet-report", "reset-password"] for name in ("q1", "q2")}, "theirs")
    qrels.write_text("q1 0 reset-password 1\nq2 0 invite-guests 1\n")
    late, answer = {"q2"}, Pipeline.run

    async def sometimes_late(pipeline, request):
        if request.request_id in late and request.options.mode is Mode.STRONG_ONLY:
            raise LateError("it was late")
        return await answer(pipeline, request)

    def compare(*flags):
        command = ["compare", CHEAP_MODEL, "--run", run, "--corpus", sample.FOLDER, "--budget-ms", 60_000]
        command += ["--queries", queries, "--qrels", qrels, *flags]
        return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout

    monkeypatch.setattr(Pipeline, "run", sometimes_late)
    result = json.loads(compare("--json", "--html", tmp_path / "page.html"))
    assert (result["query_count"], result["left_out_count"]) == (1, 1)
    assert [(one["ndcg"], one["unanswered"]) for one in result["trials"]] == [(0.5, {}), (1, {"q2": "it was late"})]
    assert "alone, 1 got no reply: it was late" in (tmp_path / "page.html").read_text()
    late.add("q1")
    with pytest.raises(InputError, match="nothing to compare: it was late"):
        compare()


def test_models_that_had_no_time_are_not_blamed(tmp_path):
    run, queries, qrels = (tmp_path / name for name in ("run.trec", "queries.tsv", "qrels.txt"))
    queries.write_text("q1\thow do I reset my password\n")
    write_run(run, {"q1": ["invite-guests", "reset-password"]}, "theirs")
    qrels.write_text("q1 0 reset-password 1\n")
    (config := tmp_path / "rerankd.toml").write_text("reply_reserve_ms = 5000\n")
    command = ["compare", CHEAP_MODEL, "--run", run, "--corpus", sample.FOLDER, "--budget-ms", 5000.001]
    command += ["--queries", queries, "--qrels", qrels, "--config", config]
    words = " ".join(CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout.split())
    assert "no model beats the first stage" in words and "Raise --budget-ms." in words
