"""A request log in place of a query file."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from rerankd import sample
from rerankd.cli.main import app
from rerankd.common.errors import InputError
from rerankd.inputs.queries import read_queries
from rerankd.records.queries import logged_id, read_queries_or_log
from rerankd.records.reading import read_records
from rerankd.records.record import encode
from tests.offline.made import record


def write_log(folder, *texts, name="requests-1.jsonl"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(b"".join(encode(record(f"r{n}", [], query=text)) for n, text in enumerate(texts)))
    return folder / name


@pytest.mark.parametrize("name", ["requests-1.jsonl", "saved.jsonl"])
def test_each_query_comes_once_and_the_most_asked_first(tmp_path, caplog, name):
    file = write_log(tmp_path, "guests", "Get a refund", None, "get  a REFUND ", name=name)
    expected = [(logged_id("get a refund"), "Get a refund"), (logged_id("guests"), "guests")]
    assert [*read_queries_or_log(tmp_path).items()] == [*read_queries_or_log(file).items()] == expected
    assert "having no query text" in caplog.text


def test_a_query_file_is_still_one():
    assert read_queries_or_log(sample.FOLDER) == read_queries_or_log(sample.QUERIES) == read_queries(sample.QUERIES)


@pytest.mark.parametrize(
    ("texts", "message"), [([None], "no query text, because .* request_log_queries = false"), ([], "holds no records")]
)
def test_a_log_with_no_text_says_why(tmp_path, texts, message):
    write_log(tmp_path, *texts)
    with pytest.raises(InputError, match=message):
        read_queries_or_log(tmp_path)


def test_sweep_takes_a_log(tmp_path, sample_index_path):
    write_log(log := tmp_path / "log", "guests", "refund", "refund")
    command = ["sweep", f"--index={sample_index_path}", f"--queries={log}", "--mode=first-stage", "--limit=1"]
    CliRunner().invoke(app, [*command, f"--out={tmp_path}/sweep.jsonl"], catch_exceptions=False)
    [swept] = read_records(tmp_path / "sweep.jsonl")
    assert (swept.request_id, swept.query) == (logged_id("refund"), "refund")
    with pytest.raises(InputError, match="in the request log's folder"):
        CliRunner().invoke(app, [*command, f"--out={log}/sweep.jsonl"], catch_exceptions=False)


def test_loadtest_takes_a_log_and_says_that_its_judgments_are_model_labelled(tmp_path, sample_server):
    write_log(log := tmp_path / "log", "reset my password", "guests")
    row = f"{logged_id('reset my password')},reset-password,3,model-labelled: m"
    (qrels := tmp_path / "qrels.csv").write_text(f"query_id,doc_id,grade,labelled_by\n{row}\n")
    flags = [f"--target={sample_server.address}", f"--queries={log}", f"--qrels={qrels}", "--mode=first-stage"]
    command = [sys.executable, "-m", "rerankd", "loadtest", *flags, "--rate=10", "--duration-s=0.5", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["summary"]["ndcg_at_10"] > 0 and "model-labelled, by m" in found["warnings"][0]
